//! Trying the workflow on one old run.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    old_workflow::{OldWorkflow, OldWorkflows},
    recording::Recording,
    replay::{REPLAYED, Replayer},
    report::{Change, Side, Trial, Verdict},
};
use crate::{
    engine::{Engine, EventMode, LoadedWorkflow, ResumePolicy, RunRequest, Source},
    journal::RunState,
    services::{opening::REQUEST_FOR_JSON, run_budget::SharedCap},
    store::Scratch,
    tool::RunProcesses,
    types::{
        Ending, Entry, Error, Limits, Origin, Record, Result, RunId, Start, Status, StopCause,
        Usage,
    },
    workflow::utc_date,
};

/// What the trials of one backtest share.
pub struct Trials<'a> {
    pub engine: &'a Engine,
    pub workflow: &'a LoadedWorkflow,
    pub model_name: Option<&'a str>,
    pub cap: Option<Arc<dyn SharedCap>>,
    pub old_workflows: OldWorkflows,
    pub stop: &'a CancellationToken,
}

/// An old run, ready to be replayed.
struct Prepared {
    request: RunRequest,
    recording: Recording,
    state: RunState,
}

impl Trials<'_> {
    pub async fn run(&self, position: usize, id: RunId) -> Trial {
        let (verdict, paid) = self
            .attempt(&id)
            .await
            .unwrap_or_else(|error| (Verdict::LeftOut(error.to_string()), Usage::default()));
        Trial { position, id, verdict, paid }
    }

    /// An error means that nothing ran.
    async fn attempt(&self, id: &RunId) -> Result<(Verdict, Usage)> {
        let Prepared { request, recording, state: old } = self.prepare(id).await?;
        // A name of its own keeps the records of its processes apart from the old run's.
        let name = RunId::parse(&format!("backtest-{:032x}", self.engine.system().random()))?;
        let store = Scratch::new(name.clone());
        let has_same_limits = request.limits.or(self.workflow.definition().budget) == old.limits;
        let replayer = Arc::new(Replayer::new(recording, store.clone(), has_same_limits));
        let request =
            RunRequest { id: Some(name.to_string()), replay: Some(replayer.clone()), ..request };
        let misfit =
            request.turn.is_none().then(|| self.workflow.step_inputs(&request.inputs).err());
        let (ending, usage) = match misfit.flatten() {
            Some(error) => (Ending::failed(error), Usage::default()),
            None => {
                let state = self.replay(&request, &store).await?;
                (state.ending.unwrap_or_else(|| Ending::new(Status::Interrupted)), state.usage)
            }
        };
        let entries = without_replayed(store.take_entries());
        let mut state = RunState::of(&entries);
        state.charge_holds();
        let (paid, workflow) = (state.usage, &self.workflow.definition().name);
        if let Err(error) = self.engine.add_spending(&name, workflow, &entries).await {
            tracing::warn!("`usage` will lack what the backtest of {id} paid: {error}");
        }
        RunProcesses::new(self.engine.home(), &name).forget();
        if ending.stop_cause == Some(StopCause::SharedBudget) {
            return Ok((Verdict::Refused(ending.error.unwrap_or_default()), paid));
        }
        if ending.stop_cause == Some(StopCause::SharedCap) {
            return Ok((Verdict::Stopped(Status::Exhausted), paid));
        }
        if ending.status == Status::Interrupted && self.stop.is_cancelled() {
            return Ok((Verdict::Stopped(Status::Interrupted), paid));
        }
        let (old_effects, new_effects) = replayer.effects();
        let was_cut_off = "it goes on with work that the old run gave up";
        let divergence =
            replayer.divergence().or((ending.status == Status::Waiting).then_some(was_cut_off));
        let before =
            Side::new(old.ending.unwrap_or_else(|| Ending::completed(())), old.usage, old_effects);
        let after = Side::new(ending, usage, new_effects);
        let after = match divergence {
            Some(why) => after.diverged(why),
            None => after,
        };
        Ok((Verdict::Tried(Box::new(Change { run_id: id.clone(), before, after })), paid))
    }

    async fn replay(&self, request: &RunRequest, store: &Scratch) -> Result<RunState> {
        let engine = self.engine.on_store(Arc::new(store.clone())).await?;
        let run = engine.start(request, EventMode::JournalOnly).await?;
        let (control, mut stopped) = (run.control(), std::pin::pin!(run.stopped()));
        tokio::select! {
            biased;
            snapshot = &mut stopped => return Ok(snapshot?.state),
            () = self.stop.cancelled() => control.halt(Ending::new(Status::Interrupted)),
        }
        Ok(stopped.await?.state)
    }

    async fn prepare(&self, id: &RunId) -> Result<Prepared> {
        let entries = self.engine.store().read(id, 0, None).await?;
        let state = RunState::of(&entries);
        let start = state.start.clone().ok_or_else(|| Error::not_found("it has been pruned"))?;
        let Origin::Workflow(digest) = &start.origin else {
            return Err(Error::invalid("it came from no workflow file"));
        };
        self.check(&start, &entries)?;
        let key = (digest.clone(), start.model.clone());
        let old = self.old_workflows.get(self.engine, self.workflow, key).await?;
        let store = &**self.engine.store();
        let recording = Recording::read(store, old.clone(), (id, start.clone()), &entries).await?;
        let mut stands_for = Map::from_iter([
            ("id".into(), json!(id)),
            ("session".into(), json!(start.session)),
            ("date".into(), json!(utc_date(state.started_at))),
        ]);
        stands_for.extend(start.stands_for.clone());
        let declared = &self.workflow.input_schema()["properties"];
        let inputs = start.inputs.iter().filter(|(name, _)| declared.get(name).is_some());
        let model_name = self.model_name.or(start.model.as_deref());
        // `--price` says nothing of another model.
        let model_price = start.price.filter(|_| {
            old.has_default_model_of(self.workflow.definition(), &self.engine.defaults(model_name))
        });
        let request = RunRequest {
            turn: start.turn.clone(),
            output: answer_type(&recording),
            inputs: inputs.map(|(name, value)| (name.clone(), value.clone())).collect(),
            state: given_state(&entries, &old),
            history: start.history.clone(),
            limits: overrides(state.limits, old.definition.budget),
            workdir: start.workdir.is_dir().then(|| start.workdir.clone()),
            model_name: model_name.map(String::from),
            model_price,
            shared_cap: self.cap.clone(),
            // It stores no workflow, and never sleeps.
            resume_policy: ResumePolicy::Relocate,
            stands_for,
            ..RunRequest::new(Source::Workflow(self.workflow.clone()))
        };
        Ok(Prepared { request, recording, state })
    }

    fn check(&self, start: &Start, entries: &[Entry]) -> Result<()> {
        let has = |is_it: fn(&Record) -> bool| entries.iter().flat_map(|it| &it.records).any(is_it);
        Err(Error::invalid(if has(|it| matches!(it, Record::Copied(_))) {
            "it copied steps from another run, and so lacks their requests and calls"
        } else if has(|it| matches!(it, Record::Revised(_))) {
            "its file was edited while it ran, so it shows what neither version does"
        } else if start.task.is_some() {
            "it was a turn with attachments that a program gave"
        } else if start.has_hooks && !self.engine.has_model_hooks() {
            "its model had hooks, without which its requests must not be sent"
        } else {
            return Ok(());
        }))
    }
}

