//! A call: who makes it, what its tool's rules say of it, and the keys that name it.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    bind::{BoundAgent, BoundWorkflow},
    journal::Journal,
    tool::{ConfiguredTool, ProcessRecord, RunProcesses, Workspace},
    types::{Pending, PendingKind, ReadSet, RunId, Scope, digest},
    workflow::Variables,
};

pub struct Call {
    pub caller: Caller,
    /// The calling conversation or step.
    pub scope: Scope,
    /// Counts from 0 within that scope.
    pub number: u32,
    pub workflow: Arc<BoundWorkflow>,
    pub variables: Variables,
    pub tool: Arc<ConfiguredTool>,
    pub arguments: Arc<Value>,
}

#[derive(Clone)]
pub enum Caller {
    Agent {
        agent: Arc<BoundAgent>,
        /// How many delegations lie between the agent and its step.
        depth: u32,
        /// The id that the model knows the call by.
        id: String,
        seen: Arc<ReadSet>,
    },
    /// A `run` step, which cannot be told "outcome unknown".
    Step,
    /// Nor can a `tool` step, or a notification. Its templates saw the shared state as it was at this entry.
    ToolStep { state_at: u64 },
    /// A check, or the function that leads a run. Its result is not recorded.
    Unrecorded,
}

impl Call {
    /// The model's id for it, if a model made it.
    pub fn id(&self) -> Option<&str> {
        match &self.caller {
            Caller::Agent { id, .. } => Some(id),
            Caller::Step | Caller::ToolStep { .. } | Caller::Unrecorded => None,
        }
    }

    /// The call with its exact arguments.
    pub fn shown(&self) -> String {
        match self.is_of_a_tool() {
            true => format!("{} {}", self.tool.name(), self.arguments),
            false => format!("the step {}", self.scope),
        }
    }

    /// False for a step's command, a check, and the function that leads a run.
    pub fn is_of_a_tool(&self) -> bool {
        matches!(self.caller, Caller::Agent { .. } | Caller::ToolStep { .. })
    }

    /// What a person is asked about an attempt whose outcome is unknown.
    pub fn doubt(&self, what_happened: &str) -> String {
        format!("{} {what_happened}, and may or may not have had its effect", self.shown())
    }

    /// What a person is asked before it may run.
    pub fn approval_summary(&self, workspace: &Workspace) -> String {
        let caveat = self.tool.approval_caveat().map(|it| format!(" ({it})"));
        let preview = self.tool.preview(&self.with_arguments(), workspace);
        let preview = preview.map(|it| format!("\n{it}"));
        [Some(self.shown()), caveat, preview].into_iter().flatten().collect()
    }

    /// A question about it.
    pub fn pending(&self, id: String, kind: PendingKind, summary: String, run: &RunId) -> Pending {
        let is_of_a_tool = self.is_of_a_tool();
        Pending {
            tool: is_of_a_tool.then(|| self.tool.name().into()),
            arguments: is_of_a_tool.then(|| self.arguments.clone()),
            ..Pending::new(id, kind, summary, run.clone())
        }
    }

    /// Names something about this call, the same after a crash.
    pub fn key(&self, journal: &Journal, what: &str) -> String {
        journal.key(&self.scope, &format!("{} {what}", self.number))
    }

    /// A step has one effect to make, however often it is tried: a failed try may have made it.
    /// Only an edit that restarts it gives it another.
    pub fn idempotency_key(&self, journal: &Journal) -> String {
        let number = match self.id() {
            Some(_) => self.number,
            None => journal.state(|it| it.revisions.restarts(&self.scope)),
        };
        journal.key(&self.scope, &format!("{number} idempotency"))
    }

    pub fn process_record(&self, journal: &Journal, workspace: &Workspace) -> ProcessRecord {
        // A check may have the idempotency key of its agent's first call.
        let name = digest([self.idempotency_key(journal).as_str(), self.tool.name()]);
        RunProcesses::new(&workspace.home, journal.run()).of_call(&name)
    }

    /// The key under which it runs only once, if it has one.
    pub fn once_key(&self) -> Result<Option<String>, String> {
        let key = match &self.tool.def().once {
            Some(template) => Some(template.render(&self.with_arguments())?),
            None => self.tool.tool().once_key(&self.arguments, &self.variables)?,
        };
        if key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            Err("it is empty".into())
        } else {
            Ok(key)
        }
    }

    /// Why `deny_if` forbids it, if it does. A rule that cannot be evaluated denies.
    pub fn denial(&self) -> Option<String> {
        let name = self.tool.name();
        let is_denied = match self.tool.tool().denies(&self.arguments, &self.variables) {
            true => Ok(true),
            false => self.tool.def().deny_if.as_ref()?.holds_strictly(&self.with_arguments()),
        };
        match is_denied {
            Ok(false) => None,
            Ok(true) => Some(format!("the rules of `{name}` deny this call, so it did not run")),
            Err(why) => Some(format!(
                "this call did not run, because the `deny_if` of `{name}` cannot be evaluated for it: {why}"
            )),
        }
    }

    /// A rule that cannot be evaluated asks.
    pub fn needs_approval(&self) -> bool {
        match &self.tool.def().approve_if {
            _ if self.scope.is_of_a_notification() => false,
            Some(rule) => rule.holds_strictly(&self.with_arguments()).unwrap_or(true),
            None => self.tool.tool().needs_approval_for(&self.arguments, &self.variables),
        }
    }

    fn with_arguments(&self) -> Variables {
        self.variables.clone().with("args", &self.arguments)
    }
}
