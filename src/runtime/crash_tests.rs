//! One run, crashed at every single write to its store.

use std::{
    collections::HashSet,
    future::pending,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::SeqCst},
    },
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Agent, Budget, Compression, Job, Outcome, Runtime, RuntimeBuilder, Tool};
use crate::{
    agent::bytes_of,
    store::{Claim, Keyed, Log, Revision, Space, Sqlite, Store, Stored},
    testing::{self, Reply, Request},
    types::{Decision, Effect, Entry, PendingKind, Result, RunId, Scope, Status},
};

const PAGES: u64 = 4;
const CAP_TOKENS: u64 = 40_000;
const SUMMARY: &str = "Some pages were read.";

/// When the process dies, counted in writes.
#[derive(Clone, Copy, Debug)]
enum Moment {
    /// Before anyone learns that this write is durable.
    During(i64),
    /// As late as can be: when the next write is tried.
    After(i64),
}

/// A real store that takes only so many writes, and never answers again.
#[derive(Clone)]
struct Doomed {
    store: Sqlite,
    fuse: Arc<Fuse>,
}

struct Fuse {
    moment: Moment,
    writes: AtomicI64,
    blown: CancellationToken,
}

impl Fuse {
    /// Says whether one more write reaches the disk.
    fn admit(&self) -> bool {
        let write = self.writes.fetch_add(1, SeqCst) + 1;
        let (last, fatal) = match self.moment {
            Moment::During(last) => (last, last),
            Moment::After(last) => (last, last + 1),
        };
        if write >= fatal {
            self.blown.cancel();
        }
        write <= last
    }

    async fn unless_blown<T>(&self, work: impl Future<Output = T>) -> T {
        let value = work.await;
        if self.blown.is_cancelled() { pending().await } else { value }
    }

    async fn write<T>(&self, work: impl Future<Output = T>) -> T {
        if self.admit() { self.unless_blown(work).await } else { pending().await }
    }
}

struct DoomedLog(Box<dyn Log>, Arc<Fuse>);

impl Log for DoomedLog {
    fn append(&self, entry: &Entry) {
        if self.1.admit() {
            self.0.append(entry);
        }
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        self.1.unless_blown(self.0.sync()).boxed()
    }

    fn release(&self) -> BoxFuture<'_, Result<()>> {
        self.1.unless_blown(self.0.release()).boxed()
    }
}

impl Store for Doomed {
    fn keyed(&self) -> Arc<dyn Keyed> {
        Arc::new(self.clone())
    }

    fn claim<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<Option<Claim>>> {
        let doom = |it: Claim| Claim { log: Box::new(DoomedLog(it.log, self.fuse.clone())), ..it };
        self.store.claim(run).map(move |claim| Ok(claim?.map(doom))).boxed()
    }

    fn is_claimed<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<bool>> {
        self.store.is_claimed(run)
    }

    fn read<'a>(
        &'a self,
        run: &'a RunId,
        after: u64,
        scope: Option<&'a Scope>,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        self.store.read(run, after, scope)
    }

    fn erase<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<()>> {
        self.store.erase(run)
    }
}

impl Keyed for Doomed {
    fn get_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<Stored<String>>>> {
        self.store.get_raw(space, key)
    }

    fn swap_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
        expected: Option<Revision>,
        value: Option<String>,
    ) -> BoxFuture<'a, Result<bool>> {
        self.fuse.write(self.store.swap_raw(space, key, expected, value)).boxed()
    }

    fn set_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
        value: Option<String>,
    ) -> BoxFuture<'a, Result<()>> {
        self.fuse.write(self.store.set_raw(space, key, value)).boxed()
    }

    fn list_raw<'a>(
        &'a self,
        space: Space,
        prefix: &'a str,
        after: &'a str,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Stored<String>>>> {
        self.store.list_raw(space, prefix, after, limit)
    }
}

/// What no crash undoes.
#[derive(Default)]
struct World {
    deeds: Mutex<Vec<String>>,
    billed_input: AtomicU64,
}

