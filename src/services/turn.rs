//! Getting an agent's next reply: fit the window, hold the budget, send, and recover.

use std::{pin::pin, sync::Arc};

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::{
    aux_request::AuxReply,
    call::replay::{NextRequest, Replay},
    control::Control,
    conversation::Conversation,
    provider::{Recovery, Target},
    request::{Request, Requests, Sent},
    run_budget::{Hold, HoldError},
    spec::ConversationSpec,
    time_budget::Activity,
};
use crate::{
    agent::{
        compress::{self, Pressure, SummaryRequest, WindowLimits},
        request::{ModelLimits, Plan},
    },
    bind::BoundAgent,
    model::Model,
    telemetry::{self, spans},
    types::{Asker, Delta, Ending, Event, LiveUpdate, Prompt, Record, StopCause, Suspend},
    wire::{Fault, FaultClass},
    workflow::Schema,
};

/// Has the middle of a history summarised, by an actor of its own.
pub type Summarise<'a> =
    &'a (dyn Fn(SummaryRequest) -> BoxFuture<'a, Result<AuxReply, Suspend>> + Sync);

pub struct Turns {
    pub requests: Arc<Requests>,
    pub control: Control,
    pub replay: Option<Arc<dyn Replay>>,
}

/// One turn, from its first attempt to its reply.
struct Turn<'a> {
    turns: &'a Turns,
    conversation: &'a mut Conversation,
    agent: &'a BoundAgent,
    pressure: &'a mut Pressure,
}

enum Reserved<'r> {
    Held(Box<Hold<'r>>),
    /// The conversation has been closed for lack of budget.
    Closed,
    /// By a hook, with the reason.
    Refused(String),
}

impl Turns {
    /// Records a reply, or else the end of the conversation.
    pub async fn take(
        &self,
        conversation: &mut Conversation,
        pressure: &mut Pressure,
        summarise: Summarise<'_>,
    ) -> Result<(), Suspend> {
        let (spec, span) =
            (conversation.spec.clone(), spans::turn(conversation.machine().messages().len()));
        let _working = self.requests.time.begin(&spec.scope, Activity::Working);
        let mut turn = Turn { turns: self, conversation, agent: &spec.agent, pressure };
        let failure = match self.requests.begin_turn(&spec.scope, &spec.agent.model) {
            Ok(ref mut request) => pin!(turn.run(request, summarise)).instrument(span).await?,
            Err(error) => Some(Ending::failed(error)),
        };
        if failure.is_some() && !self.requests.journal.begin_closing(&spec.scope) {
            let warning = "the agent failed before it read a message, which it reads if it goes on";
            conversation.record([Record::Warned(warning.into())]);
        }
        conversation.record(failure.map(|ending| Record::Closed(Box::new(ending))));
        Ok(())
    }

    /// Sets aside what a conversation that is taken up in mid-work needs in order to sum up.
    pub fn reserve_for_summary(&self, conversation: &Conversation) {
        let model = &conversation.spec.agent.model;
        let price = self.requests.price(&conversation.spec.scope, model);
        let amount = conversation.machine().closing_reserve(model.label(), model.config(), price);
        self.requests.budget.reserve_for_summary(&conversation.spec.scope, amount);
    }
}

