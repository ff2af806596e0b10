//! `write_file` and `patch`: check the version and rename, under one lock.
//!
//! A patch keeps all that it does not name, so any page of the current version allows it. Replacing
//! a file takes having seen all of it.
//!
//! Each write leaves a receipt before it renames. A call that runs again after a crash finds its
//! own receipt and succeeds, while another agent's write of the very same bytes is a conflict.

use std::{
    fs::{File, TryLockError},
    io::{self, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use cap_std::fs::{OpenOptions, Permissions};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::{
    Place,
    sight::{Sight, unread},
};
use crate::{
    store::Space,
    tool::{CallContext, Cause, Failure, blocking},
    types::{CallResult, Sighting, digest},
};

const RECEIPTS: Space = Space("file_write");
const LOCK_POLL: Duration = Duration::from_millis(3);

pub enum Edit {
    Whole(Content),
    Part(Replacement),
}

#[derive(Deserialize)]
pub struct Content {
    content: String,
}

#[derive(Deserialize)]
pub struct Replacement {
    old_string: String,
    new_string: String,
}

/// The last call that set out to write a file, and the version that it made.
#[derive(PartialEq, Serialize, Deserialize)]
struct Receipt {
    call: String,
    version: String,
}

pub async fn apply(place: Place, edit: Edit, context: &CallContext) -> Result<CallResult, Failure> {
    let place = Arc::new(place);
    let lock = lock(&place, &edit).await.map_err(|why| place.cannot("write", why))?;
    let reader = place.clone();
    let (current, sighting) = blocking(move || {
        let content = reader.read()?;
        let sighting = content.as_deref().map(|content| reader.sighting(content));
        Ok::<_, Failure>((content, sighting))
    })
    .await?;

    let keyed = &context.workspace.keyed;
    let receipt = |sighting: &Sighting| Receipt {
        call: context.idempotency_key.clone(),
        version: sighting.version.clone(),
    };
    let sight = sighting.as_ref().map_or(Sight::Whole, |now| Sight::of(now, &context.seen));
    let knows_all = matches!(edit, Edit::Whole(_)) || sight == Sight::Whole;
    let done = move |place: &Place, made: Sighting| {
        let made = Sighting { written: true, ..if knows_all { made } else { unread(made) } };
        CallResult { sightings: vec![made], ..CallResult::ok(format!("Wrote {place}.")) }
    };
    if let Some((now, why)) = sighting.zip(edit.objection(sight)) {
        let last = keyed.get::<Receipt>(RECEIPTS, &now.resource).await.map_err(Failure::refused)?;
        let is_ours = last.is_some_and(|last| last.value == receipt(&now));
        return if is_ours { Ok(done(&place, now)) } else { Err(conflict(&place, why)) };
    }

    let editor = place.clone();
    let (content, made) = blocking(move || {
        let content = edit.applied_to(current).map_err(|why| editor.cannot("patch", why))?;
        let made = editor.sighting(&content);
        Ok::<_, Failure>((content, made))
    })
    .await?;
    keyed.put(RECEIPTS, &made.resource, &receipt(&made)).await.map_err(Failure::refused)?;
    blocking(move || {
        // The lock lasts until the rename, even if the call is dropped meanwhile.
        let _lock = lock;
        replace(&place, &content).map_err(|why| place.cannot("write", why))?;
        Ok(done(&place, made))
    })
    .await
}

impl Edit {
    /// Why an agent that has seen this much of the file may not make the edit.
    fn objection(&self, sight: Sight) -> Option<&'static str> {
        match (sight, self) {
            (Sight::Whole, _) | (Sight::Part, Self::Part(_)) => None,
            (Sight::Part, Self::Whole(_)) => {
                Some("holds text that you have not seen. Read all of it")
            }
            (Sight::Stale, _) => Some("has changed since you read it. Read it"),
            (Sight::Never, _) => Some("exists and you have not seen it. Read it"),
        }
    }

    fn applied_to(self, current: Option<Vec<u8>>) -> Result<Vec<u8>, String> {
        match self {
            Self::Whole(Content { content }) => Ok(content.into_bytes()),
            Self::Part(part) => part.applied_to(&current.ok_or("there is no such file")?),
        }
    }
}

impl Replacement {
    /// Works on bytes, so that the rest of the file stays exactly as it is.
    fn applied_to(self, content: &[u8]) -> Result<Vec<u8>, String> {
        let Self { old_string: mut old, new_string: mut new } = self;
        if old.is_empty() {
            return Err("old_string is empty; give the text to replace".into());
        }
        if content.starts_with(b"\xff\xfe") || content.starts_with(b"\xfe\xff") {
            return Err("it is in UTF-16; write the whole file anew, which makes it UTF-8".into());
        }
        let count = |text: &str| memmem::find_iter(content, text).count();
        if count("\r\n") > 0 && count("\r\n") == count("\n") {
            [old, new] = [old, new].map(|text| text.replace("\r\n", "\n").replace('\n', "\r\n"));
        }
        let at = memmem::find(content, old.as_bytes())
            .ok_or("old_string does not occur in it; copy the text exactly, with its spaces")?;
        if memmem::rfind(content, old.as_bytes()) != Some(at) {
            return Err("old_string occurs more than once; give more of the text around it".into());
        }
        Ok([&content[..at], new.as_bytes(), &content[at + old.len()..]].concat())
    }
}

fn conflict(place: &Place, why: &str) -> Failure {
    let message = format!("conflict: {place} {why}, then make your change in a later reply.");
    Failure::new(Cause::Conflict, message)
}

/// Locks the file's folder against every process, after making it if the edit may create the file.
async fn lock(place: &Arc<Place>, edit: &Edit) -> io::Result<File> {
    let (place, creates) = (place.clone(), matches!(edit, Edit::Whole(_)));
    let file = blocking(move || {
        if !creates && !place.root.exists(&place.relative) {
            return Err(io::Error::other("there is no such file"));
        }
        if let Some(folder) = place.relative.parent() {
            place.root.create_dir_all(folder)?;
        }
        lockable(&place.absolute)
    })
    .await?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
            Err(TryLockError::Error(why)) => return Err(why),
        }
    }
}

