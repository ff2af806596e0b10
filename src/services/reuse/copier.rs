//! Finding a step's like in the other run, and copying it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    source::{SourceRun, SourceStep, message_digest},
    writes::{Plan, Trails},
};
use crate::{
    bind::BoundWorkflow,
    flow::{CopyResult, CopyTask},
    journal::{Journal, SharedState},
    tool::{
        Workspace,
        attachment::{self, File},
    },
    types::{Basis, CopiedStep, Fingerprint, Record, Scope, User},
    workflow::PLAIN_AGENT,
};

/// How long a step whose state differs waits for the steps beside it to be copied first.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Copier {
    source: SourceRun,
    journal: Arc<Journal>,
    state: Arc<SharedState>,
    workspace: Arc<Workspace>,
    inner: Mutex<Inner>,
    copied: Notify,
}

#[derive(Default)]
struct Inner {
    /// How many of each fingerprint's places are known to be copied, from the first.
    spent: HashMap<Fingerprint, usize>,
    /// The steps whose state differs so far, each with its like.
    waiting: BTreeMap<Scope, Scope>,
    /// The keys that a step has waited for in vain since a copy last wrote them.
    given_up: HashSet<String>,
    /// By the address of the state.
    trails: HashMap<usize, Trails>,
}

/// Takes a step off the list of those that wait, however its task ends.
struct Waiting<'a>(&'a Copier, &'a Scope);

impl Copier {
    pub fn new(
        source: SourceRun,
        journal: Arc<Journal>,
        state: Arc<SharedState>,
        workspace: Arc<Workspace>,
    ) -> Self {
        Self {
            source,
            journal,
            state,
            workspace,
            inner: Default::default(),
            copied: Default::default(),
        }
    }

    pub async fn copy(
        &self,
        scope: &Scope,
        task: CopyTask,
        workflow: &BoundWorkflow,
    ) -> CopyResult {
        let copy = || self.journal.state(|it| it.copied.ending(scope).cloned());
        let message = match copy() {
            Some(ending) => return CopyResult::Done(ending),
            None => self.message(&task).await,
        };
        let (_waiting, state) = (Waiting(self, scope), self.state.of(scope));
        let mut is_last_try = false;
        loop {
            let copied = self.copied.notified();
            {
                let inner = &mut *self.inner.lock();
                if let Some(ending) = copy() {
                    return CopyResult::Done(ending);
                }
                let is_stale = |(key, at): &(String, u64)| {
                    state.version_at(key, *at) != state.get(key).version
                };
                if task.replaces.as_ref().is_some_and(is_stale) {
                    return CopyResult::Stale;
                }
                let like = message
                    .clone()
                    .and_then(|it| self.like(inner, scope, &task, it.as_deref(), workflow));
                let (key, why) = match (like, &task.replaces) {
                    (Err(why), None) => return CopyResult::Refused(why),
                    // It may render to its like once the write before it is copied.
                    (Err(why), Some((key, _))) => (key.clone(), why),
                    (Ok(like), _) => {
                        inner.waiting.insert(scope.clone(), like.clone());
                        let Err((_, key)) = self.commit(inner, vec![(scope.clone(), like)]) else {
                            continue;
                        };
                        (key.clone(), format!("the state's {key:?} is not what it was"))
                    }
                };
                if is_last_try || inner.given_up.contains(&key) {
                    if !self.commit_waiting(inner, scope) {
                        inner.given_up.insert(key);
                        return CopyResult::Refused(why);
                    }
                    is_last_try = false;
                    continue;
                }
            }
            is_last_try = tokio::time::timeout(PATIENCE, copied).await.is_err();
        }
    }

    async fn message(&self, task: &CopyTask) -> Result<Option<String>, String> {
        let Some((prompt, paths)) = task.attached.clone() else { return Ok(None) };
        let prompt = User { text: prompt.into(), images: Vec::new() };
        let files = paths.into_iter().filter_map(File::named).collect();
        let Workspace { workdir, home, .. } = &*self.workspace;
        Ok(Some(message_digest(&attachment::attach(prompt, files, workdir, home).await?)))
    }

