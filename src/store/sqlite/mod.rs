//! The store of one home: a SQLite file that many processes share.

mod owners;
mod rows;
mod schema;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rusqlite::Connection;

use self::{
    owners::Owners,
    rows::{Owner, RunNumber},
    writer::{Health, Writer},
};
use super::{Claim, Keyed, Log, Revision, Space, Store, Stored, encode};
use crate::types::{Entry, Error, Result, RunId, Scope};

const FILE_NAME: &str = "petasos.db";

#[derive(Clone)]
pub struct Sqlite(Arc<Shared>);

struct Shared {
    path: PathBuf,
    // Fields drop in order: the writer must finish before the lock that says we live is released.
    reader: Mutex<Option<Connection>>,
    writer: Writer,
    owners: Arc<Owners>,
}

impl Sqlite {
    /// Opens the store in `home`, which is made private to its user if it is new. Blocks.
    pub fn open(home: &Path) -> Result<Self> {
        let path = home.join(FILE_NAME);
        let owners = Arc::new(Owners::join(home)?);
        let connection = owners.alone(|| schema::open(&path))?;
        let writer = Writer::start(connection, path.clone())?;
        Ok(Self(Arc::new(Shared { path, reader: Mutex::new(None), writer, owners })))
    }

    /// Reads on a connection of its own, so that it never queues behind a commit.
    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, rows::Fault> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        let read = move || {
            let mut reader = shared.reader.lock();
            let connection = match &mut *reader {
                Some(connection) => connection,
                none => none.insert(schema::connect(&shared.path)?),
            };
            query(connection).map_err(|fault| fault.explain(&shared.path))
        };
        tokio::task::spawn_blocking(read).await.map_err(Error::storage)?
    }
}

impl Store for Sqlite {
    fn keyed(&self) -> Arc<dyn Keyed> {
        Arc::new(self.clone())
    }

    fn claim<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<Option<Claim>>> {
        async move {
            if !self.0.owners.hold(run) {
                return Ok(None);
            }
            // Made first, so that the hold is let go however this future ends.
            let mut log = SqliteLog {
                store: self.0.clone(),
                run: run.clone(),
                number: RunNumber::default(),
                health: Health::default(),
                is_held: true.into(),
            };
            let (owners, run) = (self.0.owners.clone(), run.clone());
            let claimed = self.0.writer.transact(move |db| rows::claim(db, &run, &owners)).await?;
            Ok(claimed.map(|(number, entries)| {
                log.number = number;
                Claim { log: Box::new(log), entries }
            }))
        }
        .boxed()
    }

    fn is_claimed<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<bool>> {
        async move {
            let (owners, id) = (self.0.owners.clone(), run.clone());
            if owners.holds(run) {
                return Ok(true);
            }
            let owner = self.query(move |db| rows::live_owner(db, &id, &owners)).await?;
            if owner != Some(Owner::Us) {
                return Ok(owner.is_some());
            }
            // We have let go, but the run's last entries are still on their way to the disk.
            self.0.writer.sync(Health::default()).await?;
            Ok(self.0.owners.holds(run))
        }
        .boxed()
    }

    fn read<'a>(
        &'a self,
        run: &'a RunId,
        after: u64,
        scope: Option<&'a Scope>,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        let (run, scope) = (run.clone(), scope.cloned());
        self.query(move |db| rows::entries(db, &run, after, scope.as_ref())).boxed()
    }

    fn erase<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<()>> {
        let run = run.clone();
        self.0.writer.transact(move |db| rows::erase(db, &run)).boxed()
    }
}

impl Keyed for Sqlite {
    fn get_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<Stored<String>>>> {
        let key = key.to_string();
        self.query(move |db| rows::get(db, space, key)).boxed()
    }

    fn swap_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
        expected: Option<Revision>,
        value: Option<String>,
    ) -> BoxFuture<'a, Result<bool>> {
        let key = key.to_string();
        let swap = move |db: &Connection| {
            let is_current = rows::revision(db, space, &key)? == expected;
            if is_current {
                rows::set(db, space, &key, value.as_deref())?;
            }
            Ok(is_current)
        };
        self.0.writer.transact(swap).boxed()
    }

    fn set_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
        value: Option<String>,
    ) -> BoxFuture<'a, Result<()>> {
        let key = key.to_string();
        self.0.writer.transact(move |db| rows::set(db, space, &key, value.as_deref())).boxed()
    }

    fn list_raw<'a>(
        &'a self,
        space: Space,
        prefix: &'a str,
        after: &'a str,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Stored<String>>>> {
        let (prefix, after) = (prefix.to_string(), after.to_string());
        self.query(move |db| rows::list(db, space, &prefix, &after, limit)).boxed()
    }
}

struct SqliteLog {
    store: Arc<Shared>,
    run: RunId,
    number: RunNumber,
    health: Health,
    is_held: Mutex<bool>,
}

impl SqliteLog {
    /// Queues the release behind this log's entries, and ahead of any new claim by this process.
    fn let_go(&self) {
        if std::mem::take(&mut *self.is_held.lock()) {
            let (owners, run) = (self.store.owners.clone(), self.run.clone());
            self.store
                .writer
                .enqueue(Health::default(), move |db| rows::release(db, &run, &owners));
            self.store.owners.let_go(&self.run);
        }
    }
}

impl Log for SqliteLog {
    fn append(&self, entry: &Entry) {
        match encode(&entry.records) {
            Ok(json) => {
                let (run, scope, seq, at) = (self.number, entry.scope.clone(), entry.seq, entry.at);
                let insert = move |db: &Connection| rows::append(db, run, seq, at, &scope, &json);
                self.store.writer.enqueue(self.health.clone(), insert);
            }
            Err(error) => self.health.fail(&error),
        }
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        self.store.writer.sync(self.health.clone()).boxed()
    }

    fn release(&self) -> BoxFuture<'_, Result<()>> {
        self.let_go();
        self.sync()
    }
}

impl Drop for SqliteLog {
    fn drop(&mut self) {
        self.let_go();
    }
}
