//! One HTTP request with its redirects, and what each way of failing says about its effect.
//!
//! Every hop is checked against the allow list. An error names the host and never the whole URL,
//! which may hold a key.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use reqwest::{
    Client, Method, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, LOCATION, RETRY_AFTER},
    redirect,
};
use url::Url;

use super::AllowList;
use crate::{
    model::http_client_builder,
    tool::{Cause, Failure, files::text_of},
    types::{CallResult, Error, Result, clip},
};

const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 16 << 20;

pub struct Exchange {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    pub repeat: Repeat,
}

/// Whether a request may be sent again after the server has received it.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Safe,
    Unsafe,
}

/// A client that follows no redirect by itself.
pub fn client() -> Result<Client> {
    static CLIENT: LazyLock<Result<Client>> = LazyLock::new(|| {
        http_client_builder()?.redirect(redirect::Policy::none()).build().map_err(Error::failed)
    });
    CLIENT.clone()
}

/// The innermost cause of `error`, which says what went wrong without quoting a URL.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl Exchange {
    pub async fn send(mut self, allow: &AllowList) -> Result<CallResult, Failure> {
        let mut may_have_acted = false;
        for _ in 0..=MAX_REDIRECTS {
            // After a redirect that answers an unsafe request, no failure proves that nothing happened.
            let judged = move |failure: Failure| {
                if may_have_acted { Failure { cause: Cause::Failed, ..failure } } else { failure }
            };
            let response = self.hop(allow).await.map_err(judged)?;
            let Some(target) = self.redirect_in(&response) else {
                return self.read(response).await.map_err(judged);
            };
            may_have_acted |= self.repeat == Repeat::Unsafe;
            self.follow(response.status(), target);
        }
        Err(Failure::failed(format!("{} redirects more than {MAX_REDIRECTS} times", self.site())))
    }

    async fn hop(&self, allow: &AllowList) -> Result<Response, Failure> {
        if !allow.allows(&self.url) {
            return Err(Failure::refused(format!("{} is not allowed. {allow}", self.site())));
        }
        let client = client().map_err(Failure::refused)?;
        let mut request =
            client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        request.send().await.map_err(|error| self.broken(error))
    }

    fn redirect_in(&self, response: &Response) -> Option<Url> {
        let location = header(response, LOCATION)?;
        let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
        self.url.join(location).ok().filter(|_| redirects)
    }

    fn follow(&mut self, status: StatusCode, target: Url) {
        let becomes_get = match status.as_u16() {
            303 => self.method != Method::HEAD,
            301 | 302 => self.method == Method::POST,
            _ => false,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, None);
            self.headers.remove(CONTENT_TYPE);
        }
        if target.origin() != self.url.origin() {
            // Any other header may be a credential.
            let kept =
                [ACCEPT, CONTENT_TYPE].map(|name| Some((name.clone(), self.headers.remove(name)?)));
            self.headers = kept.into_iter().flatten().collect();
        }
        self.url = target;
    }

    async fn read(&self, response: Response) -> Result<CallResult, Failure> {
        let (status, wait) = (response.status(), retry_after(&response));
        let body = self.body_of(response).await;
        if status.is_success() {
            let body = body?;
            return Ok(CallResult::ok(if body.is_empty() {
                format!("[HTTP {status}]")
            } else {
                body
            }));
        }
        let cause = match status.as_u16() {
            429 => Cause::Throttled(wait),
            408 if self.repeat == Repeat::Safe => Cause::Transient,
            400..=499 => Cause::Refused,
            500..=599 => self.cause_of_an_outage(),
            _ => Cause::Failed,
        };
        let body = body.unwrap_or_default();
        let message = format!("HTTP {status} from {}\n{}", self.site(), clip(&body, 4_000));
        Err(Failure::new(cause, message.trim_end()))
    }

    async fn body_of(&self, mut response: Response) -> Result<String, Failure> {
        let media_type = header(&response, CONTENT_TYPE).unwrap_or("unknown").to_ascii_lowercase();
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            if body.len() + chunk.len() > MAX_BODY_BYTES {
                let (site, limit) = (self.site(), MAX_BODY_BYTES >> 20);
                return Err(Failure::failed(format!(
                    "{site} sent more than the limit of {limit} MiB"
                )));
            }
            body.extend_from_slice(&chunk);
        }
        let charset = media_type.split("charset=").nth(1).and_then(|rest| rest.split(';').next());
        let encoding = charset
            .and_then(|label| encoding_rs::Encoding::for_label(label.trim_matches('"').as_bytes()));
        let text = encoding.map(|encoding| encoding.decode(&body).0).or_else(|| text_of(&body));
        Ok(text.map_or_else(|| format!("[{} bytes of {media_type}]", body.len()), Into::into))
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        let cause = if error.is_builder() {
            Cause::Refused
        } else if error.is_connect() {
            Cause::Transient
        } else {
            self.cause_of_an_outage()
        };
        let why = root_cause(&error.without_url());
        Failure::new(cause, format!("the request to {} failed: {why}", self.site()))
    }

    fn cause_of_an_outage(&self) -> Cause {
        match self.repeat {
            Repeat::Safe => Cause::Transient,
            Repeat::Unsafe => Cause::Failed,
        }
    }

    fn site(&self) -> String {
        match self.url.origin() {
            origin if origin.is_tuple() => origin.ascii_serialization(),
            _ => format!("a {}: URL", self.url.scheme()),
        }
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    std::str::from_utf8(response.headers().get(name)?.as_bytes()).ok()
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = header(response, RETRY_AFTER)?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
