//! What a `once` key says about a call: its result, a wait, a doubt, or that it may run.

use std::{path::PathBuf, sync::Arc};

use super::{
    attempt::{AttemptGuard, Holder, LiveAttempts},
    entry::{ONCE, OnceEntry, OnceState, swap},
    identity::ToolIdentity,
};
use crate::{
    journal::Journal,
    services::{
        call::description::Call,
        waits::{Waits, pending_id},
    },
    store::{KvStore, Revision, Store, Stored, inbox},
    tool::{RunProcesses, Workspace},
    types::{Attempts, CallResult, CallStatus, Decision, PendingKind, Suspend, digest},
};

pub struct OnceKeys {
    journal: Arc<Journal>,
    waits: Arc<Waits>,
    store: Arc<dyn Store>,
    kv: Arc<dyn KvStore>,
    home: PathBuf,
    live: LiveAttempts,
}

pub enum Lookup {
    Answered(CallResult),
    /// The call may run. With a revision, it replaces an entry that has expired.
    Free(Option<Revision>),
}

/// One call's dealings with its key.
pub struct Once<'a> {
    keys: &'a OnceKeys,
    call: &'a Call,
    key: String,
    /// The attempt that the call has waited for, which answers it however long ago that ended.
    awaited: Option<String>,
    /// An earlier attempt of this call could have ended, and its key expired, by now.
    may_be_forgotten: bool,
}

impl OnceKeys {
    pub fn new(
        journal: Arc<Journal>,
        waits: Arc<Waits>,
        store: Arc<dyn Store>,
        workspace: &Workspace,
    ) -> Self {
        let (kv, home) = (workspace.kv.clone(), workspace.home.clone());
        Self { journal, waits, store, kv, home, live: LiveAttempts::default() }
    }

    pub fn of<'a>(&'a self, call: &'a Call, key: String) -> Once<'a> {
        let started_at = self.journal.state(|it| it.started_at);
        let age = self.journal.system().now().saturating_sub(started_at);
        let may_be_forgotten =
            self.attempts(call).is_in_doubt && lifetime_ms(call).is_some_and(|it| it <= age);
        Once { keys: self, call, key, awaited: None, may_be_forgotten }
    }

    /// Asks a person about an attempt that was cut off, and that no key remembers.
    pub async fn ask_if_done(&self, call: &Call, attempts: Attempts) -> Result<Lookup, Suspend> {
        let id = pending_id(call.key(&self.journal, &format!("unknown {}", attempts.started)));
        let result = self.ask(call, id, "was cut off").await?;
        Ok(result.map_or(Lookup::Free(None), Lookup::Answered))
    }

    /// The result that a person gives for an attempt; `None` if it had no effect.
    async fn ask(
        &self,
        call: &Call,
        id: String,
        what: &str,
    ) -> Result<Option<CallResult>, Suspend> {
        let (kind, run) = (PendingKind::UnknownOutcome, self.journal.run());
        let asked = Box::pin(
            self.waits.wait_as(&call.scope, call.pending(id, kind, call.doubt(what), run)),
        );
        Ok(if let Decision::Done(result) = asked.await? {
            Some(CallResult::ok(result))
        } else {
            None
        })
    }

    fn attempts(&self, call: &Call) -> Attempts {
        self.journal.state(|it| it.attempts(&call.scope, call.number)).unwrap_or_default()
    }
}

impl<'a> Once<'a> {
    pub async fn look_up(&mut self) -> Result<Lookup, Suspend> {
        let (keys, own) = (self.keys, self.call.key(&self.keys.journal, "once"));
        loop {
            let stored = self.read().await?;
            let counts = |entry: &OnceEntry| {
                !entry.has_expired(keys.journal.system().now())
                    || entry.call == own
                    || self.awaited.as_ref() == Some(&entry.attempt)
            };
            let result = match stored {
                Some(stored) if counts(&stored.value) => {
                    self.awaited = Some(stored.value.attempt.clone());
                    self.may_be_forgotten &= stored.value.call != own;
                    self.follow(stored, &own).await?
                }
                _ if std::mem::take(&mut self.may_be_forgotten) => {
                    match keys.ask_if_done(self.call, keys.attempts(self.call)).await? {
                        Lookup::Answered(result) => Some(result),
                        Lookup::Free(_) => None,
                    }
                }
                free => return Ok(Lookup::Free(free.map(|expired| expired.revision))),
            };
            if let Some(result) = result {
                return Ok(Lookup::Answered(result));
            }
        }
    }

