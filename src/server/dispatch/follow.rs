//! One reader's view of a run, through its time in the queue and its waits for a person.
//!
//! The reader pulls. Nothing is pushed to it, so one that stalls costs the run nothing.

use std::{collections::VecDeque, time::Duration};

use futures_util::Stream;
use tokio::sync::watch;

use super::Dispatcher;
use crate::{
    runtime::{Events, queued::Tap},
    types::{Event, EventKind, Result, RunId, Status},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

type TapWatch = watch::Receiver<Option<Tap>>;

impl Dispatcher {
    /// A run's events from its start, until it finishes, nobody works on it, or the server stops.
    pub fn follow(&self, id: RunId) -> impl Stream<Item = Event> + use<> {
        let (last_seq, stopped_as, ready) = Default::default();
        let next = Next::Look;
        let reader = Reader { dispatcher: self.clone(), id, last_seq, stopped_as, ready, next };
        futures_util::stream::unfold(reader, Reader::next)
    }
}

struct Reader {
    dispatcher: Dispatcher,
    id: RunId,
    last_seq: u64,
    /// How the run had stopped, as of the newest event.
    stopped_as: Option<Status>,
    ready: VecDeque<Event>,
    next: Next,
}

enum Next {
    Look,
    Live(Events, TapWatch),
    /// The run is in the line, and not at work.
    Turn(TapWatch),
    Rest,
    End,
}

impl Reader {
    async fn next(mut self) -> Option<(Event, Self)> {
        while self.ready.is_empty() {
            self.next = match std::mem::replace(&mut self.next, Next::End) {
                Next::Look => self.look().await.unwrap_or_else(|error| {
                    tracing::warn!(run_id = %self.id, %error, "cannot follow the run");
                    Next::End
                }),
                Next::Live(events, tap) => self.listen(events, tap).await,
                Next::Turn(mut tap) => {
                    let _ = tap.changed().await;
                    Next::Look
                }
                Next::Rest => {
                    tokio::time::sleep(LOOK_EVERY).await;
                    Next::Look
                }
                Next::End => return None,
            };
        }
        Some((self.ready.pop_front()?, self))
    }

    async fn look(&mut self) -> Result<Next> {
        let mut held = self.dispatcher.watch(&self.id);
        let live =
            held.as_mut().and_then(|tap| tap.borrow_and_update().as_ref()?.events(self.last_seq));
        let held = match (live, held) {
            (Some(events), Some(tap)) => return Ok(Next::Live(events, tap)),
            (_, held) => held,
        };
        let store = self.dispatcher.0.runtime.store().clone();
        // Asked first: whatever a run that nobody works on has written is then there to read.
        let is_claimed = store.is_claimed(&self.id).await?;
        for entry in store.read(&self.id, self.last_seq, None).await? {
            Event::all_of(&entry).for_each(|event| self.take(event));
            self.last_seq = entry.seq;
        }
        let is_due = is_claimed || self.dispatcher.holds(&self.id);
        Ok(match (held, self.stopped_as) {
            (Some(tap), _) => Next::Turn(tap),
            _ if self.dispatcher.0.closing.is_cancelled() => Next::End,
            (None, Some(status)) if status.is_finished() => Next::End,
            (None, status) if is_due || status == Some(Status::Waiting) => Next::Rest,
            (None, _) => Next::End,
        })
    }

    async fn listen(&mut self, mut events: Events, tap: TapWatch) -> Next {
        let Some(event) = events.next().await else { return Next::Turn(tap) };
        // Live news runs ahead of the disk, and whoever hears of a stop will ask for the run next.
        // So a stop is left to be read from the journal, once the dispatcher has dealt with it.
        if matches!(event.kind(), EventKind::RunStopped { .. })
            && tap.borrow().as_ref().is_none_or(|tap| event.seq() > Some(tap.began_at()))
        {
            return Next::Turn(tap);
        }
        self.take(event);
        Next::Live(events, tap)
    }

    fn take(&mut self, event: Event) {
        match event.kind() {
            EventKind::RunStopped { status, .. } => self.stopped_as = Some(*status),
            EventKind::RunResumed {} => self.stopped_as = None,
            _ => {}
        }
        self.last_seq = event.seq().unwrap_or(self.last_seq);
        self.ready.push_back(event);
    }
}
