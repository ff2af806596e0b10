//! A checked workflow, ready to run.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::{Job, Shared, Tool, job::Subject, teams::Teams};
use crate::{
    team::{Cast, Needs, Team},
    types::Result,
    workflow::{self, Definition, Snapshot},
};

/// A workflow that has been read and has passed every check. Clones are cheap.
///
/// ```
/// # #[tokio::main] async fn main() -> petasos::Result<()> {
/// # let home = tempfile::tempdir().unwrap();
/// # let model = petasos::testing::replies(["Bonjour"]);
/// # let runtime = petasos::Runtime::builder().home(home.path()).model(model).build().await?;
/// let workflow = petasos::Workflow::parse(
///     r#"
///     inputs: {word: string}
///     steps:
///       french: {prompt: "Translate into French: {{ inputs.word }}"}
///     "#,
/// )?;
/// let outcome = runtime.run(workflow.job().input("word", "Hello")).await?;
/// assert_eq!(outcome.text(), "Bonjour");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Workflow(Arc<Loaded>);

struct Loaded {
    definition: Arc<Definition>,
    tools: Vec<Tool>,
    /// With its digest.
    snapshot: OnceLock<(Snapshot, String)>,
    teams: Teams,
}

impl Workflow {
    /// Reads a file. The error lists every mistake, each with its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, [])
    }

    /// Reads a file whose agents may list `tools` by name. Such a tool replaces a built-in or a
    /// declared one of its name, and the file's `tools` can tune it.
    pub fn load_with(
        path: impl AsRef<Path>,
        tools: impl IntoIterator<Item = Tool>,
    ) -> Result<Self> {
        Self::read(tools, |names| workflow::load(path.as_ref(), names))
    }

    /// Reads YAML or JSON. Its paths are relative to the current directory.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, [])
    }

    /// Like [`Workflow::parse`], with tools as in [`Workflow::load_with`].
    pub fn parse_with(text: &str, tools: impl IntoIterator<Item = Tool>) -> Result<Self> {
        Self::read(tools, |names| workflow::parse(text, "workflow", names))
    }

    /// Its `name`, or else its file's stem.
    pub fn name(&self) -> &str {
        &self.0.definition.name
    }

    /// Its `description`.
    pub fn description(&self) -> Option<&str> {
        self.0.definition.description.as_deref()
    }

    /// The JSON Schema of its inputs.
    pub fn input_schema(&self) -> &Value {
        self.0.definition.inputs.schema()
    }

    /// A job that runs its steps.
    pub fn job(&self) -> Job {
        Job::of(Subject::Steps(self.clone()))
    }

    /// A job in which one of its agents works on `prompt`, and no step runs.
    pub fn ask(&self, agent: impl Into<String>, prompt: impl Into<String>) -> Job {
        Job::of(Subject::Ask {
            workflow: self.clone(),
            agent: Some(agent.into()),
            prompt: prompt.into(),
        })
    }

    pub(crate) fn read(
        tools: impl IntoIterator<Item = Tool>,
        read: impl FnOnce(&[String]) -> Result<Arc<Definition>>,
    ) -> Result<Self> {
        let tools: Vec<Tool> = tools.into_iter().collect();
        let definition = read(&tools.iter().map(|tool| tool.name().into()).collect::<Vec<_>>())?;
        Ok(Self(Arc::new(Loaded {
            definition,
            tools,
            snapshot: OnceLock::new(),
            teams: Teams::default(),
        })))
    }

    pub(crate) fn definition(&self) -> &Arc<Definition> {
        &self.0.definition
    }

    pub(crate) fn snapshot(&self) -> &(Snapshot, String) {
        self.0.snapshot.get_or_init(|| {
            let snapshot = self.0.definition.snapshot();
            let digest = snapshot.digest();
            (snapshot, digest)
        })
    }

    pub(super) fn tools(&self) -> &[Tool] {
        &self.0.tools
    }

    pub(super) fn team(
        &self,
        runtime: &Arc<Shared>,
        needs: Needs,
        model_name: Option<&str>,
    ) -> Result<Arc<Team>> {
        self.0.teams.get(runtime, needs, model_name, || {
            let tools = self.0.tools.iter().cloned().map(Tool::into_inner).collect();
            Ok((self.0.definition.clone(), Cast { tools, ..Cast::default() }))
        })
    }
}
