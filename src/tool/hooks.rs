//! What a program has asked to decide about an agent's calls and answers.

use std::{fmt, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use crate::types::RunId;

/// As for a step's `check`.
const DEFAULT_CHECK_RETRIES: u32 = 2;

type Verdict = BoxFuture<'static, Result<(), Objection>>;
type BeforeCall = dyn Fn(&str, &Value, &HookContext) -> Verdict + Send + Sync;
type Check = dyn Fn(&Value, &HookContext) -> Verdict + Send + Sync;

#[derive(Clone)]
pub struct AgentHooks {
    pub before_call: Vec<Arc<BeforeCall>>,
    pub checks: Vec<Arc<Check>>,
    pub check_retries: u32,
}

/// What a hook is told of the conversation that it is asked about.
#[derive(Clone, Debug)]
pub struct HookContext {
    pub run: RunId,
    pub inputs: Map<String, Value>,
    pub workdir: PathBuf,
}

pub enum Objection {
    Refused(String),
    Panicked(String),
}

impl Default for AgentHooks {
    fn default() -> Self {
        Self { before_call: Vec::new(), checks: Vec::new(), check_retries: DEFAULT_CHECK_RETRIES }
    }
}

impl AgentHooks {
    pub async fn before_call(
        &self,
        tool: &str,
        arguments: &Value,
        context: &HookContext,
    ) -> Result<(), Objection> {
        for hook in &self.before_call {
            hook(tool, arguments, context).await?;
        }
        Ok(())
    }

    pub async fn check(&self, answer: &Value, context: &HookContext) -> Result<(), Objection> {
        for check in &self.checks {
            check(answer, context).await?;
        }
        Ok(())
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(why) => f.write_str(why),
            Self::Panicked(why) => write!(f, "the hook panicked: {why}"),
        }
    }
}
