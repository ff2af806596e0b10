//! Where a run records what it waits for, and learns that a wait is over.
//!
//! Nobody blocks here. Asking returns at once, the asker is suspended, and it is started again
//! when its decision, its signal or its time has come.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    pin::pin,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    flow::WaitTask,
    journal::Journal,
    store::{KvStore, inbox, signals},
    types::{Decision, Pending, PendingKind, Record, Result, Scope, Sleep, Suspend},
};

/// The end of the year 9999, past which a time cannot be shown.
const LAST_TIME: u64 = 253_402_200_000_000;

pub struct Waits {
    journal: Arc<Journal>,
    kv: Arc<dyn KvStore>,
    inner: Mutex<Inner>,
    changed: Notify,
}

#[derive(Default)]
struct Inner {
    /// What this run has put in the inbox and not yet taken out.
    posted: BTreeMap<String, Pending>,
    /// The ids that an earlier process posted, until they have been looked up. A decision on one of
    /// them may be missing from the wake index.
    inherited: Vec<String>,
    /// The times at which posted waits end by themselves, each with its id.
    deadlines: BTreeSet<(u64, String)>,
    /// Who waits for each decision. Calls that share a `once` key share its question.
    askers: HashMap<String, Vec<Scope>>,
    /// Each asker whose decision has come, in that order.
    decided: Vec<Scope>,
    /// The run is stopping to wait, so a decision must stay in the inbox, where it wakes the run.
    is_closed: bool,
}

/// A position among the decisions that have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DecisionCursor(usize);

/// A pending id: short enough to type, and long enough never to collide in one home.
pub fn pending_id(mut digest: String) -> String {
    digest.truncate(12);
    digest
}

impl Waits {
    pub fn new(journal: Arc<Journal>, kv: Arc<dyn KvStore>) -> Self {
        let posted: BTreeMap<_, _> = journal.state(|it| {
            it.pending.values().map(|(_, pending)| (pending.id.clone(), pending.clone())).collect()
        });
        let inherited = posted.keys().cloned().collect();
        let deadlines = posted.values().filter_map(deadline_of).collect();
        let inner = Mutex::new(Inner { posted, inherited, deadlines, ..Inner::default() });
        Self { journal, kv, inner, changed: Notify::new() }
    }

    /// The decision with this id, or [`Suspend::Waiting`] if a person has yet to make it.
    pub async fn ask(
        &self,
        scope: &Scope,
        id: String,
        kind: PendingKind,
        summary: String,
    ) -> Result<Decision, Suspend> {
        self.wait_as(scope, Pending::new(id, kind, summary, self.journal.run().clone())).await
    }

