//! A workflow as a run stores it: enough to load it again on any machine, and none of its keys.
//!
//! The text is written afresh from the parsed tree, so a key in a comment or under an unused
//! anchor is left behind too.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Definition,
    load::{Files, Loader},
    read::variables::{Piece, Variable, pieces},
    yaml::{Document, Kind, Node, Style},
};
use crate::types::{Result, digest};

/// Stands for a model's key that an alias put somewhere else as well.
const WITHHELD: &str = "${PETASOS_WITHHELD_KEY}";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The outermost is first. None for a definition that was built in Rust.
    files: Vec<StoredFile>,
    fingerprint: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoredFile {
    /// What errors call it.
    pub label: String,
    /// The workflow's name unless it gives its own.
    pub name: String,
    /// Absolute.
    pub path: Option<String>,
    /// Where its relative paths start.
    pub folder: String,
    pub text: String,
    /// For each `uses` as it is written, that file's position in the snapshot.
    pub uses: BTreeMap<String, usize>,
}

/// What a definition was read from.
#[derive(Clone, Default)]
pub struct Origin(Option<Arc<Parsed>>);

struct Parsed {
    document: Document,
    /// With no text.
    file: StoredFile,
    uses: IndexMap<String, Arc<Definition>>,
}

impl Snapshot {
    /// Changes whenever anything stored does.
    pub fn digest(&self) -> String {
        digest([serde_json::to_vec(self).unwrap_or_default()])
    }

    /// Changes only with the steps, agents and tools, whatever their formatting or location.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    /// Needs no file. A model whose key was written out has none.
    pub fn restore(&self, extra_tools: &[String]) -> Result<Arc<Definition>> {
        self.load(Loader::new(Files::Stored(&self.files), extra_tools))
    }

    /// Like [`Self::restore`], on a machine where each folder of skills has `moved`.
    pub fn restore_elsewhere(&self, moved: &HashMap<PathBuf, PathBuf>) -> Result<Arc<Definition>> {
        let mut loader = Loader::new(Files::Stored(&self.files), &[]);
        loader.moved = Some(moved);
        self.load(loader)
    }

    /// Like [`Self::restore`], but each file that is still on disk supplies its `models`.
    pub fn restore_with_current_models(&self, extra_tools: &[String]) -> Result<Arc<Definition>> {
        self.load(Loader::new(Files::StoredWithCurrentModels(&self.files), extra_tools))
    }

    fn load(&self, loader: Loader<'_>) -> Result<Arc<Definition>> {
        match self.files.first() {
            Some(outermost) => loader.load(&outermost.clone().into()),
            None => Ok(Arc::default()),
        }
    }
}

impl Definition {
    pub fn snapshot(&self) -> Snapshot {
        let mut found: IndexMap<_, &Parsed> =
            self.origin.0.iter().map(|parsed| (Arc::as_ptr(parsed), &**parsed)).collect();
        let (mut files, mut behaviour) = (Vec::new(), Vec::new());
        while let Some((_, &parsed)) = found.get_index(files.len()) {
            let root = without_secrets(&without_ignored_keys(&parsed.document.root));
            let mut file =
                StoredFile { text: root.to_yaml(&parsed.document.source), ..parsed.file.clone() };
            for (written, workflow) in &parsed.uses {
                if let Some(used) = &workflow.origin.0 {
                    file.uses.insert(written.clone(), found.insert_full(Arc::as_ptr(used), used).0);
                }
            }
            files.push(file);
            behaviour.push(behaviour_of(&root));
        }
        Snapshot { files, fingerprint: digest(behaviour) }
    }

    /// Whether a snapshot leaves a key or a header of its models behind.
    pub fn has_written_secrets(&self) -> bool {
        let root = self.origin.0.as_ref().map(|parsed| &parsed.document.root);
        root.is_some_and(|root| without_ignored_keys(root).to_json() != self.content())
    }

    /// This file alone as JSON, without its keys, comments or layout.
    pub fn content(&self) -> Value {
        let root = self.origin.0.as_ref().map(|parsed| &parsed.document.root);
        root.map(|root| without_secrets(&without_ignored_keys(root)).to_json()).unwrap_or_default()
    }
}

impl Origin {
    pub(super) fn new(
        document: Document,
        file: &StoredFile,
        uses: IndexMap<String, Arc<Definition>>,
    ) -> Self {
        let file = StoredFile { text: String::new(), uses: BTreeMap::new(), ..file.clone() };
        Self(Some(Arc::new(Parsed { document, file, uses })))
    }

    pub(super) fn has_steps(&self) -> bool {
        self.0.iter().any(|parsed| parsed.document.root.get("steps").is_some())
    }
}

// The document may hold a key.
impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.as_ref().map(|parsed| &parsed.file.label).fmt(f)
    }
}

/// The order of the steps decides the run's output; no other key's order means anything.
fn behaviour_of(root: &Node) -> String {
    let part = |key| root.get(key).map(Node::to_json).unwrap_or_default();
    let order =
        root.get("steps").into_iter().flat_map(Node::entries).map(|(name, _)| name).collect();
    let mut parts = Value::Array(vec![order, part("steps"), part("agents"), part("tools")]);
    parts.sort_all_objects();
    parts.to_string()
}

fn without_ignored_keys(root: &Node) -> Node {
    fn strip(node: &Node, levels: usize) -> Node {
        node.map_entries(|key, value| match levels {
            _ if key.starts_with("x-") => None,
            1 => Some(value.clone()),
            _ => Some(strip(value, levels - 1)),
        })
    }
    strip(root, 1).map_entries(|key, value| match key {
        "models" | "agents" | "tools" | "mcp_servers" | "steps" => Some(strip(value, 2)),
        "inputs" | "budget" => Some(strip(value, 1)),
        _ => Some(value.clone()),
    })
}

fn without_secrets(root: &Node) -> Node {
    let mut literal_keys = HashSet::new();
    let mut clean = |model: &Node| {
        model.map_entries(|key, value| match key {
            "api_key" | "headers" => value.map_scalars(&mut |node, text| {
                let kept = references_in(text);
                if key == "api_key" && kept.as_deref() != Some(text) && !text.is_empty() {
                    literal_keys.insert((node.span.start, text.to_owned()));
                }
                kept.map(|text| node.with_kind(Kind::Scalar(text.into(), Style::Quoted)))
            }),
            _ => Some(value.clone()),
        })
    };
    let root = root.map_entries(|key, value| match key {
        "models" => Some(value.map_entries(|_, model| Some(clean(model)))),
        _ => Some(value.clone()),
    });
    let mut withhold = |node: &Node, text: &str| {
        let is_key = literal_keys.contains(&(node.span.start, text.to_owned()));
        Some(if is_key {
            node.with_kind(Kind::Scalar(WITHHELD.into(), Style::Quoted))
        } else {
            node.clone()
        })
    };
    root.map_scalars(&mut withhold).unwrap_or_default()
}

/// `text` less its variables' defaults, if it names a variable; else it is a secret itself.
fn references_in(text: &str) -> Option<String> {
    let pieces = pieces(text)?;
    let written = |piece: &Piece<'_>| match *piece {
        Piece::Text("${") => "$${".into(),
        Piece::Text(text) => text.into(),
        Piece::Variable(Variable { name, default: Some("") }) => format!("${{{name}:-}}"),
        Piece::Variable(Variable { name, .. }) => format!("${{{name}}}"),
    };
    let names_one = pieces.iter().any(|piece| matches!(piece, Piece::Variable(_)));
    names_one.then(|| pieces.iter().map(written).collect())
}
