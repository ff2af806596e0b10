//! The writer of one journal. Each message expects the one before it, so once another process has
//! written to the subject, this one can store nothing more and its syncs fail.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{JetStream, Stream, frame::Head, journal};
use crate::{
    store::{Claim, Log},
    types::{Entry, Error, Result, RunId},
};

/// Entries that nobody syncs wait this long for others to share their message.
const LINGER: Duration = Duration::from_millis(50);
/// A sync vouches for the claim on evidence no older than this, which is far less than a lease.
const FRESH: Duration = Duration::from_secs(3);
const RETRY_RELEASE_EVERY: Duration = Duration::from_secs(1);

struct JetStreamLog(mpsc::UnboundedSender<Order>);

enum Order {
    Append(Result<String>),
    Sync(Answer),
    Release(Answer),
}

type Answer = oneshot::Sender<Result<()>>;

struct Writer {
    store: JetStream,
    run: RunId,
    subject: String,
    /// The number of the subject's last message, which is ours.
    last: u64,
    /// A moment at which the claim certainly held.
    held_at: Instant,
    unsent: String,
    health: Result<()>,
}

/// Runs in a task of its own, so that a claim is given up however its caller ends.
pub async fn claim(store: JetStream, run: RunId, answer: oneshot::Sender<Result<Option<Claim>>>) {
    let subject = journal::subject(&run);
    let (unsent, held_at) = (String::new(), Instant::now());
    let mut writer = Writer { store, run, subject, last: 0, held_at, unsent, health: Ok(()) };
    match writer.take().await {
        Ok(Some(entries)) => {
            let (log, orders) = mpsc::unbounded_channel();
            let _ = answer.send(Ok(Some(Claim { log: Box::new(JetStreamLog(log)), entries })));
            writer.serve(orders).await;
        }
        Ok(None) => {
            writer.store.let_go(&writer.run);
            let _ = answer.send(Ok(None));
        }
        Err(error) => {
            let _ = answer.send(Err(error));
            writer.abandon().await;
        }
    }
}

impl Log for JetStreamLog {
    fn append(&self, entry: &Entry) {
        let _ = self.0.send(Order::Append(journal::line(entry)));
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        self.ask(Order::Sync)
    }

    fn release(&self) -> BoxFuture<'_, Result<()>> {
        self.ask(Order::Release)
    }
}

impl JetStreamLog {
    fn ask(&self, order: fn(Answer) -> Order) -> BoxFuture<'static, Result<()>> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(order(answer));
        let released = |_| Err(Error::conflict("the run has been given up"));
        answered.map(move |answer| answer.unwrap_or_else(released)).boxed()
    }
}

impl Writer {
    async fn take(&mut self) -> Result<Option<Vec<Entry>>> {
        let (api, members) = (self.store.api(), self.store.members());
        members.join().await?;
        let last = api.last(Stream::Runs, &self.subject).await?;
        if let Some(owner) = last.as_ref().and_then(|last| last.head.owner.as_ref())
            && *owner != members.me
            && members.is_alive(owner).await?
        {
            return Ok(None);
        }
        let head = Head::after(last.as_ref().map_or(0, |last| last.seq), Some(members.me.clone()));
        let Some(seq) = api.append(Stream::Runs, &self.subject, head, &[]).await? else {
            return Ok(None);
        };
        self.last = seq;
        journal::entries(api, &self.run, last, 0).await.map(Some)
    }

    async fn serve(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let (mut syncs, mut due) = (Vec::new(), None);
        let release = loop {
            let next = match due {
                Some(due) => tokio::time::timeout_at(due, orders.recv()).await,
                None => Ok(orders.recv().await),
            };
            match next {
                Ok(Some(Order::Append(line))) => {
                    self.health = self.health.clone().and(line).map(|line| self.unsent += &line);
                    due.get_or_insert_with(|| Instant::now() + LINGER);
                }
                Ok(Some(Order::Sync(answer))) => syncs.push(answer),
                Ok(Some(Order::Release(answer))) => break Some(answer),
                Ok(None) => break None,
                Err(_) => {}
            }
            let is_due = due.is_some_and(|due| due <= Instant::now());
            if orders.is_empty() && (is_due || !syncs.is_empty()) {
                if self.health.is_ok() {
                    self.health = self.sync().await;
                }
                syncs.drain(..).for_each(|answer| drop(answer.send(self.health.clone())));
                due = None;
            }
        };
        drop(orders);
        let released = self.release().await;
        if released.is_ok() {
            self.store.let_go(&self.run);
        }
        syncs.into_iter().chain(release).for_each(|answer| drop(answer.send(released.clone())));
        if released.is_err() {
            self.abandon().await;
        }
    }

    async fn sync(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            let (began, me) = (Instant::now(), self.store.members().me.clone());
            self.last =
                self.write(Head::after(self.last, Some(me))).await?.ok_or_else(|| self.lost())?;
            self.held_at = began;
        }
        // The process may have been paused since it wrote, or even while it waited for the answer.
        while self.held_at.elapsed() > FRESH {
            let began = Instant::now();
            let last = self.store.api().last(Stream::Runs, &self.subject).await?;
            if last.is_none_or(|last| last.seq > self.last) {
                return Err(self.lost());
            }
            self.held_at = began;
        }
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        self.health.clone()?;
        let has_entries = !self.unsent.is_empty();
        match self.write(Head::after(self.last, None)).await? {
            None if has_entries => Err(self.lost()),
            _ => Ok(()),
        }
    }

    async fn write(&mut self, head: Head) -> Result<Option<u64>> {
        let body = std::mem::take(&mut self.unsent);
        self.store.api().append(Stream::Runs, &self.subject, head, body.as_bytes()).await
    }

    /// Gives up a claim whose state is unknown. Nobody else could take the run while this process
    /// lives, so it does not stop trying.
    async fn abandon(self) {
        while !self.disown().await.unwrap_or(false) {
            tokio::time::sleep(RETRY_RELEASE_EVERY).await;
        }
        self.store.let_go(&self.run);
    }

    async fn disown(&self) -> Result<bool> {
        let (api, me) = (self.store.api(), &self.store.members().me);
        let last = api.last(Stream::Runs, &self.subject).await?;
        let Some(last) = last.filter(|last| last.head.owner.as_ref() == Some(me)) else {
            return Ok(true);
        };
        Ok(api
            .append(Stream::Runs, &self.subject, Head::after(last.seq, None), &[])
            .await?
            .is_some())
    }

    fn lost(&self) -> Error {
        Error::conflict(format!("run {} has been taken over by another process", self.run))
    }
}
