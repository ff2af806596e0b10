//! What a conversation or a function's step is given, and what it gives back.

use std::sync::Arc;

use super::scope_locks::ScopeGuard;
use crate::{
    bind::{BoundAgent, BoundWorkflow},
    tool::attachment::File,
    types::{Ending, Message, ParentHistory, Scope, Text, User, delegate_of},
    workflow::{Schema, Step, Variables},
};

#[derive(Clone)]
pub struct ConversationSpec {
    pub scope: Scope,
    pub workflow: Arc<BoundWorkflow>,
    pub agent: Arc<BoundAgent>,
    /// Unused if the conversation has begun already, like `attachments` and `prior`.
    pub task: User,
    pub attachments: Vec<File>,
    pub prior: PriorHistory,
    /// Holds `inputs` and `run`, and in a workflow all that the step sees, for its tools.
    pub variables: Variables,
    pub output: Option<Schema>,
    /// How many delegations lie between it and its step.
    pub depth: u32,
    /// See [`crate::agent::Rules`].
    pub attempt: u32,
    pub rework: Option<(u32, Text)>,
    /// The parent's call, if `task` is a further turn.
    pub continued_by: Option<u32>,
    /// The step whose answer it gives. `None` for a subagent or a check.
    pub step: Option<Scope>,
    pub span: tracing::Span,
}

/// A step that a function starts.
pub struct StepSpec {
    pub scope: Scope,
    pub step: Step,
    /// Has the step's tool, or the workflow that it uses.
    pub workflow: Arc<BoundWorkflow>,
    pub variables: Variables,
    /// Shared with its workers, so that it is not started again while one of them lives.
    pub guard: Arc<ScopeGuard>,
}

/// What a conversation continues.
#[derive(Clone, Debug, Default)]
pub enum PriorHistory {
    #[default]
    Nothing,
    /// A valid history that ends with the assistant.
    Given(Vec<Message>),
    /// The thread of this name, if the run belongs to a session.
    Thread(String),
    Parent(ParentHistory),
}

pub struct ConversationResult {
    pub ending: Ending,
    /// The history, if the conversation is all that its run does.
    pub messages: Option<Vec<Message>>,
}

impl From<Ending> for ConversationResult {
    fn from(ending: Ending) -> Self {
        Self { ending, messages: None }
    }
}

impl ConversationSpec {
    /// The same conversation in the hands of `agent`. `None` if the workflow has bound no such one.
    pub fn handed_to(self: &Arc<Self>, agent: &str) -> Option<Arc<Self>> {
        if agent == self.agent.name {
            return Some(self.clone());
        }
        let agent = self.workflow.agent(Some(agent)).ok()?;
        Some(Arc::new(Self { agent, ..Self::clone(self) }))
    }

    /// The scope that has its copy of the work directory, if it gets one.
    pub fn copy_owner(&self) -> &Scope {
        self.step.as_ref().unwrap_or(&self.scope)
    }

    pub fn new(
        scope: Scope,
        workflow: Arc<BoundWorkflow>,
        agent: Arc<BoundAgent>,
        task: User,
        variables: Variables,
    ) -> Self {
        Self {
            scope,
            workflow,
            agent,
            task,
            attachments: Vec::new(),
            prior: PriorHistory::Nothing,
            variables,
            output: None,
            depth: 0,
            attempt: 0,
            rework: None,
            continued_by: None,
            step: None,
            span: tracing::Span::current(),
        }
    }
}

/// Whether a conversation directly below a step gives that step's answer. A check's does not, nor
/// does a subagent's.
pub fn is_the_steps_own(conversation: &Scope) -> bool {
    let name = conversation.name();
    !name.starts_with("check.") && delegate_of(name).is_none()
}
