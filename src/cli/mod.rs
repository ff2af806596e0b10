//! The `petasos` command: flags in, text out. The result goes to standard output, and all else to
//! standard error.

mod authoring;
mod backtest;
mod batch;
mod chat;
mod compare;
mod decisions;
mod doctor;
mod exit;
mod flags;
mod import;
mod live;
mod logging;
#[cfg(feature = "mcp")]
mod login;
mod memory;
mod metrics;
mod nats;
mod print;
#[cfg(unix)]
mod process;
mod progress;
mod questions;
mod run;
mod runs;
mod screen;
#[cfg(feature = "server")]
mod serve;
mod show;
mod signals;
mod test;
mod usage;
#[cfg(feature = "nats")]
mod worker;

use std::{process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::Exit;
use crate::{
    store::Sqlite,
    system::usual_home,
    tool,
    types::{Error, Result},
};

/// How long tasks that block a thread may delay the exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// Even with replies that take only 100 ms, these use a fifth of a core.
const ROWS_FOR_A_THREAD: usize = 64;

/// Runs teams of agents that survive crashes, run each side effect at most once, and keep to one
/// budget.
#[derive(Parser)]
#[command(name = "petasos", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: logging::LogArgs,
}

// Only the chosen command's flags are built. A doc comment on its `Args` would replace its summary.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a workflow
    Run(run::RunArgs),
    /// Ask a model, an agent or a `chat` workflow one thing
    Ask(run::AskArgs),
    /// Talk with a model, an agent or a `chat` workflow
    Chat(chat::ChatArgs),
    /// Continue a killed, interrupted, waiting, exhausted or failed run
    Resume(run::ResumeArgs),
    /// Run a workflow for each row of a table, or continue such a batch
    Batch(batch::BatchArgs),
    /// Set two batches side by side: their scores, and the rows that differ
    Compare(compare::CompareArgs),
    /// Try a workflow on its stored runs, with no effect, and report what would change
    Backtest(backtest::BacktestArgs),
    /// Run the rows that batches submit to a fleet
    #[cfg(feature = "nats")]
    Worker(worker::WorkerArgs),
    /// List the decisions, signals and times that runs wait for
    Pending(decisions::PendingArgs),
    /// Let a call or a step go ahead
    Approve(decisions::ApproveArgs),
    /// Refuse a call or a step, or decline to answer a question
    Reject(decisions::RejectArgs),
    /// Answer an agent's or a step's question
    Answer(decisions::AnswerArgs),
    /// Say whether an effect with an unknown outcome happened
    Resolve(decisions::ResolveArgs),
    /// Send a signal to the runs that wait for it, now or later
    Signal(decisions::SignalArgs),
    /// List runs, newest first
    Runs(runs::RunsArgs),
    /// Sum what runs have spent, pruned ones too
    Usage(usage::UsageArgs),
    /// Replay a run: every agent's reasoning, calls, results, tokens and errors
    Show(show::ShowArgs),
    /// Send a message to an agent whose conversation has not ended
    Tell(runs::TellArgs),
    /// End a run or one of its subagents for good, or cancel a batch's deferred requests
    Cancel(runs::CancelArgs),
    /// Delete old completed and cancelled runs
    Prune(runs::PruneArgs),
    /// List or delete what agents remember between runs
    Memory(memory::MemoryArgs),
    /// Serve workflows over HTTP, with a panel to watch and steer their runs
    #[cfg(feature = "server")]
    Serve(serve::ServeArgs),
    /// Offer workflows as MCP tools on standard input and output
    #[cfg(all(feature = "server", feature = "mcp"))]
    Mcp(serve::McpArgs),
    /// List every mistake in workflow files, with no key and no network
    Validate(authoring::ValidateArgs),
    /// Run scenarios that check what workflows do, or record a run as one
    Test(test::TestArgs),
    /// Draw a workflow's steps for Mermaid or Graphviz
    Graph(authoring::GraphArgs),
    /// Print the JSON Schema of a workflow, for editors
    Schema,
    /// Write a commented workflow to start from
    Init(authoring::InitArgs),
    /// Check that the home, the models, their keys and the MCP servers work
    Doctor(doctor::DoctorArgs),
    /// Sign in to an MCP server by OAuth
    #[cfg(feature = "mcp")]
    Login(login::LoginArgs),
    /// Turn Hermes Agent's configuration into a workflow, without its keys
    Import(import::ImportArgs),
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(code) = tool::serve_as_reader() {
        return code;
    }
    let cli = Cli::parse();
    let _logging = match cli.logs.install(usual_log_level(&cli.command)) {
        Ok(logging) => logging,
        Err(error) => return Exit::report(&error).into(),
    };
    let exit = match prepare(&cli.command).and_then(|()| runtime_for(&cli.command)) {
        Ok(tokio) => {
            let exit = tokio.block_on(dispatch(cli.command));
            tokio.shutdown_timeout(SHUTDOWN_TIMEOUT);
            exit
        }
        Err(why) => Err(Error::failed(format!("cannot start: {why}"))),
    };
    exit.unwrap_or_else(|error| Exit::report(&error)).into()
}

