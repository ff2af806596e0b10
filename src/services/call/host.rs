//! The run's services, as one attempt of a call sees them.

use std::{sync::Arc, time::Instant};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::Value;

use super::{
    description::Call,
    function::Function,
    further_turns,
    subagents::{SubagentServices, Subagents},
};
use crate::{
    agent::transcript,
    journal::{Journal, SharedState, Versioned, Write},
    services::waits::{Waits, pending_id},
    store::Store,
    system::System,
    tool::{Failure, FunctionHost, Host, ProcessRecord, SubagentTask, Workspace},
    types::{Decision, Ending, Message, PendingKind, Result, RunId, Scope},
};

/// What tools can reach of their run.
pub struct HostServices {
    pub journal: Arc<Journal>,
    pub store: Arc<dyn Store>,
    pub state: Arc<SharedState>,
    pub waits: Arc<Waits>,
    pub subagents: Arc<SubagentServices>,
}

pub struct CallHost {
    services: Arc<HostServices>,
    call: Arc<Call>,
    pub subagents: Arc<Subagents>,
}

impl CallHost {
    pub fn new(services: Arc<HostServices>, call: Arc<Call>) -> Self {
        let subagents = Arc::new(Subagents::new(services.subagents.clone(), call.clone()));
        Self { services, call, subagents }
    }
}

impl Host for CallHost {
    fn transcript<'a>(
        &'a self,
        run: &'a RunId,
        scope: &'a Scope,
    ) -> BoxFuture<'a, Result<Vec<Message>>> {
        async move {
            let entries = self.services.store.read(run, 0, Some(scope)).await?;
            Ok(transcript(entries.iter().flat_map(|entry| &entry.records)))
        }
        .boxed()
    }

    fn system(&self) -> &System {
        self.services.journal.system()
    }

    fn process_record(&self, workspace: &Workspace) -> ProcessRecord {
        self.call.process_record(&self.services.journal, workspace)
    }

    fn last_seq(&self) -> u64 {
        self.services.journal.state(|it| it.last_seq)
    }

    fn opened_seq(&self) -> u64 {
        self.services.journal.state(|it| it.opened.get(&self.call.scope).copied().unwrap_or(0))
    }

    fn last_delegated(&self) -> Option<Instant> {
        self.subagents.last_delegated()
    }

    fn read_state(&self, key: &str) -> Versioned {
        self.services.state.of(&self.call.scope).get(key)
    }

    fn state_version_at(&self, key: &str, seq: u64) -> u64 {
        self.services.state.of(&self.call.scope).version_at(key, seq)
    }

    fn write_state(&self, key: &str, value: Value, replaces: u64) -> Result<Versioned, Versioned> {
        let HostServices { journal, state, .. } = &*self.services;
        let id = self.call.key(journal, "write 0");
        let state = state.of(&self.call.scope);
        state.put(Write { key, value, replaces, id: &id, by: &self.call.scope }, journal)
    }

    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Result<Decision, Failure>> {
        let id = pending_id(self.call.key(&self.services.journal, "question"));
        let asked =
            self.services.waits.ask(&self.call.scope, id, PendingKind::Question, question.into());
        asked.map(|decision| Ok(decision?)).boxed()
    }

    fn delegate(
        &self,
        tasks: Vec<SubagentTask>,
    ) -> BoxFuture<'_, Result<Vec<(Scope, Ending)>, Failure>> {
        async move {
            let HostServices { journal, store, .. } = &*self.services;
            let mut specs = self.subagents.name(tasks)?;
            for spec in &mut specs {
                if spec.continued_by.is_some() {
                    Box::pin(further_turns::prepare(journal, &**store, spec)).await?;
                }
            }
            let endings = self.subagents.run(&specs).await?;
            Ok(specs.iter().map(|spec| spec.scope.clone()).zip(endings).collect())
        }
        .boxed()
    }

    fn function(&self) -> Arc<dyn FunctionHost> {
        let HostServices { journal, store, state, .. } = &*self.services;
        Arc::new(Function::new(
            journal.clone(),
            store.clone(),
            state.of(&self.call.scope),
            self.call.clone(),
            self.subagents.clone(),
        ))
    }
}
