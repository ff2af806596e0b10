//! Taking a call to its end: doubt, approval, its turn, its price, its intent, the attempt, and retries.

use std::{any::Any, panic::AssertUnwindSafe, pin::pin, sync::Arc};

use futures_util::FutureExt;
use tracing::{Instrument, Span};

use super::{
    condense::condense,
    description::{Call, Caller},
    host::{CallHost, HostServices},
    interceptor::{Intercepted, ToolInterceptor},
    once::{Lookup, Once, OnceKeys},
    price::PriceHold,
    replay::{CallingRun, Replay},
};
use crate::{
    agent::{
        call::{CallAdmission, Commitment, admission, commitment},
        clip_result,
    },
    journal::Journal,
    services::{
        control::Control,
        copies::Copies,
        request::Requests,
        time_budget::Activity,
        waits::{Waits, pending_id},
    },
    store::Revision,
    system::instant,
    telemetry,
    tool::{
        CallContext, Cause, Failure, Report, Workspace,
        hooks::{AgentHooks, HookContext},
    },
    types::{
        Attempts, CallEnd, CallResult, CallStatus, Decision, PendingKind, Record, Scope, Suspend,
    },
    workflow::Variables,
};

/// A model that is told "the run was stopped" takes the call for failed, and asks its user to repeat it.
fn outcome_unknown() -> CallResult {
    let cause = format!(
        "outcome unknown: this call was started, but its result was lost, so it {}. It was not run \
         again. Check before you repeat it. If you cannot check, say that you do not know whether \
         it worked",
        CallResult::IN_DOUBT
    );
    CallResult::error(CallStatus::Failed, cause)
}

pub struct Calls {
    pub journal: Arc<Journal>,
    pub control: Control,
    pub waits: Arc<Waits>,
    pub once_keys: OnceKeys,
    pub requests: Arc<Requests>,
    pub workspace: Arc<Workspace>,
    pub copies: Arc<Copies>,
    pub host: Arc<HostServices>,
    pub interceptor: Option<Arc<dyn ToolInterceptor>>,
    pub replay: Option<Arc<dyn Replay>>,
}

/// A tool's answer, or a failure, which may be a suspension.
type Outcome = Result<CallResult, Failure>;

impl Calls {
    /// Takes the call to its end, and journals that.
    pub async fn perform(&self, call: &Arc<Call>) -> Result<CallEnd, Suspend> {
        let (name, began) = (call.tool.name(), instant());
        let span = call.id().map_or_else(Span::none, |id| telemetry::spans::tool(name, id));
        let _working = self.requests.time.begin(&call.scope, Activity::Working);
        let end = pin!(self.conclude(call)).instrument(span.clone()).await;
        let end = end.inspect_err(|why| self.control.halt_if_fatal(why))?;
        self.replay.iter().for_each(|replay| replay.call_ended(call, &end.result));
        let status = end.result.verdict;
        if status != CallStatus::Ok {
            telemetry::spans::failed(&span, telemetry::runs::outcome_of(status));
        }
        if call.is_of_a_tool() {
            telemetry::runs::call_ended(name, status, Some(instant() - began));
        }
        // A step that could not pay makes the same call when its run is resumed.
        let is_put_off = end.is_over_budget && call.id().is_none();
        if !matches!(call.caller, Caller::Unrecorded) && !is_put_off {
            let result = Box::new(end.result.clone());
            let ended = Record::CallEnded { call: call.number, tool: name.into(), result };
            self.journal.append(&call.scope, vec![ended]);
        }
        Ok(end)
    }

    async fn conclude(&self, call: &Arc<Call>) -> Result<CallEnd, Suspend> {
        let outcome = self.attempts(call).await;
        let has_answered =
            outcome.as_ref().map_or_else(|it| it.cause == Cause::Misfit, CallResult::is_ok);
        let mut end = match outcome {
            Ok(result) => CallEnd { result, ..CallEnd::default() },
            Err(Failure { cause: Cause::Suspended(why), .. }) => return Err(why),
            Err(failure) => CallEnd {
                was_refused: failure.cause == Cause::Refused,
                is_over_budget: failure.cause == Cause::OverBudget,
                result: failure.into_result(),
            },
        };
        if let Caller::ToolStep { .. } = call.caller {
            let is_keyed = call.once_key().is_ok_and(|key| key.is_some());
            end.result.had_effect =
                has_answered && (is_keyed || !call.tool.effect().is_repeatable());
        }
        if let Some(id) = call.id() {
            // A replayed result brings its summary.
            if self.replay.is_none() || end.result.condensed.is_none() {
                let summary = condense(call, &end.result, &self.requests).await?;
                end.result.condensed = summary.or(end.result.condensed);
            }
            end.result = clip_result(end.result, id);
        }
        Ok(end)
    }

