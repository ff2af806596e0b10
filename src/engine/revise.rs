//! Letting a stored run go on under its edited file, or warning that it does not.
//!
//! Invariant: a step begins anew only once every unsafe call in it has a known outcome, and in the
//! entry that keeps those outcomes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;

use super::{
    request::{RunRequest, Source},
    reuse::ran_steps,
    shared::Engine,
    workflow::LoadedWorkflow,
};
use crate::{
    flow::Surveyed,
    journal::{Journal, RunState, SharedState},
    services::{
        reuse::survey_of,
        waits::{Waits, pending_id},
    },
    store::Claim,
    types::{
        CallResult, Decision, Ending, Entry, Error, Limits, Origin, PastCall, Pending, PendingKind,
        Record, Result, Revision, RunId, Scope, Start, Status, Suspend,
    },
    workflow::{self, Definition},
};

/// A change of file that is yet to be recorded.
pub(super) struct Edit {
    file: LoadedWorkflow,
    limits: Limits,
    revision: UnsettledRevision,
}

/// A [`Revision`] whose calls may still have unknown outcomes.
pub(super) struct UnsettledRevision {
    pub start: Arc<Start>,
    /// The outermost of the steps that begin anew.
    pub changed: Vec<Scope>,
    pub restarted: Vec<Scope>,
    pub calls: Vec<UnsafeCall>,
}

pub(super) struct UnsafeCall {
    pub past: PastCall,
    /// If its newest attempt has no known outcome.
    pub doubt: Option<Doubt>,
}

pub(super) struct Doubt {
    /// The id that the step itself would ask under, so that one decision serves both.
    pub pending_id: String,
    pub asker: Scope,
}

impl Engine {
    /// What to tell of an edit that the run will not heed. Its `models` are heeded anyway.
    pub(super) async fn ignored_edit(
        &self,
        request: &RunRequest,
        id: &RunId,
        state: &RunState,
    ) -> Option<Box<str>> {
        let start = state.start.as_ref().filter(|it| matches!(it.origin, Origin::Workflow(_)))?;
        let has_changed = match self.file_now(request, start).await {
            Ok(now) if now.began(start) => false,
            Ok(now) => {
                meaning(self.workflow_of(start, &now).await.ok()?.definition())
                    != meaning(now.definition())
            }
            // A file that is gone has not been edited, and one with mistakes has.
            Err(_) => self.path_of(start).await.ok()?.is_file(),
        };
        let is_over = state.ending.as_ref().is_some_and(|it| it.status.is_final());
        let advice = match (ran_steps(start) && start.group.is_none(), is_over) {
            (true, false) => "To go on under the new one, resume it with --accept-changes",
            (true, true) => {
                "It has ended, so --accept-changes cannot apply; start a new run with --reuse"
            }
            (false, _) => "Start a new run to use the new one",
        };
        let warning = format!(
            "the workflow's file has changed since run {id} began, and the run keeps the old one. {advice}"
        );
        has_changed.then(|| warning.into())
    }

    /// What must be recorded for the run to go on under its file as it is now; `None` if nothing.
    pub(super) async fn edit_of(
        &self,
        request: &RunRequest,
        id: &RunId,
        state: &RunState,
        entries: &[Entry],
    ) -> Result<Option<Edit>> {
        let Some(stored) = state.start.as_deref() else { return Ok(None) };
        if !ran_steps(stored) || stored.group.is_some() {
            let what = if ran_steps(stored) {
                "is a row of a batch, which accepts its changes"
            } else {
                "has no workflow's steps to change"
            };
            return Err(Error::invalid(format!("run {id} {what}")));
        }
        let file = self.file_now(request, stored).await?;
        if file.began(stored) {
            return Ok(None);
        }
        let (old, new) = (self.workflow_of(stored, &file).await?, file.definition());
        let mut inputs = stored.inputs.clone();
        inputs.retain(|name, _| new.inputs.fields().any(|field| field.name == name));
        for (name, given) in &request.inputs {
            inputs.entry(name).or_insert_with(|| given.clone());
        }
        let start = Start {
            origin: Origin::Workflow(file.digest().into()),
            steps: new.steps.iter().map(|step| step.name.clone()).collect(),
            inputs: file.step_inputs(&inputs)?,
            ..stored.clone()
        };
        let limits =
            request.limits.or(edited_limits(state.limits, old.definition().budget, new.budget));
        self.bind(request, &Source::Workflow(file.clone()), &start, &limits)?;
        let values = Arc::new(SharedState::replay(entries));
        let before = survey_of((id, stored), old.definition(), entries, &values);
        let changed = changed_steps(id, &before, &survey_of((id, &start), new, entries, &values))?;
        let is_step =
            |entry: &&Entry| entry.records.first().is_some_and(Record::starts_or_ends_a_step);
        let scopes = BTreeSet::from_iter(entries.iter().filter(is_step).map(|entry| &entry.scope));
        let restarted =
            scopes.into_iter().filter(|it| around(&changed, it).is_some()).cloned().collect();
        let calls = unsafe_calls(entries, state, &before, |scope| around(&changed, scope));
        let (start, changed) = (Arc::new(start), Vec::from_iter(changed));
        let revision = UnsettledRevision { start, changed, restarted, calls };
        Ok(Some(Edit { file, limits, revision }))
    }

