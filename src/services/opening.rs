//! How a conversation begins: its system prompt and tools are frozen, and it is given its task.

use std::sync::Arc;

use super::{
    call::replay::Replay,
    past,
    session::Continued,
    spec::{ConversationSpec, PriorHistory},
};
use crate::{
    journal::Journal,
    store::Store,
    tool::{Workspace, attachment},
    types::{ConversationStart, Ending, InheritedHistory, Message, Record, Role, Suspend, User},
    workflow::BuiltIn,
};

/// Stands between a parent's history and its subagent's goal, in place of the reply that delegated.
pub const DELEGATED: &str =
    "(The conversation so far was that of the agent which now delegates a task to me.)";

pub const REQUEST_FOR_JSON: &str =
    "\n\nGive your final answer as JSON alone, fitting this JSON Schema:\n";

/// A first message without the output type that was added to it.
pub fn without_request_for_json(message: &str) -> &str {
    let split = message.rsplit_once(REQUEST_FOR_JSON);
    // A schema has no line break, and an attachment ends with one before its tag.
    split.filter(|(_, schema)| !schema.contains('\n')).map_or(message, |(text, _)| text)
}

pub struct Opener {
    pub journal: Arc<Journal>,
    pub store: Arc<dyn Store>,
    pub workspace: Arc<Workspace>,
    pub replay: Option<Arc<dyn Replay>>,
}

pub enum Opening {
    Records(Vec<Record>),
    /// `stored` stands for `whole`, and refers to the session's earlier turns or to the parent.
    Abridged {
        whole: Vec<Record>,
        stored: Vec<Record>,
    },
    /// This ending is not recorded, so a resume tries afresh.
    Failed(Ending),
}

impl Opener {
    pub async fn open(&self, asked: &Arc<ConversationSpec>) -> Result<Opening, Suspend> {
        let thread = self.thread(asked).await?;
        let holder = thread.as_ref().and_then(|thread| thread.holder(&asked.agent.name));
        let replayed = self.replay.as_ref().and_then(|replay| replay.earlier(asked));
        let handed =
            replayed.as_ref().filter(|it| it.in_place_of.as_ref() == Some(&asked.agent.name));
        let holder = holder.or(handed.map(|it| it.agent.as_str()));
        let spec =
            &holder.and_then(|agent| asked.handed_to(agent)).unwrap_or_else(|| asked.clone());
        let (mut start, task) = match self.freeze(spec).await {
            Ok(frozen) => frozen,
            Err(why) => return Ok(Opening::Failed(Ending::failed(why))),
        };
        start.in_place_of = (start.agent != asked.agent.name).then(|| asked.agent.name.clone());
        let mut abridged = None;
        if let Some(thread) = thread {
            start.turn_id = Some(self.journal.key(&spec.scope, "turn"));
            let joined = thread.join(&*self.store, (self.journal.run(), &spec.scope), &mut start);
            abridged = joined.await.map_err(Suspend::Storage)?;
        } else if let Some(then) = &replayed {
            start.past.clone_from(&then.past);
            // Signed reasoning is bound to all that came before it.
            if then.system != start.system || then.tools != start.tools {
                start
                    .past
                    .iter_mut()
                    .flat_map(|it| &mut it.messages)
                    .for_each(past::drop_reasoning);
            }
        } else if let PriorHistory::Given(messages) = &spec.prior {
            let messages = messages.clone();
            start.past = Some(InheritedHistory { messages, ..InheritedHistory::default() });
        } else if let PriorHistory::Parent(parent) = &spec.prior {
            let messages = vec![Message::assistant(DELEGATED)];
            start.past = Some(InheritedHistory { messages, ..InheritedHistory::default() });
            start.parent = Some(parent.clone());
            self.journal.sync().await.map_err(Suspend::Storage)?;
            let whole = past::with_parents_history(&*self.store, &start).await;
            abridged = Some(std::mem::replace(&mut start, whole.map_err(Suspend::Storage)?));
        }
        let records = |start| {
            let mut records = vec![Record::Opened(Arc::new(start)), Record::Prompted(task.clone())];
            if let Some(call) = spec.continued_by {
                records.insert(1, Record::Continued { call });
            }
            records
        };
        Ok(match abridged {
            Some(stored) => Opening::Abridged { whole: records(start), stored: records(stored) },
            None => Opening::Records(records(start)),
        })
    }