    /// A call is tried again only if it certainly changed nothing, or is safe to repeat.
    async fn attempts(&self, call: &Arc<Call>) -> Outcome {
        call.denial().map_or(Ok(()), |why| Err(Failure::refused(why)))?;
        if let Caller::Agent { agent, .. } = &call.caller
            && !agent.hooks.before_call.is_empty()
        {
            Box::pin(self.ask_hooks(call, &agent.hooks)).await?;
        }
        if let Some(result) = self.past_result(call) {
            return Ok(result);
        }
        let key = call.once_key();
        let key = key.map_err(|why| {
            Failure::refused(format!("the call's `once` key cannot be made: {why}"))
        })?;
        if let Some(replay) = &self.replay {
            let (state, budget) = (&self.host.state, &*self.requests.budget);
            let run = CallingRun { journal: &self.journal, state, budget };
            if let Some(result) = replay.call(call, run).await? {
                return Ok(result);
            }
        }
        let mut once = key.map(|key| Box::new(self.once_keys.of(call, key)));
        let (mut retried, mut is_admitted) = (0, self.replay.is_some());
        loop {
            self.end_earlier_attempt(call).await?;
            let expected = match self.look_up(call, once.as_deref_mut()).await? {
                Lookup::Answered(result) => return Ok(result),
                Lookup::Free(expected) => expected,
            };
            if !std::mem::replace(&mut is_admitted, true) {
                self.approval(call).await?;
                call.tool.admit()?;
            }
            let key = once.as_deref().map(|once| (once, expected));
            let Some(outcome) = self.attempt(call, key, retried).await? else { continue };
            let jitter = || self.journal.system().jitter();
            let may_repeat = |it: &&Failure| {
                !it.may_have_had_effect() || (once.is_none() && call.tool.effect().is_repeatable())
            };
            let failure = outcome.as_ref().err().filter(may_repeat);
            match failure.and_then(|it| call.tool.retry_after(it, retried, jitter())) {
                Some(wait) => {
                    // A crash during the wait must find that the attempt had no effect.
                    self.sync(call).await?;
                    tokio::time::sleep(wait).await;
                    retried += 1;
                }
                None => {
                    call.tool.record_health(&call.arguments, outcome.as_ref().err());
                    match outcome {
                        // The failure has put the key, or the step, in doubt. A person must settle it.
                        Err(failure) if failure.may_have_had_effect() && once.is_some() => {}
                        Err(Failure { cause: Cause::Unknown, .. })
                            if call.id().is_none() && !call.tool.effect().is_repeatable() => {}
                        Err(failure)
                            if failure.cause == Cause::Killed
                                && !call.tool.effect().is_repeatable() =>
                        {
                            if call.id().is_some() {
                                let message = format!(
                                    "outcome unknown, so it {}: {}",
                                    CallResult::IN_DOUBT,
                                    failure.message
                                );
                                return Err(Failure { message, ..failure });
                            }
                        }
                        outcome => return outcome,
                    }
                }
            }
        }
    }

    /// The result that a model's unsafe call had before an edit restarted its step.
    fn past_result(&self, call: &Call) -> Option<CallResult> {
        call.id().filter(|_| !call.tool.effect().is_repeatable())?;
        let is_same = |past: &serde_json::Value| {
            call.tool.conform(past.clone()).is_ok_and(|it| it == *call.arguments)
        };
        self.journal.past_result((&call.scope, call.number), call.tool.name(), is_same)
    }

    /// A refusal is journalled as the call's result, and a pass on its own.
    async fn ask_hooks(&self, call: &Call, hooks: &AgentHooks) -> Result<(), Failure> {
        if self.journal.state(|it| it.is_allowed(&call.scope, call.number)) {
            return Ok(());
        }
        let context = self.hook_context(&call.scope, &call.variables);
        let verdict = hooks.before_call(call.tool.name(), &call.arguments, &context).await;
        verdict.map_err(|why| Failure::refused(format!("this call was refused: {why}")))?;
        self.journal.append(&call.scope, vec![Record::CallAllowed { call: call.number }]);
        Ok(())
    }

    /// What a hook is told of the conversation at `scope`.
    pub fn hook_context(&self, scope: &Scope, variables: &Variables) -> HookContext {
        HookContext {
            run: self.journal.run().clone(),
            inputs: variables.inputs(),
            workdir: self.copies.workspace(scope).workdir.clone(),
        }
    }

