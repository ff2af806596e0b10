//! Joining the machine's tasks to the models and tools of the run.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::json;

use super::launch::Work;
use crate::{
    agent::repair_history,
    bind::BoundWorkflow,
    flow::{
        CommandTask, ConversationTask, CopyResult, Instance, Lineage, Task, ToolTask, WaitTask,
    },
    services::{
        call::{Call, Caller, Calls},
        reuse::{Copier, SourceRun},
        spec::{ConversationSpec, PriorHistory, StepSpec},
    },
    tool::{Workspace, attachment::File, step_command},
    types::{Error, Result, Scope, Start, User, legal_tool_name},
    workflow::Variables,
};

pub enum BoundTask {
    Conversation(Box<ConversationSpec>),
    Call(Box<Call>),
    /// A call whose tool may be an MCP server's, which has yet to be reached.
    ToolCall(BoxFuture<'static, Result<Call>>),
    Wait(WaitTask),
    Copy(BoxFuture<'static, CopyResult>),
    Merge,
    Timer(Duration),
}

pub struct TaskBinder {
    pub work: Work,
    pub start: Arc<Start>,
    pub attempt: u32,
    /// Holds `inputs` and `run`.
    pub variables: Variables,
    workspace: Arc<Workspace>,
    /// Its steps are a function's, and so continue no history.
    is_of_a_child: bool,
    copier: Option<Arc<Copier>>,
}

impl TaskBinder {
    pub fn new(
        work: Work,
        start: Arc<Start>,
        source: Option<Box<SourceRun>>,
        calls: &Calls,
    ) -> Self {
        let copier = source.map(|source| {
            let (journal, state) = (calls.journal.clone(), calls.host.state.clone());
            Arc::new(Copier::new(*source, journal, state, calls.workspace.clone()))
        });
        let (attempt, started_at) = calls.journal.state(|it| (it.attempt, it.started_at));
        let name = &work.workflow().definition.name;
        let variables = Variables::of_run(calls.journal.run().as_str(), name, &start, started_at);
        Self {
            work,
            start,
            attempt,
            variables,
            workspace: calls.workspace.clone(),
            is_of_a_child: false,
            copier,
        }
    }

    /// For a step that a function starts.
    pub fn of_child(&self, spec: &StepSpec) -> Self {
        Self {
            work: Work::Steps(spec.workflow.clone()),
            start: self.start.clone(),
            attempt: self.attempt,
            variables: spec.variables.clone(),
            workspace: self.workspace.clone(),
            is_of_a_child: true,
            copier: None,
        }
    }

    /// Its own workflow, at `scope`.
    pub fn instance(&self, scope: Scope) -> Arc<Instance> {
        let definition = self.work.workflow().definition.clone();
        let lineage = self.copier.as_ref().zip(self.start.reuses.as_ref()).map(|(_, reuse)| {
            Arc::new(Lineage { from: reuse.from.as_slice().into(), ..Lineage::default() })
        });
        Arc::new(Instance { lineage, ..Instance::new(definition, scope, self.variables.clone()) })
    }

    pub fn bind(&self, scope: Scope, task: Task) -> Result<BoundTask> {
        Ok(match task {
            Task::Main => self.main()?,
            Task::Conversation(task) => {
                BoundTask::Conversation(Box::new(self.conversation(scope, task)?))
            }
            Task::Command(task) => BoundTask::Call(Box::new(self.command(scope, task)?)),
            Task::Tool(task) => BoundTask::ToolCall(self.tool_call(scope, task)?),
            Task::Wait(task) => BoundTask::Wait(task),
            Task::Copy(task) => {
                let workflow = self.workflow(&task.instance)?;
                let copier =
                    self.copier.clone().ok_or_else(|| Error::failed("no run is reused"))?;
                BoundTask::Copy(async move { copier.copy(&scope, task, &workflow).await }.boxed())
            }
            Task::Merge => BoundTask::Merge,
            Task::Timer(limit) => BoundTask::Timer(limit),
        })
    }

    fn main(&self) -> Result<BoundTask> {
        match &self.work {
            Work::Turn { workflow, agent, task, prior, output } => {
                let scope = Scope::default().child(legal_tool_name(&agent.name));
                Ok(BoundTask::Conversation(Box::new(ConversationSpec {
                    prior: prior.clone(),
                    output: output.clone(),
                    attempt: self.attempt,
                    ..ConversationSpec::new(
                        scope,
                        workflow.clone(),
                        agent.clone(),
                        task.clone(),
                        self.variables.clone(),
                    )
                })))
            }
            Work::Code { workflow, code } => Ok(BoundTask::Call(Box::new(Call {
                caller: Caller::Unrecorded,
                scope: "main".into(),
                number: 0,
                workflow: workflow.clone(),
                variables: self.variables.clone(),
                tool: code.clone(),
                arguments: Arc::new(self.start.inputs.clone().into()),
            }))),
            Work::Steps(_) | Work::Notifications(_) => {
                Err(Error::failed("a workflow has no task but those of its steps"))
            }
        }
    }

    fn conversation(&self, scope: Scope, task: ConversationTask) -> Result<ConversationSpec> {
        let workflow = self.workflow(&task.instance)?;
        let agent = workflow.agent_on(task.agent.as_deref(), task.model.as_deref())?;
        let thread = |step| match self.start.history.as_slice() {
            [] => PriorHistory::Thread(format!("{}/{step}", self.start.name)),
            history => PriorHistory::Given(repair_history(history.to_vec())),
        };
        let prompt = User { text: task.prompt.into(), images: Vec::new() };
        Ok(ConversationSpec {
            attachments: task.attachments.into_iter().filter_map(File::named).collect(),
            step: task.thread.clone(),
            prior: task.thread.filter(|_| !self.is_of_a_child).map(thread).unwrap_or_default(),
            output: task.output,
            attempt: self.attempt,
            rework: task.rework,
            ..ConversationSpec::new(scope, workflow, agent, prompt, task.variables)
        })
    }

    fn command(&self, scope: Scope, task: CommandTask) -> Result<Call> {
        let env = task.env.map(|env| env.expand(&|name| std::env::var(name).ok())).transpose()?;
        Ok(Call {
            caller: if task.call.is_some() { Caller::Step } else { Caller::Unrecorded },
            scope,
            number: task.call.unwrap_or(0),
            workflow: self.workflow(&task.instance)?,
            variables: task.variables,
            tool: Arc::new(step_command(&task.name, task.line, task.stdin, env, task.effect)),
            arguments: Arc::new(json!({})),
        })
    }

    fn tool_call(&self, scope: Scope, task: ToolTask) -> Result<BoxFuture<'static, Result<Call>>> {
        let ToolTask { instance, tool, arguments, variables, state_at, call: number } = task;
        let (workflow, workspace) = (self.workflow(&instance)?, self.workspace.clone());
        let tool = workflow.tool(&tool)?;
        Ok(async move {
            let tool = tool.connect(&workspace).await?;
            let arguments =
                tool.conform(Arc::unwrap_or_clone(arguments)).map_err(Error::invalid)?.into();
            let caller = Caller::ToolStep { state_at };
            Ok(Call { caller, scope, number, workflow, variables, tool, arguments })
        }
        .boxed())
    }

    fn workflow(&self, instance: &Instance) -> Result<Arc<BoundWorkflow>> {
        instance.path.iter().try_fold(self.work.workflow().clone(), |user, used| user.used(used))
    }
}
