//! `terminal`: a shell command that the model wrote.
//!
//! It needs approval by default, can write only where it was allowed to (on Linux), and its
//! process group ends with the call.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    CallContext, DEFAULT_TIMEOUT, Failure, Tool, Workspace, blocking, command, parse,
    process::{self, Process, platform},
    spec,
};
use crate::{
    types::{CallResult, ToolSpec, clip},
    workflow::{EnvBlock, ToolDef},
};

const UNCONFINED: &str =
    "This system cannot confine the command: it can write wherever you can write.";
const DENIAL_HINT: &str = "[The terminal can write only in the work directory and $TMPDIR. If the \
    command must write elsewhere, that path has to exist and be listed under \
    `tools: {terminal: {writable: [...]}}` in the workflow.]";

pub struct Terminal {
    spec: ToolSpec,
    env: Option<EnvBlock>,
    writable: Vec<PathBuf>,
    timeout: Duration,
}

#[derive(Deserialize)]
struct Script {
    command: String,
}

impl Terminal {
    pub fn new(def: &ToolDef, env: Option<EnvBlock>) -> Self {
        if !platform::can_confine() {
            tracing::warn!("the terminal tool cannot be confined on this system");
        }
        let description = "Run a shell command in the work directory and get its output. Each call \
            is a new shell with no input, and whatever it leaves in the background is ended.";
        let fields = json!({"command": {"type": "string"}});
        Self {
            spec: spec("terminal", description, fields, &["command"]),
            env,
            writable: def.writable.clone(),
            timeout: def.timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }

    async fn run(&self, arguments: &Value, context: &CallContext) -> Result<CallResult, Failure> {
        let Script { command: script } = parse(arguments)?;
        let cannot_start = |why| Failure::refused(format!("cannot start the command: {why}"));
        let scratch =
            tempfile::Builder::new().prefix("petasos-").tempdir().map_err(cannot_start)?;
        let mut shell = process::command(platform::terminal_shell(), &context.workspace);
        platform::add_script(&mut shell, &script);
        shell.envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, scratch.path())));
        let variables = context.variables.clone().with("args", arguments);
        command::set_variables(&mut shell, self.env.as_ref(), &variables, context)?;

        let writable = self.writable_paths(&context.workspace.workdir, scratch.path());
        let child = platform::spawn_confined(&mut shell, &writable).map_err(cannot_start)?;
        let mut process = Process::new(child);
        let ending = tokio::time::timeout(self.timeout, process.finish(&[])).await;
        process.group.end();
        blocking(move || drop(scratch)).await;

        let output = transcript(&process);
        let ending = match ending {
            Ok(Ok(status)) if status.success() && output.is_empty() => {
                return Ok(CallResult::ok("[exit status 0, no output]"));
            }
            Ok(Ok(status)) if status.success() => return Ok(CallResult::ok(output)),
            Ok(Ok(status)) => process::describe(status),
            Ok(Err(why)) => format!("was lost: {why}"),
            Err(_) => format!("timed out after {:?} and was ended", self.timeout),
        };
        Err(Failure::failed(format!("`{}` {ending}\n{output}", clip(&script, 200)).trim_end()))
    }

    fn writable_paths(&self, workdir: &Path, scratch: &Path) -> Vec<PathBuf> {
        let resolve = |path: &PathBuf| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => workdir.join(path),
        };
        self.writable.iter().map(resolve).chain([workdir.into(), scratch.into()]).collect()
    }
}

impl Tool for Terminal {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn lane(&self, _: &Value, _: &Workspace) -> Option<String> {
        Some("terminal".into())
    }

    /// It times itself, so that a command that hangs still shows what it had printed.
    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn needs_approval(&self) -> bool {
        true
    }

    fn approval_caveat(&self) -> Option<&str> {
        (!platform::can_confine()).then_some(UNCONFINED)
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(self.run(arguments, context))
    }
}

fn transcript(process: &Process) -> String {
    let (stdout, stderr) = (process.stdout.text(), process.stderr.text());
    let denied = |output: &str| output.contains("Permission denied") || output.contains("EACCES");
    let hint = platform::can_confine() && (denied(&stderr) || denied(&stdout));
    let parts = [stdout.trim_end(), stderr.trim_end(), if hint { DENIAL_HINT } else { "" }];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
