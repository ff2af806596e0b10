//! The handle of a run that was started.

use tokio::sync::{broadcast, oneshot};

use super::{Events, Outcome, Runtime};
use crate::{
    actors::{Control, Finished},
    types::{self, Ending, Error, Result, RunId, Status},
};

/// A run in progress. If it is dropped, the run goes on for as long as its [`Runtime`] lives.
///
/// ```
/// # #[tokio::main] async fn main() -> petasos::Result<()> {
/// # let home = tempfile::tempdir().unwrap();
/// # let model = petasos::testing::replies(["Once upon a time."]);
/// # let runtime = petasos::Runtime::builder().home(home.path()).model(model).build().await?;
/// use petasos::{EventKind, Job};
///
/// let mut run = runtime.start(Job::prompt("Tell me a story.")).await?;
/// let mut events = run.events();
/// while let Some(event) = events.next().await {
///     if let EventKind::TextDelta { text, .. } = event.kind() {
///         print!("{text}");
///     }
/// }
/// assert_eq!(run.outcome().await?.text(), "Once upon a time.");
/// # Ok(()) }
/// ```
pub struct Run {
    runtime: Runtime,
    id: RunId,
    /// `None` if the run had already ended.
    pub(super) live: Option<Live>,
}

pub(super) struct Live {
    pub control: Control,
    pub finished: oneshot::Receiver<Finished>,
    pub news: Option<broadcast::Receiver<types::Live>>,
    /// For readers who come later, with the number of this process's first entry.
    pub journal: (std::sync::Weak<crate::store::Journal>, u64),
}

impl Run {
    pub(super) fn new(runtime: Runtime, id: RunId, live: Option<Live>) -> Self {
        Self { runtime, id, live }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// All that has happened in the run and will happen, until it stops. A slow reader never slows
    /// the run, and misses nothing but pieces of replies.
    pub fn events(&mut self) -> Events {
        let news = self.live.as_mut().and_then(|live| live.news.as_mut());
        let news = news.map(|news| {
            let fresh = news.resubscribe();
            std::mem::replace(news, fresh)
        });
        Events::new(self.runtime.store().clone(), self.id.clone(), 0, news)
    }

    /// Ends the run for good, at once.
    pub fn cancel(&self) {
        self.halt(Status::Cancelled);
    }

    /// Stops the run at once, so that it can be resumed.
    pub fn interrupt(&self) {
        self.halt(Status::Interrupted);
    }

    /// Waits until the run ends, or waits for a person.
    pub async fn outcome(self) -> Result<Outcome> {
        let Some(Live { finished, .. }) = self.live else {
            return self.runtime.outcome(self.id.as_str()).await;
        };
        let lost = |_| Error::failed(format!("run {} lost its supervisor; resume it", self.id));
        let Finished { progress, messages } = finished.await.map_err(lost)?;
        let is_turn = progress.start.as_ref().is_some_and(|start| start.turn.is_some());
        let messages = match messages {
            None if is_turn => self
                .runtime
                .outcome(self.id.as_str())
                .await
                .map(|it| it.messages)
                .unwrap_or_default(),
            messages => messages.unwrap_or_default().into_iter().map(super::Message).collect(),
        };
        Ok(Outcome::new(self.id, progress, Status::Interrupted, messages))
    }

    /// Like [`Self::outcome`], but interrupts the run once `stop` is ready.
    pub(crate) async fn outcome_or_interrupt(self, stop: impl Future) -> Result<Outcome> {
        let control = self.live.as_ref().map(|live| live.control.clone());
        let mut outcome = std::pin::pin!(self.outcome());
        tokio::select! {
            outcome = &mut outcome => return outcome,
            _ = stop => control.iter().for_each(|it| it.halt(Ending::new(Status::Interrupted))),
        }
        outcome.await
    }

    fn halt(&self, status: Status) {
        if let Some(live) = &self.live {
            live.control.halt(Ending::new(status));
        }
    }
}
