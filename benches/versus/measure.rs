//! Running one client against the mock, and what it cost.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::Ordering,
};

use crate::{
    client::Failure,
    mock::{CALLS, Mock, Script},
    proc::cpu_seconds_of_children,
};

pub struct Client {
    pub program: PathBuf,
    pub arguments: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub script: Script,
    pub conversations: usize,
    pub at_once: usize,
    /// How many processes do this, one after another, in one home.
    pub processes: usize,
}

#[derive(Clone, Copy)]
pub struct Cost {
    /// User and system time of all the processes.
    pub cpu_ms: f64,
    pub calls: f64,
    /// Zero if the client does not say.
    pub peak_kib: f64,
    pub stored_bytes: f64,
}

impl Client {
    pub fn measure(&self, mock: &Mock, workload: Workload) -> Result<Cost, Failure> {
        let Workload { script, conversations, at_once, processes } = workload;
        // Under `target`, because `/tmp` is often in memory, where a sync is free.
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut command = Command::new(&self.program);
        command.args(self.arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.env_clear().env("PETASOS_HOME", home.path()).env("URL", mock.url(script));
        command.env("CONVERSATIONS", conversations.to_string()).env("AT_ONCE", at_once.to_string());
        let (cpu_before, calls_before) = (cpu_seconds_of_children(), CALLS.load(Ordering::Relaxed));
        let mut peak_kib = 0.0;
        for _ in 0..processes {
            let ended = command.stderr(Stdio::inherit()).output()?;
            if !ended.status.success() {
                return Err(format!("{} failed", self.program.display()).into());
            }
            peak_kib = String::from_utf8(ended.stdout)?.trim().parse().unwrap_or(0.0);
        }
        let calls = CALLS.load(Ordering::Relaxed) - calls_before;
        let expected = (processes * conversations * (script.tool_turns + 1)) as u64;
        if calls != expected {
            return Err(
                format!("{} made {calls} calls of {expected}", self.program.display()).into()
            );
        }
        let cpu_ms = (cpu_seconds_of_children() - cpu_before) * 1000.0;
        Ok(Cost { cpu_ms, calls: calls as f64, peak_kib, stored_bytes: bytes_in(home.path())? })
    }
}

fn bytes_in(folder: &Path) -> Result<f64, Failure> {
    let mut bytes = 0;
    for file in fs::read_dir(folder)? {
        bytes += Some(file?.metadata()?).filter(fs::Metadata::is_file).map_or(0, |it| it.len());
    }
    Ok(bytes as f64)
}
