//! Following a run: live where this process owns it, and through the journal otherwise.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream::BoxStream};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::{
    store::Store,
    types::{Entry, Event, Live, Record, Result, RunId},
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The journal is durable this soon after it was announced.
const CATCH_UP_EVERY: Duration = Duration::from_millis(10);
const CATCH_UP_TRIES: usize = 200;

/// A run's events, in order. It is also a `futures` stream. It ends when the run stops, or if the
/// journal cannot be read.
pub struct Events(BoxStream<'static, Event>);

impl Events {
    pub(super) fn new(
        store: Arc<dyn Store>,
        run: RunId,
        after: u64,
        news: Option<broadcast::Receiver<Live>>,
    ) -> Self {
        Self::joining(store, run, after, after, news)
    }

    /// For a reader whose `news` begins after entry number `missed`.
    pub(super) fn joining(
        store: Arc<dyn Store>,
        run: RunId,
        after: u64,
        missed: u64,
        news: Option<broadcast::Receiver<Live>>,
    ) -> Self {
        let (ready, has_gap, is_over) = Default::default();
        let follower =
            Follower { store, run, last_seq: after, missed, news, ready, has_gap, is_over };
        Self(futures_util::stream::unfold(follower, Follower::next).fuse().boxed())
    }

    /// The next event. No event is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.next().await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next_unpin(context)
    }
}

struct Follower {
    store: Arc<dyn Store>,
    run: RunId,
    last_seq: u64,
    missed: u64,
    news: Option<broadcast::Receiver<Live>>,
    ready: VecDeque<Event>,
    /// Pieces of a reply were lost, so the rest of them would mislead.
    has_gap: bool,
    is_over: bool,
}

impl Follower {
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
        let Some(news) = &mut self.news else { return self.look().await };
        match news.recv().await {
            Ok(Live::Passing(_)) if self.has_gap => {}
            Ok(Live::Passing(event)) => self.ready.push_back(*event),
            Ok(Live::Entry(entry)) => {
                self.catch_up_to(entry.seq - 1).await?;
                self.take(&entry);
                self.has_gap = false;
                self.is_over = matches!(entry.records.last(), Some(Record::RunStopped(_)));
            }
            Err(RecvError::Lagged(_)) => self.has_gap = true,
            Err(RecvError::Closed) => self.news = None,
        }
        Ok(())
    }

    async fn look(&mut self) -> Result<()> {
        // Asked first: whatever a run that is over has written is then there to read.
        self.is_over = !self.store.is_claimed(&self.run).await?;
        self.read(u64::MAX).await?;
        if self.ready.is_empty() && !self.is_over {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    async fn catch_up_to(&mut self, seq: u64) -> Result<()> {
        for tried in 0..CATCH_UP_TRIES {
            if self.last_seq >= seq {
                break;
            }
            if tried > 0 {
                tokio::time::sleep(CATCH_UP_EVERY).await;
            }
            self.read(seq).await?;
        }
        Ok(())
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
