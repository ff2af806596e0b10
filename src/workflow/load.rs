//! Loads a workflow with the files that it `uses`, from disk or from a snapshot.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    Deferred, Definition, ModelDef, grammar,
    read::{self, Demand, Loaded, Models, Surroundings},
    snapshot::{Origin, StoredFile},
    yaml::{self, Cursor, Document, Mistakes},
};
use crate::types::{Error, Result};

const MAX_NESTED_FILES: usize = 32;

/// Reads and checks a workflow file. `extra_tools` are those that a Rust program supplies. The
/// error lists every mistake.
pub fn load(path: &Path, extra_tools: &[String]) -> Result<Arc<Definition>> {
    let file = File::on_disk(path).map_err(Error::invalid)?;
    Loader::new(Files::Disk, extra_tools).load(&file)
}

/// Like [`load`], for text that is in no file. Its paths start at the current directory.
pub fn parse(text: &str, name: &str, extra_tools: &[String]) -> Result<Arc<Definition>> {
    yaml::check_size(name, text.len()).map_err(Error::invalid)?;
    let file = StoredFile {
        label: name.into(),
        name: name.into(),
        folder: std::env::current_dir().unwrap_or_default().to_string_lossy().into(),
        text: text.into(),
        ..StoredFile::default()
    };
    Loader::new(Files::Disk, extra_tools).load(&File::from(file))
}

/// The `models` of a home's `config.yaml`; none if there is no such file.
pub fn load_models(path: &Path) -> Result<IndexMap<String, Deferred<ModelDef>>> {
    if !path.exists() {
        return Ok(IndexMap::new());
    }
    let text = yaml::read_file(path).map_err(Error::invalid)?;
    let mistakes = Mistakes::default();
    let models = Document::parse(&path.to_string_lossy(), &text, &mistakes).map(|document| {
        let config = document.cursor(&mistakes).section(grammar::CONFIG);
        let models = config.read_or_default("models", Models::read);
        let known = models.definitions.keys().map(String::as_str);
        models.answer(Demand::default()).check_names(known, &mistakes);
        models.definitions
    });
    mistakes.finish(models)
}

/// Where the files that a workflow uses come from.
#[derive(Clone, Copy)]
pub(super) enum Files<'a> {
    Disk,
    Stored(&'a [StoredFile]),
    /// Stored, but with the `models` that are on disk now.
    StoredWithCurrentModels(&'a [StoredFile]),
}

/// A file that is about to be read.
pub(super) struct File {
    stored: StoredFile,
    /// The same by whichever link or relative path it was reached.
    identity: PathBuf,
}

pub(super) struct Loader<'a> {
    files: Files<'a>,
    extra_tools: &'a [String],
    /// The files being read, outermost first, with their labels.
    open: IndexMap<PathBuf, String>,
    /// Where folders of skills are now, if not where the files say.
    pub moved: Option<&'a HashMap<PathBuf, PathBuf>>,
    done: HashMap<PathBuf, Option<Loaded>>,
}

impl File {
    fn on_disk(path: &Path) -> Result<Self, String> {
        let text = yaml::read_file(path)?;
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let identity = absolute.canonicalize().unwrap_or_else(|_| absolute.clone());
        let stored = StoredFile {
            label: path.to_string_lossy().into(),
            name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            path: Some(absolute.to_string_lossy().into()),
            folder: absolute.parent().unwrap_or(&absolute).to_string_lossy().into(),
            text,
            ..StoredFile::default()
        };
        Ok(Self { stored, identity })
    }
}

impl From<StoredFile> for File {
    fn from(stored: StoredFile) -> Self {
        Self { identity: stored.path.clone().unwrap_or_default().into(), stored }
    }
}

impl<'a> Loader<'a> {
    pub fn new(files: Files<'a>, extra_tools: &'a [String]) -> Self {
        Self { files, extra_tools, open: IndexMap::new(), moved: None, done: HashMap::new() }
    }