    /// Like [`Self::ask`], for any kind of wait.
    pub async fn wait(&self, scope: &Scope, task: WaitTask) -> Result<Decision, Suspend> {
        let WaitTask { topic, kind, summary, schema, limit, is_shared } = task;
        let owner = if is_shared { &Scope::default() } else { scope };
        let mut id = pending_id(self.journal.key(owner, &topic));
        if kind == PendingKind::Signal {
            id.insert_str(0, &signals::id_prefix(&summary));
        }
        let stored = self.journal.state(|it| it.deadlines.get(&id).copied());
        let millis = limit.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX));
        let now = self.now();
        let due_at = stored.or(millis.map(|millis| now.saturating_add(millis).min(LAST_TIME)));
        let schema = schema.map(|schema| schema.schema().clone());
        let plain = Pending::new(id, kind, summary, self.journal.run().clone());
        self.wait_as(scope, Pending { schema, due_at, asked_at: Some(now), ..plain }).await
    }

    /// Whether a run whose work all waits is to stay, until a timer ends.
    pub fn calls_for_sleep(&self, sleep: Sleep) -> bool {
        self.journal.state(|it| {
            let mut kinds = it.pending.values().map(|(_, pending)| pending.kind);
            let may_sleep = match sleep {
                Sleep::Never => false,
                Sleep::UnlessAsking => !kinds.clone().any(PendingKind::needs_person),
                Sleep::Always => true,
            };
            may_sleep && kinds.any(|kind| kind == PendingKind::Timer)
        })
    }

    /// Takes in the waits that are over.
    pub async fn collect(&self) -> Result<()> {
        if self.inner.lock().posted.is_empty() {
            return Ok(());
        }
        let mut ids = inbox::maybe_decided(&*self.kv, self.journal.run()).await?;
        let now = self.now();
        let candidates = {
            let inner = &mut *self.inner.lock();
            ids.append(&mut inner.inherited);
            let later = inner.deadlines.split_off(&(now + 1, String::new()));
            ids.extend(
                std::mem::replace(&mut inner.deadlines, later).into_iter().map(|(_, id)| id),
            );
            ids.sort_unstable();
            ids.dedup();
            Vec::from_iter(ids.iter().filter_map(|id| inner.posted.get(id).cloned()))
        };
        let outcomes = inbox::settle_all(&*self.kv, &candidates, now).await?;
        for (pending, outcome) in candidates.iter().zip(outcomes) {
            if let Some(decision) = outcome {
                self.receive(&pending.id, &decision);
            }
        }
        self.withdraw_settled_among(&ids).await?;
        // Only a question that has lapsed calls for a look at all of them.
        let open = self.journal.state(|it| it.pending.keys().len());
        let has_lapsed = self.inner.lock().posted.len() > open;
        if has_lapsed { self.withdraw_settled().await } else { Ok(()) }
    }

    /// Takes in the end of each wait as it comes, for as long as the store works.
    pub async fn keep_collecting(&self) -> Result<std::convert::Infallible> {
        self.until(|inner| !inner.posted.is_empty()).await;
        // Boxed, since most runs never wait.
        Box::pin(self.collect_on_changes()).await
    }

    async fn collect_on_changes(&self) -> Result<std::convert::Infallible> {
        let mut changes = inbox::Changes::new(&*self.kv);
        loop {
            self.collect().await?;
            let next = self.inner.lock().deadlines.first().map(|(at, _)| *at);
            tokio::select! {
                biased;
                () = changes.next() => {}
                () = self.journal.system().sleep_until(next) => {}
            }
        }
    }

    /// Takes what the run no longer waits for out of the inbox.
    pub async fn withdraw_settled(&self) -> Result<()> {
        let ids: Vec<String> = self.inner.lock().posted.keys().cloned().collect();
        self.withdraw_settled_among(&ids).await
    }

    async fn withdraw_settled_among(&self, ids: &[String]) -> Result<()> {
        let is_open = |id: &str| self.journal.state(|it| it.pending.contains_key(id));
        let posted = |id: &String| self.inner.lock().posted.get(id).cloned();
        let settled: Vec<_> = ids.iter().filter(|id| !is_open(id)).filter_map(posted).collect();
        inbox::withdraw_all(&*self.kv, &settled).await?;
        let inner = &mut *self.inner.lock();
        for pending in &settled {
            inner.posted.remove(&pending.id);
            if let Some(deadline) = deadline_of(pending) {
                inner.deadlines.remove(&deadline);
            }
            // A question about a `once` key lapses with its first asker, so the others ask anew.
            if pending.kind == PendingKind::UnknownOutcome && !inner.is_closed {
                let askers = inner.askers.remove(&pending.id).unwrap_or_default();
                let is_open = |asker: &Scope| self.journal.state(|it| it.open.contains_key(asker));
                inner.decided.extend(askers.into_iter().filter(is_open));
                self.changed.notify_waiters();
            }
        }
        Ok(())
    }

    /// Has the work at `scope` started again if it is parked, as a decision would.
    pub fn wake(&self, scope: &Scope) {
        self.inner.lock().decided.push(scope.clone());
        self.changed.notify_waiters();
    }

    pub fn cursor(&self) -> DecisionCursor {
        DecisionCursor(self.inner.lock().decided.len())
    }

    /// The askers whose decisions came after `cursor`, which is moved past them.
    pub fn decided_since(&self, cursor: &mut DecisionCursor) -> Vec<Scope> {
        let decided = &self.inner.lock().decided;
        decided[std::mem::replace(&mut cursor.0, decided.len())..].to_vec()
    }

    /// Takes in no further decision. False, and it goes on, if one has come after `cursor`.
    pub fn close_unless_decided(&self, cursor: DecisionCursor) -> bool {
        let inner = &mut *self.inner.lock();
        inner.is_closed = inner.decided.len() == cursor.0;
        inner.is_closed
    }

    /// Waits until a decision has come after `cursor`.
    pub async fn decided_after(&self, cursor: DecisionCursor) {
        self.until(|inner| inner.decided.len() > cursor.0).await;
    }

    fn now(&self) -> u64 {
        self.journal.system().now()
    }

    /// Like [`Self::ask`], for a wait that the caller has described.
    pub async fn wait_as(&self, scope: &Scope, pending: Pending) -> Result<Decision, Suspend> {
        // Nothing would wake a notification, so it asks nobody.
        if scope.is_of_a_notification() {
            return Err(Suspend::Waiting);
        }
        let decision = Box::pin(self.find_or_post(scope, pending)).await;
        decision.map_err(Suspend::Storage)?.ok_or(Suspend::Waiting)
    }

    async fn find_or_post(&self, scope: &Scope, new: Pending) -> Result<Option<Decision>> {
        // Listed first, so that a decision that comes during the look-up is not missed.
        self.inner.lock().askers.entry(new.id.clone()).or_default().push(scope.clone());
        // A wait keeps the deadline that it was first given, or its lack of one.
        let asked = self.journal.state(|it| it.pending.get(&new.id).map(|(_, it)| it.clone()));
        // A new one is judged as of its asking, so that a stall cannot keep it out of the journal.
        let asked_at = new.asked_at.unwrap_or_else(|| self.now());
        let found = match &asked {
            Some(asked) => inbox::settle(&*self.kv, asked, self.now()).await?,
            None => inbox::outcome(&*self.kv, &new, asked_at).await?,
        };
        let pending = asked.unwrap_or(Pending { asked_at: Some(asked_at), ..new });
        if let Some(decision) = found {
            if let Some(askers) = self.inner.lock().askers.get_mut(&pending.id)
                && let Some(own) = askers.iter().position(|asker| asker == scope)
            {
                askers.remove(own);
            }
            self.receive(&pending.id, &decision);
            return Ok(Some(decision));
        }
        // Recorded first, so that nobody can decide on something that a crash would forget.
        if self.journal.state(|it| !it.pending.contains_key(&pending.id)) {
            self.journal.append(scope, vec![Record::Asked(Box::new(pending.clone()))]);
        }
        let recorded = self.journal.state(|it| it.pending.get(&pending.id).cloned());
        let pending = recorded.map_or(pending, |(_, with_inputs)| with_inputs);
        self.journal.sync().await?;
        {
            let inner = &mut *self.inner.lock();
            inner.posted.insert(pending.id.clone(), pending.clone());
            inner.deadlines.extend(deadline_of(&pending));
        }
        self.changed.notify_waiters();
        inbox::post(&*self.kv, &pending).await?;
        // Another run may share the question, and its decision may have come before it was posted.
        if pending.kind == PendingKind::UnknownOutcome
            && let Some(decision) = inbox::decision(&*self.kv, &pending.id).await?
        {
            self.receive(&pending.id, &decision);
        }
        Ok(None)
    }

    fn receive(&self, id: &str, decision: &Decision) {
        let mut inner = self.inner.lock();
        if inner.is_closed {
            return;
        }
        let asker = self.journal.state(|it| it.pending.get(id).map(|(asker, _)| asker.clone()));
        if let Some(asker) = &asker {
            let decided = Record::Decided { id: id.into(), decision: decision.clone() };
            self.journal.append(asker, vec![decided]);
        }
        let askers = inner.askers.remove(id).unwrap_or_else(|| Vec::from_iter(asker));
        inner.decided.extend(askers);
        drop(inner);
        self.changed.notify_waiters();
    }

    async fn until(&self, is_so: impl Fn(&Inner) -> bool) {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            if is_so(&self.inner.lock()) {
                return;
            }
            changed.await;
        }
    }
}