    /// Records the edit, and gives up the claim. False if the run must first wait for a person.
    pub(super) async fn revise(
        &self,
        id: &RunId,
        claim: Claim,
        edit: Edit,
        request: &RunRequest,
    ) -> Result<bool> {
        let Edit { file, limits, revision } = edit;
        self.store_workflow(&file).await?;
        let journal = Arc::new(self.journal(id, claim));
        journal.append(&Scope::default(), vec![Record::RunResumed { limits }]);
        let goes_on = self.record_revision(&journal, revision, request).await?;
        journal.release().await.map(|()| goes_on)
    }

    /// False if it has stopped the run instead, to wait for a person.
    pub(super) async fn record_revision(
        &self,
        journal: &Arc<Journal>,
        UnsettledRevision { start, changed, restarted, calls }: UnsettledRevision,
        request: &RunRequest,
    ) -> Result<bool> {
        let (waits, root) = (Waits::new(journal.clone(), self.kv().clone()), Scope::default());
        let status = match settle(calls, journal, &waits).await? {
            Some(calls) => {
                changed.iter().for_each(|step| journal.drop_within(step, "its file was edited"));
                let revision = Revision { start, restarted, calls };
                journal.append(&root, vec![Record::Revised(Arc::new(revision))]);
                Status::Running
            }
            None => Status::Waiting,
        };
        self.sync_and_index(journal, status).await?;
        waits.withdraw_settled().await?;
        if status == Status::Waiting {
            let (id, state) = (journal.run(), journal.state(Clone::clone));
            journal
                .append(&root, self.stop_records(id, &state, request, Ending::new(status)).await?);
        }
        Ok(status == Status::Running)
    }

    /// The request's workflow, or else the file that the run began with.
    async fn file_now(&self, request: &RunRequest, start: &Start) -> Result<LoadedWorkflow> {
        if let Some(workflow) = request.workflow() {
            return Ok(workflow.clone());
        }
        let path = self.path_of(start).await?;
        LoadedWorkflow::read(Vec::new(), |names| workflow::load_for_home(&path, names, self.home()))
    }

    async fn path_of(&self, start: &Start) -> Result<std::path::PathBuf> {
        let no_file = || {
            Error::invalid("its workflow came from no file; run that workflow's job with this id")
        };
        let Origin::Workflow(digest) = &start.origin else { return Err(no_file()) };
        self.stored_workflow(digest).await?.path().ok_or_else(no_file)
    }
}

/// All of a workflow and of those that it uses, but for their layout, their triggers and what a
/// resume reads afresh.
fn meaning(definition: &Definition) -> Vec<(Vec<String>, Value)> {
    let of_file = |file: &Definition| {
        let mut content = file.content();
        if let Some(keys) = content.as_object_mut() {
            keys.remove("models");
            keys.remove("triggers");
            let budget = keys.get_mut("budget").and_then(Value::as_object_mut);
            if budget.is_some_and(|it| it.remove("shared").is_some() && it.is_empty()) {
                keys.remove("budget");
            }
        }
        (file.all_steps().map(|step| step.name.clone()).collect(), content)
    };
    definition.with_used().into_iter().map(of_file).collect()
}

/// The run's limits, with each that the file's `budget` has changed.
fn edited_limits(run: Limits, old: Limits, new: Limits) -> Limits {
    fn pick<T: PartialEq>(run: T, old: T, new: T) -> T {
        if old == new { run } else { new }
    }
    Limits {
        iterations: pick(run.iterations, old.iterations, new.iterations),
        tokens: pick(run.tokens, old.tokens, new.tokens),
        cost: pick(run.cost, old.cost, new.cost),
        time: pick(run.time, old.time, new.time),
        depth: pick(run.depth, old.depth, new.depth),
        warn: pick(run.warn, old.warn, new.warn),
    }
}

/// The outermost steps that have not completed, and that the edited file sees otherwise or lacks.
fn changed_steps(id: &RunId, before: &[Surveyed], after: &[Surveyed]) -> Result<BTreeSet<Scope>> {
    let after: HashMap<_, _> = after.iter().map(|step| (&step.scope, step)).collect();
    let (mut changed, mut completed) = (BTreeSet::new(), BTreeSet::new());
    let mut skipped = Vec::new();
    for old in before {
        let status = old.ending.as_ref().map(|ending| ending.status);
        if around(&changed, &old.scope).or(around(&completed, &old.scope)).is_some() {
            continue;
        }
        let is_same = after.get(&old.scope).is_some_and(|new| {
            let renders = !old.is_action || old.fingerprint.is_some();
            renders
                && (&old.shape, old.is_action, &old.fingerprint)
                    == (&new.shape, new.is_action, &new.fingerprint)
        });
        match status {
            Some(Status::Completed) => drop(completed.insert(old.scope.clone())),
            Some(Status::Skipped) if is_same => {
                skipped.extend(old.follows_a_skip.then_some(&old.scope))
            }
            _ if is_same => {}
            None if old.is_merging => {
                return Err(Error::invalid(format!(
                    "the step {} of run {id} is half merged. Undo its edit until the run has finished that",
                    old.scope
                )));
            }
            _ => drop(changed.insert(old.scope.clone())),
        }
    }
    // What they were skipped for may now run. If it does not, they are skipped again.
    if !changed.is_empty() {
        changed.extend(skipped.into_iter().cloned());
    }
    Ok(changed)
}

