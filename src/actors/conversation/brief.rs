//! What a conversation is given, and how it begins or is taken up.

use std::sync::Arc;

use super::Conversation;
use crate::{
    actors::{context::Paused, session},
    agent::{Machine, Next},
    budget::Amount,
    team::{DELEGATE_TASK, Role, Team},
    types::{Ending, Message, Opening, Past, Record, Scope, Text, User},
    workflow::{Shape, Variables},
};

pub struct Brief {
    pub scope: Scope,
    pub team: Arc<Team>,
    pub role: Arc<Role>,
    /// Unused if the conversation has begun already.
    pub task: User,
    /// Holds `inputs`, and in a workflow all that the step sees, for its tools.
    pub inputs: Variables,
    pub output: Option<Shape>,
    pub earlier: Earlier,
    /// How many delegations lie between it and its step.
    pub depth: u32,
    pub attempt: u32,
    pub rework: Option<(u32, Text)>,
    pub span: tracing::Span,
}

/// What a conversation continues.
#[derive(Clone, Debug, Default)]
pub enum Earlier {
    #[default]
    Nothing,
    /// A valid history that ends with the assistant.
    Given(Vec<Message>),
    /// The thread of this name, if the run belongs to a session.
    Thread(String),
}

pub struct Conclusion {
    pub ending: Ending,
    /// The history, if the conversation is all that its run does.
    pub messages: Option<Vec<Message>>,
}

impl From<Ending> for Conclusion {
    fn from(ending: Ending) -> Self {
        Self { ending, messages: None }
    }
}

impl Brief {
    pub fn new(
        scope: Scope,
        team: Arc<Team>,
        role: Arc<Role>,
        task: User,
        inputs: Variables,
    ) -> Self {
        let (output, earlier, depth, attempt, rework) = Default::default();
        Self {
            scope,
            team,
            role,
            task,
            inputs,
            output,
            earlier,
            depth,
            attempt,
            rework,
            span: tracing::Span::current(),
        }
    }

    pub(super) fn is_whole_run(&self) -> bool {
        self.scope.parent().is_some_and(|parent| parent.is_root())
    }
}

impl Conversation {
    /// Replays the journal. The inner error is an ending that is not recorded, so that a resume
    /// tries afresh.
    pub(super) async fn take_up(&mut self) -> Result<Result<(), Ending>, Paused> {
        let (run, engagement) = (self.run.clone(), self.engagement.clone());
        let Brief { scope, role, .. } = &engagement.brief;
        self.tenancy = Some(run.tenancies.enter(scope).await);
        self.machine =
            Machine::replay(&run.journal.replay(scope).await.map_err(|error| run.fail(error))?);
        if matches!(self.next(), Next::Open | Next::Done(_)) {
            return Ok(Ok(()));
        }
        run.treasury.keep(
            scope,
            if self.machine.has_tools() { self.closing_reserve() } else { Amount::ZERO },
        );
        Ok(role.kit.ready(&run.workspace).await.map_err(Ending::failed))
    }

    /// The records that freeze the system prompt and the tools, and give the task.
    pub(super) async fn opening(&self) -> Result<Result<Vec<Record>, Ending>, Paused> {
        let (run, brief) = (&self.run, self.brief());
        let mut opening = match self.frozen_parts().await {
            Ok(opening) => opening,
            Err(why) => return Ok(Err(Ending::failed(why))),
        };
        opening.past = match (&brief.earlier, &run.start.session) {
            (Earlier::Given(messages), _) => {
                Some(Past { messages: messages.clone(), ..Past::default() })
            }
            (Earlier::Thread(thread), Some(id)) => {
                session::join(run, &[id, thread], &brief.scope, &opening)
                    .await
                    .map_err(|error| run.fail(error))?
            }
            (Earlier::Thread(_) | Earlier::Nothing, _) => None,
        };
        Ok(Ok(vec![Record::Opened(Arc::new(opening)), Record::Prompted(self.task())]))
    }

    async fn frozen_parts(&self) -> Result<Opening, String> {
        let Brief { scope, role, task, inputs, depth, attempt, .. } = self.brief();
        if task.text.is_blank() && task.images.is_empty() {
            return Err("the prompt is empty".into());
        }
        let instructions =
            role.instructions.as_ref().map(|it| it.render(inputs)).transpose()?.unwrap_or_default();
        let outfit = role
            .kit
            .open(&task.text.plain(), inputs, &self.run.workspace, &self.run.id, scope)
            .await;
        let mut outfit = outfit.map_err(|error| error.to_string())?;
        if *depth >= self.run.limits.max_depth() {
            outfit.tools.retain(|tool| tool.name != DELEGATE_TASK);
        }
        let parts = [instructions, outfit.preamble];
        let system = parts
            .iter()
            .filter(|part| !part.trim().is_empty())
            .cloned()
            .collect::<Vec<_>>()
            .join("\n\n");
        Ok(Opening {
            agent: role.name.clone(),
            attempt: *attempt,
            system: system.into(),
            tools: outfit.tools,
            past: None,
        })
    }

    fn task(&self) -> User {
        let Brief { task, output, .. } = self.brief();
        let Some(schema) = output.as_ref().map(Shape::schema) else { return task.clone() };
        let text = format!(
            "{}\n\nGive your final answer as JSON alone, fitting this JSON Schema:\n{schema}",
            task.text
        );
        User { text: text.into(), images: task.images.clone() }
    }
}
