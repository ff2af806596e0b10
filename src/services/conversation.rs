//! A conversation's machine and its journal, which change together.

use std::sync::Arc;

use serde_json::Value;

use super::{
    past,
    spec::{ConversationResult, ConversationSpec},
};
use crate::{
    agent::{Machine, Next, Rules},
    bind::BoundAgent,
    journal::Journal,
    store::Store,
    telemetry,
    types::{CallStatus, Ending, Record, Suspend},
};

/// The metric's label for a name that may be a model's invention.
const UNKNOWN_TOOL: &str = "unknown";

pub struct Conversation {
    /// With the agent that has it now.
    pub spec: Arc<ConversationSpec>,
    /// With the agent that was asked.
    first: Arc<ConversationSpec>,
    pub span: tracing::Span,
    machine: Machine,
    journal: Arc<Journal>,
}

impl Conversation {
    pub fn new(spec: Arc<ConversationSpec>, journal: Arc<Journal>) -> Self {
        let span = telemetry::spans::agent(&spec.span, &spec.agent.name, &spec.scope);
        Self { first: spec.clone(), spec, span, machine: Machine::default(), journal }
    }

    /// Brings the machine to where the journal leaves it.
    pub async fn replay(&mut self, store: &dyn Store) -> Result<(), Suspend> {
        let records = self.journal.replay(&self.spec.scope).await.map_err(Suspend::Storage)?;
        self.machine = past::replay(store, &records).await.map_err(Suspend::Storage)?;
        self.follow_handoff();
        Ok(())
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn next(&self) -> Next {
        let ConversationSpec { agent, output, attempt, rework, continued_by, task, .. } =
            &*self.spec;
        let read_answer =
            |text: &str| output.as_ref().map_or_else(|| Ok(Value::from(text)), |it| it.read(text));
        self.machine.next(&Rules {
            settings: &agent.settings,
            read_answer: &read_answer,
            attempt: *attempt,
            rework: rework.as_ref().map(|(count, feedback)| (*count, feedback)),
            further_turn: continued_by.map(|call| (call, task)),
        })
    }

    /// The agent that was asked and, after a handoff, the one that has the conversation.
    pub fn agents(&self) -> impl Iterator<Item = &Arc<BoundAgent>> {
        let (first, holder) = (&self.first.agent, &self.spec.agent);
        std::iter::once(first).chain((first.name != holder.name).then_some(holder))
    }

    /// Puts people's unread messages into the history.
    pub fn read_messages(&mut self) {
        let scope = &self.spec.scope;
        let read = self.journal.state(|it| Machine::reading(it.steering.unread(scope)));
        self.record(read);
    }

    /// Records what the machine decided. In place of an end, it reads any message that has come.
    pub fn record_decided(&mut self, records: Vec<Record>) {
        let is_end = matches!(records.last(), Some(Record::Closed(_)));
        if is_end && !self.journal.begin_closing(&self.spec.scope) {
            self.read_messages();
        } else {
            self.record(records);
        }
    }

    pub fn record(&mut self, records: impl IntoIterator<Item = Record>) {
        let records: Vec<Record> = records.into_iter().collect();
        if records.is_empty() {
            return;
        }
        for record in &records {
            self.count(record);
            self.machine.apply(record);
        }
        self.journal.append(&self.spec.scope, records);
        self.follow_handoff();
    }

    /// Applies `whole`, and journals `stored`, from which a replay gets the same.
    pub fn record_as(&mut self, whole: &[Record], stored: Vec<Record>) {
        for record in whole {
            self.count(record);
            self.machine.apply(record);
        }
        self.journal.append(&self.spec.scope, stored);
        self.follow_handoff();
    }

    /// Applies a record that a service has journalled for this conversation.
    pub fn apply(&mut self, record: &Record) {
        self.machine.apply(record);
    }

    pub fn result(&self, ending: Ending) -> ConversationResult {
        let is_whole_run = self.spec.scope.parent().is_some_and(|parent| parent.is_root());
        ConversationResult { ending, messages: is_whole_run.then(|| self.machine.past().messages) }
    }

    fn follow_handoff(&mut self) {
        let (agent, ..) = self.machine.role();
        if agent != self.spec.agent.name
            && let Some(spec) = self.first.handed_to(agent)
        {
            self.spec = spec;
        }
    }

    fn count(&self, record: &Record) {
        let agent = &self.spec.agent;
        if let Record::Opened(start) = record {
            telemetry::runs::conversation_opened(start);
        } else if let Record::Closed(ending) = record {
            let guard = self.machine.tripped_guard(&agent.settings);
            telemetry::spans::ended(&self.span, ending.status);
            telemetry::runs::conversation_closed(&agent.name, ending.status, guard);
        } else if let Record::CallEnded { tool, .. } = record {
            // Only a call that was too broken to run is ended by the conversation itself.
            let mut tools = self.machine.role().2.iter();
            let label = if tools.any(|known| known.name == *tool) { tool } else { UNKNOWN_TOOL };
            telemetry::runs::call_ended(label, CallStatus::Invalid, None);
        }
    }
}
