//! Getting one reply: fit the window, hold the budget, send, and recover from what goes wrong.

use tracing::Instrument;

use super::Conversation;
use crate::{
    actors::{
        context::{Paused, RunContext},
        errand::output_range,
        provider::{Recovery, Route, Target},
        treasury::{Hold, Refusal},
    },
    agent::{bytes_of, compress::Pressure},
    budget::{Amount, Purpose, Quote},
    model::Asker,
    store::now,
    telemetry::spans,
    types::{
        Delta, Ending, Event, Finish, Live, Message, Obstacle, Prompt, Record, Reply, Scope,
        Status, ToolChoice,
    },
    wire::Fault,
    workflow::Shape,
};

/// What a resumed agent sets aside for its summary's own tokens.
const SUMMARY_TOKENS: u64 = 256;

impl Conversation {
    /// Records a reply, or else the end of the conversation.
    pub(super) async fn ask(&mut self) -> Result<(), Paused> {
        let span = spans::turn(self.machine.messages().len());
        if let Some(ending) = self.ask_until_settled().instrument(span).await? {
            self.close(ending);
        }
        Ok(())
    }

    /// Returns the conversation's ending if no model can reply.
    async fn ask_until_settled(&mut self) -> Result<Option<Ending>, Paused> {
        let (run, engagement) = (self.run.clone(), self.engagement.clone());
        let (scope, role) = (&engagement.brief.scope, &engagement.brief.role);
        let mut route = match run.providers.route(&role.model).await {
            Ok(route) => route,
            Err(error) => return Ok(Some(Ending::failed(error))),
        };
        loop {
            if run.control.is_winding_down() {
                run.pause.get_or_init(|| Ending::new(Status::Interrupted));
                return Err(Paused);
            }
            if let Err(why) = self.fit(route.target()).await? {
                return Ok(Some(Ending::failed(why)));
            }
            self.add_notes(route.target());
            let Some(hold) = self.reserve(&run, scope, route.target()).await? else {
                return Ok(None);
            };
            run.sync().await?;
            let Err(fault) = self.attempt(&mut route, hold).await else {
                engagement.made_progress();
                return Ok(None);
            };
            match route.recover(fault).await {
                Recovery::Again => {}
                Recovery::Shrink => self.pressure = Pressure::Refused,
                Recovery::DropReasoning => self.record(vec![Record::ReasoningDropped]),
                Recovery::GiveUp(fault) => {
                    let obstacle = fault.is_out_of_credit_or_keys().then_some(Obstacle::NoCredit);
                    let ending = Ending { obstacle, ..Ending::failed(fault.message) };
                    // If a parent or a later step got over this, a batch would spoil every row.
                    if obstacle.is_some() && run.start.group.is_some() {
                        run.pause.get_or_init(|| ending);
                        return Err(Paused);
                    }
                    return Ok(Some(ending));
                }
            }
        }
    }

    fn add_notes(&mut self, target: &Target) {
        let role = self.brief().role.clone();
        if self.run.limits.warns() {
            self.record(
                self.machine
                    .budget_note(self.run.treasury.gauge(), &role.settings)
                    .into_iter()
                    .collect(),
            );
        }
        if role.kit.saves_memories() && self.machine.is_near_compression(&self.room(&role, target))
        {
            self.record(self.machine.save_memories_note().into_iter().collect());
        }
    }