/// The file's folder, which leaves nothing behind; where folders cannot be locked, a stand-in.
fn lockable(path: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    if folder.is_dir()
        && let Ok(handle) = File::open(folder)
        && !matches!(handle.try_lock(), Err(TryLockError::Error(_)))
    {
        return handle.unlock().map(|()| handle);
    }
    let name = format!("petasos-{}.lock", digest([folder.as_os_str().as_encoded_bytes()]));
    File::options().append(true).read(true).create(true).open(std::env::temp_dir().join(name))
}

fn replace(place: &Place, content: &[u8]) -> io::Result<()> {
    let Place { root, relative, absolute, .. } = place;
    let permissions = root.metadata(relative).ok().map(|metadata| metadata.permissions());
    if permissions.as_ref().is_some_and(Permissions::readonly) {
        return Err(io::Error::other("it is read-only"));
    }
    let draft = relative.with_file_name(format!(".petasos-{:016x}", fastrand::u64(..)));
    let mut file = root.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
    let renamed = (permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions)))
        .and_then(|()| file.write_all(content))
        .and_then(|()| file.sync_all())
        .and_then(|()| root.rename(&draft, root, relative));
    if renamed.is_err() {
        let _ = root.remove_file(&draft);
    }
    // Not every system can sync a folder.
    let _ = absolute.parent().map(|folder| File::open(folder)?.sync_all());
    renamed
}

#[cfg(test)]
mod tests {
    use super::Replacement;

    fn patch(content: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
        Replacement { old_string: old.into(), new_string: new.into() }.applied_to(content)
    }

    #[test]
    fn a_patch_keeps_line_ends_and_bytes_that_are_not_utf8() {
        assert_eq!(patch(b"\xe9\r\na\r\nb\r\n", "a\nb", "c\nd").unwrap(), b"\xe9\r\nc\r\nd\r\n");
    }

    #[test]
    fn a_patch_needs_exactly_one_place() {
        assert!(patch(b"aaa", "aa", "b").unwrap_err().contains("more than once"));
        assert!(patch(b"aaa", "x", "b").unwrap_err().contains("does not occur"));
        assert!(patch(b"aaa", "", "b").is_err());
    }
}
