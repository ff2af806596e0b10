//! The values that a run's agents share.
//!
//! Invariant: a write names the version that it replaces, so none is lost. It is journalled under
//! the key's lock, so the journal's order is the order in which readers saw it.

use std::sync::Arc;

use dashmap::DashMap;
use serde_json::{Map, Value};

use crate::{
    store::Journal,
    types::{Entry, Record, Scope},
};

/// Few agents share one run, and every run pays for each shard.
const SHARDS: usize = 2;

pub struct SharedState {
    /// Every version of each key, oldest first.
    keys: DashMap<String, Vec<Version>>,
}

struct Version {
    value: Arc<Value>,
    /// Names the write, so that a call which runs again after a crash does not write again.
    write: String,
    seq: u64,
}

/// A key's value and version: null and 0 if it is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versioned {
    pub value: Arc<Value>,
    pub version: u64,
}

pub struct Write<'a> {
    pub key: &'a str,
    pub value: Value,
    /// The version that the writer saw.
    pub replaces: u64,
    /// The same if this write is made again, and different for every other.
    pub id: &'a str,
    pub by: &'a Scope,
}

impl SharedState {
    pub fn replay(entries: &[Entry]) -> Self {
        let keys = DashMap::<_, Vec<_>>::with_shard_amount(SHARDS);
        for entry in entries {
            for record in &entry.records {
                if let Record::StateWritten { key, value, write, .. } = record {
                    let version =
                        Version { value: value.clone(), write: write.clone(), seq: entry.seq };
                    keys.entry(key.clone()).or_default().push(version);
                }
            }
        }
        Self { keys }
    }

    pub fn get(&self, key: &str) -> Versioned {
        self.keys.get(key).map(|versions| newest(&versions)).unwrap_or_default()
    }

    /// Returns what was written, or on a conflict what is there instead.
    pub fn put(&self, write: Write<'_>, journal: &Journal) -> Result<Versioned, Versioned> {
        let mut versions = self.keys.entry(write.key.into()).or_default();
        if let Some(done) = versions.iter().rposition(|version| version.write == write.id) {
            return Ok(newest(&versions[..=done]));
        }
        if versions.len() as u64 != write.replaces {
            return Err(newest(&versions));
        }
        let (value, version) = (Arc::new(write.value), write.replaces + 1);
        let record = Record::StateWritten {
            key: write.key.into(),
            value: value.clone(),
            version,
            write: write.id.into(),
        };
        let seq = journal.append(write.by, vec![record]);
        versions.push(Version { value, write: write.id.into(), seq });
        Ok(newest(&versions))
    }

    /// Every value as it was when the journal's newest entry was `seq`.
    pub fn at(&self, seq: u64) -> Map<String, Value> {
        let value_then = |versions: &[Version]| {
            versions
                .iter()
                .rfind(|version| version.seq <= seq)
                .map(|version| Value::clone(&version.value))
        };
        let mut values: Map<_, _> = self
            .keys
            .iter()
            .filter_map(|key| Some((key.key().clone(), value_then(key.value())?)))
            .collect();
        values.sort_keys();
        values
    }
}

fn newest(versions: &[Version]) -> Versioned {
    let value = versions.last().map(|version| version.value.clone()).unwrap_or_default();
    Versioned { value, version: versions.len() as u64 }
}
