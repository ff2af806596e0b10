//! The one thread that writes. Whatever queues up during a commit shares the next one, so many
//! runs cost few syncs.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock, mpsc},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::rows::Fault;
use crate::types::{Error, Result};

/// How long a write that nobody waits for may wait for company.
const LINGER: Duration = Duration::from_millis(10);
const MAX_JOBS_PER_COMMIT: usize = 4096;

pub struct Writer {
    queue: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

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
        let (queue, jobs) = mpsc::channel();
        let serve = move || {
            while let Some(batch) = gather(&jobs) {
                commit(&db, batch, &path);
            }
        };
        let thread = std::thread::Builder::new().name("petasos-journal".into()).spawn(serve);
        Ok(Self { queue: Some(queue), thread: Some(thread.map_err(Error::storage)?) })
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
        if let Some(Err(mpsc::SendError(job))) = self.queue.as_ref().map(|queue| queue.send(job)) {
            job.health.fail(&stopped());
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn stopped() -> Error {
    Error::storage("the journal's writer has stopped")
}

fn gather(jobs: &mpsc::Receiver<Job>) -> Option<Vec<Job>> {
    let first = jobs.recv().ok()?;
    let deadline = Instant::now() + LINGER;
    let mut is_awaited = first.waiter.is_some();
    let mut batch = vec![first];
    while batch.len() < MAX_JOBS_PER_COMMIT {
        let next = if is_awaited {
            jobs.try_recv().ok()
        } else {
            jobs.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
        };
        let Some(job) = next else { break };
        is_awaited |= job.waiter.is_some();
        batch.push(job);
    }
    Some(batch)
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