    /// Connects what a conversation that is taken up in mid-work needs.
    pub async fn reopen(&self, spec: &ConversationSpec) -> Result<(), Ending> {
        spec.agent.toolset.ready(&self.workspace).await.map_err(Ending::failed)
    }

    /// The record with which `agent` takes over. An ending is not recorded, so a resume tries afresh.
    pub async fn hand_off(
        &self,
        asked: &Arc<ConversationSpec>,
        agent: &str,
    ) -> Result<Record, Ending> {
        let role = match asked.handed_to(agent) {
            Some(spec) => self.role(&spec, &spec.task.text.plain()).await,
            None => Err("there is no such agent".into()),
        };
        let role =
            role.map_err(|why| Ending::failed(format!("`{agent}` cannot take over: {why}")))?;
        Ok(Record::HandedOff(Arc::new(role)))
    }

    async fn thread(&self, spec: &ConversationSpec) -> Result<Option<Continued>, Suspend> {
        let session = self.journal.state(|it| it.start.as_ref()?.session.clone());
        let (PriorHistory::Thread(name), Some(session)) = (&spec.prior, session) else {
            return Ok(None);
        };
        let thread = Continued::read(&*self.store, &[&session, name], self.journal.run()).await;
        thread.map(Some).map_err(Suspend::Storage)
    }

    async fn freeze(&self, spec: &ConversationSpec) -> Result<(ConversationStart, User), String> {
        let mut task = self.task(spec).await?;
        let text = task.text.to_string();
        let Role { agent, system, tools, tuning } = self.role(spec, &text).await?;
        if let Some(schema) = spec.output.as_ref().map(|output| output.schema()) {
            task.text = format!("{text}{REQUEST_FOR_JSON}{schema}").into();
        }
        let attempt = spec.attempt;
        Ok((
            ConversationStart { agent, attempt, system, tools, tuning, ..Default::default() },
            task,
        ))
    }

    async fn role(&self, spec: &ConversationSpec, task: &str) -> Result<Role, String> {
        let ConversationSpec { scope, agent, variables, depth, .. } = spec;
        let instructions =
            agent.instructions.as_ref().map(|it| it.render(variables)).transpose()?;
        let offer =
            agent.toolset.open(task, variables, &self.workspace, self.journal.run(), scope).await;
        let mut offer = offer.map_err(|error| error.to_string())?;
        if *depth >= self.journal.state(|it| it.limits.max_depth()) {
            offer.tools.retain(|tool| tool.name != BuiltIn::DelegateTask.name());
        }
        let memories = self.replay.as_ref().and_then(|replay| replay.memories(spec));
        let parts = instructions.into_iter().chain([offer.preamble]).chain(memories);
        let system = parts.filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
        let tuning = Some(agent.model.config().tuning());
        Ok(Role { agent: agent.name.clone(), system: system.into(), tools: offer.tools, tuning })
    }

    async fn task(&self, spec: &ConversationSpec) -> Result<User, String> {
        let task = if spec.attachments.is_empty() {
            spec.task.clone()
        } else {
            let files = spec.attachments.clone();
            let Workspace { workdir, home, .. } = &*self.workspace;
            let attached = attachment::attach(spec.task.clone(), files, workdir, home).await;
            attached
                .or_else(|why| self.replay.as_ref().and_then(|it| it.attached(spec)).ok_or(why))?
        };
        if task.text.is_blank() && task.images.is_empty() {
            return Err("the prompt is empty".into());
        }
        Ok(task)
    }
}
