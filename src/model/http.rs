//! One HTTP exchange with a model's server: send, read as it arrives, classify what went wrong.

use std::{
    borrow::Cow,
    pin::{Pin, pin},
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{
    Method, Response, StatusCode,
    header::{CONTENT_TYPE, LOCATION},
};
use http_body_util::BodyExt;
use reqwest::{Body, Client, redirect::Policy};
use tokio::time::{Sleep, sleep, timeout};
use url::Url;

use super::{
    OnDelta, buffer::Buffer, direct::DirectClient, endpoint::Endpoint, handle::Classifier,
    http_client_builder, inspect::Recording, keys::Key, root_cause,
};
use crate::{
    types::{Error, Prompt, Quota, Reply, Result},
    wire::{self, DecodeError, Decoder, Dialect, ErrorResponse, Fault, FaultClass},
};

const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_REDIRECTS: usize = 5;
/// How long the end of a body is awaited after its last event, to keep the connection.
const LINGER: Duration = Duration::from_millis(200);
const PAUSED: &str = "it paused in the work of its own tools (`pause_turn`), which cannot be taken \
                      up again; give those tools in `extra_body` a lower `max_uses`";

pub struct HttpAttempt<'a> {
    pub endpoint: &'a Endpoint,
    pub key: Option<&'a Key>,
    pub dialect: Dialect,
    pub classifier: Option<&'a Classifier>,
    pub idle_timeout: Duration,
    /// Set when the response's headers arrive.
    pub quota: Option<(Quota, Instant)>,
    /// Set if the server sent an error.
    pub error: Option<ErrorResponse>,
    /// Only for a model that is inspected.
    pub recording: Option<Box<Recording>>,
}

struct Redirect {
    to: Url,
    /// Otherwise the server may have taken the request, and only its reply is to be fetched.
    keeps_body: bool,
}

impl<'a> HttpAttempt<'a> {
    pub async fn run(&mut self, prompt: Prompt<'_>, on_delta: OnDelta<'_>) -> Result<Reply, Fault> {
        // Moving one timer is far cheaper than setting a new one for each piece of a stream.
        let mut silence = pin!(sleep(self.idle_timeout));
        let response = match self.post_directly(prompt, silence.as_mut()).await? {
            Some(response) => match self.redirect_in(&response) {
                None => response,
                redirect => Box::pin(self.post(prompt, redirect, silence.as_mut())).await?,
            },
            None => Box::pin(self.post(prompt, None, silence.as_mut())).await?,
        };
        self.record(|it| it.response(&response));
        let header = |name| response.headers().get(name)?.to_str().ok();
        self.quota = Some((wire::read_quota(header, SystemTime::now()), Instant::now()));
        if response.status().is_success() {
            self.read_reply(response.into_body(), silence, on_delta).await
        } else {
            Err(Box::pin(self.read_error(response)).await)
        }
    }

    /// `None` if the request is left to [`Self::post`].
    async fn post_directly(
        &mut self,
        prompt: Prompt<'_>,
        silence: Pin<&mut Sleep>,
    ) -> Result<Option<Response<Body>>, Fault> {
        if !self.endpoint.is_direct {
            return Ok(None);
        }
        let sending = {
            let (url, body) = self.encode(prompt);
            let headers = self.endpoint.headers(&url, &body, self.key)?;
            let uri = url.as_str().parse().map_err(rejected)?;
            DirectClient::shared().map_err(rejected)?.post(uri, headers, Bytes::from_owner(body))
        };
        let response = self.before(silence, sending).await?;
        response.map_err(|error| self.transport_fault(&error, error.is_connect()))
    }

    /// Only one within the server, since another would be handed the key.
    fn redirect_in(&self, response: &Response<Body>) -> Option<Box<Redirect>> {
        let status =
            Some(response.status().as_u16()).filter(|it| matches!(it, 301..=303 | 307 | 308))?;
        let from = self.endpoint.url_in(self.dialect);
        let to = from.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
        (to.origin() == from.origin()).then(|| Box::new(Redirect { to, keeps_body: status >= 307 }))
    }

