//! The sum of what a home's runs have spent.
//!
//! A run's spending is read from its journal when it is first asked for or pruned, and then kept. So
//! it costs a run nothing, and outlives the journal.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::shared::Engine;
use crate::{
    journal::{Payer, RunFilter, RunIndexEntry, list_runs, spending},
    store::Namespace,
    types::{Entry, Result, RunId, Status, Usage},
    workflow::{suggest::advice, utc_date},
};

/// Under each run's key in the list of runs.
const SPENDING: Namespace = Namespace("spending");
const PAGE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UsageKey {
    Workflow,
    Model,
    Agent,
    Day,
    Budget,
}

/// What was spent under one value of each key.
#[derive(Serialize)]
pub struct UsageLine {
    #[serde(flatten)]
    pub keys: Map<String, Value>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
struct RunSpending {
    workflow: String,
    /// That of the run when this was read.
    updated_at: u64,
    /// It is summed from here, and not by way of the list of runs.
    is_pruned: bool,
    lines: Vec<(Payer, Usage)>,
}

struct Sum<'a> {
    since: u64,
    by: &'a [UsageKey],
    lines: BTreeMap<Vec<Option<String>>, Usage>,
}

impl UsageKey {
    const ALL: [(&str, Self); 5] = [
        ("workflow", Self::Workflow),
        ("model", Self::Model),
        ("agent", Self::Agent),
        ("day", Self::Day),
        ("budget", Self::Budget),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl FromStr for UsageKey {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|(known, _)| *known == name.trim());
        found.map(|(_, key)| *key).ok_or_else(|| {
            format!("`{name}` is no key; {}", advice(name, Self::ALL.map(|it| it.0)))
        })
    }
}

impl Engine {
    /// In the order of the keys' values. With no keys there is one line.
    pub async fn usage(&self, within: Option<Duration>, by: &[UsageKey]) -> Result<Vec<UsageLine>> {
        let mut sum = Sum { since: self.time_ago(within), by, lines: BTreeMap::new() };
        sum.lines.extend(by.is_empty().then(Default::default));
        let (kv, mut after) = (&**self.kv(), String::new());
        while let page @ [.., last] = &list_runs(kv, RunFilter::All, &after, PAGE).await?[..] {
            after = last.key();
            let recent = page
                .iter()
                .filter(|run| run.updated_at >= sum.since || run.status == Status::Running);
            let all = try_join_all(Vec::from_iter(recent.map(|run| self.spending_of(run)))).await?;
            all.iter().filter(|run| !run.is_pruned).for_each(|run| sum.add(run));
        }
        after.clear();
        while let page @ [.., last] =
            &kv.page::<RunSpending>(SPENDING, "", &after, 16 * PAGE).await?[..]
        {
            after.clone_from(&last.key);
            page.iter().filter(|run| run.value.is_pruned).for_each(|run| sum.add(&run.value));
        }
        let line = |(values, usage): (Vec<Option<String>>, _)| {
            let keys = by.iter().zip(values).map(|(key, value)| (key.name().into(), value.into()));
            UsageLine { keys: keys.collect(), usage }
        };
        Ok(sum.lines.into_iter().map(line).collect())
    }

    /// Call this before the run is erased.
    pub(super) async fn keep_spending(&self, run: &RunIndexEntry, entries: &[Entry]) -> Result<()> {
        let kept = RunSpending { is_pruned: true, ..RunSpending::of(&run.name, entries, false) };
        match (entries.is_empty(), kept.lines.is_empty()) {
            // It was erased, and its entry in the list was left.
            (true, _) => Ok(()),
            (false, true) => self.kv().remove(SPENDING, &run.key()).await,
            (false, false) => self.kv().put(SPENDING, &run.key(), &kept).await,
        }
    }

    /// Counts what a run spent that the store never held.
    pub async fn add_spending(&self, id: &RunId, workflow: &str, entries: &[Entry]) -> Result<()> {
        let kept = RunSpending { is_pruned: true, ..RunSpending::of(workflow, entries, false) };
        match kept.lines.is_empty() {
            true => Ok(()),
            false => self.kv().put(SPENDING, id.as_str(), &kept).await,
        }
    }

    async fn spending_of(&self, run: &RunIndexEntry) -> Result<RunSpending> {
        let (kv, key, has_stopped) = (self.kv(), run.key(), run.status != Status::Running);
        let known = kv.get::<RunSpending>(SPENDING, &key).await?;
        let revision = known.as_ref().map(|it| it.revision);
        let is_current =
            |it: &RunSpending| it.is_pruned || (has_stopped && it.updated_at == run.updated_at);
        if let Some(known) = known.map(|it| it.value).filter(is_current) {
            return Ok(known);
        }
        let is_at_work = !has_stopped && self.store().is_claimed(&run.id).await?;
        let entries = self.store().read(&run.id, 0, None).await?;
        let read = RunSpending::of(&run.name, &entries, is_at_work);
        if has_stopped && !read.lines.is_empty() {
            // It only saves time, so a full disk is no reason to fail.
            let _ = kv.swap(SPENDING, &key, revision, &read).await;
        }
        Ok(read)
    }
}

impl RunSpending {
    fn of(workflow: &str, entries: &[Entry], is_at_work: bool) -> Self {
        let updated_at = entries.last().map_or(0, |entry| entry.at);
        Self {
            workflow: workflow.into(),
            updated_at,
            is_pruned: false,
            lines: spending(entries, is_at_work),
        }
    }
}

impl Sum<'_> {
    fn add(&mut self, run: &RunSpending) {
        for (payer, usage) in run.lines.iter().filter(|(payer, _)| payer.at >= self.since) {
            let mut budgets = Vec::from_iter(payer.budgets.iter().map(Some));
            if budgets.is_empty() || !self.by.contains(&UsageKey::Budget) {
                budgets = vec![None];
            }
            for budget in budgets {
                let value = |key: &UsageKey| match key {
                    UsageKey::Workflow => Some(run.workflow.clone()),
                    UsageKey::Model => payer.model.clone(),
                    UsageKey::Agent => payer.agent.clone(),
                    UsageKey::Day => Some(utc_date(payer.at)),
                    UsageKey::Budget => budget.cloned(),
                };
                *self.lines.entry(self.by.iter().map(value).collect()).or_default() += *usage;
            }
        }
    }
}
