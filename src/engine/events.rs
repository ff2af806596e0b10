//! Following a run: live where this process owns it, and through the journal otherwise.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::timeout_at,
};

use super::watch::RunWatch;
use crate::{
    journal::Journal,
    services::control::Control,
    store::Store,
    system::instant,
    types::{Entry, Event, LiveUpdate, Record, Result, RunId},
};

/// An entry is announced before it is durable. A reader that missed one waits this long for it.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);

/// Ends when the run stops, or if its journal cannot be read. No event is lost if a `next` is dropped.
pub type EventStream = BoxStream<'static, Event>;

/// Lets any number of readers follow a run that this process works on.
#[derive(Clone)]
pub struct EventSource {
    pub(super) store: Arc<dyn Store>,
    pub(super) journal: Weak<Journal>,
    pub(super) began_at: u64,
    pub(super) control: Control,
}

/// A run's events from its start. Without `updates`, they are read from the journal.
pub(super) fn follow(
    store: Arc<dyn Store>,
    run: RunId,
    updates: Option<broadcast::Receiver<LiveUpdate>>,
) -> EventStream {
    Follower::new(store, run, updates).into_stream()
}

impl EventSource {
    /// The number of the entry with which this process started or resumed the run.
    pub fn began_at(&self) -> u64 {
        self.began_at
    }

    /// Waits until the run has stopped, if it then stays claimed to make its notifications.
    pub async fn until_notifying(&self) {
        self.control.end_recorded().until_set().await;
    }

    /// Whether [`Self::until_notifying`] would return at once.
    pub fn is_notifying(&self) -> bool {
        self.control.end_recorded().is_set()
    }

    /// Asks a run that is notifying to give up its claim rather than wait for a rate limit.
    pub fn end_wait(&self) {
        self.control.wait_ended().set();
    }

    /// Whether the run is at work, and has recorded this question.
    pub fn is_asking(&self, pending_id: &str) -> bool {
        let journal = self.journal.upgrade().filter(|journal| !journal.is_sealed());
        journal.is_some_and(|journal| journal.state(|it| it.pending.contains_key(pending_id)))
    }

    /// The events after entry number `after`, until the run stops. `None` if it has stopped.
    pub fn events(&self, after: u64) -> Option<EventStream> {
        let journal = self.journal.upgrade()?;
        let (missed, updates) = journal.subscribe()?;
        let follower = Follower::new(self.store.clone(), journal.run().clone(), Some(updates));
        Some(Follower { last_seq: after, missed, ..follower }.into_stream())
    }
}

struct Follower {
    store: Arc<dyn Store>,
    run: RunId,
    watch: RunWatch,
    last_seq: u64,
    /// The number of the last entry that was written before `updates` began.
    missed: u64,
    updates: Option<broadcast::Receiver<LiveUpdate>>,
    ready: VecDeque<Event>,
    /// Once pieces of replies have been lost: the places that have begun another reply since. The
    /// rest of any other reply would mislead.
    whole: Option<HashSet<String>>,
    is_over: bool,
}

impl Follower {
    fn new(
        store: Arc<dyn Store>,
        run: RunId,
        updates: Option<broadcast::Receiver<LiveUpdate>>,
    ) -> Self {
        let (watch, ready) = (RunWatch::new(&store, &run), VecDeque::new());
        Self {
            store,
            run,
            watch,
            last_seq: 0,
            missed: 0,
            updates,
            ready,
            whole: None,
            is_over: false,
        }
    }

    fn into_stream(self) -> EventStream {
        futures_util::stream::unfold(self, Self::next).fuse().boxed()
    }

    async fn next(mut self) -> Option<(Event, Self)> {
        while self.ready.is_empty() && !self.is_over {
            if let Err(error) = self.fill().await {
                tracing::warn!(run_id = %self.run, %error, "cannot follow the run");
                self.is_over = true;
            }
        }
        Some((self.ready.pop_front()?, self))
    }

    async fn fill(&mut self) -> Result<()> {
        let missed = std::mem::take(&mut self.missed);
        if missed > self.last_seq {
            return self.catch_up_to(missed).await;
        }
        let Some(updates) = &mut self.updates else { return self.read_or_wait().await };
        match updates.recv().await {
            Ok(LiveUpdate::Transient(event))
                if self.whole.as_ref().is_some_and(|it| !it.contains(event.path())) => {}
            Ok(LiveUpdate::Transient(event)) => self.ready.push_back(*event),
            Ok(LiveUpdate::Entry(entry)) => {
                self.catch_up_to(entry.seq - 1).await?;
                self.take(&entry);
                let is_between_replies = |it: &Record| {
                    matches!(
                        it,
                        Record::Prompted(_) | Record::Spent { .. } | Record::CallEnded { .. }
                    )
                };
                if let Some(whole) =
                    self.whole.as_mut().filter(|_| entry.records.iter().any(is_between_replies))
                {
                    whole.insert(entry.scope.to_string());
                }
                self.is_over = matches!(entry.records.last(), Some(Record::RunStopped(_)));
            }
            Err(RecvError::Lagged(_)) => self.whole = Some(HashSet::new()),
            Err(RecvError::Closed) => self.updates = None,
        }
        Ok(())
    }

    async fn read_or_wait(&mut self) -> Result<()> {
        // Asked first: whatever a run that is over has written is then there to read.
        self.is_over = !self.store.is_claimed(&self.run).await?;
        self.read(u64::MAX).await?;
        if self.ready.is_empty() && !self.is_over {
            self.watch.changed().await;
        }
        Ok(())
    }

    async fn catch_up_to(&mut self, seq: u64) -> Result<()> {
        if self.last_seq >= seq {
            return Ok(());
        }
        let deadline = (instant() + CATCH_UP_TIMEOUT).into();
        let mut watch = RunWatch::new(&self.store, &self.run);
        loop {
            self.read(seq).await?;
            if self.last_seq >= seq || timeout_at(deadline, watch.changed()).await.is_err() {
                return Ok(());
            }
        }
    }

    async fn read(&mut self, until: u64) -> Result<()> {
        let entries = self.store.read(&self.run, self.last_seq, None).await?;
        entries.iter().take_while(|entry| entry.seq <= until).for_each(|entry| self.take(entry));
        Ok(())
    }

    fn take(&mut self, entry: &Entry) {
        if entry.seq > self.last_seq {
            self.last_seq = entry.seq;
            self.ready.extend(Event::all_of(entry));
        }
    }
}
