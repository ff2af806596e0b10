//! Handing a reply's calls to tool workers: all at once, but in order within a lane.

use std::sync::Arc;

use futures_util::FutureExt;
use ractor::ActorId;
use serde_json::Value;

use super::Conversation;
use crate::{
    actors::{
        call::{Call, Caller, worker},
        context::Paused,
        desk::Mark,
    },
    agent::OpenCall,
    telemetry,
    tool::Equipped,
    types::{CallResult, Record, Verdict},
};

/// The metric's label for a name that may be a model's invention.
const UNKNOWN_TOOL: &str = "unknown";

pub struct Slot {
    number: u32,
    tool: Arc<Equipped>,
    arguments: Arc<Value>,
    lane: Option<String>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Queued,
    Running(ActorId, Mark),
    Paused(Mark),
}

impl Conversation {
    /// Starts every call that may start, and says whether any is running. If none is, they have
    /// either all ended or, with an error, all paused.
    pub(super) async fn hand_out_calls(&mut self) -> Result<bool, Paused> {
        if self.slots.is_empty() {
            self.vet_calls();
            if let [only] = self.slots.as_slice() {
                // With nothing to run beside it, a worker would only add to its cost.
                let (call, began) = (self.call(only)?, self.run.desk.mark());
                match call.perform().boxed().await {
                    Err(Paused) => self.slots[0].state = State::Paused(began),
                    ended => self.call_stopped(call.number, ended),
                }
            }
        }
        for position in 0..self.slots.len() {
            let (earlier, slot) = (&self.slots[..position], &self.slots[position]);
            let is_due = match slot.state {
                State::Queued => {
                    slot.lane.is_none() || earlier.iter().all(|other| other.lane != slot.lane)
                }
                State::Paused(began) => self.run.desk.has_news(&self.brief().scope, began),
                State::Running(..) => false,
            };
            if is_due {
                self.slots[position].state = self.start(&self.slots[position]).await?;
            }
        }
        let is_running = self.slots.iter().any(|slot| matches!(slot.state, State::Running(..)));
        if is_running || self.slots.is_empty() { Ok(is_running) } else { Err(Paused) }
    }

    pub(super) fn call_stopped(&mut self, number: u32, outcome: Result<Record, Paused>) {
        let Some(position) = self.slots.iter().position(|slot| slot.number == number) else {
            return;
        };
        match (outcome, self.slots[position].state) {
            (Ok(ended), _) => {
                self.slots.remove(position);
                self.machine.apply(&ended);
            }
            (Err(Paused), State::Running(_, began)) => {
                self.slots[position].state = State::Paused(began)
            }
            (Err(Paused), _) => {}
        }
    }

    pub(super) fn has_worker(&self, actor: ActorId) -> bool {
        self.slots
            .iter()
            .any(|slot| matches!(slot.state, State::Running(worker, _) if worker == actor))
    }

    /// Counts the calls among `records` that were refused without a worker.
    pub(super) fn count_broken_calls(&self, records: &[Record]) {
        let tools = self.machine.opening().map_or(&[][..], |opening| &opening.tools);
        for record in records {
            if let Record::CallEnded { tool, .. } = record {
                let label =
                    if tools.iter().any(|known| known.name == *tool) { tool } else { UNKNOWN_TOOL };
                telemetry::runs::call_ended(label, Verdict::Invalid, None);
            }
        }
    }

    /// Gives each open call a slot, or at once the result that says what is wrong with it.
    fn vet_calls(&mut self) {
        let mut refusals = Vec::new();
        let kit = &self.engagement.brief.role.kit;
        for OpenCall { number, call, .. } in
            self.machine.calls().iter().filter(|open| open.result.is_none())
        {
            let arguments = serde_json::from_str(&call.arguments.plain()).unwrap_or_default();
            match kit.resolve(&call.name, arguments) {
                Ok((tool, arguments)) => {
                    let lane = tool.tool().lane(&arguments, &self.run.workspace);
                    let (number, arguments) = (*number, Arc::new(arguments));
                    self.slots.push(Slot { number, tool, arguments, lane, state: State::Queued });
                }
                Err(why) => {
                    let result = Box::new(CallResult::error(Verdict::Invalid, why));
                    refusals.push(Record::CallEnded {
                        call: *number,
                        tool: call.name.clone(),
                        result,
                    });
                }
            }
        }
        self.count_broken_calls(&refusals);
        self.record(refusals);
    }

    async fn start(&self, slot: &Slot) -> Result<State, Paused> {
        let (call, began) = (self.call(slot)?, self.run.desk.mark());
        Ok(State::Running(worker::spawn(&self.myself, call, self.tenancy.clone()).await?, began))
    }

    fn call(&self, slot: &Slot) -> Result<Call, Paused> {
        let open =
            self.machine.calls().iter().find(|open| open.number == slot.number).ok_or(Paused)?;
        Ok(Call {
            run: self.run.clone(),
            caller: Caller::Agent(self.engagement.clone()),
            number: slot.number,
            id: open.call.id.clone(),
            starts: open.starts,
            tool: slot.tool.clone(),
            arguments: slot.arguments.clone(),
            seen: self.machine.seen().clone(),
        })
    }
}
