//! The one thread that writes. Whatever queues up during a commit shares the next one, so many
//! runs cost few syncs.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    thread::JoinHandle,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::rows::Fault;
use crate::types::{Error, Result};

/// How long a write that nobody waits for may wait for company.
const LINGER: Duration = Duration::from_millis(10);
/// After a commit that a crowd waited for, the next one waits this long to serve a larger crowd.
/// That is nothing beside a model's reply, and a run that works alone never waits.
const REST: Duration = Duration::from_millis(2);
const CROWD: usize = 4;

pub struct Writer {
    queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

/// Unlike a channel, it wakes the thread only for the first job and for the first that is awaited.
#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    jobs: Vec<Job>,
    is_awaited: bool,
    is_closed: bool,
}

/// Fails all later jobs, however the thread ends.
struct Closing(Arc<Queue>);

/// Remembers the first failure of one log. Later entries would leave a gap, so they are dropped.
#[derive(Clone, Default)]
pub struct Health(Arc<OnceLock<Error>>);

impl Health {
    pub fn fail(&self, error: &Error) {
        self.0.get_or_init(|| error.clone());
    }

    fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}

type Write = Box<dyn FnOnce(&Connection) -> Result<(), Fault> + Send>;

struct Job {
    write: Option<Write>,
    health: Health,
    waiter: Option<oneshot::Sender<()>>,
}

impl Writer {
    pub fn start(db: Connection, path: PathBuf) -> Result<Self> {
        let queue = Arc::new(Queue::default());
        let closing = Closing(queue.clone());
        let serve = move || {
            let Closing(queue) = &closing;
            while let Some(batch) = queue.gather() {
                let waiters = batch.iter().filter(|job| job.waiter.is_some()).count();
                commit(&db, batch, &path);
                if waiters >= CROWD {
                    std::thread::sleep(REST);
                }
            }
        };
        let thread = std::thread::Builder::new().name("petasos-journal".into()).spawn(serve);
        Ok(Self { queue, thread: Some(thread.map_err(Error::storage)?) })
    }

    pub fn enqueue(
        &self,
        health: Health,
        write: impl FnOnce(&Connection) -> Result<(), Fault> + Send + 'static,
    ) {
        self.send(Job { write: Some(Box::new(write)), health, waiter: None });
    }

    pub async fn sync(&self, health: Health) -> Result<()> {
        self.finish(None, health).await
    }

    /// Runs `work` in a transaction, and returns its value once that is durable.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let (give, value) = oneshot::channel();
        let write: Write = Box::new(move |db| work(db).map(|value| drop(give.send(value))));
        self.finish(Some(write), Health::default()).await?;
        value.await.map_err(|_| stopped())
    }

    async fn finish(&self, write: Option<Write>, health: Health) -> Result<()> {
        let (waiter, done) = oneshot::channel();
        self.send(Job { write, health: health.clone(), waiter: Some(waiter) });
        done.await.map_err(|_| stopped())?;
        health.check()
    }

    fn send(&self, job: Job) {
        let mut waiting = self.queue.waiting.lock();
        if waiting.is_closed {
            return job.health.fail(&stopped());
        }
        let is_news = waiting.jobs.is_empty() || (job.waiter.is_some() && !waiting.is_awaited);
        waiting.is_awaited |= job.waiter.is_some();
        waiting.jobs.push(job);
        drop(waiting);
        if is_news {
            self.queue.changed.notify_one();
        }
    }
}

impl Queue {
    /// The jobs of the next commit; `None` once the queue is closed and empty.
    fn gather(&self) -> Option<Vec<Job>> {
        let mut waiting = self.waiting.lock();
        self.changed.wait_while(&mut waiting, |it| it.jobs.is_empty() && !it.is_closed);
        self.changed.wait_while_for(&mut waiting, |it| !it.is_awaited && !it.is_closed, LINGER);
        waiting.is_awaited = false;
        Some(std::mem::take(&mut waiting.jobs)).filter(|jobs| !jobs.is_empty())
    }

    fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.changed.notify_one();
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
        self.0.gather().into_iter().flatten().for_each(|job| job.health.fail(&stopped()));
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

fn commit(db: &Connection, mut batch: Vec<Job>, path: &std::path::Path) {
    let writing: Vec<Health> =
        batch.iter().filter(|job| job.write.is_some()).map(|job| job.health.clone()).collect();
    if !writing.is_empty()
        && let Err(fault) = write_all(db, &mut batch, path)
    {
        // SQLite may have rolled back already, and then this fails harmlessly.
        let _ = db.execute_batch("ROLLBACK");
        let error = fault.explain(path);
        writing.iter().for_each(|health| health.fail(&error));
    }
    for waiter in batch.into_iter().filter_map(|job| job.waiter) {
        let _ = waiter.send(());
    }
}

fn write_all(db: &Connection, batch: &mut [Job], path: &std::path::Path) -> Result<(), Fault> {
    db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    for job in batch.iter_mut().filter(|job| job.health.check().is_ok()) {
        match job.write.take().map_or(Ok(()), |write| write(db)) {
            // One run's damaged entry is no reason to fail the others.
            Err(fault @ Fault::Content(_)) => job.health.fail(&fault.explain(path)),
            other => other?,
        }
    }
    db.prepare_cached("COMMIT")?.execute([])?;
    Ok(())
}