/// A server prints no run's outcome, so nothing else would tell of what goes wrong.
fn usual_log_level(command: &Command) -> Option<tracing::Level> {
    match command {
        #[cfg(feature = "server")]
        Command::Serve(_) => Some(tracing::Level::WARN),
        _ => None,
    }
}

fn prepare(command: &Command) -> std::io::Result<()> {
    use Command::{Cancel, Pending, Prune, Runs, Show};
    if matches!(command, Cancel(_) | Pending(_) | Prune(_) | Runs(_) | Show(_))
        && let Ok(home) = usual_home()
    {
        Sqlite::make_room(&home);
    }
    #[cfg(unix)]
    {
        process::allow_many_descriptors();
        // The line editor stops the process itself, and expects that to be immediate.
        if !matches!(command, Command::Chat(_)) {
            process::stop_between_commits()?;
        }
    }
    Ok(())
}

/// Threads with too little to do wake each other and steal tasks, which costs a fifth more CPU.
fn runtime_for(command: &Command) -> std::io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Command::Batch(args) = command
        && let Some(rows) = args.live_rows_at_once()
        && std::env::var_os("TOKIO_WORKER_THREADS").is_none()
    {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        builder.worker_threads(rows.div_ceil(ROWS_FOR_A_THREAD).min(cores));
    }
    builder.enable_all().build()
}

async fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Ask(args) => run::ask(args).await,
        Command::Chat(args) => chat::chat(args).await,
        Command::Resume(args) => run::resume(args).await,
        Command::Backtest(args) => backtest::backtest(args).await,
        Command::Batch(args) => batch::batch(args).await,
        Command::Compare(args) => compare::compare(args).await,
        #[cfg(feature = "nats")]
        Command::Worker(args) => worker::worker(args).await,
        Command::Pending(args) => decisions::pending(args).await,
        Command::Approve(args) => decisions::approve(args).await,
        Command::Reject(args) => decisions::reject(args).await,
        Command::Answer(args) => decisions::answer(args).await,
        Command::Resolve(args) => decisions::resolve(args).await,
        Command::Signal(args) => decisions::signal(args).await,
        Command::Usage(args) => usage::usage(args).await,
        Command::Runs(args) => runs::list(args).await,
        Command::Show(args) => show::show(args).await,
        Command::Tell(args) => runs::tell(args).await,
        Command::Cancel(args) => runs::cancel(args).await,
        Command::Prune(args) => runs::prune(args).await,
        Command::Memory(args) => memory::memory(args).await,
        #[cfg(feature = "server")]
        Command::Serve(args) => serve::serve(args).await,
        #[cfg(all(feature = "server", feature = "mcp"))]
        Command::Mcp(args) => serve::mcp(args).await,
        Command::Validate(args) => authoring::validate(args),
        Command::Test(args) => test::test(args).await,
        Command::Graph(args) => authoring::graph(args),
        Command::Schema => authoring::schema(),
        Command::Init(args) => authoring::init(args),
        Command::Doctor(args) => doctor::doctor(args).await,
        #[cfg(feature = "mcp")]
        Command::Login(args) => login::login(args).await,
        Command::Import(args) => import::import(args),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    // The generator panics on a write error such as a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "petasos", &mut script);
    print::piece(&String::from_utf8_lossy(&script)).map(|()| Exit::Completed)
}
