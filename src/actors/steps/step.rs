//! One step: its condition, its items, its time limit, and the record of its end.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Map, Value};
use tracing::Instrument;

use super::{Frame, command, log::StepLog, prompt, run_workflow};
use crate::{
    actors::{
        call::ticket_id,
        context::{Paused, RunContext},
        crew::Crew,
    },
    telemetry::spans,
    types::{Decision, Ending, Pending, PendingKind, Record, Scope, Status},
    workflow::{Action, Step, Template, ValueTemplate, Variables},
};

/// A step, or one item of a `for_each` step.
pub struct Place<'a> {
    pub run: &'a Arc<RunContext>,
    pub frame: &'a Frame,
    pub step: &'a Step,
    pub scope: Scope,
    pub variables: Variables,
    /// Its needs were all skipped.
    pub is_skipped: bool,
}

/// Why work at a place stopped before it had an output.
pub enum Stop {
    Paused,
    Ended(Ending),
}

impl From<Paused> for Stop {
    fn from(Paused: Paused) -> Self {
        Self::Paused
    }
}

impl From<String> for Stop {
    fn from(error: String) -> Self {
        Self::Ended(Ending::failed(error))
    }
}

impl From<crate::types::Error> for Stop {
    fn from(error: crate::types::Error) -> Self {
        Self::Ended(Ending::failed(error))
    }
}

/// Whether `ending` keeps the run from going on.
pub fn is_setback(ending: &Ending, step: &Step) -> bool {
    ending.status == Status::Exhausted
        || (ending.status == Status::Failed && !step.continue_on_error)
}

/// A failure outranks exhaustion; otherwise the first stands.
pub fn worse(first: Option<Ending>, second: Ending) -> Option<Ending> {
    first
        .filter(|first| first.status == Status::Failed || second.status != Status::Failed)
        .or(Some(second))
}

/// The output of a completed ending.
pub fn completed(ending: Ending) -> Result<Value, Stop> {
    if ending.status == Status::Completed { Ok(ending.output) } else { Err(Stop::Ended(ending)) }
}

