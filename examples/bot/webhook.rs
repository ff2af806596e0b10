//! One message in, one reply out. A failure that may pass is a 503, which makes a platform deliver
//! the message again; that is safe, because the message's id is the run's idempotency key.

use std::{
    error::Error,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::customers::Customers;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// The run goes on after this, and the next delivery finds it.
const PATIENCE: Duration = Duration::from_secs(120);

type Failure = Box<dyn Error + Send + Sync>;

pub struct Settings {
    /// What the platform sends as `x-bot-secret`. Without it, anyone could be any customer.
    pub secret: String,
    /// Where `petasos serve` listens, and its token.
    pub server: String,
    pub token: Option<String>,
    pub customers: PathBuf,
}

struct Bot {
    settings: Settings,
    customers: Customers,
    http: Client,
}

#[derive(Deserialize)]
struct Message {
    message_id: String,
    user_id: String,
    text: String,
}

#[derive(Serialize)]
struct Reply {
    text: String,
}

#[derive(Deserialize)]
struct Run {
    run_id: String,
    status: String,
    output: Option<String>,
}

pub fn routes(settings: Settings) -> reqwest::Result<Router> {
    #[expect(deprecated, reason = "ring is the provider that Petasos is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (customers, http) =
        (Customers::new(settings.customers.clone()), Client::builder().no_proxy().build()?);
    Ok(Router::new().route("/webhook", post(receive)).with_state(Arc::new(Bot {
        settings,
        customers,
        http,
    })))
}

async fn receive(
    State(bot): State<Arc<Bot>>,
    headers: HeaderMap,
    Json(message): Json<Message>,
) -> Result<Json<Reply>, (StatusCode, String)> {
    // Digests, so that the time the comparison takes says nothing about the secret.
    if headers.get("x-bot-secret").map(Sha256::digest) != Some(Sha256::digest(&bot.settings.secret))
    {
        return Err((StatusCode::UNAUTHORIZED, "x-bot-secret is wrong".into()));
    }
    let answer = tokio::time::timeout(PATIENCE, bot.answer(message)).await;
    match answer.unwrap_or_else(|late| Err(late.into())) {
        Ok(text) => Ok(Json(Reply { text })),
        Err(why) => Err((status_of(&why), why.to_string())),
    }
}

fn status_of(failure: &Failure) -> StatusCode {
    match failure.downcast_ref().and_then(reqwest::Error::status) {
        // The message is bad, or another one had its id.
        Some(status @ (StatusCode::BAD_REQUEST | StatusCode::CONFLICT)) => status,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl Bot {
    async fn answer(&self, message: Message) -> Result<String, Failure> {
        let Some(customer) = self.customers.id_of(&message.user_id, Instant::now()).await? else {
            return Ok("Please link your shop account first.".into());
        };
        let Some(order) = self.customers.order_meant(&customer, &message.text).await? else {
            return Ok("I cannot find an order of yours.".into());
        };
        let runs = format!("{}/v1/runs", self.settings.server.trim_end_matches('/'));
        let start = self
            .http
            .post(&runs)
            // Some platforms number each chat's messages from 1.
            .header("idempotency-key", format!("bot/{}/{}", message.user_id, message.message_id))
            .json(&json!({
                "workflow": "support",
                "session": format!("customer/{customer}"),
                "inputs": {"order": order, "message": message.text},
            }));
        let mut run = self.send(start).await?;
        while run.status == "running" {
            tokio::time::sleep(LOOK_EVERY).await;
            run = self.send(self.http.get(format!("{runs}/{}", run.run_id))).await?;
        }
        // A failed run's output is the workflow's `on_failure`.
        Ok(run.output.unwrap_or("A colleague has to look at this, and will write to you.".into()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Run, Failure> {
        let request = self.settings.token.iter().fold(request, RequestBuilder::bearer_auth);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }
}
