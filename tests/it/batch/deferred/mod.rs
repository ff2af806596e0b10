//! Batches whose requests go through a provider's batch API.

mod cancelling;
mod caps;
mod faults;
mod kills;
mod midway;
mod mock;
#[cfg(feature = "server")]
mod panel;
mod rust;
mod turns;

use serde_json::{Value, json};

use self::mock::{ANTHROPIC, Asked, BatchApi, CHAT, RESPONSES, Said};
use super::{Rig, echo, echoes};
use crate::support::project::{Ended, Process, wait_for};

const DEFERRED: &str = "--deferred";
const SUBMIT: [&str; 2] = [DEFERRED, "--no-wait"];

/// A [`Rig`] whose model is on a batch API. A live reply costs a cent.
struct Deferred {
    rig: Rig,
    api: BatchApi,
}

impl Deferred {
    fn new(
        mode: &str,
        rows: u32,
        script: impl Fn(&Asked<'_>) -> Said + Send + Sync + 'static,
    ) -> Self {
        let (mut rig, api) = (Rig::new(rows, echo), BatchApi::start(script).unwrap());
        rig.flow["models"]["default"] = api.model(mode);
        Self { rig, api }
    }

    /// No batch ends until [`Self::release`].
    fn held(self) -> Self {
        self.api.state().is_held = true;
        self
    }

    fn release(&self) {
        self.api.state().is_held = false;
    }

    fn start(&self, flags: &[&str]) -> Process {
        self.rig.start(flags)
    }

    fn batch(&self, flags: &[&str]) -> Ended {
        self.rig.batch(flags)
    }

    fn petasos(&self, args: &[&str]) -> Ended {
        self.rig.project.petasos(args)
    }

    fn submitted(&self) -> usize {
        self.api.sizes().iter().sum()
    }

    fn outputs(&self) -> Vec<Value> {
        self.rig.column("output")
    }

    fn run_id(&self, row: usize) -> String {
        self.rig.column("run_id")[row - 1].as_str().unwrap().into()
    }

    /// Both the provider and `usage`, as a batch or the command reports it, come to this.
    #[track_caller]
    fn assert_cents(&self, usage: &Value, cents: f64) {
        let charged = (usage["cost_usd"].as_f64().unwrap_or_default() * 1000.0).round() / 10.0;
        assert_eq!((self.api.state().billed, charged), (cents, cents));
    }

    /// How many submissions and requests the store has.
    fn stored(&self) -> i64 {
        let db = self.rig.project.store();
        let count =
            "SELECT count(*) FROM keyed WHERE space IN ('submission', 'deferred', 'deferred_stop')";
        db.query_row(count, [], |row| row.get(0)).unwrap()
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        let faults = self.api.state().faults.clone();
        assert!(faults.is_empty() || std::thread::panicking(), "the provider refused: {faults:#?}");
    }
}

/// Side by side, since most of the time is spent between polls.
fn in_each<const N: usize>(modes: [&'static str; N], test: impl Fn(&'static str) + Sync) {
    std::thread::scope(|threads| {
        modes.into_iter().for_each(|mode| {
            let test = &test;
            threads.spawn(move || test(mode));
        })
    });
}

fn answer(asked: &Asked<'_>) -> Said {
    Said::Text(format!("row {}", asked.task))
}

fn logs_then_answers(asked: &Asked<'_>) -> Said {
    match asked.turn {
        0 => Said::Call("log", json!({"n": asked.task.parse::<i64>().unwrap()})),
        _ => answer(asked),
    }
}