fn deadline_of(pending: &Pending) -> Option<(u64, String)> {
    Some((pending.due_at?, pending.id.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        store::{Memory, Store},
        system::System,
        types::RunId,
    };

    /// A run that waits for one approval, which has just been given.
    async fn approved() -> Waits {
        let (store, run) = (Arc::new(Memory::new()), RunId::parse("r").unwrap());
        let (claim, kv) = (store.claim(&run).await.unwrap().unwrap(), store.kv());
        let journal = Arc::new(Journal::new(run, store, System::default(), claim, None));
        let waits = Waits::new(journal, kv.clone());
        let asked =
            waits.ask(&"gate".into(), "a".into(), PendingKind::Approval, "Go?".into()).await;
        assert!(matches!(asked, Err(Suspend::Waiting)));
        inbox::decide(&*kv, "a", &Decision::Approve, 0).await.unwrap();
        waits
    }

    #[tokio::test]
    async fn a_decision_that_comes_as_the_run_stops_either_keeps_it_going_or_wakes_it() {
        let early = approved().await;
        early.collect().await.unwrap();
        assert!(!early.close_unless_decided(DecisionCursor::default()));

        let late = approved().await;
        assert!(late.close_unless_decided(DecisionCursor::default()));
        late.collect().await.unwrap();
        assert!(late.journal.state(|it| it.pending.contains_key("a")));
        assert_eq!(inbox::due(&*late.kv, 0).await.unwrap().runs.len(), 1);
    }
}
