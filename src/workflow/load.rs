//! Loads a workflow with the files that it names, from disk or from a snapshot.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    Deferred, Definition, ModelDef, grammar,
    include::ParsedFile,
    read::{self, INCLUDED_KEYS, Loaded, ModelRequirements, Models, NamedFiles, ReadContext},
    snapshot::{Origin, StoredFile},
    yaml::{self, Cursor, Diagnostics, Document},
};
use crate::{
    system::usual_home,
    types::{Error, Result},
};

/// In the home.
pub const CONFIG_FILE: &str = "config.yaml";
const MAX_NESTED_FILES: usize = 32;
/// By one workflow, counting a file each time that it is named.
const MAX_INCLUDES: usize = 256;

/// Reads and checks a workflow file. `extra_tools` are those that a Rust program supplies. The
/// error lists every mistake.
pub fn load(path: &Path, extra_tools: &[String]) -> Result<Arc<Definition>> {
    let file = File::on_disk(path).map_err(Error::invalid)?;
    Loader::new(Files::Disk, extra_tools).load(&file)
}

/// Like [`load`], for a file that may name the models of `home` and not those of the usual one.
pub fn load_for_home(path: &Path, extra_tools: &[String], home: &Path) -> Result<Arc<Definition>> {
    let file = File::on_disk(path).map_err(Error::invalid)?;
    Loader { home: Some(home), ..Loader::new(Files::Disk, extra_tools) }.load(&file)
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
    let diagnostics = Diagnostics::default();
    let models = Document::parse(&path.to_string_lossy(), &text, &diagnostics).map(|document| {
        let config = document.cursor(&diagnostics).section(grammar::CONFIG);
        let models = config.read_or_default("models", |at| Models::read(at.declarations()));
        let known = models.definitions.keys().map(String::as_str);
        models.answer(ModelRequirements::default()).check_names(known, &diagnostics);
        models.definitions
    });
    diagnostics.finish(models)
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
    /// Whose models a file may name, if not the usual home's.
    home: Option<&'a Path>,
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
        let (open, done) = (IndexMap::new(), HashMap::new());
        Self { files, extra_tools, home: None, open, moved: None, done }
    }

    pub fn load(mut self, file: &File) -> Result<Arc<Definition>> {
        let diagnostics = Diagnostics::default();
        let Some((mut definition, mut requirements)) = self.read(file, &diagnostics) else {
            return diagnostics.finish(None);
        };
        // A stored workflow may name the models of another home, so binding checks its names.
        if matches!(self.files, Files::Disk) && requirements.has_unknown_names() {
            let home = self.home_models()?;
            requirements.named.retain(|name, _| !home.contains_key(name));
            let files = self.done.values().flatten().map(|(file, _)| file).chain([&definition]);
            let known = files.flat_map(|file| file.models.keys()).chain(home.keys());
            requirements.check_names(known.map(String::as_str), &diagnostics);
        }
        if definition.budget.cost.is_some() {
            requirements.check_prices(&diagnostics);
        }
        Arc::make_mut(&mut definition).read_warnings = diagnostics.take_warnings();
        diagnostics.finish(Some(definition))
    }

    /// A mistake in the home's file is reported as that, and not as a model that is missing.
    fn home_models(&self) -> Result<IndexMap<String, Deferred<ModelDef>>> {
        let home = self.home.map(PathBuf::from).or_else(|| usual_home().ok());
        home.map_or(Ok(IndexMap::new()), |home| load_models(&home.join(CONFIG_FILE)))
    }

    fn read(&mut self, file: &File, diagnostics: &Diagnostics) -> Option<Loaded> {
        let stored = &file.stored;
        let parsed = self.parse(file, &mut Vec::new(), &mut 0, diagnostics)?;
        let (files, extra_tools) = (self.files, self.extra_tools);
        let named = FileResolver {
            files,
            moved: self.moved,
            stored,
            parsed: &parsed,
            texts: RefCell::default(),
        };
        let mut uses = IndexMap::new();
        self.open.insert(file.identity.clone(), stored.label.clone());
        let load_used = &mut |at: Cursor<'_>| {
            let used = self.load_used(at, stored)?;
            uses.insert(at.string()?, used.0.clone());
            Some(used)
        };
        let outside = ReadContext {
            name: &stored.name,
            extra_tools,
            is_stored: !matches!(files, Files::Disk),
            declarations: INCLUDED_KEYS.map(|key| parsed.declarations(key, diagnostics)),
            files: &named,
            current: parsed.current.as_ref().map(|current| current.cursor(diagnostics)),
            load_used,
        };
        let (mut definition, requirements) =
            read::workflow(parsed.document.cursor(diagnostics), outside);
        self.open.pop();
        let texts = named.texts.into_inner();
        definition.path = stored.path.clone().map(Into::into);
        definition.origin = Origin::new(parsed, uses, texts);
        Some((Arc::new(definition), requirements))
    }

    /// `includers` are the files that lead to this one, and `count` is of all included so far.
    fn parse(
        &self,
        File { stored, identity }: &File,
        includers: &mut Vec<PathBuf>,
        count: &mut usize,
        diagnostics: &Diagnostics,
    ) -> Option<ParsedFile> {
        let document = Document::parse(&stored.label, &stored.text, diagnostics)?;
        let written = document.cursor(diagnostics).section(grammar::WORKFLOW).get("include");
        let mut includes = IndexMap::new();
        includers.push(identity.clone());
        for at in written.into_iter().flat_map(Cursor::one_or_many) {
            let Some(path) = at.text() else { continue };
            let found = match self.files {
                Files::Disk => File::on_disk(&beside(stored, path)),
                _ => stored_file(stored.includes.get(path), path),
            };
            *count += 1;
            match found {
                Err(why) => at.complain(why, "`include` takes a file's path from this file's folder"),
                Ok(file) if includers.contains(&file.identity) => at.complain(
                    format!("{path} includes this file in turn"),
                    "move what they share to a file that includes neither",
                ),
                Ok(_) if *count > MAX_INCLUDES || includers.len() >= MAX_NESTED_FILES => at.complain(
                    format!("this passes the limit of {MAX_INCLUDES} included files, {MAX_NESTED_FILES} deep"),
                    "merge some of them",
                ),
                Ok(file) => includes
                    .extend(self.parse(&file, includers, count, diagnostics).map(|it| (path.into(), it))),
            }
        }
        includers.pop();
        let current = self.current(stored, diagnostics);
        Some(ParsedFile { document, file: stored.without_content(), current, includes })
    }

    fn load_used(&mut self, at: Cursor<'_>, parent: &StoredFile) -> Option<Loaded> {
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
            let read = self.read(&file, at.diagnostics);
            self.done.insert(file.identity.clone(), read);
        }
        let used = self.done.get(&file.identity)?.clone()?;
        if !used.0.origin.has_steps() {
            at.complain("this workflow has no steps", "give it one");
        }
        Some(used)
    }

    fn find(&self, written: &str, parent: &StoredFile) -> Result<File, String> {
        match self.files {
            Files::Disk => File::on_disk(&beside(parent, written)),
            Files::Stored(files) | Files::StoredWithCurrentModels(files) => {
                stored_file(parent.uses.get(written).and_then(|at| files.get(*at)), written)
            }
        }
    }

    /// `None` leaves the stored models: when they were asked for, or when the file is gone.
    fn current(&self, stored: &StoredFile, diagnostics: &Diagnostics) -> Option<Document> {
        let Files::StoredWithCurrentModels(_) = self.files else { return None };
        let path = stored.path.as_ref()?;
        Document::parse(path, &yaml::read_file(path.as_ref()).ok()?, diagnostics)
    }
}

