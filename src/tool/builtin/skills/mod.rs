//! Skills: folders with a `SKILL.md`. The prompt lists them, and `skill_view` reads one on demand.

mod header;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::{ambient_authority, fs::Dir};
use futures_util::future::BoxFuture;
use ignore::WalkBuilder;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::read_regular;
use crate::{
    text::{self, Prefer},
    tool::{CallContext, Failure, ToolImpl, blocking, parse, spec},
    types::{CallResult, Effect, Error, Result, ToolSpec},
    workflow::decode_text,
};
use header::Header;
#[cfg(any(test, fuzzing))]
pub use header::split as split_skill;

const FILE_NAMES: [&str; 2] = ["SKILL.md", "skill.md"];
const MAX_DEPTH: usize = 8;
const MAX_SIDE_FILES_LISTED: usize = 100;

#[derive(Default)]
pub struct Skills(IndexMap<String, Skill>);

struct Skill {
    folder: PathBuf,
    header: Header,
    body: String,
}

pub struct SkillView {
    spec: ToolSpec,
    skills: Arc<Skills>,
}

#[derive(Deserialize)]
struct View {
    name: String,
    file: Option<String>,
}

impl Skills {
    /// Reads every skill in or under `folders`.
    pub fn load(folders: &[PathBuf]) -> Result<Self> {
        let (mut skills, mut visited) = (Self::default(), HashSet::new());
        for folder in folders {
            let mut files = Vec::new();
            find(folder, MAX_DEPTH, &mut files);
            if files.is_empty() {
                let why = if folder.is_dir() { "holds no SKILL.md" } else { "is not a folder" };
                return Err(Error::invalid(format!("{} in `skills` {why}", folder.display())));
            }
            for file in files.iter().filter(|file| visited.insert(file.canonicalize().ok())) {
                skills.add(file)?;
            }
        }
        Ok(skills)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn allowed_tools(&self) -> impl Iterator<Item = &String> {
        self.0.values().flat_map(|skill| &skill.header.allowed_tools)
    }

    /// The part of a system prompt that lists the skills.
    pub fn listing(&self) -> Option<String> {
        let line =
            |(name, skill): (&String, &Skill)| format!("\n- {name}: {}", skill.header.description);
        let lines: String = self.0.iter().map(line).collect();
        let lead = "You have these skills. If one fits the task, read it with `skill_view` first.";
        (!self.is_empty()).then(|| format!("{lead}{lines}"))
    }

    fn add(&mut self, file: &Path) -> Result<()> {
        let bad =
            |line: u64, why: &str| Error::invalid(format!("{}:{line}: {why}", file.display()));
        let bytes = std::fs::read(file).map_err(|why| bad(1, &why.to_string()))?;
        let text = decode_text(&bytes)
            .map_err(|why| Error::invalid(format!("{}:{why}", file.display())))?;
        let (header, body) = header::split(&text).map_err(|(line, why)| bad(line, &why))?;
        let folder = file.parent().unwrap_or(file).to_owned();
        let folder_name = || folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = header.name.clone().unwrap_or_else(folder_name);
        if let Some(other) = self.0.get(&name) {
            let other = other.folder.display();
            return Err(bad(
                1,
                &format!("the skill in {other} is also named `{name}`; rename one"),
            ));
        }
        self.0.insert(name, Skill { folder, header, body });
        Ok(())
    }

    fn view(&self, View { name, file }: View) -> Result<String, Failure> {
        let skill = self.0.get(name.trim()).ok_or_else(|| {
            let names: Vec<_> = self.0.keys().map(String::as_str).collect();
            Failure::refused(format!("no skill is named `{name}`. There are: {}", names.join(", ")))
        })?;
        match file.filter(|file| !file.is_empty()) {
            Some(file) => skill.side_file(&file).map_err(|why| {
                Failure::refused(format!("cannot read {file} in the skill `{name}`: {why}"))
            }),
            None => Ok(skill.instructions()),
        }
    }
}

impl Skill {
    fn instructions(&self) -> String {
        let side_files: Vec<_> = files_in(&self.folder)
            .filter_map(|path| Some(path.strip_prefix(&self.folder).ok()?.display().to_string()))
            .filter(|path| !FILE_NAMES.contains(&path.as_str()))
            .take(MAX_SIDE_FILES_LISTED)
            .collect();
        match (self.body.as_str(), side_files.join(", ")) {
            ("", files) if files.is_empty() => self.header.description.clone(),
            (body, files) if files.is_empty() => body.into(),
            (body, files) => format!(
                "{body}\n\n[This skill is in {}. Read its other files with `file`: {files}]",
                self.folder.display()
            ),
        }
    }

    fn side_file(&self, path: &str) -> std::io::Result<String> {
        let root = Dir::open_ambient_dir(&self.folder, ambient_authority())?;
        let path = Path::new(path);
        let bytes = read_regular(&root, path.strip_prefix(&self.folder).unwrap_or(path))?;
        text::decode(&bytes, Prefer::Western)
            .map(|it| it.text.into())
            .ok_or_else(|| std::io::Error::other("it is not text"))
    }
}

impl SkillView {
    pub fn new(skills: Arc<Skills>) -> Self {
        let fields = json!({
            "name": {"type": "string"},
            "file": {"type": "string", "description": "One of the skill's other files."},
        });
        Self { spec: spec("skill_view", "Read a skill's instructions.", fields, &["name"]), skills }
    }
}

impl ToolImpl for SkillView {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        Effect::ReadOnly
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        _: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(async move {
            let (skills, view) = (self.skills.clone(), parse(arguments)?);
            blocking(move || skills.view(view)).await.map(CallResult::ok)
        })
    }
}

/// The files of every skill in or under `folder`, without hidden and ignored ones.
pub fn skill_files(folder: &Path) -> Vec<PathBuf> {
    let mut skills = Vec::new();
    find(folder, MAX_DEPTH, &mut skills);
    skills.iter().filter_map(|file| file.parent()).flat_map(files_in).collect()
}

fn files_in(skill: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = WalkBuilder::new(skill).parents(false).sort_by_file_name(Ord::cmp).build();
    walk.flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file())
}

/// A skill's own folder is not searched further: what it holds are side files.
fn find(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) {
    if let Some(file) = FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
    {
        return files.push(file);
    }
    let Some((entries, depth)) = folder.read_dir().ok().zip(depth.checked_sub(1)) else { return };
    let mut children: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    children.retain(|path| !path.ends_with(".git") && !path.ends_with("node_modules"));
    children.sort();
    children.iter().for_each(|child| find(child, depth, files));
}
