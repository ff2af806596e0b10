//! The file tools. They stay in the work directory and out of the home, and no agent overwrites
//! content that it has not seen.

mod place;
mod read;
mod search;
mod sight;
mod write;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub use place::{read_regular, text_of};

use super::{CallContext, Failure, Tool, Workspace, blocking, parse, spec};
use crate::types::{CallResult, Effect, ToolSpec, clip};
use place::Place;
use write::Edit;

/// What one result may hold, with room left for a note on how to go on.
const PAGE_CHARS: usize = 15_000;
const MAX_GUIDE_CHARS: usize = 32_000;

pub struct FileTool {
    spec: ToolSpec,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Read,
    List,
    Search,
    Write,
    Patch,
}

impl FileTool {
    pub fn named(name: &str) -> Option<Self> {
        let text = json!({"type": "string"});
        let count = |about: &str| json!({"type": "integer", "minimum": 0, "description": about});
        let (kind, description, fields, required): (_, _, _, &[&str]) = match name {
            "read_file" => (
                Kind::Read,
                "Read a text file in the work directory.",
                json!({
                    "path": text,
                    "offset": count("The first line to read, from 1."),
                    "limit": count("How many lines to read."),
                    "column": count("Where to start in the first line, if it is very long."),
                }),
                &["path"],
            ),
            "list_files" => (
                Kind::List,
                "List the files under a folder, by default the work directory.",
                json!({"path": text, "offset": count("The first entry to show, from 1.")}),
                &[],
            ),
            "search_files" => (
                Kind::Search,
                "Find the lines that match a regular expression in the files under a path.",
                json!({"pattern": text, "path": text, "offset": count("The first match to show, from 1.")}),
                &["pattern"],
            ),
            "write_file" => (
                Kind::Write,
                "Create a file, or replace one that you have read whole.",
                json!({"path": text, "content": text}),
                &["path", "content"],
            ),
            "patch" => (
                Kind::Patch,
                "In a file that you have read, replace old_string, which must occur exactly once.",
                json!({"path": text, "old_string": text, "new_string": text}),
                &["path", "old_string", "new_string"],
            ),
            _ => return None,
        };
        Some(Self { spec: spec(name, description, fields, required), kind })
    }

    async fn run(&self, arguments: &Value, context: &CallContext) -> Result<CallResult, Failure> {
        let (workspace, path) = (context.workspace.clone(), path_in(arguments).to_owned());
        let place = blocking(move || Place::find(workspace, &path)).await?;
        match self.kind {
            Kind::Read => {
                let window = parse(arguments)?;
                blocking(move || read::read(&place, window)).await
            }
            Kind::List => {
                let start = parse(arguments)?;
                blocking(move || search::list(&place, start)).await
            }
            Kind::Search => {
                let query = parse(arguments)?;
                blocking(move || search::search(&place, query)).await
            }
            Kind::Write => write::apply(place, Edit::Whole(parse(arguments)?), context).await,
            Kind::Patch => write::apply(place, Edit::Part(parse(arguments)?), context).await,
        }
    }
}

impl Tool for FileTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        match self.kind {
            Kind::Read | Kind::List | Kind::Search => Effect::ReadOnly,
            Kind::Write | Kind::Patch => Effect::Idempotent,
        }
    }

    fn lane(&self, arguments: &Value, workspace: &Workspace) -> Option<String> {
        let path = place::resolve(&workspace.workdir, path_in(arguments))?;
        Some(place::resource(&path))
    }

    fn may_run_long(&self) -> bool {
        false
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(self.run(arguments, context))
    }
}

/// The work directory's `AGENTS.md`, as a part of a system prompt.
pub async fn guide(workspace: &std::sync::Arc<Workspace>) -> Option<String> {
    let workspace = workspace.clone();
    let bytes = blocking(move || Place::find(workspace, "AGENTS.md").ok()?.read().ok()?).await?;
    let text = text_of(&bytes).filter(|text| !text.trim().is_empty())?;
    Some(format!("The work directory's AGENTS.md says:\n\n{}", clip(text.trim(), MAX_GUIDE_CHARS)))
}

fn path_in(arguments: &Value) -> &str {
    arguments["path"].as_str().filter(|path| !path.is_empty()).unwrap_or(".")
}