    /// Through any proxy, and following any further redirects.
    async fn post(
        &mut self,
        prompt: Prompt<'_>,
        redirect: Option<Box<Redirect>>,
        silence: Pin<&mut Sleep>,
    ) -> Result<Response<Body>, Fault> {
        let (client, encoded) = (client().map_err(rejected)?, self.encode(prompt));
        let request = self.endpoint.request(client, encoded, self.key)?.build();
        let mut request = request.map_err(|error| rejected(root_cause(&error.without_url())))?;
        if let Some(redirect) = redirect {
            *request.url_mut() = redirect.to;
            if !redirect.keeps_body {
                (*request.method_mut(), *request.body_mut()) = (Method::GET, None);
                request.headers_mut().remove(CONTENT_TYPE);
            }
        }
        let response = self.before(silence, client.execute(request)).await?;
        let response = response.map_err(reqwest::Error::without_url);
        Ok(response.map_err(|error| self.transport_fault(&error, error.is_connect()))?.into())
    }

    fn encode(&mut self, prompt: Prompt<'_>) -> (Cow<'a, Url>, Buffer) {
        let (url, body) = self.endpoint.encode(prompt, self.dialect);
        self.record(|it| it.request(&url, &body));
        (url, body)
    }

    async fn read_reply(
        &mut self,
        mut body: Body,
        mut silence: Pin<&mut Sleep>,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, Fault> {
        let mut decoder = Decoder::new(self.endpoint.protocol(self.dialect), on_delta);
        self.restart(silence.as_mut());
        while let Some(chunk) = self.next_chunk(&mut body, silence.as_mut()).await? {
            self.record(|it| it.chunk(&chunk));
            self.restart(silence.as_mut());
            if let Err(broken) = decoder.feed(&chunk) {
                let fault = self.fault_of(broken);
                return Err(if decoder.has_output() { fault.billed() } else { fault });
            }
            if decoder.has_ended() {
                let _ = timeout(LINGER, body.frame()).await;
                break;
            }
        }
        let has_output = decoder.has_output();
        let reply = decoder.finish(self.endpoint.issuer(self.dialect));
        let reply = reply.map_err(|broken| self.fault_of(broken));
        reply.map_err(|fault| if has_output { fault.billed() } else { fault })
    }

    async fn read_error(&mut self, mut response: Response<Body>) -> Fault {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) =
                self.next_chunk(response.body_mut(), pin!(sleep(self.idle_timeout))).await
        {
            body.extend_from_slice(&chunk);
        }
        self.record(|it| it.chunk(&body));
        let status = response.status();
        let error = ErrorResponse::new(status.as_u16(), String::from_utf8_lossy(&body));
        let words = match error.message() {
            _ if status.is_redirection() => "a redirect to another server; check `base_url`",
            "" if status == StatusCode::NOT_FOUND => {
                "Not Found; check `base_url`, which often ends in /v1"
            }
            "" => status.canonical_reason().unwrap_or("no explanation"),
            words => words,
        };
        let may_be_the_proxys = matches!(status.as_u16(), 403 | 407 | 502..=504);
        let route = if may_be_the_proxys { self.endpoint.route() } else { String::new() };
        let message = format!("HTTP {}{route}: {words}", status.as_u16());
        let advice = response.headers().get("x-should-retry").and_then(|it| it.to_str().ok());
        self.reported(error, message, advice.and_then(|it| it.parse().ok()))
    }

    fn record(&mut self, note: impl FnOnce(&mut Recording)) {
        if let Some(recording) = &mut self.recording {
            note(recording);
        }
    }

    fn restart(&self, silence: Pin<&mut Sleep>) {
        if let Some(deadline) = Instant::now().checked_add(self.idle_timeout) {
            silence.reset(deadline.into());
        }
    }

