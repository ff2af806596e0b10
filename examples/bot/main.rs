//! A support bot: the webhook that a chat platform calls, in front of `workflows/support.yaml`.
//!
//! ```sh
//! petasos serve workflows/support.yaml &
//! BOT_SECRET=hush cargo run --example bot &
//! curl localhost:8421/webhook -H 'x-bot-secret: hush' \
//!     --json '{"message_id": "m1", "user_id": "U100", "text": "My mug arrived in pieces."}'
//! ```
//!
//! The bot keeps nothing that it cannot lose. The server has the histories, and knows which
//! messages it has seen.

#![allow(clippy::print_stderr, reason = "a program, which says where it listens")]

mod customers;
mod webhook;

use std::{env, error::Error};

use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let setting = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let settings = webhook::Settings {
        secret: setting("BOT_SECRET")
            .ok_or("set BOT_SECRET to the secret that the platform sends")?,
        server: setting("PETASOS_URL").unwrap_or("http://127.0.0.1:8420".into()),
        token: setting("PETASOS_TOKEN"),
        customers: setting("BOT_CUSTOMERS").unwrap_or("examples/bot/customers.json".into()).into(),
    };
    let listener =
        TcpListener::bind(setting("BOT_LISTEN").unwrap_or("127.0.0.1:8421".into())).await?;
    eprintln!("The webhook is at http://{}/webhook", listener.local_addr()?);
    Ok(axum::serve(listener, webhook::routes(settings)?).await?)
}
