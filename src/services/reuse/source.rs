//! The steps that a stored run completed, with all that decides whether each can be copied.
//!
//! No run stores fingerprints. They are computed from its workflow and its journal.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    flow::{Instance, StateView, Surveyed, survey},
    journal::SharedState,
    services::{opening::without_request_for_json, spec::is_the_steps_own},
    types::{
        Basis, Ending, Entry, Fingerprint, Observed, Record, RunId, Scope, Start, StateUse, Status,
        User, digest,
    },
    workflow::{Definition, LazyMap, StateMode, Variables},
};

pub struct SourceRun {
    pub id: RunId,
    pub state: Arc<SharedState>,
    /// Whether it was given the same earlier messages as the run that reuses it.
    pub has_same_history: bool,
    pub steps: HashMap<Scope, SourceStep>,
    /// The places of the steps that have each fingerprint, in order.
    pub places: HashMap<Fingerprint, Vec<Scope>>,
}

pub struct SourceStep {
    pub fingerprint: Fingerprint,
    pub ending: Ending,
    pub basis: Basis,
    /// Its agent went on from earlier turns of a session.
    pub had_session: bool,
}

struct View<'a>(&'a Arc<SharedState>);

/// The steps in `entries`, as `definition` sees them in a run that began with `start`.
pub fn survey_of(
    (id, start): (&RunId, &Start),
    definition: &Arc<Definition>,
    entries: &[Entry],
    state: &Arc<SharedState>,
) -> Vec<Surveyed> {
    let started_at = entries.first().map_or(0, |entry| entry.at);
    let variables = Variables::of_run(id.as_str(), &definition.name, start, started_at);
    let instance = Instance::new(definition.clone(), Scope::default(), variables);
    survey(Arc::new(instance), entries, &View(state))
}

impl SourceRun {
    /// `files` has each file that the run worked under, with its start and the number of entries
    /// that had been written when it was replaced. `user` is the start of the run that reuses it.
    pub fn new(
        id: RunId,
        entries: &[Entry],
        files: &[(Arc<Definition>, Arc<Start>, usize)],
        user: &Start,
    ) -> Self {
        let has_same_history = files.iter().all(|(_, start, _)| start.history == user.history);
        let state = Arc::new(SharedState::replay(entries));
        let mut run =
            Self { id, state, has_same_history, steps: HashMap::new(), places: HashMap::new() };
        for (definition, start, written) in files {
            let found = survey_of((&run.id, start), definition, &entries[..*written], &run.state);
            found.into_iter().for_each(|step| run.add(step));
        }
        run.add_bases(entries);
        if files.iter().all(|(_, start, _)| start.session.is_none()) {
            run.steps.values_mut().for_each(|step| step.had_session = false);
        }
        run
    }

    fn add(&mut self, Surveyed { scope, ending, fingerprint, .. }: Surveyed) {
        let completed = ending.filter(|it| it.status == Status::Completed);
        if let Some((ending, fingerprint)) = completed.zip(fingerprint)
            && !self.steps.contains_key(&scope)
        {
            self.places.entry(fingerprint.clone()).or_default().push(scope.clone());
            let ending = Ending::completed(ending.output);
            let step =
                SourceStep { fingerprint, ending, basis: Basis::default(), had_session: false };
            self.steps.insert(scope, step);
        }
    }

    fn add_bases(&mut self, entries: &[Entry]) {
        let mut agents: HashMap<&Scope, &str> = HashMap::new();
        for Entry { scope, records, .. } in entries {
            let owner = scope.ancestors().find(|it| self.steps.contains_key(it));
            let is_own = scope.parent() == owner && is_the_steps_own(scope);
            for record in records {
                match (record, owner.as_ref().and_then(|it| self.steps.get_mut(it))) {
                    (Record::Copied(copies), _) => {
                        for copy in copies.iter() {
                            self.steps
                                .entry(copy.scope.clone())
                                .and_modify(|it| it.basis = copy.basis.clone());
                        }
                    }
                    (Record::Revised(revision), _) => {
                        for scope in &revision.restarted {
                            self.steps.entry(scope.clone()).and_modify(|it| {
                                let state = std::mem::take(&mut it.basis.state);
                                it.basis = Basis { state, ..Basis::default() };
                            });
                        }
                    }
                    (_, Some(step)) => step.note(record, agents.entry(scope).or_default(), is_own),
                    (_, None) => {}
                }
            }
        }
        for SourceStep { basis, .. } in self.steps.values_mut() {
            basis.state = Vec::from_iter(BTreeSet::from_iter(std::mem::take(&mut basis.state)));
        }
    }
}

impl SourceStep {
    /// `agent` is the one that holds the record's conversation, which `is_own` unless it is a
    /// check's or a subagent's.
    fn note<'a>(&mut self, record: &'a Record, agent: &mut &'a str, is_own: bool) {
        let Basis { message, models, tunings, state } = &mut self.basis;
        let mut tuned = |agent: Option<&String>, tuning: &Option<String>| {
            let pair = tuning.clone().map(|tuning| (agent.cloned(), tuning));
            tunings.extend(pair.filter(|pair| !tunings.contains(pair)));
        };
        let mut used = |key: &str, version, is_read| {
            state.push(StateUse { key: key.into(), version, is_read })
        };
        match record {
            Record::Opened(start) => {
                *agent = &start.agent;
                tuned(Some(&start.agent).filter(|_| !is_own), &start.tuning);
                let has_past = start.past.as_ref().is_some_and(|it| !it.messages.is_empty());
                self.had_session |= start.earlier.is_some() || (has_past && start.parent.is_none());
            }
            Record::HandedOff(role) => {
                *agent = &role.agent;
                tuned(Some(&role.agent), &role.tuning);
            }
            Record::Prompted(task) => drop(message.get_or_insert_with(|| message_digest(task))),
            Record::Replied(reply) => {
                let pair = (agent.to_string(), reply.model.clone());
                if !models.contains(&pair) {
                    models.push(pair);
                }
            }
            Record::StateWritten { key, version, .. } => used(key, *version, false),
            Record::Observed { observation, .. } => {
                if let Observed::Read(read) = &observation.what {
                    used(&read.key, read.version, true);
                }
            }
            Record::CallEnded { result, .. } => {
                for seen in result.observed_versions.iter().filter(|it| !it.written) {
                    let read = seen.resource.strip_prefix("state:").zip(seen.version.parse().ok());
                    read.into_iter().for_each(|(key, version)| used(key, version, true));
                }
            }
            _ => {}
        }
    }
}

/// Of a conversation's first message, whether or not it asks for JSON.
pub fn message_digest(message: &User) -> String {
    let text = message.text.plain();
    let images = message.images.iter().map(|image| image.base64.plain());
    digest(
        [without_request_for_json(&text).into()]
            .into_iter()
            .chain(images)
            .map(|it| it.into_owned()),
    )
}

impl StateView for View<'_> {
    fn version(&self) -> u64 {
        u64::MAX
    }

    fn values_at(&self, scope: &Scope, version: u64) -> Arc<dyn LazyMap> {
        self.0.of(scope).at(version)
    }

    fn enter(&self, instance: &Instance) {
        if instance.state == StateMode::Own {
            self.0.set_apart(&instance.scope);
        }
    }
}