fn around(steps: &BTreeSet<Scope>, scope: &Scope) -> Option<Scope> {
    scope.ancestors().find(|it| steps.contains(it))
}

/// The calls that have had their effect, or may have. `restarted_step` gives the step that begins
/// anew around a caller; where there is none, its calls are left out.
pub(super) fn unsafe_calls(
    entries: &[Entry],
    state: &RunState,
    steps: &[Surveyed],
    restarted_step: impl Fn(&Scope) -> Option<Scope>,
) -> Vec<UnsafeCall> {
    let commands: HashMap<_, _> =
        steps.iter().filter_map(|it| Some((&it.scope, it.command.as_ref()?))).collect();
    let (mut asked, mut begun) = (HashMap::new(), BTreeMap::new());
    for Entry { scope, records, .. } in entries {
        let Some(within) = restarted_step(scope) else { continue };
        for record in records {
            match record {
                Record::Replied(reply) => {
                    for (call, number) in reply.message.calls.iter().zip(reply.first_call..) {
                        let arguments =
                            serde_json::from_str(&call.arguments.plain()).unwrap_or_default();
                        asked.insert((scope, number), (call.name.clone(), arguments));
                    }
                }
                Record::StepCalled { call, tool, arguments } => {
                    asked.insert((scope, *call), (tool.clone(), Value::clone(arguments)));
                }
                Record::CallStarted { call } => {
                    let of_command = || {
                        let name =
                            scope.as_str().rsplit('/').find(|it| it.parse::<u32>().is_err())?;
                        Some((format!("step {name}"), Value::clone(commands.get(scope)?)))
                    };
                    let (tool, arguments) =
                        asked.get(&(scope, *call)).cloned().or_else(of_command).unwrap_or_default();
                    let made_by = (scope.clone(), *call);
                    let doubt = state
                        .attempts(scope, *call)
                        .filter(|it| it.is_in_doubt)
                        .map(|it| state.key(scope, &format!("{call} unknown {}", it.started)))
                        .map(|key| Doubt { pending_id: pending_id(key), asker: scope.clone() });
                    let counts = doubt.is_some();
                    let past = PastCall {
                        within: within.clone(),
                        made_by,
                        tool,
                        arguments,
                        result: CallResult::default(),
                    };
                    begun.insert((scope, *call), (UnsafeCall { past, doubt }, counts));
                }
                Record::CallEnded { call, tool, result } => {
                    if let Some((UnsafeCall { past, .. }, counts)) = begun.get_mut(&(scope, *call))
                    {
                        *counts = result.may_have_had_effect();
                        past.result = CallResult { condensed: None, ..(**result).clone() };
                        // A model may have misspelt the name, which its call's end has right.
                        if state.opened.contains_key(scope) {
                            past.tool.clone_from(tool);
                        }
                    }
                }
                _ => {}
            }
        }
    }
    begun.into_values().filter_map(|(call, counts)| counts.then_some(call)).collect()
}

/// The calls that had their effect, once a person has settled each doubt.
async fn settle(
    calls: Vec<UnsafeCall>,
    journal: &Journal,
    waits: &Waits,
) -> Result<Option<Vec<PastCall>>> {
    let (mut settled, mut must_wait) = (Vec::new(), false);
    for UnsafeCall { past, doubt } in calls {
        let Some(Doubt { pending_id: id, asker }) = doubt else {
            settled.push(past);
            continue;
        };
        let is_of_a_tool = !(past.tool.starts_with("step ") || past.tool.is_empty());
        let what = match is_of_a_tool {
            true => format!("{} {}", past.tool, past.arguments),
            false => format!("the step {}", past.made_by.0),
        };
        let summary = format!("{what} was cut off, and {}", CallResult::IN_DOUBT);
        let pending = Pending {
            tool: is_of_a_tool.then(|| past.tool.clone()),
            arguments: is_of_a_tool.then(|| Arc::new(past.arguments.clone())),
            ..Pending::new(id, PendingKind::UnknownOutcome, summary, journal.run().clone())
        };
        match waits.wait_as(&asker, pending).await {
            Ok(Decision::Done(result)) => {
                settled.push(PastCall { result: CallResult::ok(result), ..past })
            }
            Ok(_) => {}
            Err(Suspend::Storage(error)) => return Err(error),
            Err(_) => must_wait = true,
        }
    }
    Ok((!must_wait).then_some(settled))
}