impl Turn<'_> {
    /// Returns the conversation's ending if no model can reply.
    async fn run(
        &mut self,
        request: &mut Request<'_>,
        summarise: Summarise<'_>,
    ) -> Result<Option<Ending>, Suspend> {
        loop {
            if self.turns.control.is_draining() {
                return Err(Suspend::Stopping);
            }
            let collected = match request.is_deferred() {
                true => Box::pin(self.collect(request)).await?,
                false => None,
            };
            let sent = if let Some(sent) = collected {
                *sent
            } else {
                self.conversation.read_messages();
                if let Some(records) = self.replayed(request.target())? {
                    self.conversation.record(records);
                    return Ok(None);
                }
                if let Some(why) = self.compress(request.target(), summarise).await? {
                    return Ok(Some(Ending::failed(why)));
                }
                self.add_notes(request.target());
                let hold = match self.reserve(request).await? {
                    Reserved::Held(hold) => hold,
                    Reserved::Closed => return Ok(None),
                    Reserved::Refused(why) => return Ok(Some(Ending::failed(why))),
                };
                self.send(request, hold).await?
            };
            let recovery = match sent {
                Sent::Replied { reply, model, spent } => {
                    let records = self.conversation.machine().reply_records(reply, &model);
                    self.conversation.record(std::iter::once(spent).chain(records));
                    return Ok(None);
                }
                Sent::Failed { recovery, spent } => {
                    self.conversation.apply(&spent);
                    recovery
                }
                Sent::Outdated => Recovery::Again,
            };
            match recovery {
                Recovery::Again => {}
                Recovery::Shrink => *self.pressure = Pressure::Refused,
                Recovery::DropReasoning => self.conversation.record([Record::ReasoningDropped]),
                Recovery::OutOfBudget => {
                    let why = "the budget leaves the model too few tokens to finish thinking";
                    let closed = self.conversation.machine().out_of_budget(why);
                    self.conversation.record([closed]);
                    return Ok(None);
                }
                Recovery::GiveUp(fault) => return self.give_up(fault).map(Some),
            }
        }
    }

    /// The history must be as it was when the request was deferred.
    async fn collect(&self, request: &mut Request<'_>) -> Result<Option<Box<Sent>>, Suspend> {
        let (prompt, _) = self.conversation.machine().as_sent(prompt_of(self.conversation));
        Ok(request.collect(prompt).await?.map(Box::new))
    }

    fn replayed(&self, target: &Target) -> Result<Option<Vec<Record>>, Suspend> {
        let Some(replay) = &self.turns.replay else { return Ok(None) };
        replay.turn(&NextRequest {
            spec: &self.conversation.spec,
            machine: self.conversation.machine(),
            window: window_limits(self.agent, target, *self.pressure),
            budget: &self.turns.requests.budget,
        })
    }

    /// Makes the history fit the target's window, or says why it never can.
    async fn compress(
        &mut self,
        target: &Target,
        summarise: Summarise<'_>,
    ) -> Result<Option<String>, Suspend> {
        let window = window_limits(self.agent, target, *self.pressure);
        if *self.pressure == Pressure::Refused {
            *self.pressure = Pressure::Normal;
        }
        let machine = self.conversation.machine();
        let (method, records) = match machine.plan_compression(&window) {
            compress::Plan::Fits => return Ok(None),
            compress::Plan::Impossible(why) => return Ok(Some(why)),
            compress::Plan::Rewrite(records) => ("trim", records),
            compress::Plan::Summarise(request) => match summarise(request.clone()).await? {
                AuxReply::Text(summary) => {
                    *self.pressure = Pressure::Normal;
                    ("summary", machine.summarised(&window, &request, Ok(&summary)))
                }
                AuxReply::Missing(why) => {
                    *self.pressure = Pressure::NoSummariser;
                    ("trim", machine.summarised(&window, &request, Err(&why)))
                }
            },
        };
        for record in &records {
            if let Record::Warned(warning) = record {
                tracing::warn!(%warning);
            } else if let Record::Compressed(_) = record {
                telemetry::runs::compressed(method);
            }
        }
        self.conversation.record(records);
        Ok(None)
    }

    fn add_notes(&mut self, target: &Target) {
        let (conversation, agent) = (&mut *self.conversation, self.agent);
        if let Some(count) = self.turns.requests.budget.iterations_to_warn_of() {
            conversation.record(conversation.machine().budget_note(count, &agent.settings));
        }
        let window = window_limits(agent, target, *self.pressure);
        if agent.toolset.saves_memories() && conversation.machine().is_near_compression(&window) {
            conversation.record(conversation.machine().save_memories_note());
        }
    }

    /// Holds the budget for one request, or closes the conversation for lack of it.
    async fn reserve<'r>(&mut self, request: &Request<'r>) -> Result<Reserved<'r>, Suspend> {
        let (conversation, budget) = (&mut *self.conversation, &self.turns.requests.budget);
        let is_closing_time = self.turns.requests.time.is_closing_time();
        let plan = match conversation.machine().plan_request(&self.agent.settings, is_closing_time)
        {
            Plan::Stop(closed) => {
                conversation.record([closed]);
                return Ok(Reserved::Closed);
            }
            plan => plan,
        };
        let (target, limits) = (request.target(), request.limits());
        loop {
            let model = target.model();
            // Once hooks have had a say, the machine's size of the history no longer matches its counts.
            let has_hooks = !model.hooks().before_request.is_empty();
            if (has_hooks || conversation.machine().has_been_redacted())
                && let Err(why) = Box::pin(redact(conversation, model)).await
            {
                return Ok(Reserved::Refused(why));
            }
            let estimate = conversation.machine().estimate(model.label(), limits, plan.purpose());
            let shortfall = match request.hold(&estimate).await {
                Ok(hold) => {
                    if plan == Plan::Close || hold.grant.is_last {
                        conversation.record(conversation.machine().closing_note());
                    }
                    return Ok(Reserved::Held(hold));
                }
                Err(HoldError::Budget(shortfall)) => shortfall,
                Err(HoldError::Suspended(why)) => return Err(why),
            };
            // A summary of results that were cut is better than none.
            let (machine, window) =
                (conversation.machine(), window_limits(self.agent, target, *self.pressure));
            let cut = shortfall.affordable_input.and_then(|input| {
                let newest = machine.cut_unsent(&window, estimate.input - input);
                newest.or_else(|| machine.cut_to_bound(&window, input))
            });
            let Some(cut) = cut else {
                conversation.record([machine.out_of_budget(&budget.explain(&shortfall))]);
                return Ok(Reserved::Closed);
            };
            conversation.record([cut]);
        }
    }

    async fn send<'r>(
        &self,
        request: &mut Request<'r>,
        hold: Box<Hold<'r>>,
    ) -> Result<Sent, Suspend> {
        let (spec, machine) = (&self.conversation.spec, self.conversation.machine());
        let (prompt, tokens) = machine.as_sent(prompt_of(self.conversation));
        let journal = &self.turns.requests.journal;
        let on_delta = |delta: Delta<'_>| {
            let event = || Event::transient(journal.system().now(), &spec.scope, delta);
            journal.announce(|| LiveUpdate::Transient(Box::new(event())));
        };
        request.send(hold, prompt, tokens, &on_delta).await
    }

    fn give_up(&self, fault: Fault) -> Result<Ending, Suspend> {
        if !fault.is_out_of_credit_or_keys() {
            let is_outage = matches!(fault.class, FaultClass::Transient | FaultClass::Throttled);
            return Ok(Ending {
                is_outage,
                fault: Some(fault.class.into()),
                ..Ending::failed(fault.message)
            });
        }
        let journal = &self.turns.requests.journal;
        // Suspend a batch's row, or `continue_on_error` would complete every row with no output.
        if journal.state(|it| it.start.as_ref().is_some_and(|start| start.group.is_some())) {
            return Err(Suspend::NoCredit(fault.message));
        }
        Ok(Ending {
            is_outage: true,
            fault: Some(fault.class.into()),
            ..Ending::failed(fault.message).because_of(StopCause::NoCredit)
        })
    }
}

fn prompt_of(conversation: &Conversation) -> Prompt<'_> {
    let ConversationSpec { scope, agent, output, .. } = &*conversation.spec;
    Prompt {
        asker: Some(Asker { scope, agent: &agent.name }),
        ..conversation.machine().prompt(&agent.settings, output.as_ref().map(Schema::schema))
    }
}

/// Records what `model`'s hooks make of the next request, unless they have seen it already.
async fn redact(conversation: &mut Conversation, model: &Model) -> Result<(), String> {
    let chain = conversation.spec.agent.model.chain();
    let candidate = chain.iter().position(|it| it.is_same_as(model)).unwrap_or_default();
    if !conversation.machine().is_redacted_for(candidate) {
        let content = model.redact(prompt_of(conversation)).await?;
        conversation.record([conversation.machine().redaction(candidate, content)]);
    }
    Ok(())
}

fn window_limits<'a>(
    agent: &'a BoundAgent,
    target: &Target,
    pressure: Pressure,
) -> WindowLimits<'a> {
    let ModelLimits { window, max_tokens, .. } = target.limits();
    WindowLimits { settings: &agent.settings.context, window, reply: max_tokens, pressure }
}