/// The folders and texts that one workflow names.
struct FileResolver<'a> {
    files: Files<'a>,
    moved: Option<&'a HashMap<PathBuf, PathBuf>>,
    stored: &'a StoredFile,
    parsed: &'a ParsedFile,
    /// See [`StoredFile::texts`].
    texts: RefCell<BTreeMap<String, String>>,
}

impl NamedFiles for FileResolver<'_> {
    fn folder(&self, at: Cursor<'_>) -> Option<PathBuf> {
        let path = Path::new(&self.parsed.with_source(at.source).folder).join(at.text()?);
        match self.moved {
            Some(moved) => moved.get(&path).cloned(),
            None => (!matches!(self.files, Files::Disk) || path.exists()).then_some(path),
        }
    }

    fn text(&self, at: Cursor<'_>) -> Option<Document> {
        let (owner, written) = (self.parsed.with_source(at.source), at.text()?);
        let (path, key) = (beside(owner, written), format!("{}/{written}", owner.folder));
        let text = match self.files {
            Files::Disk => yaml::read_file(&path),
            _ => self
                .stored
                .texts
                .get(&key)
                .cloned()
                .ok_or_else(|| format!("{written} was not stored")),
        };
        let help = "`file` takes a path from this file's folder";
        let document = Document::of_text(
            &path.to_string_lossy(),
            &text.map_err(|why| at.complain(why, help)).ok()?,
        );
        self.texts.borrow_mut().insert(key, document.source.text().into());
        Some(document)
    }
}

/// A path that is written in `file`, as errors call it.
fn beside(file: &StoredFile, written: &str) -> PathBuf {
    let folder = file.path.as_ref().and_then(|_| Path::new(&file.label).parent());
    folder.unwrap_or(Path::new("")).join(written)
}

fn stored_file(found: Option<&StoredFile>, written: &str) -> Result<File, String> {
    found.cloned().map(File::from).ok_or_else(|| format!("{written} was not stored"))
}