/// Each move depends on the newest message alone, so compression cannot change it.
fn act(request: &Request) -> Reply {
    let last = request.last();
    let number_after = |mark: &str| {
        let digits = last.split_once(mark)?.1.split(|c: char| !c.is_ascii_digit()).next();
        Some(digits?.parse::<u64>().unwrap_or(0))
    };
    let task = |goal| json!({"agent": "helper", "goal": goal});
    match (request.system(), number_after("page "), number_after(r#"{"value":"#)) {
        ("lead", ..) if request.turn() == 0 => {
            Reply::call("delegate_task", json!({"tasks": [task("left"), task("right")]}))
        }
        ("lead", ..) if last == "refund" => Reply::text(request.task()),
        ("lead", Some(PAGES), _) => Reply::call("refund", json!({"deed": "refund"})),
        ("lead", page, _) => {
            Reply::text("hmm ".repeat(200)).and_call("page", json!({"n": page.unwrap_or(0) + 1}))
        }
        ("helper", ..) if request.turn() == 0 => Reply::call("state_get", json!({"key": "count"})),
        ("helper", _, Some(count)) => {
            Reply::call("state_put", json!({"key": "count", "value": count + 1}))
        }
        ("helper", ..) if last.starts_with(r#"{"version""#) => {
            Reply::call("stamp", json!({"deed": request.task()}))
        }
        ("helper", ..) => Reply::text("Stamped."),
        _ => Reply::text(SUMMARY),
    }
}

fn job(world: &Arc<World>) -> Job {
    let (billing, object) = (world.clone(), || json!({"type": "object"}));
    let model = testing::scripted(move |request| {
        let messages: u64 = request.messages().iter().map(|message| bytes_of(&message.0)).sum();
        billing
            .billed_input
            .fetch_add((request.system().len() as u64 + messages).div_ceil(4), SeqCst);
        act(request)
    });
    let model = model.max_tokens(400);
    let deed = |name: &str| {
        let world = world.clone();
        Tool::with_schema(name, "", object(), move |call: Value, _| {
            world.deeds.lock().push(call["deed"].as_str().unwrap().into());
            async move { Ok(call["deed"].clone()) }
        })
    };
    let page = async |call: Value, _| Ok(format!("page {}", call["n"]));
    let agent = |name: &str| Agent::new(name).instructions(name).model(model.clone());
    agent("lead")
        .delegate(agent("helper").built_in("state_get").built_in("state_put").tool(deed("stamp")))
        .tool(Tool::with_schema("page", "", object(), page).effect(Effect::ReadOnly))
        .tool(deed("refund").approve_if(|_: Value| true).once(|_: Value| "order".into()))
        .compression(Compression::summary().turns(2))
        .task("Lead.")
        .id("r")
        .budget(Budget::new().tokens(CAP_TOKENS))
}

/// Runs the job to its end, deciding as a person would who checks what really happened.
async fn see_through(runtime: &Runtime, world: &Arc<World>) -> Outcome {
    loop {
        let outcome = runtime.run(job(world)).await.unwrap();
        if outcome.status() != Status::Waiting {
            return outcome;
        }
        for pending in outcome.pending() {
            let decision = match pending.kind() {
                PendingKind::Approval => Decision::Approve,
                _ if world.deeds.lock().contains(&"refund".into()) => {
                    Decision::Done("refund".into())
                }
                _ => Decision::NotDone,
            };
            runtime.decide(pending.id(), decision).await.unwrap();
        }
    }
}

/// One process's life, on a Tokio runtime that dies with it. `None` if it crashed.
fn live(home: &Path, world: &Arc<World>, moment: Moment) -> Option<Outcome> {
    let fuse = Arc::new(Fuse { moment, writes: AtomicI64::new(0), blown: Default::default() });
    let store = Arc::new(Doomed { store: Sqlite::open(home).unwrap(), fuse: fuse.clone() });
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio.block_on(async {
        let builder = RuntimeBuilder { store: Some(store), ..Runtime::builder().home(home) };
        let runtime = builder.build().await.unwrap();
        fuse.blown.run_until_cancelled(see_through(&runtime, world)).await
    })
}

#[test]
fn a_crash_at_any_write_changes_no_result_repeats_no_effect_and_passes_no_cap() {
    let mut crashes = 0;
    for moment in (1..).flat_map(|write| [Moment::During(write), Moment::After(write)]) {
        let (home, world) = (tempfile::tempdir().unwrap(), Arc::default());
        if live(home.path(), &world, moment).is_some() {
            break;
        }
        crashes += 1;

        let outcome = live(home.path(), &world, Moment::During(i64::MAX)).unwrap();

        let expected = format!("Lead.\n\n[Summary of the earlier conversation]\n{SUMMARY}");
        assert_eq!(outcome.parse::<String>().unwrap(), expected, "{moment:?}");
        assert_eq!(outcome.state("count"), Some(&json!(2)), "{moment:?}");
        let deeds = world.deeds.lock().clone();
        assert_eq!(deeds.iter().collect::<HashSet<_>>().len(), deeds.len(), "{moment:?}");
        let unknown = outcome.errors().iter().filter(|it| it.contains("outcome unknown")).count();
        assert!(deeds.contains(&"refund".into()) && deeds.len() + unknown >= 3, "{moment:?}");
        assert!(world.billed_input.load(SeqCst) <= outcome.usage().input_tokens(), "{moment:?}");
        assert!(outcome.usage().total_tokens() <= CAP_TOKENS, "{moment:?}");
    }
    assert!(crashes > 120, "only {crashes} crashes");
}
