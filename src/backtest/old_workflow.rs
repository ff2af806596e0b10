//! The workflows that the old runs began with, each read once.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    bind::{Defaults, Resolver},
    engine::{Engine, LoadedWorkflow},
    model::Model,
    types::{Effect, Result, Scope},
    workflow::{Action, BuiltIn, Definition, Step},
};

#[derive(Default)]
pub struct OldWorkflows(Mutex<HashMap<Key, Arc<OldWorkflow>>>);

/// The workflow's digest, and the name given in place of its default model.
type Key = (String, Option<String>);

pub struct OldWorkflow {
    pub definition: Arc<Definition>,
    /// It is the very file that is being tried.
    pub is_unchanged: bool,
    /// The effect of each tool that the program supplies.
    rust_tools: HashMap<String, Effect>,
    edited_tools: Vec<String>,
    defaults: Defaults,
    models: Mutex<HashMap<ModelKey, Option<Model>>>,
}

/// The addresses of the files that lead to a model's user, and its name there.
type ModelKey = (Vec<usize>, Option<String>);

/// Where a scope lies in a workflow.
pub struct ScopeLocation<'a> {
    /// Its own file, and then each that uses the one before. Never empty.
    pub files: Vec<&'a Definition>,
    /// The innermost step around it.
    pub step: Option<&'a Step>,
    /// How many levels it lies below that step's action.
    pub depth: usize,
}

impl OldWorkflows {
    pub async fn get(
        &self,
        engine: &Engine,
        new: &LoadedWorkflow,
        key: Key,
    ) -> Result<Arc<OldWorkflow>> {
        if let Some(known) = self.0.lock().get(&key) {
            return Ok(known.clone());
        }
        let tools = new.blueprint().rust.tools.iter();
        let rust_tools: HashMap<_, _> =
            tools.map(|it| (it.spec().name.clone(), it.effect())).collect();
        let is_unchanged = key.0 == new.digest();
        let definition = match is_unchanged {
            true => new.definition().clone(),
            false => {
                let names = Vec::from_iter(rust_tools.keys().cloned());
                engine.stored_workflow(&key.0).await?.restore(&names)?
            }
        };
        let old = OldWorkflow {
            edited_tools: edited_tools(&definition, new.definition()),
            definition,
            is_unchanged,
            rust_tools,
            defaults: engine.defaults(key.1.as_deref()),
            models: Mutex::default(),
        };
        Ok(self.0.lock().entry(key).or_insert(Arc::new(old)).clone())
    }

    /// The edits that a backtest cannot try.
    pub fn warnings(&self) -> Vec<String> {
        let known = self.0.lock();
        let tools: BTreeSet<_> = known.values().flat_map(|old| &old.edited_tools).collect();
        let warning = |tool| {
            format!("the tool `{tool}` has been edited, but its old calls got their old results")
        };
        tools.into_iter().map(warning).collect()
    }
}

impl OldWorkflow {
    pub fn place(&self, scope: &Scope) -> ScopeLocation<'_> {
        let mut place = ScopeLocation { files: vec![&*self.definition], step: None, depth: 0 };
        let mut names = scope.as_str().split('/');
        let mut steps = &self.definition.steps;
        while let Some(name) = names.next() {
            let Some(step) = steps.iter().find(|step| step.name == name) else {
                return ScopeLocation { step: None, ..place };
            };
            let numbers = usize::from(step.for_each.is_some()) + usize::from(step.repeat.is_some());
            if names.by_ref().take(numbers).count() < numbers {
                return ScopeLocation { step: None, ..place };
            }
            place.step = Some(step);
            steps = match &step.action {
                Action::Group(inner) => inner,
                Action::Uses { workflow, .. } => {
                    place.files.insert(0, workflow);
                    &workflow.steps
                }
                _ => break,
            };
        }
        ScopeLocation { depth: names.count(), ..place }
    }

    /// With today's variables. `None` if one that it needs is no longer set.
    pub fn model(&self, place: &ScopeLocation<'_>, name: Option<&str>) -> Option<Model> {
        let files = place.files.iter().map(|file| std::ptr::from_ref(*file).addr()).collect();
        let find = || find_model(&self.defaults, &place.files, name);
        self.models.lock().entry((files, name.map(String::from))).or_insert_with(find).clone()
    }

    /// Whether its default model is the one that `new` has under `defaults`.
    pub fn has_default_model_of(&self, new: &Definition, defaults: &Defaults) -> bool {
        let then = self.model(&self.place(&Scope::default()), None);
        then.zip(find_model(defaults, &[new], None)).is_some_and(|(then, now)| {
            let (then, now) = (then.config(), now.config());
            (&then.provider, &then.model) == (&now.provider, &now.model)
        })
    }

    /// The built-in tool that `name` means in `file`, unless something has taken its name.
    pub fn built_in(&self, file: &Definition, name: &str) -> Option<BuiltIn> {
        let is_declared = file.tools.get(name).is_some_and(|tool| tool.action.is_some());
        BuiltIn::named(name).filter(|_| !is_declared && !self.rust_tools.contains_key(name))
    }

    /// Whether a call of `tool` counts among a run's effects. `None` if only its MCP server knows.
    pub fn has_effects(&self, file: &Definition, tool: &str) -> Option<bool> {
        use BuiltIn::{
            Clarify, DelegateTask, HttpRequest, Memory, Patch, StateGet, StatePut, Terminal,
            WriteFile,
        };
        let built_in = self.built_in(file, tool);
        if matches!(built_in, Some(DelegateTask | StateGet | StatePut)) {
            return Some(false);
        }
        let remote = tool
            .split_once("__")
            .map(|(server, name)| [name, "*"].map(|it| format!("{server}.{it}")));
        let mut keys = std::iter::once(tool).chain(remote.iter().flatten().map(String::as_str));
        let written = keys.find_map(|key| file.tools.get(key)?.effect);
        match (written.or(self.rust_tools.get(tool).copied()), built_in) {
            (Some(effect), _) => Some(effect != Effect::ReadOnly),
            (None, Some(tool)) => {
                Some(matches!(tool, WriteFile | Patch | Terminal | HttpRequest | Clarify | Memory))
            }
            (None, None) => file.tools.get(tool).and_then(|it| it.action.as_ref()).map(|_| true),
        }
    }
}

/// `files` are as in a [`ScopeLocation`]. Without a `name`, it finds the default model.
fn find_model(defaults: &Defaults, files: &[&Definition], name: Option<&str>) -> Option<Model> {
    let tables = Vec::from_iter(files.iter().map(|file| &file.models));
    Resolver::new(defaults, &|name| std::env::var(name).ok()).find(name, &tables).ok()
}

/// Those that do something else now, in files of the same name.
fn edited_tools(old: &Definition, new: &Definition) -> Vec<String> {
    let (mut edited, new_files) = (Vec::new(), new.with_used());
    for old in old.with_used() {
        let Some(new) = new_files.iter().find(|it| it.name == old.name) else { continue };
        let (then, now) = (old.content(), new.content());
        let differs = |tool: &&String| {
            let mut keys = ["run", "http", "env", "returns"].into_iter();
            new.tools.contains_key(*tool)
                && keys.any(|key| then["tools"][*tool][key] != now["tools"][*tool][key])
        };
        edited.extend(old.tools.keys().filter(differs).cloned());
    }
    edited
}
