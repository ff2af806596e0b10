//! The workflows on offer, and the terms that their runs get.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::{
    batch::{Arm, Canary},
    runtime::{Budget, Job, Runtime, Workflow},
    types::{Error, Result, Start},
    workflow::{AgentDef, suggest},
};

/// Ends the name of a canary's runs.
const CANARY: &str = ":canary";

pub struct Catalog {
    offers: IndexMap<String, Offer>,
    /// Every workflow above, canaries included.
    loaded: Vec<Workflow>,
    terms: Terms,
}

/// What the command line sets for every run.
pub struct Terms {
    pub workdir: Option<PathBuf>,
    pub model_name: Option<String>,
    pub budget: Budget,
}

pub struct Offer {
    workflow: Workflow,
    canary: Option<Canary>,
}

impl Catalog {
    /// Reads the files, and refuses what no run of theirs could get past.
    pub fn load(runtime: &Runtime, files: &[PathBuf], terms: Terms) -> Result<Self> {
        if let Some(folder) = terms.workdir.as_ref().filter(|folder| !folder.is_dir()) {
            let folder = folder.display();
            return Err(Error::invalid(format!("cannot work in {folder}: it is not a folder")));
        }
        let mut catalog = Self { offers: IndexMap::new(), loaded: Vec::new(), terms };
        let added = files.iter().map(|file| catalog.add(runtime, file));
        let mistakes: Vec<String> = added.filter_map(|it| Some(it.err()?.to_string())).collect();
        if mistakes.is_empty() { Ok(catalog) } else { Err(Error::invalid(mistakes.join("\n"))) }
    }

    /// It stands in for the workflow of its own name, or for the only one.
    pub fn add_canary(&mut self, runtime: &Runtime, canary: Canary) -> Result<()> {
        runtime.check(&self.on_terms(canary.workflow.job()))?;
        let (name, only) = (canary.workflow.name(), (self.offers.len() == 1).then_some(0));
        let index = self.offers.get_index_of(name).or(only).ok_or_else(|| {
            Error::invalid(format!(
                "the canary is called `{name}`. Give it the `name` of the workflow that it stands in for"
            ))
        })?;
        self.loaded.push(canary.workflow.clone());
        self.offers[index].canary = Some(canary);
        Ok(())
    }

    pub fn workflows(&self) -> impl Iterator<Item = &Workflow> {
        self.offers.values().map(|offer| &offer.workflow)
    }

    pub(super) fn loaded(&self) -> &[Workflow] {
        &self.loaded
    }

    pub(super) fn offer(&self, name: &str) -> Result<&Offer> {
        self.offers.get(name).ok_or_else(|| {
            let advice = suggest::advice(name, self.offers.keys().map(String::as_str));
            Error::not_found(format!("there is no workflow {:?}; {advice}", suggest::excerpt(name)))
        })
    }

    /// The workflow that a run from elsewhere began with, if it is one of these very files.
    pub(super) fn origin_of(&self, start: &Start) -> Option<&Workflow> {
        self.workflows().find(|workflow| workflow.began(start))
    }

    pub(super) fn on_terms(&self, job: Job) -> Job {
        let Terms { workdir, model_name, budget } = &self.terms;
        Job { workdir: workdir.clone(), model_name: model_name.clone(), budget: *budget, ..job }
    }

    fn add(&mut self, runtime: &Runtime, file: &Path) -> Result<()> {
        let workflow = Workflow::load(file)?;
        let name = workflow.name().to_string();
        if self.offers.contains_key(&name) {
            return Err(Error::invalid(format!(
                "{}: another file is already called `{name}`. Give one of them a `name` of its own",
                file.display()
            )));
        }
        runtime.check(&self.on_terms(workflow.job()))?;
        self.loaded.push(workflow.clone());
        self.offers.insert(name, Offer { workflow, canary: None });
        Ok(())
    }
}

impl Offer {
    /// The workflow for the runs of `key`, and the name that they go by. A canary gets the turns
    /// only of an `agent` that it has.
    pub fn choose(&self, key: &str, agent: Option<&str>) -> (&Workflow, String) {
        let is_chosen = |canary: &&Canary| {
            canary.arm_of(key) == Arm::Canary
                && agent.is_none_or(|it| canary.workflow.definition().agents.contains_key(it))
        };
        match self.canary.as_ref().filter(is_chosen) {
            Some(canary) => (&canary.workflow, format!("{}{CANARY}", self.workflow.name())),
            None => (&self.workflow, self.workflow.name().into()),
        }
    }

    /// Each definition that a turn of `agent` may get.
    pub fn versions_of(&self, agent: &str) -> impl Iterator<Item = &AgentDef> {
        let canary = self.canary.iter().map(|canary| &canary.workflow);
        canary.chain([&self.workflow]).filter_map(move |it| it.definition().agents.get(agent))
    }

    pub fn goes_by(&self, name: &str) -> bool {
        matches!(name.strip_prefix(self.workflow.name()), Some("" | CANARY))
    }
}
