//! A run as its entries tell it. The live run and every later reader use this same fold.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    children::Children,
    deferrals::{Deferrals, OpenDeferral},
    notifications::Notifications,
    pending::PendingSet,
    reuse::{Copied, Revisions},
    steering::Steering,
};
use crate::types::{
    Attempts, CallResult, CopyState, Ending, Entry, FaultClass, Isolation, Limits, Note,
    Observation, Observations, Observed, Record, Scope, Start, Status, Usage, digest,
    is_legal_tool_name,
};

/// The journal has them all; an outcome lists only the first.
const MAX_ERRORS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct RunState {
    pub start: Option<Arc<Start>>,
    pub limits: Limits,
    pub started_at: u64,
    pub updated_at: u64,
    pub last_seq: u64,
    /// `None` while it runs, and after a kill.
    pub ending: Option<Ending>,
    /// How often it was resumed after failing or running out of budget.
    pub attempt: u32,
    pub usage: Usage,
    /// The items of the `for_each` steps that have started, and the rounds that were due.
    pub items: u64,
    /// The top-level steps that have started.
    pub steps: HashMap<Scope, Ending>,
    pub state: IndexMap<String, (Arc<Value>, u64)>,
    pub pending: PendingSet,
    pub steering: Steering,
    pub notifications: Notifications,
    /// That of each timer and wait for a signal, which outlasts a failure of the run. By id.
    pub deadlines: HashMap<String, u64>,
    /// Failed requests and calls, and warnings, whether or not the run got over them.
    pub errors: Vec<String>,
    /// The errors of conversations that failed with a request, newest last.
    faults: Vec<(String, FaultClass)>,
    /// The calls that have ended, by tool.
    pub tools: BTreeMap<String, Calls>,
    /// What is held for the requests under way.
    pub holds: HashMap<Scope, Usage>,
    pub deferrals: Deferrals,
    /// The number of the entry that opened each conversation.
    pub opened: HashMap<Scope, u64>,
    /// The scopes that have had a copy of the work directory.
    pub copies: HashMap<Scope, CopyState>,
    /// The number of the newest entry that shows the work getting anywhere, or stopping by itself.
    pub progressed_seq: u64,
    /// How often it was resumed since then.
    pub fruitless_resumes: u32,
    /// The unsafe calls that have started and not ended, by their place and number.
    attempts: HashMap<(Scope, u32), Attempts>,
    /// The calls that hooks have let through, and that may yet run.
    allowed: HashSet<(Scope, u32)>,
    /// What the functions of calls that may run again have observed.
    observations: HashMap<(Scope, u32), Observations>,
    pub children: Children,
    pub copied: Copied,
    pub revisions: Revisions,
    /// What has begun and has no ending yet.
    pub open: BTreeMap<Scope, Open>,
    /// Time worked before the latest start or resume, and when that was.
    worked: Duration,
    /// `None` once the run has recorded its own count, which no change of the clock can spoil.
    working_since: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Step,
    Conversation,
    /// A conversation that could read no further message.
    Closing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    pub calls: u64,
    pub failed: u64,
}

