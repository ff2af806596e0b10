//! Puts a published model into the user's cache directory.
//!
//! The model's file appears by a rename, so it is whole if it exists. Until then everything lies in
//! a locked staging directory beside it, where the next process resumes an unfinished install.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use etcetera::BaseStrategy;

use super::{
    catalog::{self, Published},
    convert, download, rejected, worker,
};
use crate::{model::OnDelta, types::Delta, wire::Fault};

const HUB: &str = "https://huggingface.co";
const LOCK_POLL: Duration = Duration::from_millis(250);
const OTHER_MODELS: &str = "To use another model, name it with --model or PETASOS_MODEL: \
    PROVIDER/NAME (such as ollama/qwen3), or local/PATH for a GGUF file";

/// The path of the model's GGUF file, which is made first if need be.
pub async fn ensure(model: &'static Published, on_delta: OnDelta<'_>) -> Result<PathBuf, Fault> {
    let file = file_of(model)?;
    let staging = file.with_extension("partial");
    if !file.exists() {
        let lock = lock(model, &staging, on_delta).await;
        // The process that had the lock may have finished the job.
        if !file.exists() {
            let lock = lock.map_err(|cause| {
                unavailable(format!("cannot write in {}: {cause}", staging.display()))
            })?;
            fetch(model, &staging, on_delta).await?;
            quantise(model, lock, &staging, &file, on_delta).await?;
        }
    }
    // Best effort: a leftover staging directory only takes up space until the next start.
    let _ = tokio::fs::remove_dir_all(&staging).await;
    Ok(file)
}

/// Where the model's GGUF file is, or will be.
pub fn file_of(model: &Published) -> Result<PathBuf, Fault> {
    let cache = etcetera::base_strategy::choose_native_strategy()
        .map_err(|_| unavailable("this user has no home directory; set HOME"))?
        .cache_dir();
    Ok(cache.join("petasos").join("models").join(format!("{}.gguf", model.name)))
}

/// The lock ends with its process, however that ends.
async fn lock(model: &Published, staging: &Path, on_delta: OnDelta<'_>) -> io::Result<File> {
    fs::create_dir_all(staging)?;
    let lock = File::create(staging.join("lock"))?;
    let what = format!("Waiting for another process that installs {}", describe(model));
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(TryLockError::WouldBlock) => {}
        }
        let done = fs::metadata(staging.join(model.weights.name)).map_or(0, |file| file.len());
        on_delta(Delta::Preparing { what: &what, done, total: model.weights.bytes });
        tokio::time::sleep(LOCK_POLL).await;
    }
}

async fn fetch(model: &Published, staging: &Path, on_delta: OnDelta<'_>) -> Result<(), Fault> {
    let hub = std::env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty());
    let hub = hub.as_deref().unwrap_or(HUB).trim_end_matches('/');
    let what = format!("Downloading {}", describe(model));
    let total = catalog::TOKENIZER.bytes + model.weights.bytes;
    let mut before = 0;
    for asset in [&catalog::TOKENIZER, &model.weights] {
        let url = format!("{hub}/{}/resolve/{}/{}", model.repository, model.revision, asset.name);
        let progress =
            |done| on_delta(Delta::Preparing { what: &what, done: before + done, total });
        download::fetch(&url, asset, &staging.join(asset.name), &progress).await.map_err(
            |cause| {
                unavailable(format!(
                    "cannot download {} of {}: {cause}. \
                     The next try keeps what has arrived, and HF_ENDPOINT names a mirror",
                    asset.name, model.repository
                ))
            },
        )?;
        before += asset.bytes;
    }
    Ok(())
}

async fn quantise(
    model: &'static Published,
    lock: File,
    staging: &Path,
    file: &Path,
    on_delta: OnDelta<'_>,
) -> Result<(), Fault> {
    let (staging, file) = (staging.to_owned(), file.to_owned());
    worker::run(on_delta, move |sink| {
        // The thread can outlive the future, so it is the thread that holds the lock.
        let _lock = lock;
        let partial = staging.join("draft.gguf");
        convert::to_gguf(model, &staging, &partial, sink)
            .and_then(|()| Ok(fs::rename(&partial, &file)?))
            .map_err(|cause| unavailable(format!("cannot make {}: {cause}", file.display())))
    })
    .await
}

pub fn describe(model: &Published) -> String {
    format!("the embedded model {} ({:.1} GB, once)", model.name, model.weights.bytes as f64 / 1e9)
}

fn unavailable(cause: impl std::fmt::Display) -> Fault {
    rejected(format!("the embedded model is not installed: {cause}. {OTHER_MODELS}."))
}
