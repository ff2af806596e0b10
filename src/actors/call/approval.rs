//! Asking a person before a call runs. An approval covers one call with its exact arguments.

use super::Call;
use crate::{
    actors::context::Paused,
    types::{CallResult, Decision, PendingKind, Verdict},
    workflow::Variables,
};

impl Call {
    /// `None` if the call may run, else the result that tells the model why not.
    pub(super) async fn approval(&self) -> Result<Option<CallResult>, Paused> {
        if !self.needs_approval() {
            return Ok(None);
        }
        let caveat =
            self.tool.approval_caveat().map(|caveat| format!(" ({caveat})")).unwrap_or_default();
        let id = self.ticket_id(&format!("approval {}", self.shown()));
        let why = match self.ask(id, PendingKind::Approval, self.shown() + &caveat).await? {
            Decision::Approve => return Ok(None),
            Decision::Reject(why) if !why.is_empty() => format!(": {why}"),
            _ => String::new(),
        };
        Ok(Some(CallResult::error(
            Verdict::Failed,
            format!("a person rejected this call, so it did not run{why}"),
        )))
    }

    /// The key under which the call runs only once, if it has one.
    pub(super) fn once_key(&self) -> Result<Option<String>, String> {
        let key = match &self.tool.def().once {
            Some(template) => Some(template.render(&self.with_arguments())?),
            None => self.tool.tool().once_key(&self.arguments),
        };
        if key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            Err("it is empty".into())
        } else {
            Ok(key)
        }
    }

    /// A rule that cannot be evaluated asks.
    fn needs_approval(&self) -> bool {
        match &self.tool.def().approve_if {
            Some(rule) => rule.holds_strictly(&self.with_arguments()).unwrap_or(true),
            None => self.tool.tool().needs_approval_for(&self.arguments),
        }
    }

    fn with_arguments(&self) -> Variables {
        self.variables().clone().with("args", &self.arguments)
    }
}
