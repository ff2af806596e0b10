//! The one thread that reads, on a connection of its own, so that a read never queues behind a
//! commit. A pool would give each waiting read a thread, and each of those a heap that only grows.

use std::{
    path::{Path, PathBuf},
    sync::mpsc,
    thread::JoinHandle,
};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{error::DbError, schema};
use crate::types::{Error, Result};

type Read = Box<dyn FnOnce(Result<&Connection>, &Path) + Send>;

pub struct Reader {
    path: PathBuf,
    /// Started by the first read, since a short run makes none.
    thread: Mutex<Option<(mpsc::Sender<Read>, JoinHandle<()>)>>,
}

impl Reader {
    pub fn new(path: PathBuf) -> Self {
        Self { path, thread: Mutex::new(None) }
    }

    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, DbError> + Send + 'static,
    ) -> Result<T> {
        let (sender, value) = oneshot::channel();
        self.send(Box::new(move |db, path| {
            if !sender.is_closed() {
                drop(sender.send(db.and_then(|db| query(db).map_err(|it| it.explain(path)))));
            }
        }))?;
        value.await.map_err(|_| stopped())?
    }

    fn send(&self, read: Read) -> Result<()> {
        let mut thread = self.thread.lock();
        let (queue, _) = match &mut *thread {
            Some(started) => started,
            none => {
                let ((queue, reads), path) = (mpsc::channel(), self.path.clone());
                let builder = std::thread::Builder::new().name("petasos-queries".into());
                let started = builder.spawn(move || serve(&path, &reads));
                none.insert((queue, started.map_err(Error::storage)?))
            }
        };
        queue.send(read).map_err(|_| stopped())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.thread.get_mut().take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

fn serve(path: &Path, reads: &mpsc::Receiver<Read>) {
    let mut connection = None;
    for read in reads {
        let db = match &mut connection {
            Some(db) => Ok(&*db),
            none => schema::connect(path).map(|db| &*none.insert(db)),
        };
        read(db, path);
    }
}

fn stopped() -> Error {
    Error::storage("the journal's reader has stopped")
}
