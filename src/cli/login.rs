//! `login`: signing in to an MCP server. The browser brings the answer to a port on loopback.

use std::{
    io::IsTerminal,
    net::Ipv4Addr,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use axum::{Router, extract::RawQuery, http::StatusCode, routing::get};
use clap::Args;
use tokio::{net::TcpListener, sync::mpsc};

use super::{exit::Exit, print, signals::Signals};
use crate::{
    api::Runtime,
    tool::{Login, OAuthClient},
    types::{Error, Result},
    workflow::{self, McpServerDef, suggest::advice},
};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);
/// For the browser to get its page.
const LAST_PAGE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct LoginArgs {
    /// A name under `mcp_servers`
    server: String,
    /// The workflow that has the server
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// A client that you registered yourself. Its secret, if any, is in PETASOS_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// A scope to ask for [default: those that the server names]
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// The port of the redirect URI, http://127.0.0.1:PORT/callback [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

pub async fn login(args: LoginArgs) -> Result<Exit> {
    let mut signals = Signals::listen()?;
    tokio::select! {
        signed_in = sign_in(args) => signed_in.map(|()| Exit::Completed),
        exit = signals.next() => Ok(exit),
    }
}

async fn sign_in(args: LoginArgs) -> Result<()> {
    let (server, runtime) = (server_in(&args)?, Runtime::new().await?);
    let LoginArgs { server: name, client_id: id, scopes, port, .. } = args;
    let failed =
        |why: String| Error::failed(print::escaped(&format!("the MCP server `{name}` {why}")));
    let cannot_listen = |why| Error::failed(format!("cannot listen for the browser: {why}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await;
    let listener = listener.map_err(cannot_listen)?;
    let redirect_uri = format!("http://{}/callback", listener.local_addr().map_err(cannot_listen)?);
    let secret = std::env::var("PETASOS_CLIENT_SECRET").ok().filter(|it| !it.is_empty());
    let client = OAuthClient { id, secret, scopes, redirect_uri };
    let login = Login::begin(&server.transport, client, runtime.home()).await.map_err(failed)?;
    print::note(format!("To sign in to `{name}`, open this in a browser:\n\n{}\n", login.page));
    open_browser(login.page.as_str());
    answer(login, listener).await.map_err(failed)?;
    print::result(format!("Signed in to `{name}`."))
}

fn server_in(LoginArgs { server, file, .. }: &LoginArgs) -> Result<McpServerDef> {
    let definition = workflow::load(file, &[])?;
    let servers = || definition.with_used().into_iter().flat_map(|it| &it.mcp_servers);
    let (_, found) = servers().find(|(name, _)| *name == server).ok_or_else(|| {
        let advice = advice(server, servers().map(|(name, _)| name.as_str()));
        Error::invalid(format!("{} has no MCP server `{server}`: {advice}", file.display()))
    })?;
    found.expand(&|name| std::env::var(name).ok())
}

/// Waits for the browser to come back, and finishes the sign-in with what it brings.
async fn answer(login: Login, listener: TcpListener) -> Result<(), String> {
    let (login, (ended, mut ending)) = (Arc::new(login), mpsc::unbounded_channel());
    let callback = |RawQuery(query): RawQuery| async move {
        let query = query.unwrap_or_default();
        if !login.is_answered_by(&query) {
            return (StatusCode::BAD_REQUEST, "This belongs to another sign-in.");
        }
        // In a task of its own, so that closing the tab does not stop it.
        let finishing = tokio::spawn(async move {
            let outcome = login.finish(&query).await;
            ended.send(outcome.clone()).is_ok() && outcome.is_ok()
        });
        match finishing.await {
            Ok(true) => (StatusCode::OK, "Petasos is signed in. You can close this page."),
            _ => (StatusCode::BAD_REQUEST, "The sign-in failed. The terminal says why."),
        }
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let pages = axum::serve(listener, Router::new().route("/callback", get(callback)));
    let serving =
        tokio::spawn(pages.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
    let outcome = tokio::time::timeout(SIGN_IN_TIMEOUT, ending.recv()).await.ok().flatten();
    drop(stop);
    let _ = tokio::time::timeout(LAST_PAGE, serving).await;
    outcome.unwrap_or_else(|| Err("was not signed in to within ten minutes".into()))
}

/// The address is printed too, so a failure here does not matter.
fn open_browser(page: &str) {
    let usual: &[&str] = match std::env::consts::OS {
        "macos" => &["open"],
        "windows" => &["rundll32", "url.dll,FileProtocolHandler"],
        _ => &["xdg-open"],
    };
    let chosen = std::env::var("BROWSER").ok();
    let words = match &chosen {
        Some(browser) => browser.split_whitespace().filter(|word| *word != "%s").collect(),
        None if std::io::stderr().is_terminal() => usual.to_vec(),
        None => Vec::new(),
    };
    if let Some((program, arguments)) = words.split_first() {
        let mut browser = Command::new(program);
        browser.args(arguments).arg(page);
        let _ = browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