    pub fn load(mut self, file: &File) -> Result<Arc<Definition>> {
        let mistakes = Mistakes::default();
        let definition = self.read(file, &mistakes).map(|(definition, demand)| {
            let everywhere =
                self.done.values().flatten().map(|(file, _)| file).chain([&definition]);
            demand.check_names(
                everywhere.flat_map(|file| file.models.keys().map(String::as_str)),
                &mistakes,
            );
            if definition.budget.cost.is_some() {
                demand.check_prices(&mistakes);
            }
            definition
        });
        mistakes.finish(definition)
    }

    fn read(&mut self, file: &File, mistakes: &Mistakes) -> Option<Loaded> {
        let stored = &file.stored;
        let document = Document::parse(&stored.label, &stored.text, mistakes)?;
        let (files, extra_tools, moved) = (self.files, self.extra_tools, self.moved);
        let locate = |path: &Path| {
            let path = Path::new(&stored.folder).join(path);
            match moved {
                Some(moved) => moved.get(&path).cloned(),
                None => (!matches!(files, Files::Disk) || path.exists()).then_some(path),
            }
        };
        let models = self.current_models(stored, mistakes);
        let mut uses = IndexMap::new();
        self.open.insert(file.identity.clone(), stored.label.clone());
        let include = &mut |at: Cursor<'_>| {
            let included = self.include(at, stored)?;
            uses.insert(at.string()?, included.0.clone());
            Some(included)
        };
        let outside =
            Surroundings { name: &stored.name, extra_tools, models, locate: &locate, include };
        let (mut definition, demand) = read::workflow(document.cursor(mistakes), outside);
        self.open.pop();
        definition.path = stored.path.clone().map(Into::into);
        definition.origin = Origin::new(document, stored, uses);
        Some((Arc::new(definition), demand))
    }

    fn include(&mut self, at: Cursor<'_>, parent: &StoredFile) -> Option<Loaded> {
        let file = (self.find(at.text()?, parent))
            .map_err(|why| at.complain(why, "`uses` takes a file's path from this file's folder"))
            .ok()?;
        if let Some(start) = self.open.get_index_of(&file.identity) {
            let round: Vec<_> =
                self.open.values().skip(start).chain([&file.stored.label]).cloned().collect();
            let message = format!("workflows use each other in a cycle: {}", round.join(" -> "));
            at.complain(message, "move the shared steps to a file that uses neither");
            return None;
        }
        if self.open.len() >= MAX_NESTED_FILES {
            let message = format!("`uses` is nested past the limit of {MAX_NESTED_FILES} files");
            at.complain(message, "merge some of them");
            return None;
        }
        if !self.done.contains_key(&file.identity) {
            let read = self.read(&file, at.mistakes);
            self.done.insert(file.identity.clone(), read);
        }
        let included = self.done.get(&file.identity)?.clone()?;
        if !included.0.origin.has_steps() {
            at.complain("this workflow has no steps", "give it one");
        }
        Some(included)
    }

    fn find(&self, written: &str, parent: &StoredFile) -> Result<File, String> {
        match self.files {
            Files::Disk => {
                let folder = parent.path.as_ref().and_then(|_| Path::new(&parent.label).parent());
                File::on_disk(&folder.unwrap_or(Path::new("")).join(written))
            }
            Files::Stored(files) | Files::StoredWithCurrentModels(files) => {
                let stored = parent.uses.get(written).and_then(|at| files.get(*at));
                stored.cloned().map(File::from).ok_or_else(|| format!("{written} was not stored"))
            }
        }
    }

    /// `None` leaves the stored ones: when they were asked for, or when the file is gone.
    fn current_models(&self, stored: &StoredFile, mistakes: &Mistakes) -> Option<Models> {
        let Files::StoredWithCurrentModels(_) = self.files else { return None };
        let path = stored.path.as_ref()?;
        let document = Document::parse(path, &yaml::read_file(path.as_ref()).ok()?, mistakes)?;
        let models = document.cursor(mistakes).entries().find(|entry| entry.name() == "models");
        Some(models.map(Models::read).unwrap_or_default())
    }
}
