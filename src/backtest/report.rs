//! What a backtest found.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::recording::call_key;
use crate::types::{Ending, Money, RunId, Status, Usage};

const DIVERGED: &str = "diverged";

/// What a [`Backtest`](crate::Backtest) found.
///
/// It displays as the summary and the differences that `petasos backtest` prints, and serialises as
/// its `--json`, which has each changed run's status, output, cost and effects, before and after.
#[derive(Clone, Debug, Serialize)]
pub struct BacktestReport {
    pub(super) runs: u64,
    changed: u64,
    pub(super) usage: Usage,
    /// By their positions among the runs to try.
    #[serde(serialize_with = "values")]
    pub(super) changes: BTreeMap<usize, Change>,
    /// By the reason.
    #[serde(serialize_with = "values", skip_serializing_if = "IndexMap::is_empty")]
    pub(super) left_out: IndexMap<String, LeftOut>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) warnings: Vec<String>,
    #[serde(skip)]
    pub(super) status: Status,
    /// How many runs it stopped short of.
    #[serde(skip)]
    pub(super) untried: u64,
    /// The first refusal by a shared budget.
    #[serde(skip)]
    pub(super) refusal: Option<String>,
    /// Before and after, of the runs that did not diverge.
    #[serde(skip)]
    pub(super) costs: (Money, Money),
}

/// One old run, and what came of trying it.
pub struct Trial {
    pub position: usize,
    pub id: RunId,
    pub verdict: Verdict,
    pub paid: Usage,
}

pub enum Verdict {
    Tried(Box<Change>),
    /// With the reason.
    LeftOut(String),
    /// By the cap, or by an interruption.
    Stopped(Status),
    /// By a shared budget, which other runs may not have.
    Refused(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub run_id: RunId,
    pub before: Side,
    pub after: Side,
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub status: &'static str,
    pub output: Value,
    #[serde(rename = "cost_usd", serialize_with = "dollars")]
    pub cost: Option<Money>,
    pub effects: Vec<SideEffect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A call or a command that is not read-only.
#[derive(Clone, Debug, Serialize)]
pub struct SideEffect {
    pub tool: String,
    pub arguments: Value,
}

#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    pub reason: String,
    pub run_ids: Vec<RunId>,
}

impl BacktestReport {
    /// `Exhausted` if the cap or a shared budget left runs untried, `Interrupted` if a shutdown did,
    /// and else `Completed`.
    pub fn status(&self) -> Status {
        self.status
    }

    /// How many runs were tried to their end, or until they diverged.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// How many of those have another status, another output or other effects.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// What the backtest itself paid for.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub(super) fn new() -> Self {
        Self {
            runs: 0,
            changed: 0,
            usage: Usage::default(),
            changes: BTreeMap::new(),
            left_out: IndexMap::new(),
            warnings: Vec::new(),
            status: Status::Completed,
            untried: 0,
            refusal: None,
            costs: (Money::ZERO, Money::ZERO),
        }
    }

    pub(super) fn add(&mut self, Trial { position, id, verdict, paid }: Trial) {
        self.usage += paid;
        match verdict {
            Verdict::Stopped(status) => self.status = status,
            Verdict::Refused(why) => drop(self.refusal.get_or_insert(why)),
            Verdict::LeftOut(reason) => {
                let new = LeftOut { reason: reason.clone(), run_ids: Vec::new() };
                self.left_out.entry(reason).or_insert(new).run_ids.push(id);
            }
            Verdict::Tried(change) => {
                self.runs += 1;
                if !change.after.has_diverged() {
                    self.costs.0 = self.costs.0 + change.before.cost.unwrap_or_default();
                    self.costs.1 = self.costs.1 + change.after.cost.unwrap_or_default();
                }
                if change.is_real() {
                    self.changed += 1;
                    self.changes.insert(position, *change);
                }
            }
        }
    }

    /// `total` is how many runs there were to try, less those that were left out.
    pub(super) fn finish(&mut self, total: usize, warnings: Vec<String>) {
        (self.untried, self.warnings) = (total as u64 - self.runs, warnings);
        if self.untried > 0 && self.status == Status::Completed {
            self.status =
                if self.refusal.is_some() { Status::Exhausted } else { Status::Interrupted };
        }
    }

    pub(super) fn why_none_was_tried(&self) -> Option<String> {
        let LeftOut { reason, run_ids } = self.left_out.values().next()?;
        let first =
            run_ids.first().filter(|_| self.runs == 0 && self.status == Status::Completed)?;
        Some(format!("no run can be tried. For run {first}: {reason}"))
    }
}

impl Change {
    /// The effects that only the old run has, and those that only the new one has.
    pub fn effects_apart(&self) -> (Vec<&SideEffect>, Vec<&SideEffect>) {
        (
            without(&self.before.effects, &self.after.effects),
            without(&self.after.effects, &self.before.effects),
        )
    }

    fn is_real(&self) -> bool {
        let (lost, gained) = self.effects_apart();
        self.before.status != self.after.status
            || self.before.output != self.after.output
            || !lost.is_empty()
            || !gained.is_empty()
    }
}

/// Each of `others` cancels one equal effect.
fn without<'a>(effects: &'a [SideEffect], others: &[SideEffect]) -> Vec<&'a SideEffect> {
    let key = |effect: &SideEffect| call_key(&effect.tool, &effect.arguments);
    let mut counts = BTreeMap::<_, u64>::new();
    others.iter().for_each(|effect| *counts.entry(key(effect)).or_default() += 1);
    let is_left = |effect: &&SideEffect| match counts.get_mut(&key(effect)) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    effects.iter().filter(is_left).collect()
}

impl Side {
    pub fn new(ending: Ending, usage: Usage, effects: Vec<SideEffect>) -> Self {
        let Ending { status, output, error, .. } = ending;
        Self { status: status.as_str(), output, cost: usage.cost(), effects, error }
    }

    pub fn diverged(self, why: &str) -> Self {
        Self { status: DIVERGED, output: Value::Null, error: Some(why.into()), ..self }
    }

    pub fn has_diverged(&self) -> bool {
        self.status == DIVERGED
    }
}

impl SideEffect {
    pub fn new(tool: &str, arguments: &Value) -> Self {
        Self { tool: tool.into(), arguments: arguments.clone() }
    }
}

fn values<'a, K: 'a, V: Serialize + 'a, S: serde::Serializer>(
    map: impl IntoIterator<Item = (&'a K, &'a V)>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(map.into_iter().map(|(_, value)| value))
}

fn dollars<S: serde::Serializer>(cost: &Option<Money>, serializer: S) -> Result<S::Ok, S::Error> {
    cost.map(Money::dollars).serialize(serializer)
}
