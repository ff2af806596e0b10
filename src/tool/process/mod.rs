//! Child processes: what they inherit, how their output is read, and how they end.
//!
//! Every child leads a process group (on Windows, a Job Object), which ends when its [`Group`] is dropped.

mod capture;
pub mod platform;
mod record;
mod screen;
mod survivors;

use std::{
    ffi::OsStr,
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStderr, ChildStdout, Command},
};

pub use capture::Capture;
pub use record::{ProcessRecord, RunProcesses};
pub use screen::as_shown;

use super::{Workspace, paths::with_home};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How long output is still read after a process has ended, if another one holds its pipes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
const OWN_TOKENS: [&str; 6] = [
    "PETASOS_CLIENT_SECRET",
    "PETASOS_SEARCH_KEY",
    "PETASOS_TOKEN",
    "PETASOS_APPROVER_TOKEN",
    "PETASOS_NATS_PASSWORD",
    "PETASOS_NATS_TOKEN",
];
/// A shorter key is a placeholder such as `ollama`, which may well be a part of `PATH`.
const MIN_DISTINCT_KEY_BYTES: usize = 16;

/// A command that runs in the work directory, with piped streams and none of our secrets.
pub fn command(program: &str, workspace: &Workspace) -> Command {
    // Platforms differ on which directory a relative program is relative to.
    let is_path = Path::new(program).components().nth(1).is_some();
    let mut command = Command::new(match is_path {
        true => workspace.workdir.join(with_home(program)),
        false => platform::script_named(program).unwrap_or_else(|| program.into()),
    });
    command.current_dir(&workspace.workdir).env("PWD", &workspace.workdir);
    if let Some(folder) = workspace.copy().and_then(Path::parent) {
        // The home may lie in the user's repository, which Git would find by looking upward.
        command.env("GIT_CEILING_DIRECTORIES", folder);
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for (name, value) in std::env::vars_os() {
        if is_hidden(&name, &value, workspace) {
            command.env_remove(name);
        }
    }
    platform::lead_a_group(&mut command);
    command
}

/// A process and all that it started. Dropping it ends them.
pub struct Group(Option<platform::Members>);

impl Group {
    pub fn of(leader: &Child) -> Self {
        Self(platform::Members::of(leader))
    }

    pub fn end(&mut self) {
        if let Some(members) = self.0.take() {
            members.kill();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}

/// A process that was started from [`command`], and what it has written so far.
pub struct Process {
    pub group: Group,
    pub stdout: Capture,
    pub stderr: Capture,
    child: Child,
    pipes: (Option<ChildStdout>, Option<ChildStderr>),
}

impl Process {
    pub fn new(mut child: Child) -> Self {
        let capture = || Capture::new(MAX_OUTPUT_BYTES);
        let pipes = (child.stdout.take(), child.stderr.take());
        Self { group: Group::of(&child), stdout: capture(), stderr: capture(), child, pipes }
    }

    /// Feeds the process and reads its output until it ends, whatever it left in the background.
    pub async fn finish(&mut self, input: &[u8]) -> io::Result<ExitStatus> {
        let Self { child, stdout, stderr, pipes: (out, err), .. } = self;
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(input).await;
            }
        };
        let mut streams = std::pin::pin!(async {
            tokio::join!(feed, stdout.read(out.as_mut()), stderr.read(err.as_mut()))
        });
        tokio::select! {
            _ = &mut streams => child.wait().await,
            status = child.wait() => {
                let _ = tokio::time::timeout(DRAIN_TIMEOUT, streams).await;
                status
            }
        }
    }

    /// Lets whatever is left of the group live on. What it prints is read and dropped, since
    /// writing to a closed pipe would kill it.
    pub fn release(&mut self, record: &ProcessRecord) {
        if self.group.0.take().is_some_and(platform::Members::release) {
            record.release();
        } else {
            record.remove();
        }
        let (out, err) = std::mem::take(&mut self.pipes);
        tokio::spawn(async {
            let (mut dropped_out, mut dropped_err) = (Capture::new(0), Capture::new(0));
            tokio::join!(dropped_out.read(out), dropped_err.read(err));
        });
    }
}

/// How a process ended, as the rest of a sentence about it.
pub fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("ended with exit status {code}"),
        None => format!("was ended by {status}"),
    }
}

fn is_hidden(name: &OsStr, value: &OsStr, workspace: &Workspace) -> bool {
    let (keys, value) = (workspace.keys.all(), value.to_string_lossy());
    let names = keys.iter().flat_map(|keys| &keys.variables).map(String::as_str);
    names.chain(OWN_TOKENS).any(|hidden| name == hidden)
        || keys.iter().flat_map(|keys| &keys.secrets).any(|key| holds_key(&value, key.expose()))
}

fn holds_key(value: &str, key: &str) -> bool {
    if key.len() >= MIN_DISTINCT_KEY_BYTES {
        value.contains(key)
    } else {
        !key.is_empty() && value.split([',', ' ', '\n']).any(|word| word == key)
    }
}

#[cfg(test)]
mod tests {
    use super::holds_key;

    #[test]
    fn a_placeholder_key_does_not_hide_the_path() {
        assert!(!holds_key("/opt/ollama/bin:/usr/bin", "ollama"));
        assert!(holds_key("Bearer short-key", "short-key"));
        assert!(holds_key("https://u:sk-0123456789abcdef@host", "sk-0123456789abcdef"));
    }
}