    /// Takes the key, unless another call has been quicker.
    pub async fn take(
        &self,
        expected: Option<Revision>,
    ) -> Result<Option<AttemptGuard<'a>>, Suspend> {
        let OnceKeys { journal, kv, live, .. } = self.keys;
        let entry = OnceEntry {
            tool: Some(self.call.tool.name().into()),
            identity: Some(ToolIdentity::of(self.call)),
            arguments: self.arguments(),
            run: journal.run().clone(),
            call: self.call.key(journal, "once"),
            attempt: pending_id(digest([journal.system().random().to_le_bytes()])),
            lasts_ms: lifetime_ms(self.call),
            expires_at: None,
            state: OnceState::Running,
        };
        let (key, attempt) = (self.key.clone(), entry.attempt.clone());
        let holder = Holder { kv: kv.clone(), system: journal.system().clone(), key, attempt };
        let guard = AttemptGuard::new(live, holder);
        if self.swap(expected, Some(&entry)).await? {
            return Ok(Some(guard));
        }
        guard.give_up();
        Ok(None)
    }

    /// The call's result, or `None` to look at the key again.
    async fn follow(
        &self,
        stored: Stored<OnceEntry>,
        own: &str,
    ) -> Result<Option<CallResult>, Suspend> {
        let Stored { value: entry, revision, .. } = stored;
        if self.had_no_effect(&entry, own).await? {
            return self.swap(Some(revision), None).await.map(|_| None);
        }
        if let Some(why) = self.mismatch(&entry, own) {
            return Ok(Some(CallResult::error(CallStatus::Failed, why)));
        }
        let state = match &entry.state {
            OnceState::Done(result) if entry.call == own => return Ok(Some((**result).clone())),
            // The versions that another call read or wrote are not this agent's.
            OnceState::Done(result) => {
                return Ok(Some(CallResult {
                    observed_versions: Vec::new(),
                    ..(**result).clone()
                }));
            }
            OnceState::Running if self.wait_if_under_way(&entry, revision).await? => {
                return Ok(None);
            }
            OnceState::Running => {
                let processes = RunProcesses::new(&self.keys.home, &entry.run);
                processes.end_abandoned().await.map_err(Suspend::Storage)?;
                Some(OnceState::cut_off())
            }
            OnceState::InDoubt(what) => {
                let what = format!("(with the `once` key {:?}) {what}", self.key);
                let result = self.keys.ask(self.call, entry.attempt.clone(), &what).await?;
                result.map(|result| OnceState::Done(Box::new(result)))
            }
        };
        let now = self.keys.journal.system().now();
        self.swap(Some(revision), state.map(|state| entry.becoming(state, now)).as_ref()).await?;
        Ok(None)
    }

    /// Whether the key is still taken though its attempt is known to have changed nothing.
    async fn had_no_effect(&self, entry: &OnceEntry, own: &str) -> Result<bool, Suspend> {
        match entry.state {
            OnceState::Done(_) => Ok(false),
            // The journal recorded that, and the process ended before it could free the key.
            _ if entry.call == own && !self.keys.attempts(self.call).is_in_doubt => Ok(true),
            OnceState::Running => Ok(false),
            // A person may have said so while no run was there to see it.
            OnceState::InDoubt(_) => {
                let decision = inbox::decision(&*self.keys.kv, &entry.attempt).await;
                Ok(decision.map_err(Suspend::Storage)? == Some(Decision::NotDone))
            }
        }
    }

    /// Why this call is no repeat of the one that took the key, whose result is then not its own.
    fn mismatch(&self, entry: &OnceEntry, own: &str) -> Option<String> {
        let key = &self.key;
        if let Some(other) = entry.tool.as_deref().filter(|it| *it != self.call.tool.name()) {
            return Some(format!("this did not run: `{other}` has used its `once` key {key:?}"));
        }
        let is_namesake = |it: &ToolIdentity| !it.is_same_tool(&ToolIdentity::of(self.call));
        if entry.call != own && entry.identity.as_ref().is_some_and(is_namesake) {
            return Some(format!(
                "this did not run: a different tool of this name, in another workflow, has used its `once` key {key:?}"
            ));
        }
        (entry.arguments != self.arguments()).then(|| {
            format!("this was already called with other arguments (its key is {key:?}), and runs only once")
        })
    }

    /// Waits until the key or its holder may have changed. False if the attempt has died.
    async fn wait_if_under_way(
        &self,
        entry: &OnceEntry,
        revision: Revision,
    ) -> Result<bool, Suspend> {
        let OnceKeys { journal, store, kv, live, .. } = self.keys;
        let (mut keys, mut holder) = (kv.watch(ONCE), store.watch_run(&entry.run));
        // This run may hold the key from before a crash, for a call that waits behind this one.
        let is_under_way = if entry.run == *journal.run() {
            live.lock().contains(&entry.attempt)
        } else {
            store.is_claimed(&entry.run).await.map_err(Suspend::Storage)?
        };
        if is_under_way && self.read().await?.is_some_and(|now| now.revision == revision) {
            tokio::select! {
                biased;
                () = keys.changed() => {}
                () = holder.changed() => {}
            }
        }
        Ok(is_under_way)
    }

    async fn read(&self) -> Result<Option<Stored<OnceEntry>>, Suspend> {
        self.keys.kv.get(ONCE, &self.key).await.map_err(Suspend::Storage)
    }

    async fn swap(
        &self,
        expected: Option<Revision>,
        entry: Option<&OnceEntry>,
    ) -> Result<bool, Suspend> {
        swap(&*self.keys.kv, &self.key, expected, entry).await.map_err(Suspend::Storage)
    }

    fn arguments(&self) -> String {
        let mut arguments = (*self.call.arguments).clone();
        arguments.sort_all_objects();
        digest([arguments.to_string()])
    }
}

fn lifetime_ms(call: &Call) -> Option<u64> {
    let lifetime = call.tool.def().once_for.or_else(|| call.tool.tool().once_for())?;
    Some(lifetime.as_millis().try_into().unwrap_or(u64::MAX))
}