    /// Holds the budget for one request, or closes the conversation for lack of it.
    async fn reserve<'a>(
        &mut self,
        run: &'a RunContext,
        scope: &'a Scope,
        target: &Target,
    ) -> Result<Option<Hold<'a>>, Paused> {
        let role = self.brief().role.clone();
        let own = self.machine.own_gauge(&role.settings);
        if let Some(own) = own.filter(|own| own.left() == 0) {
            let why = format!("the agent's `max_iterations` of {} is spent", own.cap);
            self.record(vec![self.machine.out_of_budget(&why)]);
            return Ok(None);
        }
        let must_close = own.is_some_and(|own| own.left() == 1)
            || run.clock.is_closing_time()
            || self.machine.is_closing();
        let purpose =
            if self.machine.has_tools() && !must_close { Purpose::Work } else { Purpose::Answer };
        loop {
            let quote = self.quote(target, purpose);
            match run.treasury.hold(scope, &quote, target.model()).await {
                Ok(hold) => {
                    if self.machine.has_tools() && (must_close || hold.grant.is_last) {
                        self.record(self.machine.closing_note().into_iter().collect());
                    }
                    return Ok(Some(hold));
                }
                Err(Refusal::Budget(shortfall)) => {
                    // A summary of results that were cut is better than none.
                    let excess = shortfall.affordable_input.map(|input| quote.input - input);
                    let cut = excess.and_then(|bytes| {
                        self.machine.cut_unsent(&self.room(&role, target), bytes)
                    });
                    let is_over = cut.is_none();
                    let why = run.treasury.explain(&shortfall);
                    self.record(vec![cut.unwrap_or_else(|| self.machine.out_of_budget(&why))]);
                    if is_over {
                        return Ok(None);
                    }
                }
                Err(Refusal::SharedCap) => {
                    let ending = Ending::exhausted((), "the batch's cap is spent");
                    run.pause.get_or_init(|| ending.because_of(Obstacle::SharedCap));
                    return Err(Paused);
                }
                Err(Refusal::Storage(error)) => return Err(run.fail(error)),
            }
        }
    }

    fn quote(&self, target: &Target, purpose: Purpose) -> Quote {
        let output =
            output_range(target, self.machine.estimated_tokens(), self.run.treasury.is_metered());
        Quote {
            purpose,
            input: self.machine.token_bound(target.model().label()),
            output: output.unwrap_or(0..=0),
            price: target.model().pricing().unwrap_or_default(),
        }
    }

    /// What a conversation that is taken up in mid-work needs in order to sum up.
    pub(super) fn closing_reserve(&self) -> Amount {
        let model = &self.brief().role.model;
        let (input, price) =
            (self.machine.token_bound(model.label()), model.pricing().unwrap_or_default());
        let output = model.configured_max_tokens().unwrap_or(SUMMARY_TOKENS);
        Quote { purpose: Purpose::Work, input, output: output..=output, price }.closing(output)
    }

    /// Sends one request and records what came of it.
    async fn attempt(&mut self, route: &mut Route, hold: Hold<'_>) -> Result<(), Fault> {
        let model = route.target().model().label().to_string();
        let outcome = self.send(route, hold.grant.max_output).await;
        let (spent, fault) = match outcome {
            Ok(reply) if reply.is_empty() && reply.finish != Finish::Refused => {
                (hold.settle(1, reply.tokens, 0), Fault::empty_reply())
            }
            Ok(reply) => {
                let spent = hold.settle(
                    1,
                    reply.tokens,
                    bytes_of(&Message::Assistant(reply.message.clone())),
                );
                let records: Vec<_> =
                    std::iter::once(spent).chain(self.machine.take(reply, &model)).collect();
                self.count_broken_calls(&records);
                self.record(records);
                return Ok(());
            }
            Err(fault) => (hold.settle_failure(&fault), fault),
        };
        self.record(vec![spent, Record::RequestFailed { model, error: fault.message.clone() }]);
        Err(fault)
    }

    async fn send(&self, route: &mut Route, max_output: u64) -> Result<Reply, Fault> {
        let (machine, brief) = (&self.machine, self.brief());
        let settings = &brief.role.settings;
        let opening = machine.opening().cloned().unwrap_or_default();
        let tool_choice =
            match settings.require_tool && machine.has_tools() && !machine.has_used_a_tool() {
                _ if machine.is_closing() => ToolChoice::None,
                true => ToolChoice::Expected,
                false => ToolChoice::Auto,
            };
        let is_free_text = machine.is_closing() || machine.is_continuing();
        let prompt = Prompt {
            system: &opening.system,
            tools: &opening.tools,
            messages: machine.messages(),
            tool_choice,
            output_schema: brief.output.as_ref().filter(|_| !is_free_text).map(Shape::schema),
            temperature: settings.temperature,
            max_tokens: Some(max_output).filter(|cap| *cap > 0),
        };
        let on_delta = |delta: Delta<'_>| {
            self.run
                .journal
                .announce(|| Live::Passing(Box::new(Event::passing(now(), &brief.scope, delta))));
        };
        let asker = Asker { scope: brief.scope.clone(), agent: brief.role.name.as_str().into() };
        asker.asks(route.attempt(prompt, machine.estimated_tokens(), &on_delta)).await
    }
}