    /// The place of an equal step that is not yet copied: the step's own, or else the first.
    fn like(
        &self,
        inner: &mut Inner,
        scope: &Scope,
        task: &CopyTask,
        message: Option<&str>,
        workflow: &BoundWorkflow,
    ) -> Result<Scope, String> {
        let SourceRun { id, steps, places, .. } = &self.source;
        let is_copied = |place: &Scope| self.journal.state(|it| it.copied.has_source(place));
        let equal = places.get(&task.fingerprint).map_or(&[][..], Vec::as_slice);
        let mut left = equal;
        if equal.len() > 1 {
            let spent = inner.spent.entry(task.fingerprint.clone()).or_default();
            *spent += equal[*spent..].iter().take_while(|it| is_copied(it)).count();
            left = &equal[*spent..];
        }
        let own = steps.get(scope);
        let mut why = own.and_then(|own| task.fingerprint.difference(&own.fingerprint));
        let first = own.filter(|_| why.is_none()).map(|_| scope);
        for place in
            first.into_iter().chain(left).filter(|it| task.within.contains(it) && !is_copied(it))
        {
            match self.objection(&steps[place], task, message, workflow) {
                None => return Ok(place.clone()),
                objection => why = objection,
            }
        }
        Err(why.map_or_else(
            || format!("run {id} has no completed step like it to spare"),
            String::from,
        ))
    }

    fn objection(
        &self,
        old: &SourceStep,
        task: &CopyTask,
        message: Option<&str>,
        workflow: &BoundWorkflow,
    ) -> Option<&'static str> {
        // An agent that a tool written in Rust brought cannot be looked up.
        let bound = |other: Option<&str>| match other {
            None => workflow.agent_on(task.agent.as_deref(), task.model.as_deref()).ok(),
            Some(name) => workflow.agent(Some(name).filter(|it| *it != PLAIN_AGENT)).ok(),
        };
        let is_known = |(agent, model): &(String, String)| {
            let own = task.agent.as_deref().unwrap_or(PLAIN_AGENT);
            bound(Some(agent.as_str()).filter(|it| *it != own))
                .is_none_or(|it| it.model.chain().iter().any(|it| it.label() == model))
        };
        let is_tuned_alike = |(agent, tuning): &(Option<String>, String)| {
            bound(agent.as_deref()).is_none_or(|it| it.model.config().tuning() == *tuning)
        };
        let is_a_prompt = old.basis.message.is_some();
        if message.is_some() && message != old.basis.message.as_deref() {
            Some("an attachment has changed")
        } else if !old.basis.models.iter().all(is_known)
            || !old.basis.tunings.iter().all(is_tuned_alike)
        {
            Some("its model has changed")
        } else if is_a_prompt && (old.had_session || !self.source.has_same_history) {
            Some("it goes on from other messages")
        } else {
            None
        }
    }

    /// Copies as many of the waiting steps as fit together, since their writes may have alternated.
    /// Says whether any did.
    fn commit_waiting(&self, inner: &mut Inner, scope: &Scope) -> bool {
        let state = self.state.of(scope);
        let mut by_like = BTreeMap::new();
        for (step, like) in &inner.waiting {
            let is_open = self
                .journal
                .state(|it| !it.copied.has_source(like) && it.copied.ending(step).is_none());
            if is_open && Arc::ptr_eq(&self.state.of(step), &state) {
                by_like.entry(like.clone()).or_insert_with(|| step.clone());
            }
        }
        let mut pairs: Vec<_> = by_like.into_iter().map(|(like, step)| (step, like)).collect();
        while pairs.len() > 1 {
            match self.commit(inner, pairs.clone()) {
                Ok(()) => return true,
                Err((position, _)) => drop(pairs.remove(position)),
            }
        }
        false
    }

    /// Copies steps that share a state from their likes. The error is as for [`Plan::of`].
    fn commit(&self, inner: &mut Inner, pairs: Vec<(Scope, Scope)>) -> Result<(), (usize, String)> {
        let state = self.state.of(&pairs[0].0);
        let trails = inner.trails.entry(Arc::as_ptr(&state).addr()).or_default();
        let old: Vec<_> = pairs
            .iter()
            .map(|(_, like)| (&self.source.steps[like], self.source.state.of(like)))
            .collect();
        let uses: Vec<_> =
            old.iter().map(|(step, state)| (&step.basis.state[..], &**state)).collect();
        state.put_all(&self.journal, || {
            let plan = Plan::of(&uses, &state, trails)?;
            plan.extend(trails);
            plan.writes.iter().for_each(|(key, _)| _ = inner.given_up.remove(key));
            let copy = |(((scope, source), (step, _)), state): (
                ((Scope, Scope), &(&SourceStep, _)),
                _,
            )| {
                let basis = Basis { state, ..step.basis.clone() };
                CopiedStep { scope, source, ending: step.ending.clone(), basis }
            };
            let copies = pairs.into_iter().zip(&old).zip(plan.uses).map(copy).collect();
            Ok((Record::Copied(copies), plan.writes))
        })?;
        self.copied.notify_waiters();
        Ok(())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.inner.lock().waiting.remove(self.1);
    }
}
