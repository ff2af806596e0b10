//! `serve` and `mcp`: workflows offered to other programs.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;

use super::{
    exit::Exit,
    flags::{BudgetArgs, duration},
    print,
    signals::Signals,
};
use crate::{
    api::Runtime,
    batch::CanaryFlag,
    server::{Access, Capacity, Catalog, Server, ServerLimits, TOKEN_VARIABLE},
    types::Result,
};

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    catalog_args: CatalogArgs,
    /// Where to listen; beyond loopback, PETASOS_TOKEN must be set
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8420")]
    listen: String,
    /// How many runs work at once
    #[arg(long, value_name = "N", default_value = "1024")]
    concurrency: NonZeroUsize,
    /// How many more are accepted, to wait for their turn; beyond that, the answer is 429
    #[arg(long, value_name = "N", default_value_t = 1024)]
    queue: usize,
    /// How long runs may go on after Ctrl-C or SIGTERM, before they are left for the next start
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    grace: Duration,
    /// Send this share of the runs to another workflow, such as `new.yaml=10`
    #[arg(long, value_name = "FILE=PERCENT")]
    canary: Option<CanaryFlag>,
}

#[cfg(feature = "mcp")]
#[derive(Args)]
pub struct McpArgs {
    #[command(flatten)]
    catalog_args: CatalogArgs,
}

#[derive(Args)]
struct CatalogArgs {
    /// The workflows, in YAML or JSON
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where commands run and file tools work [default: the current directory]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    #[command(flatten)]
    budget_args: BudgetArgs,
}

pub async fn serve(args: ServeArgs) -> Result<Exit> {
    let mut signals = Signals::listen()?;
    let access = Access::from_environment()?;
    let runtime = Runtime::new().await?;
    let mut catalog = args.catalog_args.load(&runtime)?;
    if let Some(canary) = &args.canary {
        catalog.add_canary(runtime.engine(), canary.load()?)?;
    }
    let names: Vec<&str> = catalog.workflows().map(|workflow| workflow.name()).collect();
    let (names, has_token) = (names.join(", "), access.has_token());
    let capacity = Capacity { working: args.concurrency.get(), queued: args.queue };
    let server =
        Server::start(runtime.engine().clone(), catalog, capacity, access, &args.listen).await?;
    server.announcements().for_each(print::note);
    let who =
        if has_token { format!("holders of {TOKEN_VARIABLE}") } else { "this machine".into() };
    print::note(format!("Serving {names} to {who}. The panel is at http://{}/", server.address()));
    let stop = async {
        let exit = signals.next().await;
        print::note("Stopping. Unfinished runs go on when the server is started again.");
        exit
    };
    Ok(server.run(stop, args.grace).await)
}

#[cfg(feature = "mcp")]
pub async fn mcp(args: McpArgs) -> Result<Exit> {
    let mut signals = Signals::listen()?;
    let runtime = Runtime::new().await?;
    let catalog = args.catalog_args.load(&runtime)?;
    let exit = tokio::select! {
        served = crate::server::mcp::serve(runtime.engine().clone(), catalog) => served.map(|()| Exit::Completed),
        // Runs before the service is dropped, which its calls would treat as a cancellation.
        signal = async { let signal = signals.next().await; runtime.shutdown().await; signal } => Ok(signal),
    };
    runtime.shutdown().await;
    exit
}

impl CatalogArgs {
    fn load(&self, runtime: &Runtime) -> Result<Catalog> {
        let (model_name, limits) = (self.budget_args.model.clone(), self.budget_args.limits());
        let server_limits = ServerLimits {
            workdir: self.workdir.clone(),
            model_name,
            model_price: self.budget_args.price,
            limits,
        };
        Catalog::load(runtime.engine(), &self.files, server_limits)
    }
}
