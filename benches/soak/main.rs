//! Mixed runs in one process, while a tenth of the requests fail and actors panic at random.
//!
//! `cargo bench --bench soak`, optionally with `-- RUNS`. It needs Linux. It fails if a run, an
//! update or an effect is lost, an effect is repeated, or a history is invalid, and it prints what
//! the process holds after each tenth of the runs.

#[path = "../../tests/it/support"]
#[expect(dead_code, clippy::unwrap_used, reason = "it is written for the tests")]
mod support {
    pub mod kit;
    pub mod provider;
}

mod gauges;
mod panics;
mod runs;
mod script;

use std::{
    io::{Write, stdout},
    process::Command,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use support::provider::Provider;

type Failure = Box<dyn std::error::Error + Send + Sync>;

const RUNS: u64 = 20_000;
const AS_CLIENT: &str = "--as-client";

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static FAULTS: AtomicU64 = AtomicU64::new(0);

fn main() -> Result<(), Failure> {
    let runs = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(RUNS);
    if std::env::args().any(|argument| argument == AS_CLIENT) {
        return runs::all(runs);
    }
    let provider = Provider::start(|request| {
        REQUESTS.fetch_add(1, Ordering::Relaxed);
        if fastrand::u8(..10) > 0 {
            return script::reply(request);
        }
        FAULTS.fetch_add(1, Ordering::Relaxed);
        script::fault(request)
    });
    // The runs have a process to themselves, so that its gauges show nothing of the provider.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut client = Command::new(std::env::current_exe()?)
        .args([AS_CLIENT, &runs.to_string()])
        .current_dir(&folder)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("PETASOS_HOME", folder.path().join("home"))
        .env("URL", provider.url())
        .spawn()?;
    while client.try_wait()?.is_none() {
        provider.forget_requests();
        std::thread::sleep(Duration::from_millis(200));
    }
    let [requests, faults] = [&REQUESTS, &FAULTS].map(|count| count.load(Ordering::Relaxed));
    writeln!(stdout(), "{requests} requests, of which {faults} were given a fault")?;
    if client.wait()?.success() { Ok(()) } else { Err("the soak failed".into()) }
}
