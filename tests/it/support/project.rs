//! A work directory and a home of its own, in which to use the command or the library as a user.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use petasos::{Model, Runtime};
use serde_json::Value;
use tempfile::TempDir;

/// Generous, because it only ever runs out in a test that fails.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Project {
    root: TempDir,
    processes: AtomicU32,
}

/// A running command. It is killed when dropped.
pub struct Process {
    child: Child,
    out: PathBuf,
    err: PathBuf,
}

#[derive(Debug)]
pub struct Ended {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Project {
    pub fn new() -> Self {
        let project = Self { root: TempDir::new().unwrap(), processes: AtomicU32::new(0) };
        fs::create_dir(project.dir()).unwrap();
        project
    }

    pub fn dir(&self) -> PathBuf {
        self.root.path().join("work")
    }

    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// Writes a file in the work directory, and returns its name.
    pub fn write<'a>(&self, name: &'a str, content: impl AsRef<[u8]>) -> &'a str {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        name
    }

    /// The lines of a file in the work directory; none if it is absent.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.dir().join(name))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    pub async fn runtime(&self) -> Runtime {
        Runtime::builder().home(self.home()).build().await.unwrap()
    }

    /// A runtime whose default model is `model`.
    pub async fn runtime_with(&self, model: Model) -> Runtime {
        Runtime::builder().home(self.home()).model(model).build().await.unwrap()
    }

    /// The home's database.
    pub fn store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home().join("petasos.db")).unwrap()
    }

    /// The command, inheriting nothing but `PATH`, so that no key of the machine can be used.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_petasos"));
        command.args(args);
        command
    }

    /// Any program, set up as [`Self::command`] is.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.dir());
        command.env("HOME", self.root.path()).env("PETASOS_HOME", self.home()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        let number = self.processes.fetch_add(1, Ordering::Relaxed);
        let [out, err] =
            ["out", "err"].map(|stream| self.root.path().join(format!("{number}.{stream}")));
        let child = command
            .stdout(File::create(&out).unwrap())
            .stderr(File::create(&err).unwrap())
            .spawn()
            .unwrap();
        Process { child, out, err }
    }

    pub fn start(&self, args: &[&str]) -> Process {
        self.spawn(&mut self.command(args))
    }

    pub fn petasos(&self, args: &[&str]) -> Ended {
        self.start(args).wait()
    }
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// What it has printed on standard error so far.
    pub fn err(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.err).unwrap()).into()
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Ended {
        self.child.kill().unwrap();
        self.wait()
    }

    pub fn wait(mut self) -> Ended {
        wait_for(|| self.has_ended());
        let (out, err) = (fs::read_to_string(&self.out).unwrap(), self.err());
        assert!(!err.contains("panicked at"), "{err}");
        Ended { code: self.child.wait().unwrap().code(), out, err }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|why| panic!("{why}: {self:?}"))
    }
}

#[track_caller]
pub fn wait_for(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Like [`wait_for`], in an async test.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Time limits in seconds, for work that must get to some point before its limit passes. A test
/// takes the next only if a slow machine kept the work from getting there.
pub const GROWING_LIMITS: [u64; 3] = [1, 10, 50];

/// Gives `attempt` each of [`GROWING_LIMITS`], as a workflow writes it, until it gives a result.
#[track_caller]
pub fn in_time<T>(mut attempt: impl FnMut(&str) -> Option<T>) -> T {
    let found = GROWING_LIMITS.iter().find_map(|seconds| attempt(&format!("{seconds}s")));
    found.expect("the work never began in time")
}

/// Whether the process with this id runs. One that has ended and awaits its parent does not.
pub fn is_alive(pid: &str) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => !stat.rsplit(") ").next().unwrap().starts_with('Z'),
        Err(_) => Command::new("sh")
            .args(["-c", "kill -0 $0 2>/dev/null", pid])
            .status()
            .unwrap()
            .success(),
    }
}