    /// Trailers, which come last, count as the end.
    async fn next_chunk(
        &self,
        body: &mut Body,
        silence: Pin<&mut Sleep>,
    ) -> Result<Option<Bytes>, Fault> {
        let frame = self.before(silence, body.frame()).await?.transpose();
        let frame = frame.map_err(|error| self.transport_fault(&error, false))?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }

    async fn before<T>(
        &self,
        silence: Pin<&mut Sleep>,
        step: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        tokio::select! {
            biased;
            result = step => Ok(result),
            () = silence => {
                let limit = self.idle_timeout;
                let message = format!("timed out: nothing came for {limit:?} (`idle_timeout`)");
                Err(Fault::new(FaultClass::Transient, message).billed())
            }
        }
    }

    fn transport_fault(&self, error: &dyn std::error::Error, is_connect: bool) -> Fault {
        let cause = root_cause(error);
        let address = format!("{}{}", self.endpoint.address, self.endpoint.route());
        if is_connect {
            let advice = "check that the server is running and that its URL is right";
            Fault::new(
                FaultClass::Transient,
                format!("cannot connect to {address}: {cause}; {advice}"),
            )
        } else {
            Fault::new(FaultClass::Transient, format!("the connection to {address} broke: {cause}"))
                .billed()
        }
    }

    fn fault_of(&mut self, broken: DecodeError) -> Fault {
        match broken {
            DecodeError::Reported(error) => {
                let message = error.message().into();
                self.reported(error, message, None)
            }
            broken => unreadable(&broken).billed(),
        }
    }

    /// `should_retry` is the server's own advice.
    fn reported(
        &mut self,
        error: ErrorResponse,
        message: String,
        should_retry: Option<bool>,
    ) -> Fault {
        if let Some((quota, _)) = &mut self.quota {
            quota.retry_after = quota.retry_after.or_else(|| wire::wait_named_in(&error));
        }
        let error = self.error.insert(error);
        let fault = classified(error, message, self.classifier, should_retry);
        if wire::may_be_billed(error) { fault.billed() } else { fault }
    }
}

fn rejected(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultClass::Rejected, why)
}

pub(super) fn classified(
    error: &ErrorResponse,
    message: String,
    classifier: Option<&Classifier>,
    should_retry: Option<bool>,
) -> Fault {
    use FaultClass::{Rejected, Throttled, Transient};
    match classifier.and_then(|own| own(error)) {
        Some(class) => Fault::new(class, message),
        None if wire::is_final(error) => Fault::new(Rejected, message).into_final(),
        None => match (wire::classify(error), should_retry) {
            (Rejected, Some(true)) => Fault::new(Transient, message),
            (Transient | Throttled, Some(false)) => Fault::new(Rejected, message),
            (class, _) => Fault::new(class, message),
        },
    }
}

pub(super) fn unreadable(broken: &DecodeError) -> Fault {
    match broken {
        DecodeError::Reported(error) => classified(error, error.message().into(), None, None),
        DecodeError::Paused => Fault::new(FaultClass::Rejected, PAUSED),
        DecodeError::Garbled(cause) => Fault::new(FaultClass::Transient, cause),
        DecodeError::TooLarge(limit) => Fault::new(
            FaultClass::Rejected,
            format!("the reply passed the limit of {limit} and was cut off; set `max_tokens`"),
        ),
    }
}

/// It follows no redirect to another server, which would be handed the key.
pub(super) fn client() -> Result<&'static Client> {
    static CLIENT: LazyLock<Result<Client>> = LazyLock::new(|| {
        let same_server = Policy::custom(|hop| {
            let same = hop.previous().iter().all(|url| url.origin() == hop.url().origin());
            if same && hop.previous().len() <= MAX_REDIRECTS { hop.follow() } else { hop.stop() }
        });
        http_client_builder()?.redirect(same_server).build().map_err(Error::failed)
    });
    CLIENT.as_ref().map_err(Clone::clone)
}