    /// What earlier attempts, of this call or under its `once` key, leave to do.
    async fn look_up(&self, call: &Call, once: Option<&mut Once<'_>>) -> Result<Lookup, Suspend> {
        if let Some(once) = once {
            return Box::pin(once.look_up()).await;
        }
        let attempts = self.recorded_attempts(call).unwrap_or_default();
        Ok(match admission(call.tool.effect(), attempts, call.id().is_some()) {
            CallAdmission::Run => Lookup::Free(None),
            CallAdmission::TellModel => Lookup::Answered(outcome_unknown()),
            CallAdmission::AskPerson => self.once_keys.ask_if_done(call, attempts).await?,
        })
    }

    /// An approval covers one call with its exact arguments.
    async fn approval(&self, call: &Call) -> Result<(), Failure> {
        // Boxed, so that calls which ask nobody do not carry its state.
        if call.needs_approval() { Box::pin(self.ask_approval(call)).await } else { Ok(()) }
    }

    async fn ask_approval(&self, call: &Call) -> Result<(), Failure> {
        let id = pending_id(call.key(&self.journal, &format!("approval {}", call.shown())));
        let summary = call.approval_summary(&self.workspace);
        let pending = call.pending(id, PendingKind::Approval, summary, self.journal.run());
        self.note_not_run(call);
        let decision = self.waits.wait_as(&call.scope, pending).await?;
        rejection(&decision).map_or(Ok(()), Err)
    }