impl Place<'_> {
    pub async fn run_step(&self) -> Result<Ending, Paused> {
        let mut log = self.replay().await?;
        if let Some(ending) = self.settled(&log) {
            return Ok(ending);
        }
        let span = spans::step(&self.scope);
        let outcome = self.step_output(&mut log).instrument(span.clone()).await;
        self.end(outcome).inspect(|ending| spans::ended(&span, ending.status))
    }

    pub fn record(&self, log: &mut StepLog, record: Record) {
        log.apply(&record);
        self.run.journal.append(&self.scope, vec![record]);
    }

    /// Pauses until a person has decided. `topic` tells this question from the step's others.
    pub async fn ask(
        &self,
        topic: &str,
        kind: PendingKind,
        summary: String,
    ) -> Result<Decision, Paused> {
        let run = self.run;
        let id = ticket_id(run.key(&self.scope, topic));
        let pending = Pending { id, kind, summary, run_id: run.id.clone() };
        run.desk.ask(&self.scope, pending).await.map_err(|error| run.fail(error))?.ok_or(Paused)
    }

    async fn step_output(&self, log: &mut StepLog) -> Result<Value, Stop> {
        let is_new = log.attempt.is_none();
        let state_at =
            if is_new { self.run.journal.progress(|it| it.last_seq) } else { log.state_at };
        let variables = self.variables.clone().with("state", &self.run.state.at(state_at));
        let items = if is_new { self.admit(&variables)? } else { None };
        self.start(log, state_at, items);
        let place = Place { variables, scope: self.scope.clone(), ..*self };
        match log.items.clone() {
            Some(items) => place.each(&items).await,
            None => place.act_in_time(log).await,
        }
    }

    /// Decides whether the step runs, and over which items.
    fn admit(&self, variables: &Variables) -> Result<Option<Arc<[Value]>>, Stop> {
        let condition = self.step.condition.as_ref();
        if self.is_skipped || !condition.map_or(Ok(true), |condition| condition.holds(variables))? {
            return Err(Stop::Ended(Ending::new(Status::Skipped)));
        }
        match self.step.for_each.as_ref().map(|list| list.evaluate(variables)).transpose()? {
            None => Ok(None),
            Some(Value::Array(items)) => Ok(Some(items.into())),
            Some(other) => {
                let shown = crate::types::clip(&other.to_string(), 200).into_owned();
                Err(format!("`for_each` needs a list, and its value is {shown}").into())
            }
        }
    }

    fn start(&self, log: &mut StepLog, state_at: u64, items: Option<Arc<[Value]>>) {
        let (attempt, has_items) = (self.run.attempt, items.is_some());
        if log.attempt != Some(attempt) {
            self.record(log, Record::StepStarted { attempt, state_at, items });
        }
        if has_items {
            self.run.treasury.count_items();
        }
    }

    async fn each(&self, items: &[Value]) -> Result<Value, Stop> {
        let mut crew = Crew::new(&self.run.desk, self.step.concurrency);
        for (index, item) in items.iter().enumerate() {
            crew.add(index, self.scope.child(index), move || self.run_item(index, item).boxed());
        }
        let mut outputs = vec![Value::Null; items.len()];
        let mut setback = None;
        while let Some((index, mut ending)) = crew.next().await {
            outputs[index] = ending.output.take();
            if is_setback(&ending, self.step) {
                crew.wind_down();
                setback = worse(setback, ending.within(format_args!("item {index}")));
            }
        }
        match setback {
            Some(ending) => Err(Stop::Ended(Ending { output: outputs.into(), ..ending })),
            None if crew.has_paused() => Err(Stop::Paused),
            None => Ok(outputs.into()),
        }
    }

    async fn run_item(&self, index: usize, item: &Value) -> Result<Ending, Paused> {
        let variables = self.variables.clone().with("item", item).with("index", &index);
        let place = Place { scope: self.scope.child(index), variables, ..*self };
        let mut log = place.replay().await?;
        if let Some(ending) = place.settled(&log) {
            return Ok(ending);
        }
        place.start(&mut log, 0, None);
        let span = spans::step(&place.scope);
        let outcome = place.act_in_time(&mut log).instrument(span.clone()).await;
        place.end(outcome).inspect(|ending| spans::ended(&span, ending.status))
    }

    async fn act_in_time(&self, log: &mut StepLog) -> Result<Value, Stop> {
        let Some(limit) = self.step.timeout else { return self.act(log).await };
        let outcome = tokio::time::timeout(limit, self.act(log)).await;
        outcome.unwrap_or_else(|_| Err(format!("it timed out after {limit:?}").into()))
    }

    async fn act(&self, log: &mut StepLog) -> Result<Value, Stop> {
        match &self.step.action {
            Action::Prompt(step) => prompt::run(self, step, log).boxed().await,
            Action::Run(step) => command::run(self, step, log).boxed().await,
            Action::Approve(question) => self.approve(question, log).boxed().await,
            Action::Uses { with, .. } => self.include(with.iter()).boxed().await,
        }
    }

    async fn approve(&self, question: &Template, log: &StepLog) -> Result<Value, Stop> {
        let (topic, summary) =
            (format!("approve {}", log.retries), question.render(&self.variables)?);
        match self.ask(&topic, PendingKind::Approval, summary).await? {
            Decision::Approve => Ok(true.into()),
            Decision::Reject(why) if !why.is_empty() => {
                Err(format!("a person rejected it: {why}").into())
            }
            _ => Err("a person rejected it".to_string().into()),
        }
    }

    async fn include(
        &self,
        with: impl Iterator<Item = (&String, &ValueTemplate)>,
    ) -> Result<Value, Stop> {
        let team = self.frame.team.included(&self.step.name)?;
        let given = with.map(|(name, value)| Ok((name.clone(), value.render(&self.variables)?)));
        let inputs =
            team.definition.inputs.conform_inputs(given.collect::<Result<Map<_, _>, String>>()?)?;
        let frame = Frame {
            team,
            scope: self.scope.clone(),
            inputs: Variables::default().with("inputs", &inputs),
        };
        completed(run_workflow(self.run, frame).await?)
    }

    async fn replay(&self) -> Result<StepLog, Paused> {
        let records =
            self.run.journal.replay(&self.scope).await.map_err(|error| self.run.fail(error))?;
        let mut log = StepLog::default();
        records.iter().for_each(|record| log.apply(record));
        Ok(log)
    }

    /// The recorded ending, unless it is a setback that this attempt is to try again.
    fn settled(&self, log: &StepLog) -> Option<Ending> {
        let is_from_this_attempt = log.attempt == Some(self.run.attempt);
        log.ending.clone().filter(|ending| !is_setback(ending, self.step) || is_from_this_attempt)
    }

    fn end(&self, outcome: Result<Value, Stop>) -> Result<Ending, Paused> {
        let ending = match outcome {
            Ok(output) => Ending::completed(output),
            Err(Stop::Paused) => return Err(Paused),
            Err(Stop::Ended(ending)) if ending.status == Status::Failed => {
                Ending { output: Value::Null, ..ending }
            }
            Err(Stop::Ended(ending)) => ending,
        };
        self.run.journal.append(&self.scope, vec![Record::StepEnded(Box::new(ending.clone()))]);
        Ok(ending)
    }
}
