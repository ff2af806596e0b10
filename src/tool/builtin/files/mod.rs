//! The file tools. They stay in the work directory and out of the home, and no agent overwrites
//! content that it has not seen.

mod overwrites;
mod read;
mod receipt;
mod safe_path;
mod search;
mod write;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub use overwrites::OverwriteCheck;
pub use receipt::{FileWrites, forget_writes};
pub use safe_path::read_regular;

use crate::{
    text::{self, Prefer},
    tool::{CallContext, Failure, ToolImpl, Workspace, blocking, parse, spec},
    types::{CallResult, Effect, ToolSpec, clip},
    workflow::BuiltIn,
};
use safe_path::SafePath;
use write::Edit;

/// What one result may hold, with room left for a note on how to go on.
const PAGE_CHARS: usize = 15_000;
const MAX_GUIDE_CHARS: usize = 32_000;

pub struct FileTool {
    spec: ToolSpec,
    operation: Operation,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Read,
    List,
    Search,
    Write,
    Patch,
}

impl FileTool {
    pub fn new(operation: Operation) -> Self {
        let text = json!({"type": "string"});
        let count = |about: &str| json!({"type": "integer", "minimum": 0, "description": about});
        let (tool, description, fields, required): (_, _, _, &[&str]) = match operation {
            Operation::Read => (
                BuiltIn::ReadFile,
                "Read a text file, a PDF or a .docx in the work directory.",
                json!({
                    "path": text,
                    "offset": count("The first line to read, from 1."),
                    "limit": count("How many lines to read."),
                    "column": count("Where to start in the first line, if it is very long."),
                }),
                &["path"],
            ),
            Operation::List => (
                BuiltIn::ListFiles,
                "List the files under a folder, by default the work directory.",
                json!({"path": text, "offset": count("The first entry to show, from 1.")}),
                &[],
            ),
            Operation::Search => (
                BuiltIn::SearchFiles,
                "Find the lines that match a regular expression in the files under a path.",
                json!({"pattern": text, "path": text, "offset": count("The first match to show, from 1.")}),
                &["pattern"],
            ),
            Operation::Write => (
                BuiltIn::WriteFile,
                "Create a file, or replace one that you have read whole.",
                json!({"path": text, "content": text}),
                &["path", "content"],
            ),
            Operation::Patch => (
                BuiltIn::Patch,
                "In a file that you have read, replace old_string, which must occur exactly once.",
                json!({"path": text, "old_string": text, "new_string": text}),
                &["path", "old_string", "new_string"],
            ),
        };
        Self { spec: spec(tool.name(), description, fields, required), operation }
    }

    async fn run(&self, arguments: &Value, context: &CallContext) -> Result<CallResult, Failure> {
        let (workspace, path) = (context.workspace.clone(), path_in(arguments).to_owned());
        let find = move || SafePath::find(workspace, &path);
        let is_paged = !context.is_from_a_step();
        let edit = match self.operation {
            Operation::Read => {
                let window = parse(arguments)?;
                return blocking(move || read::read(&find()?, window, is_paged)).await;
            }
            Operation::List => {
                let start = parse(arguments)?;
                return blocking(move || search::list(&find()?, start, is_paged)).await;
            }
            Operation::Search => {
                let query = parse(arguments)?;
                return blocking(move || search::search(&find()?, query, is_paged)).await;
            }
            Operation::Write => Edit::Whole(parse(arguments)?),
            Operation::Patch => Edit::Part(parse(arguments)?),
        };
        write::apply(blocking(find).await?, edit, context).await
    }
}

impl ToolImpl for FileTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        match self.operation {
            Operation::Read | Operation::List | Operation::Search => Effect::ReadOnly,
            Operation::Write | Operation::Patch => Effect::Idempotent,
        }
    }

    fn serial_key(&self, arguments: &Value, workspace: &Workspace) -> Option<String> {
        let path = safe_path::resolve(&workspace.workdir, path_in(arguments))?;
        Some(format!("file:{}", path.display()))
    }

    fn may_return_long_output(&self) -> bool {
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
    let bytes = blocking(move || SafePath::find(workspace, "AGENTS.md").ok()?.read().ok()?).await?;
    let text = text::decode(&bytes, Prefer::Western).filter(|it| !it.text.trim().is_empty())?.text;
    Some(format!("The work directory's AGENTS.md says:\n\n{}", clip(text.trim(), MAX_GUIDE_CHARS)))
}

fn path_in(arguments: &Value) -> &str {
    arguments["path"].as_str().filter(|path| !path.is_empty()).unwrap_or(".")
}
