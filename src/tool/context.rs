//! What a tool can see of the run that calls it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{
    Blueprint, Failure, FunctionHost, HiddenKeys, ProgramValues, Report,
    builtin::files::FileWrites, process::ProcessRecord,
};
use crate::{
    journal::Versioned,
    store::KvStore,
    system::System,
    types::{Decision, Ending, Message, ReadSet, Result, RunId, Scope},
    workflow::{Schema, Variables},
};

/// Where a run works, or an isolated agent of it.
pub struct Workspace {
    /// Canonical.
    pub workdir: PathBuf,
    /// Canonical. File tools never enter it, but for their own copy.
    pub home: PathBuf,
    pub keys: Arc<HiddenKeys>,
    pub values: ProgramValues,
    pub kv: Arc<dyn KvStore>,
    pub file_writes: FileWrites,
    /// The run's own, if `workdir` is a private copy of that.
    pub original: Option<Arc<Workspace>>,
}

impl Workspace {
    pub fn in_copy(self: &Arc<Self>, workdir: PathBuf) -> Self {
        Self {
            workdir,
            home: self.home.clone(),
            keys: self.keys.clone(),
            values: self.values.clone(),
            kv: self.kv.clone(),
            file_writes: FileWrites::default(),
            original: Some(self.clone()),
        }
    }

    /// The run's own.
    pub fn of_run(&self) -> &Self {
        self.original.as_deref().unwrap_or(self)
    }

    /// The work directory, if it is a copy.
    pub fn copy(&self) -> Option<&Path> {
        self.original.as_ref().map(|_| &*self.workdir)
    }
}

#[derive(Clone)]
pub struct CallContext {
    pub workspace: Arc<Workspace>,
    pub run: RunId,
    /// The calling conversation or step.
    pub scope: Scope,
    /// `inputs` and `run`, and for a step all that its templates see. The tool adds `args`.
    pub variables: Variables,
    /// The same whenever this call runs, and different for every other call.
    pub idempotency_key: String,
    pub seen: Arc<ReadSet>,
    /// For a `tool` step's call: the entry as of which its templates saw the shared state.
    pub step_state_at: Option<u64>,
    pub host: Arc<dyn Host>,
    pub report: Arc<Report>,
}

impl CallContext {
    /// A step needs a whole result, with no notes for a model, and writes without having read.
    pub fn is_from_a_step(&self) -> bool {
        self.step_state_at.is_some()
    }
}

/// A task for a subagent.
pub struct SubagentTask {
    /// Where the agent is defined; `None` for the caller's own workflow.
    pub blueprint: Option<Arc<Blueprint>>,
    pub agent: String,
    pub goal: String,
    pub output: Option<Schema>,
    /// The id of the caller's earlier subagent, if this is a further turn of it.
    pub continues: Option<String>,
}

/// The services of the run that need its actors.
pub trait Host: Send + Sync {
    /// Every message of a conversation in any stored run, uncompressed. Empty if it was pruned.
    fn transcript<'a>(
        &'a self,
        run: &'a RunId,
        scope: &'a Scope,
    ) -> BoxFuture<'a, Result<Vec<Message>>>;

    fn system(&self) -> &System;

    /// Where a tool that starts processes must record them.
    fn process_record(&self, workspace: &Workspace) -> ProcessRecord;

    /// The number of the journal's newest entry.
    fn last_seq(&self) -> u64;

    /// The number of the entry that opened the calling conversation.
    fn opened_seq(&self) -> u64;

    /// When the call last came back from its subagents; now, if it is waiting for some.
    fn last_delegated(&self) -> Option<Instant>;

    fn read_state(&self, key: &str) -> Versioned;

    fn state_version_at(&self, key: &str, seq: u64) -> u64;

    /// Replaces version `replaces`, or returns what is there instead. If the call runs again, its
    /// one write is not made twice.
    fn write_state(&self, key: &str, value: Value, replaces: u64) -> Result<Versioned, Versioned>;

    /// Fails with `Cause::Suspended` until a person has decided.
    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Result<Decision, Failure>>;

    /// Runs subagents together, and gives their places and endings in order.
    fn delegate(
        &self,
        tasks: Vec<SubagentTask>,
    ) -> BoxFuture<'_, Result<Vec<(Scope, Ending)>, Failure>>;

    /// For a program's function, whose course depends on what it is told.
    fn function(&self) -> Arc<dyn FunctionHost>;
}
