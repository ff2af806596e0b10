//! The one thread that writes. Whatever queues up during a commit shares the next one, so many
//! runs cost few syncs.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    thread::JoinHandle,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{LOCKING, error::DbError};
use crate::{
    store::watch::{Topic, Watchers},
    types::{Error, Result},
};

/// How long a write that nobody waits for may wait to share a commit.
const LINGER: Duration = Duration::from_millis(10);
/// While commits have `GROUP_COMMIT_WAITERS` or more, each is delayed to gather a larger group: the
/// more there are, the longer they take to come back. That is nothing beside a model's reply, and a
/// run that works alone soon stops waiting.
const DELAY_FOR_A_WAITER: Duration = Duration::from_micros(40);
const LEAST_DELAY: Duration = Duration::from_millis(1);
const MOST_DELAY: Duration = Duration::from_millis(5);
const GROUP_COMMIT_WAITERS: usize = 4;

pub struct Writer {
    queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

/// Unlike a channel, it wakes the thread only for the first write and for the first that is awaited.
#[derive(Default)]
struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    ops: Vec<WriteOp>,
    is_awaited: bool,
    is_closed: bool,
}

/// Fails all later writes, however the thread ends.
struct CloseOnDrop(Arc<Queue>);

/// Remembers the first failure of one log. Later entries would leave a gap, so they are dropped.
#[derive(Clone, Default)]
pub struct FirstError(Arc<OnceLock<Error>>);

impl FirstError {
    pub fn fail(&self, error: &Error) {
        self.0.get_or_init(|| error.clone());
    }

    fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}

/// It adds what it changes to the list, whose watchers are woken after the commit.
type Write = Box<dyn FnOnce(&Connection, &mut Vec<Topic>) -> Result<(), DbError> + Send>;

struct WriteOp {
    write: Option<Write>,
    first_error: FirstError,
    waiter: Option<oneshot::Sender<()>>,
}

impl Writer {
    pub fn start(db: Connection, path: PathBuf, watchers: Arc<Watchers>) -> Result<Self> {
        let queue = Arc::new(Queue::default());
        let close_on_drop = CloseOnDrop(queue.clone());
        let serve = move || {
            let CloseOnDrop(queue) = &close_on_drop;
            let mut waiters = 0;
            while let Some(batch) = queue.next_batch() {
                // It decays slowly, or one small commit would leave all that follow small too.
                waiters =
                    batch.iter().filter(|op| op.waiter.is_some()).count().max(waiters * 3 / 4);
                commit(&db, batch, &path, &watchers);
                if waiters >= GROUP_COMMIT_WAITERS {
                    let delay = DELAY_FOR_A_WAITER.mul_f64(waiters as f64);
                    std::thread::sleep(delay.clamp(LEAST_DELAY, MOST_DELAY));
                }
            }
            // The last connection to close locks the file, to fold the log into it.
            let _locking = LOCKING.read();
            drop(db);
        };
        let thread = std::thread::Builder::new().name("petasos-journal".into()).spawn(serve);
        Ok(Self { queue, thread: Some(thread.map_err(Error::storage)?) })
    }

    pub fn enqueue(
        &self,
        first_error: FirstError,
        write: impl FnOnce(&Connection, &mut Vec<Topic>) -> Result<(), DbError> + Send + 'static,
    ) {
        self.send(WriteOp { write: Some(Box::new(write)), first_error, waiter: None });
    }

    pub async fn sync(&self, first_error: FirstError) -> Result<()> {
        self.submit_and_wait(None, first_error).await
    }

    /// Runs `work` in a transaction, and returns its value once that is durable.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &mut Vec<Topic>) -> Result<T, DbError> + Send + 'static,
    ) -> Result<T> {
        let (sender, value) = oneshot::channel();
        let write: Write =
            Box::new(move |db, changed| work(db, changed).map(|value| drop(sender.send(value))));
        self.submit_and_wait(Some(write), FirstError::default()).await?;
        value.await.map_err(|_| stopped())
    }

    async fn submit_and_wait(&self, write: Option<Write>, first_error: FirstError) -> Result<()> {
        let (waiter, done) = oneshot::channel();
        self.send(WriteOp { write, first_error: first_error.clone(), waiter: Some(waiter) });
        done.await.map_err(|_| stopped())?;
        first_error.check()
    }

    fn send(&self, op: WriteOp) {
        let mut state = self.queue.state.lock();
        if state.is_closed {
            return op.first_error.fail(&stopped());
        }
        let should_notify = state.ops.is_empty() || (op.waiter.is_some() && !state.is_awaited);
        state.is_awaited |= op.waiter.is_some();
        state.ops.push(op);
        drop(state);
        if should_notify {
            self.queue.changed.notify_one();
        }
    }
}

impl Queue {
    /// The writes of the next commit; `None` once the queue is closed and empty.
    fn next_batch(&self) -> Option<Vec<WriteOp>> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |it| it.ops.is_empty() && !it.is_closed);
        self.changed.wait_while_for(&mut state, |it| !it.is_awaited && !it.is_closed, LINGER);
        state.is_awaited = false;
        let next = Vec::with_capacity(state.ops.len());
        Some(std::mem::replace(&mut state.ops, next)).filter(|ops| !ops.is_empty())
    }

    fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
        self.0.next_batch().into_iter().flatten().for_each(|op| op.first_error.fail(&stopped()));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn stopped() -> Error {
    Error::storage("the journal's writer has stopped")
}

fn commit(db: &Connection, mut batch: Vec<WriteOp>, path: &Path, watchers: &Watchers) {
    let _locking = LOCKING.read();
    let mut changed = Vec::with_capacity(batch.len());
    let writing: Vec<FirstError> =
        batch.iter().filter(|op| op.write.is_some()).map(|op| op.first_error.clone()).collect();
    if !writing.is_empty()
        && let Err(error) = write_all(db, &mut batch, path, &mut changed)
    {
        // SQLite may have rolled back already, and then this fails harmlessly.
        let _ = db.execute_batch("ROLLBACK");
        let error = error.explain(path);
        writing.iter().for_each(|first_error| first_error.fail(&error));
    }
    changed.dedup();
    changed.iter().for_each(|topic| watchers.wake(topic));
    for waiter in batch.into_iter().filter_map(|op| op.waiter) {
        let _ = waiter.send(());
    }
}

fn write_all(
    db: &Connection,
    batch: &mut [WriteOp],
    path: &Path,
    changed: &mut Vec<Topic>,
) -> Result<(), DbError> {
    db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    for op in batch.iter_mut().filter(|op| op.first_error.check().is_ok()) {
        match op.write.take().map_or(Ok(()), |write| write(db, changed)) {
            // One run's damaged entry is no reason to fail the others.
            Err(error @ DbError::Content(_)) => op.first_error.fail(&error.explain(path)),
            other => other?,
        }
    }
    db.prepare_cached("COMMIT")?.execute([])?;
    Ok(())
}