    /// Waits for the call's turn and its price, commits to it, and runs it. `None` if another call took its
    /// `once` key first.
    async fn attempt(
        &self,
        call: &Arc<Call>,
        key: Option<(&Once<'_>, Option<Revision>)>,
        retried: u32,
    ) -> Result<Option<Outcome>, Failure> {
        let (effect, price) = (call.tool.effect(), call.tool.price());
        let may_wait = call.tool.is_rate_limited() || price.is_some();
        if may_wait && !effect.is_repeatable() {
            self.note_not_run(call);
        }
        let permit = call.tool.permit(self.requests.providers.workers());
        let _permit = match call.scope.is_of_a_notification() {
            true => Box::pin(self.unless_run_can_go_on(permit)).await?,
            false => permit.await,
        };
        let hold = match price {
            Some(price) => Some(Box::pin(PriceHold::take(&self.requests, call, price)).await?),
            None => None,
        };
        // The step before may have had an effect, whose result is not yet durable.
        let needs_sync = retried > 0 || may_wait || call.id().is_none();
        let commitment =
            commitment(effect, key.is_some() || self.recorded_attempts(call).is_some(), needs_sync);
        let is_repeatable = effect.is_repeatable() && key.is_none();
        let mut intent =
            (commitment == Commitment::Intent).then(|| Intent::record(&self.journal, call));
        if commitment != Commitment::Nothing || hold.is_some() {
            self.sync(call).await?;
        }
        let mut taken = match key {
            Some((once, expected)) => match Box::pin(once.take(expected)).await? {
                None => return Ok(None),
                taken => taken,
            },
            None => None,
        };
        if self.control.is_halted() && !call.scope.is_of_a_notification() {
            return Err(Suspend::Stopping.into());
        }
        hold.into_iter().for_each(PriceHold::pay);
        intent.iter_mut().for_each(|intent| intent.may_have_had_effect = true);
        taken.iter_mut().for_each(|taken| taken.begin());
        let outcome = match self.invoke(call, is_repeatable).await {
            Err(failure @ Failure { cause: Cause::Suspended(_), .. }) => return Err(failure),
            outcome => outcome,
        };
        if let Some(mut intent) = intent {
            intent.may_have_had_effect =
                outcome.as_ref().err().is_none_or(Failure::may_have_had_effect);
        }
        if let Some(taken) = taken {
            Box::pin(taken.settle(&outcome)).await?;
        }
        Ok(Some(outcome))
    }

    async fn unless_run_can_go_on<T>(&self, wait: impl Future<Output = T>) -> Result<T, Suspend> {
        tokio::select! {
            biased;
            it = wait => Ok(it),
            () = self.control.wait_ended().until_set() => Err(Suspend::Stopping),
        }
    }

    /// Runs the tool, and records nothing.
    async fn invoke(&self, call: &Arc<Call>, is_repeatable: bool) -> Outcome {
        let Call { scope, tool, arguments, .. } = &**call;
        let (id, is_command) = (call.id().unwrap_or_default(), !call.is_of_a_tool());
        let intercepted = Intercepted { scope, id, is_command, tool, arguments };
        if let Some(outcome) = self.interceptor.as_ref().and_then(|it| it.answer(&intercepted)) {
            return outcome;
        }
        let host = Arc::new(CallHost::new(self.host.clone(), call.clone()));
        let context = CallContext {
            workspace: self.copies.workspace(scope),
            run: self.journal.run().clone(),
            scope: scope.clone(),
            variables: call.variables.clone(),
            idempotency_key: call.idempotency_key(&self.journal),
            seen: match &call.caller {
                Caller::Agent { seen, .. } => seen.clone(),
                Caller::Step | Caller::ToolStep { .. } | Caller::Unrecorded => Arc::default(),
            },
            step_state_at: match call.caller {
                Caller::ToolStep { state_at } => Some(state_at),
                Caller::Agent { .. } | Caller::Step | Caller::Unrecorded => None,
            },
            host: host.clone(),
            report: Arc::new(Report::new(call.id().is_some())),
        };
        let attempt = pin!(tool.attempt(arguments, &context));
        let record_progress = |text| {
            let (call, tool) = (call.number, tool.name().into());
            self.journal.append(scope, vec![Record::CallProgressed { call, tool, text }]);
        };
        let outcome = tokio::select! {
            biased;
            outcome = AssertUnwindSafe(attempt).catch_unwind() => outcome.unwrap_or_else(|panic| {
                let cause = if call.is_of_a_tool() { Cause::Unknown } else { Cause::Failed };
                Err(Failure::new(cause, format!("the tool panicked: {}", panic_text(&*panic))))
            }),
            why = host.subagents.suspension(is_repeatable) => return Err(why.into()),
            never = context.report.follow(record_progress) => match never {},
        };
        context.report.take_progress().into_iter().for_each(record_progress);
        if matches!(outcome, Err(Failure { cause: Cause::Suspended(_), .. })) {
            return outcome;
        }
        host.subagents.drop_unfinished();
        let is_provisional = is_repeatable && host.subagents.had_outage();
        outcome
            .map(|it| CallResult { is_provisional, ..context.report.attach_to(it) })
            .map_err(|it| Failure { is_provisional, ..it })
    }

    /// Lets a session's next turn be told that a call which is about to wait has not run.
    fn note_not_run(&self, call: &Call) {
        if call.id().is_some() && self.recorded_attempts(call).is_none() {
            self.journal.append(&call.scope, vec![Record::CallAborted { call: call.number }]);
        }
    }

    /// No process of an earlier attempt may live beside the next, or beside a question about it.
    async fn end_earlier_attempt(&self, call: &Call) -> Result<(), Suspend> {
        if !call.tool.tool().starts_processes() {
            return Ok(());
        }
        let record = call.process_record(&self.journal, &self.workspace);
        let ended = match call.caller {
            Caller::Agent { .. } | Caller::Step | Caller::ToolStep { .. } => record.end().await,
            // A step's checks share a record, and one may start a service for the next.
            Caller::Unrecorded => record.end_unless_released().await,
        };
        ended.map_err(Suspend::Storage)
    }

    fn recorded_attempts(&self, call: &Call) -> Option<Attempts> {
        self.journal.state(|it| it.attempts(&call.scope, call.number))
    }

    async fn sync(&self, call: &Call) -> Result<(), Suspend> {
        self.journal.sync_for(&call.scope).await.map_err(Suspend::Storage)
    }
}

/// The record that an attempt has started. When dropped, it is taken back unless the attempt may
/// have had its effect.
struct Intent<'a> {
    journal: &'a Journal,
    call: &'a Call,
    may_have_had_effect: bool,
}

impl<'a> Intent<'a> {
    fn record(journal: &'a Journal, call: &'a Call) -> Self {
        journal.append(&call.scope, vec![Record::CallStarted { call: call.number }]);
        Self { journal, call, may_have_had_effect: false }
    }
}

impl Drop for Intent<'_> {
    fn drop(&mut self) {
        if !self.may_have_had_effect {
            self.journal
                .append(&self.call.scope, vec![Record::CallAborted { call: self.call.number }]);
        }
    }
}

/// How a call fails if `decision` does not approve it.
pub fn rejection(decision: &Decision) -> Option<Failure> {
    let why = match decision {
        Decision::Approve => return None,
        Decision::Reject(why) if !why.is_empty() => format!(": {why}"),
        _ => String::new(),
    };
    Some(Failure::refused(format!("a person rejected this call, so it did not run{why}")))
}

pub fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or_else(|| panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}
