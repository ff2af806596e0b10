//! The journal of a run that this process owns, shared by all of the run's actors.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{Claim, Log, Progress, Store, now};
use crate::types::{Entry, Error, Live, Record, Result, RunId, Scope};

pub struct Journal {
    run: RunId,
    store: Arc<dyn Store>,
    log: Box<dyn Log>,
    audience: Option<broadcast::Sender<Live>>,
    book: Mutex<Book>,
}

struct Book {
    progress: Progress,
    /// Each scope that has records. They are kept here from the claim until their first replay.
    scopes: HashMap<Scope, Option<Vec<Record>>>,
    /// The run has stopped. A straggler must not write after that.
    is_sealed: bool,
}

impl Journal {
    pub fn new(
        run: RunId,
        store: Arc<dyn Store>,
        claim: Claim,
        audience: Option<broadcast::Sender<Live>>,
    ) -> Self {
        let progress = Progress::of(&claim.entries);
        let mut scopes: HashMap<_, Option<Vec<_>>> = HashMap::new();
        for entry in claim.entries {
            scopes.entry(entry.scope).or_default().get_or_insert_default().extend(entry.records);
        }
        let book = Mutex::new(Book { progress, scopes, is_sealed: false });
        Self { run, store, log: claim.log, audience, book }
    }

    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// Appends records that are stored together or not at all. It does not wait for the disk.
    /// Returns the number of the newest entry.
    pub fn append(&self, scope: &Scope, records: Vec<Record>) -> u64 {
        let mut book = self.book.lock();
        if book.is_sealed || records.is_empty() {
            return book.progress.last_seq;
        }
        book.is_sealed = matches!(records.last(), Some(Record::RunStopped(_)));
        let entry =
            Entry { seq: book.progress.last_seq + 1, at: now(), scope: scope.clone(), records };
        book.progress.apply(&entry);
        book.scopes.insert(scope.clone(), None);
        self.log.append(&entry);
        self.announce(|| Live::Entry(Arc::new(entry)));
        book.progress.last_seq
    }

    /// Waits until all that was appended is durable. No effect may start unless this succeeds.
    pub async fn sync(&self) -> Result<()> {
        if self.book.lock().is_sealed {
            return Err(Error::conflict("the run has stopped"));
        }
        self.log.sync().await
    }

    /// Makes the journal durable and lets another process take the run.
    pub async fn release(&self) -> Result<()> {
        self.log.release().await
    }

    /// All that `scope` has recorded, in this process and before it.
    pub async fn replay(&self, scope: &Scope) -> Result<Vec<Record>> {
        match self.book.lock().scopes.entry(scope.clone()) {
            hash_map::Entry::Vacant(_) => return Ok(Vec::new()),
            hash_map::Entry::Occupied(mut loaded) => {
                if let Some(records) = loaded.get_mut().take() {
                    return Ok(records);
                }
            }
        }
        self.log.sync().await?;
        let entries = self.store.read(&self.run, 0, Some(scope)).await?;
        Ok(entries.into_iter().flat_map(|entry| entry.records).collect())
    }

    pub fn has_records(&self, scope: &Scope) -> bool {
        self.book.lock().scopes.contains_key(scope)
    }

    pub fn progress<T>(&self, read: impl FnOnce(&Progress) -> T) -> T {
        read(&self.book.lock().progress)
    }

    /// The number of the newest entry, and all news after it.
    pub fn subscribe(&self) -> Option<(u64, broadcast::Receiver<Live>)> {
        let book = self.book.lock();
        Some((book.progress.last_seq, self.audience.as_ref()?.subscribe()))
    }

    /// Tells whoever watches the run. It never waits, and costs nothing when nobody does.
    pub fn announce(&self, news: impl FnOnce() -> Live) {
        if let Some(audience) =
            self.audience.as_ref().filter(|audience| audience.receiver_count() > 0)
        {
            let _ = audience.send(news());
        }
    }
}
