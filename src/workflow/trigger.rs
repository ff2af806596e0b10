//! What starts a workflow's runs under a server, and whom its runs notify.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Cron, Deferred, Expression, ValueTemplate, Variables};
use crate::types::{Secret, Status};

#[derive(Clone, Debug)]
pub struct Trigger {
    pub source: TriggerSource,
    pub condition: Option<Expression>,
    pub with: IndexMap<String, ValueTemplate>,
}

#[derive(Clone, Debug)]
pub enum TriggerSource {
    Cron(Box<Cron>),
    Webhook { scheme: SignatureScheme, secret: Deferred<Secret> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureScheme {
    Github,
    /// Standard Webhooks.
    Standard,
}

#[derive(Clone, Debug)]
pub struct NotifyRule {
    pub when: Vec<Status>,
    pub tool: String,
    pub with: IndexMap<String, ValueTemplate>,
}

impl Trigger {
    /// The inputs of the run that it starts; `None` if its `if` is false.
    pub fn inputs(&self, variables: &Variables) -> Result<Option<Map<String, Value>>, String> {
        match self.condition.as_ref().map_or(Ok(true), |it| it.holds(variables))? {
            true => ValueTemplate::render_map(&self.with, variables).map(Some),
            false => Ok(None),
        }
    }

    /// The variables that hold its secret.
    pub fn secret_variables(&self) -> &[String] {
        match &self.source {
            TriggerSource::Cron(_) => &[],
            TriggerSource::Webhook { secret, .. } => &secret.variables,
        }
    }
}

impl NotifyRule {
    pub fn arguments(&self, variables: &Variables) -> Result<Value, String> {
        ValueTemplate::render_map(&self.with, variables).map(Value::Object)
    }
}
