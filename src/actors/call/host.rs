//! The run's services, as one call sees them.

use std::{collections::HashMap, time::Instant};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::Value;

use super::Call;
use crate::{
    actors::context::Paused,
    agent::transcript,
    state::{Versioned, Write},
    store::Peers,
    tool::{Assignment, Cause, Failure, Host, Lender},
    types::{Decision, Ending, Message, PendingKind, Result, RunId, Scope},
};

pub struct CallHost {
    pub(super) call: Call,
    /// How often this call has delegated each task, so that a repeat is a new child.
    pub(super) delegated: Mutex<HashMap<String, u32>>,
    /// How many delegations are under way, and when the last one ended.
    delegations: Mutex<(u32, Option<Instant>)>,
}

impl CallHost {
    pub fn new(call: Call) -> Self {
        Self { call, delegated: Mutex::default(), delegations: Mutex::default() }
    }
}

impl Paused {
    pub(super) fn into_failure(self) -> Failure {
        Failure::new(Cause::Waiting, "it waits for a person")
    }
}

impl Host for CallHost {
    fn transcript<'a>(
        &'a self,
        run: &'a RunId,
        scope: &'a Scope,
    ) -> BoxFuture<'a, Result<Vec<Message>>> {
        async move {
            let entries = self.call.run.store.read(run, 0, Some(scope)).await?;
            Ok(transcript(entries.iter().flat_map(|entry| &entry.records)))
        }
        .boxed()
    }

    fn lender(&self) -> &Lender {
        &self.call.run.lender
    }

    fn peers(&self) -> &Peers {
        self.call.run.providers.peers()
    }

    fn confirm_claim(&self) -> BoxFuture<'_, Result<(), Failure>> {
        async move { self.call.run.sync().await.map_err(Paused::into_failure) }.boxed()
    }

    fn last_delegated(&self) -> Option<Instant> {
        let (under_way, last_ended) = *self.delegations.lock();
        if under_way > 0 { Some(Instant::now()) } else { last_ended }
    }

    fn read_state(&self, key: &str) -> Versioned {
        self.call.run.state.get(key)
    }

    fn write_state(
        &self,
        key: &str,
        value: Value,
        replaces: u64,
        nth: u32,
    ) -> Result<Versioned, Versioned> {
        let Call { run, .. } = &self.call;
        let id = self.call.key(&format!("write {nth}"));
        run.state.put(Write { key, value, replaces, id: &id, by: self.call.scope() }, &run.journal)
    }

    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Result<Decision, Failure>> {
        let id = self.call.ticket_id("question");
        async move {
            self.call
                .ask(id, PendingKind::Question, question.into())
                .await
                .map_err(Paused::into_failure)
        }
        .boxed()
    }

    fn delegate(
        &self,
        assignments: Vec<Assignment>,
    ) -> BoxFuture<'_, Result<Vec<Ending>, Failure>> {
        async move {
            self.delegations.lock().0 += 1;
            let _away = Away(self);
            self.run_children(assignments).await
        }
        .boxed()
    }
}

/// Ends a delegation, even one that its caller gave up on.
struct Away<'a>(&'a CallHost);

impl Drop for Away<'_> {
    fn drop(&mut self) {
        let mut delegations = self.0.delegations.lock();
        *delegations = (delegations.0 - 1, Some(Instant::now()));
    }
}
