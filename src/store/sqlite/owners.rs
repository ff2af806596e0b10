//! Who is alive in a home. Each process locks one file, and the system unlocks it when the process
//! dies, so a claim needs no heartbeat and never goes stale.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File, OpenOptions, TryLockError},
    io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::{
    system::make_private_folder,
    types::{Error, Result, RunId},
};

const FOLDER: &str = "owners";
const SETUP_LOCK: &str = "setup.lock";

pub struct Owners {
    folder: PathBuf,
    token: String,
    _liveness_lock: File,
    /// The runs that this process holds now. Their rows in `runs` may lag behind.
    held: Mutex<HashSet<RunId>>,
    /// The tokens that `is_alive` has confirmed since the poller last looked.
    seen_alive: Mutex<BTreeSet<String>>,
}

impl Owners {
    pub fn join(home: &Path) -> Result<Self> {
        let folder = home.join(FOLDER);
        let token = format!("{}-{:016x}", std::process::id(), fastrand::u64(..));
        let join = || {
            make_private_folder(&folder)?;
            let _setup_lock = lock(&folder.join(SETUP_LOCK))?;
            let alive = lock(&folder.join(&token))?;
            remove_dead(&folder, &token)?;
            io::Result::Ok(alive)
        };
        let alive = join().map_err(|why| {
            Error::storage(format!(
                "cannot use {} as the home: {why}. Set PETASOS_HOME to a folder that you can write",
                home.display()
            ))
        })?;
        Ok(Self {
            folder,
            token,
            _liveness_lock: alive,
            held: Mutex::default(),
            seen_alive: Mutex::default(),
        })
    }

    /// Runs `work` while no other process is setting the home up.
    pub fn with_setup_lock<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _setup_lock = lock(&self.folder.join(SETUP_LOCK)).map_err(Error::storage)?;
        work()
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn is_alive(&self, token: &str) -> bool {
        let is_alive = is_locked(&self.folder.join(token));
        if is_alive {
            self.seen_alive.lock().insert(token.into());
        }
        is_alive
    }

    pub fn take_seen_alive(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.seen_alive.lock())
    }

    /// Whether each other process with a lock file is alive, by its token.
    pub fn others(&self) -> Result<BTreeMap<String, bool>> {
        let files = fs::read_dir(&self.folder).map_err(Error::storage)?.flatten();
        let names = files.filter_map(|file| file.file_name().into_string().ok());
        let tokens = names.filter(|name| name != SETUP_LOCK && *name != self.token);
        Ok(tokens.map(|token| (token.clone(), is_locked(&self.folder.join(token)))).collect())
    }

    /// Says whether this process did not hold `run` already.
    pub fn hold(&self, run: &RunId) -> bool {
        self.held.lock().insert(run.clone())
    }

    pub fn holds(&self, run: &RunId) -> bool {
        self.held.lock().contains(run)
    }

    /// Atomic with `queue_release`: no new claim by this process can be queued ahead of the release,
    /// and no watcher that the release wakes can find the run still held.
    pub fn release(&self, run: &RunId, queue_release: impl FnOnce()) {
        let mut held = self.held.lock();
        queue_release();
        held.remove(run);
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        // The next process to join removes whatever cannot be removed now.
        let _ = fs::remove_file(self.folder.join(&self.token));
    }
}

fn lock(path: &Path) -> io::Result<File> {
    let file = private_file(path)?;
    file.lock()?;
    Ok(file)
}

/// In doubt it says yes: taking a live process's run would be the worse mistake.
fn is_locked(path: &Path) -> bool {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => false,
        Ok(Err(TryLockError::WouldBlock | TryLockError::Error(_))) => true,
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Removes the files of processes that were killed.
fn remove_dead(folder: &Path, own: &str) -> io::Result<()> {
    for file in fs::read_dir(folder)?.flatten() {
        if file.file_name() != SETUP_LOCK && file.file_name() != own && !is_locked(&file.path()) {
            let _ = fs::remove_file(file.path());
        }
    }
    Ok(())
}

/// Opens a file without changing it, or creates it for its user alone.
pub fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false).open(path)
}