/// The limits that a flag or a job set in place of the file's.
fn overrides(given: Limits, file: Limits) -> Limits {
    Limits {
        iterations: given.iterations.filter(|_| given.iterations != file.iterations),
        tokens: given.tokens.filter(|_| given.tokens != file.tokens),
        cost: given.cost.filter(|_| given.cost != file.cost),
        time: given.time.filter(|_| given.time != file.time),
        depth: given.depth.filter(|_| given.depth != file.depth),
        warn: given.warn.filter(|_| given.warn != file.warn),
    }
}

/// The first values of the state that a job gave, and not the file.
fn given_state(entries: &[Entry], old: &OldWorkflow) -> Map<String, Value> {
    let records = entries.iter().filter(|it| it.scope.is_root()).flat_map(|it| &it.records);
    let given = records.filter_map(|record| match record {
        Record::StateWritten { key, value, version: 1, .. }
            if old.definition.state.get(key) != Some(value) =>
        {
            Some((key.clone(), Value::clone(value)))
        }
        _ => None,
    });
    given.collect()
}

/// The type that a program gave a turn's answer, which is stored only in its task.
fn answer_type(recording: &Recording) -> Option<Value> {
    let prompt = recording.start.turn.as_ref()?.prompt.plain();
    let task = recording.conversations.first()?.1.task()?.text.plain();
    serde_json::from_str(task.strip_prefix(&*prompt)?.strip_prefix(REQUEST_FOR_JSON)?).ok()
}

/// Leaves what was paid, and by whom.
fn without_replayed(mut entries: Vec<Entry>) -> Vec<Entry> {
    for Entry { records, .. } in &mut entries {
        records.retain(|record| match record {
            Record::Spent { model, .. } => model != REPLAYED,
            Record::Held(_) | Record::BudgetsJoined { .. } => true,
            other => matches!(other, Record::Opened(_) | Record::HandedOff(_)),
        });
    }
    entries
}
