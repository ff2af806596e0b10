//! The statements, and what their failures mean to a user.

use std::path::Path;

use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::owners::Owners;
use crate::{
    store::{Revision, Space, Stored, decode},
    types::{Entry, Error, RunId, Scope},
};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    /// What was read makes no sense. The database itself is working.
    #[error(transparent)]
    Content(#[from] Error),
}

impl Fault {
    pub fn explain(&self, path: &Path) -> Error {
        let path = path.display();
        let code = match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            Self::Content(_) => Some(ErrorCode::DatabaseCorrupt),
        };
        Error::storage(match code {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => format!(
                "the store {path} is damaged ({self}). It was left as it is: restore it from a backup \
                 and delete the -wal and -shm files beside it, or set PETASOS_HOME to another folder"
            ),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => format!(
                "cannot write the journal in {path}: {self}. If the disk is full, make room; nothing \
                 was started without its record, so the run can be resumed"
            ),
            _ => format!("cannot use the store {path}: {self}"),
        })
    }
}

type Result<T> = std::result::Result<T, Fault>;

/// Stands for a run in `entries`. Runs that live together have numbers close together, so a commit
/// for many of them rewrites few pages of the index.
#[derive(Clone, Copy, Default)]
pub struct RunNumber(i64);

pub fn claim(
    db: &Connection,
    run: &RunId,
    owners: &Owners,
) -> Result<Option<(RunNumber, Vec<Entry>)>> {
    if live_owner(db, run, owners)? == Some(Owner::Another) {
        return Ok(None);
    }
    let entries = entries(db, run, 0, None)?;
    let mut own = db.prepare_cached(
        "INSERT INTO runs (id, owner) VALUES (?1, ?2)
         ON CONFLICT (id) DO UPDATE SET owner = ?2 RETURNING number",
    )?;
    let number = own.query_one([run.as_str(), owners.token()], |row| row.get(0))?;
    Ok(Some((RunNumber(number), entries)))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Us,
    Another,
}

pub fn live_owner(db: &Connection, run: &RunId, owners: &Owners) -> Result<Option<Owner>> {
    let mut select =
        db.prepare_cached("SELECT owner FROM runs WHERE id = ? AND owner IS NOT NULL")?;
    let owner: Option<String> = select.query_row([run.as_str()], |row| row.get(0)).optional()?;
    Ok(match owner {
        Some(owner) if owner == owners.token() => Some(Owner::Us),
        owner => owner.filter(|owner| owners.is_alive(owner)).map(|_| Owner::Another),
    })
}

/// A run with no entries leaves nothing behind.
pub fn release(db: &Connection, run: &RunId, owners: &Owners) -> Result<()> {
    for statement in [
        "DELETE FROM runs WHERE id = ? AND owner = ?
         AND NOT EXISTS (SELECT 1 FROM entries WHERE run = number)",
        "UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?",
    ] {
        db.prepare_cached(statement)?.execute([run.as_str(), owners.token()])?;
    }
    Ok(())
}

pub fn append(
    db: &Connection,
    run: RunNumber,
    seq: u64,
    at: u64,
    scope: &Scope,
    records: &str,
) -> Result<()> {
    db.prepare_cached("INSERT INTO entries (run, seq, at, scope, records) VALUES (?, ?, ?, ?, ?)")?
        .execute(params![run.0, seq as i64, at as i64, scope.as_str(), records])?;
    Ok(())
}

pub fn entries(
    db: &Connection,
    run: &RunId,
    after: u64,
    scope: Option<&Scope>,
) -> Result<Vec<Entry>> {
    let mut select = db.prepare_cached(
        "SELECT seq, at, scope, records FROM entries JOIN runs ON run = number
         WHERE id = ?1 AND seq > ?2 AND (?3 IS NULL OR scope = ?3) ORDER BY seq",
    )?;
    let first = i64::try_from(after).unwrap_or(i64::MAX);
    let mut rows = select.query(params![run.as_str(), first, scope.map(Scope::as_str)])?;
    let mut entries = Vec::new();
    while let Some(row) = rows.next()? {
        let seq = row.get::<_, i64>(0)? as u64;
        let expected = after + entries.len() as u64 + 1;
        if scope.is_none() && seq != expected {
            return Err(Error::storage(format!("entry {expected} of run {run} is missing")).into());
        }
        let records = decode(run, seq, row.get_ref(3)?.as_bytes().unwrap_or_default())?;
        let (at, scope) = (row.get::<_, i64>(1)? as u64, row.get::<_, String>(2)?.as_str().into());
        entries.push(Entry { seq, at, scope, records });
    }
    Ok(entries)
}

pub fn erase(db: &Connection, run: &RunId) -> Result<()> {
    db.prepare_cached("DELETE FROM entries WHERE run = (SELECT number FROM runs WHERE id = ?)")?
        .execute([run.as_str()])?;
    Ok(())
}

pub fn revision(db: &Connection, space: Space, key: &str) -> Result<Option<Revision>> {
    let mut select = db.prepare_cached("SELECT revision FROM keyed WHERE space = ? AND key = ?")?;
    Ok(select
        .query_row([space.0, key], |row| Ok(Revision(row.get::<_, i64>(0)? as u64)))
        .optional()?)
}

pub fn get(db: &Connection, space: Space, key: String) -> Result<Option<Stored<String>>> {
    let mut select =
        db.prepare_cached("SELECT key, value, revision FROM keyed WHERE space = ? AND key = ?")?;
    Ok(select.query_row([space.0, &key], stored).optional()?)
}

/// Replacing a row gives it a new `revision`, which `AUTOINCREMENT` never repeats.
pub fn set(db: &Connection, space: Space, key: &str, value: Option<&str>) -> Result<()> {
    match value {
        Some(value) => db
            .prepare_cached("INSERT OR REPLACE INTO keyed (space, key, value) VALUES (?, ?, ?)")?
            .execute([space.0, key, value])?,
        None => db
            .prepare_cached("DELETE FROM keyed WHERE space = ? AND key = ?")?
            .execute([space.0, key])?,
    };
    Ok(())
}

pub fn list(
    db: &Connection,
    space: Space,
    prefix: &str,
    after: &str,
    limit: usize,
) -> Result<Vec<Stored<String>>> {
    let mut select = db.prepare_cached(
        "SELECT key, value, revision FROM keyed WHERE space = ? AND key >= ? ORDER BY key",
    )?;
    let mut found = Vec::new();
    for row in select.query_map([space.0, prefix.max(after)], stored)? {
        let row = row?;
        if found.len() == limit || !row.key.starts_with(prefix) {
            break;
        }
        if after.is_empty() || row.key != after {
            found.push(row);
        }
    }
    Ok(found)
}

fn stored(row: &rusqlite::Row<'_>) -> rusqlite::Result<Stored<String>> {
    Ok(Stored {
        key: row.get(0)?,
        value: row.get(1)?,
        revision: Revision(row.get::<_, i64>(2)? as u64),
    })
}
