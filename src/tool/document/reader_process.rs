//! The process in which the `petasos` command reads a document.
//!
//! A file can make a reader overflow its stack, which aborts the process, or never finish. So the
//! command starts itself again for each one. A program that uses the library cannot be started so.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::{ExitCode, Stdio},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use tokio::process::Command;

use super::Document;
use crate::tool::process::platform::lead_a_group;

const ARGUMENT: &str = "--read-document";
const TIME_LIMIT: Duration = Duration::from_secs(120);
/// Exit codes. With the first, the output is the reason.
const REFUSED: u8 = 3;
const TIMED_OUT: u8 = 4;

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Reads a document and gives the exit code, if this process was started for that. Otherwise lets
/// it start such processes.
pub fn serve_as_reader() -> Option<ExitCode> {
    if std::env::args_os().nth(1).is_none_or(|first| first != ARGUMENT) {
        IS_AVAILABLE.store(true, Ordering::Relaxed);
        return None;
    }
    Some(answer().unwrap_or(ExitCode::FAILURE))
}

fn answer() -> io::Result<ExitCode> {
    let mut content = Vec::new();
    io::stdin().read_to_end(&mut content)?;
    let document = Document::of(&content).ok_or(io::ErrorKind::InvalidData)?;
    let (output, code) = match in_time(|| document.text_in_this_process(&content)) {
        Ok(text) => (text, 0),
        Err(why) => (why, REFUSED),
    };
    let mut stdout = io::stdout();
    stdout.write_all(output.as_bytes())?;
    stdout.flush().map(|()| code.into())
}

/// The reader keeps its own time, since its parent may be killed. The pipes are not timed, since
/// its parent may be stopped.
fn in_time<T>(read: impl FnOnce() -> T) -> T {
    let (_reading, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
            std::process::exit(TIMED_OUT.into());
        }
    });
    read()
}

/// `None` in a program that is not the command.
pub fn text(document: Document, content: &[u8]) -> Option<Result<String, String>> {
    let text = IS_AVAILABLE.load(Ordering::Relaxed).then(|| ask_reader(document, content))?;
    Some(text.unwrap_or_else(|why| Err(format!("its reader cannot be run: {why}"))))
}

fn ask_reader(document: Document, content: &[u8]) -> io::Result<Result<String, String>> {
    let mut command = Command::new(program()?);
    command.arg(ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    // Ctrl-C lets calls finish, and so must not reach it.
    lead_a_group(&mut command);
    let mut reader = command.into_std().spawn()?;
    // If it dies meanwhile, its status says so.
    let _ = reader.stdin.take().map(|mut input| input.write_all(content));
    let ended = reader.wait_with_output()?;
    let output = String::from_utf8_lossy(&ended.stdout).into_owned();
    Ok(match ended.status.code().and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(output),
        Some(REFUSED) => Err(output),
        Some(TIMED_OUT) => {
            Err(format!("it is {document} that takes over {} s to read", TIME_LIMIT.as_secs()))
        }
        _ => Err(format!(
            "it is {document} that may be damaged: its reader ended with {}",
            ended.status
        )),
    })
}

/// On Linux, by a path that still works once an upgrade has replaced the file.
fn program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