impl RunState {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut state = Self::default();
        entries.into_iter().for_each(|entry| state.apply(entry));
        state
    }

    pub fn apply(&mut self, entry: &Entry) {
        for record in &entry.records {
            self.apply_record(entry, record);
            self.children.apply(&entry.scope, record);
            self.deferrals.apply(&entry.scope, record);
            self.copied.apply(&entry.scope, record);
            self.revisions.apply(&entry.scope, record);
            if is_progress(record) {
                (self.progressed_seq, self.fruitless_resumes) = (entry.seq, 0);
            }
        }
        (self.updated_at, self.last_seq) = (entry.at, entry.seq);
    }

    /// Counts each request that was never settled as if it had used all that was held for it.
    pub fn charge_holds(&mut self) {
        for (scope, held) in std::mem::take(&mut self.holds) {
            self.charge(&scope, held);
        }
    }

    /// What the child at `scope` has used. Its holds count, so a later charge changes nothing.
    pub fn usage_of_child(&self, scope: &Scope) -> Usage {
        let mut usage = self.children.get(scope).map(|child| child.usage).unwrap_or_default();
        self.holds.iter().filter(|(it, _)| scope.contains(it)).for_each(|(_, it)| usage += *it);
        usage
    }

    /// The time that processes have spent on the run, up to its newest entry.
    pub fn worked(&self) -> Duration {
        let since = self.working_since.map_or(0, |since| self.updated_at.saturating_sub(since));
        self.worked + Duration::from_millis(since)
    }

    /// That of the request which the run failed with. A function passes on only its text.
    pub fn fault(&self) -> Option<FaultClass> {
        let ending = self.ending.as_ref().filter(|it| it.status == Status::Failed)?;
        let error = ending.error.as_ref()?;
        let passed_on = || self.faults.iter().rfind(|(cause, _)| error.contains(cause));
        ending.fault.as_deref().copied().or_else(|| Some(passed_on()?.1))
    }

    /// The deferred requests that are still held, though no conversation waits for them.
    pub fn unwanted_deferrals(&self) -> impl Iterator<Item = &OpenDeferral> {
        self.deferrals.unpaid().filter(|it| it.is_outdated || !self.open.contains_key(&it.scope))
    }

    /// Whether it has ended by itself, and has yet to make its notifications.
    pub fn owes_for_its_end(&self) -> bool {
        let is_own_end = |it: &Ending| it.status.is_finished() && it.stop_cause.is_none();
        self.notifications.are_owed() && self.ending.as_ref().is_some_and(is_own_end)
    }

    /// See [`Journal::key`](super::Journal::key).
    pub fn key(&self, scope: &Scope, what: &str) -> String {
        digest([self.start.as_ref().map_or("", |it| &it.nonce), scope.as_str(), what])
    }

    pub fn attempts(&self, scope: &Scope, call: u32) -> Option<Attempts> {
        self.attempts.get(&(scope.clone(), call)).copied()
    }

    pub fn is_allowed(&self, scope: &Scope, call: u32) -> bool {
        self.allowed.contains(&(scope.clone(), call))
    }

    pub fn observations(&self, scope: &Scope, call: u32) -> &[Observation] {
        self.observations.get(&(scope.clone(), call)).map_or(&[], |it| &it.0)
    }

    fn apply_record(&mut self, Entry { seq, at, scope, .. }: &Entry, record: &Record) {
        match record {
            Record::RunStarted(start) => {
                (self.start, self.limits) = (Some(start.clone()), start.limits);
                (self.started_at, self.working_since) = (*at, Some(*at));
            }
            Record::RunResumed { limits } => {
                self.charge_holds();
                (self.worked, self.working_since) = (self.worked(), Some(*at));
                self.limits = *limits;
                self.fruitless_resumes += 1;
                self.notifications.warnings.clear();
                self.attempt +=
                    u32::from(self.ending.take().is_some_and(|ending| ending.calls_for_retry()));
            }
            Record::RunStopped(ending) => {
                self.charge_holds();
                if ending.status.is_finished() {
                    self.pending = PendingSet::default();
                }
                if ending.status == Status::Cancelled {
                    self.notifications.cancel();
                }
                self.ending = Some((**ending).clone());
            }
            Record::NotificationsDue { questions, calls } => {
                self.notifications.add(questions, calls)
            }
            Record::Revised(revision) => {
                self.start = Some(revision.start.clone());
                self.pending.forget_inputs();
                revision.restarted.iter().for_each(|step| drop(self.steps.remove(step)));
            }
            Record::Worked { ms } => {
                (self.worked, self.working_since) = (Duration::from_millis(*ms), None);
            }
            Record::StepStarted { items, .. } => {
                self.items += items.as_ref().map_or(0, |items| items.len() as u64);
                self.open.insert(scope.clone(), Open::Step);
                self.set_step(scope, &Ending::new(Status::Running));
            }
            Record::RoundDue { .. } => self.items += 1,
            Record::StepEnded(ending) => {
                self.close(scope);
                self.set_step(scope, ending);
            }
            Record::Opened(_) => {
                self.opened.insert(scope.clone(), *seq);
                self.open.insert(scope.clone(), Open::Conversation);
            }
            Record::Reopened { .. } | Record::Nudged { .. } | Record::Replied(_) => {
                self.open.insert(scope.clone(), Open::Conversation);
            }
            Record::Noted { what: Note::Closing, .. } => {
                self.open.insert(scope.clone(), Open::Closing);
            }
            Record::Closed(ending) => {
                self.close(scope);
                self.steering.closed(scope, ending);
                if let Some((error, fault)) = ending.error.as_ref().zip(ending.fault.as_deref()) {
                    self.faults.drain(..self.faults.len().saturating_sub(MAX_ERRORS));
                    self.faults.push((error.clone(), *fault));
                }
            }
            Record::ConversationDropped(_) | Record::StepDropped(_) => self.close(scope),
            Record::Told { id, text } => self.steering.told(scope, id, text),
            Record::MessagesRead { count, .. } => self.steering.read(scope, *count),
            Record::CancelAsked { id } => self.steering.cancel(scope, id),
            Record::CallAllowed { call } => {
                self.allowed.insert((scope.clone(), *call));
            }
            Record::CallStarted { call } => {
                let attempts = self.attempts.entry((scope.clone(), *call)).or_default();
                *attempts = Attempts { started: attempts.started + 1, is_in_doubt: true };
            }
            Record::CallAborted { call } => {
                self.attempts.entry((scope.clone(), *call)).or_default().is_in_doubt = false;
            }
            Record::CallEnded { call, tool, result } => {
                self.attempts.remove(&(scope.clone(), *call));
                if !result.is_provisional {
                    self.observations.remove(&(scope.clone(), *call));
                    self.allowed.remove(&(scope.clone(), *call));
                }
                self.count_call(scope, tool, result);
                self.notifications.call_ended(scope, tool, result);
            }
            Record::Observed { call, observation } => {
                if let Observed::Started(name) = &observation.what {
                    self.children.add(scope.child(name));
                }
                self.observations.entry((scope.clone(), *call)).or_default().add(observation);
            }
            Record::Retracted { call, positions } => {
                self.observations.entry((scope.clone(), *call)).or_default().retract(positions);
            }
            Record::Held(held) => {
                if let Some(unsettled) = self.holds.insert(scope.clone(), *held) {
                    self.charge(scope, unsettled);
                }
            }
            Record::Deferred(deferral) => {
                let is_last = self.open.get(scope) == Some(&Open::Closing);
                self.deferrals.add(scope, deferral, is_last);
            }
            Record::Spent { usage, .. } => {
                self.holds.remove(scope);
                self.charge(scope, *usage);
            }
            Record::StateWritten { key, value, version, owner: None, .. } => {
                self.state.insert(key.clone(), (value.clone(), *version));
            }
            Record::Asked(pending) => {
                let deadline = pending.due_at.filter(|_| !pending.kind.needs_person());
                self.deadlines.extend(deadline.map(|at| (pending.id.clone(), at)));
                self.pending.add_asked(
                    scope.clone(),
                    (**pending).clone(),
                    *at,
                    self.start.as_deref(),
                );
            }
            Record::Decided { id, .. } => {
                self.pending.remove(id);
            }
            Record::RequestFailed { model, error } => {
                self.note_error(scope, || format!("{model}: {error}"));
            }
            Record::Warned(warning) => self.note_error(scope, || warning.clone()),
            Record::Isolation(Isolation::Copied { .. }) => {
                self.copies.insert(scope.clone(), CopyState::Open);
            }
            Record::Isolation(Isolation::Merged { .. }) => {
                self.copies.insert(scope.clone(), CopyState::Merged);
            }
            Record::Ticked
            | Record::Collected { .. }
            | Record::Copied(_)
            | Record::BudgetsJoined { .. }
            | Record::NotCopied { .. }
            | Record::ApprovedAgain
            | Record::CallMatched { .. }
            | Record::Isolation(Isolation::Merging)
            | Record::StateWritten { owner: Some(_), .. }
            | Record::CallReopened { .. }
            | Record::CallProgressed { .. }
            | Record::AnswerAccepted
            | Record::Redacted(_)
            | Record::CheckFailed { .. }
            | Record::StepCalled { .. }
            | Record::StateReread { .. }
            | Record::HandedOff(_)
            | Record::Prompted(_)
            | Record::Continued { .. }
            | Record::Noted { .. }
            | Record::Compressed(_)
            | Record::ReasoningDropped => {}
        }
    }

    fn set_step(&mut self, scope: &Scope, ending: &Ending) {
        if !scope.as_str().contains('/') {
            self.steps.insert(scope.clone(), ending.clone());
        }
    }

    /// Its questions lapse with it.
    fn close(&mut self, scope: &Scope) {
        self.open.remove(scope);
        self.pending.remove_within(scope);
    }

    fn count_call(&mut self, scope: &Scope, tool: &str, result: &CallResult) {
        // A step's command is recorded as `step NAME`, and is no tool.
        if is_legal_tool_name(tool) {
            let count = self.tools.entry(tool.into()).or_default();
            count.calls += 1;
            count.failed += u64::from(!result.is_ok());
        }
        if !result.is_ok() {
            let shown = result.condensed.as_ref().unwrap_or(&result.text);
            self.note_error(scope, || format!("{tool}: {shown}"));
        }
    }

    fn charge(&mut self, scope: &Scope, usage: Usage) {
        self.usage += usage;
        self.children.around(scope, |child| child.usage += usage);
    }

    fn note_error(&mut self, scope: &Scope, error: impl Fn() -> String) {
        let note =
            |errors: &mut Vec<String>| errors.extend((errors.len() < MAX_ERRORS).then(&error));
        note(&mut self.errors);
        self.children.around(scope, |child| note(&mut child.errors));
    }
}

fn is_progress(record: &Record) -> bool {
    matches!(
        record,
        Record::Replied(_)
            | Record::CallEnded { .. }
            | Record::Isolation(Isolation::Merged { .. })
            | Record::StepEnded(_)
            | Record::Revised(_)
            | Record::RunStopped(_)
    )
}
