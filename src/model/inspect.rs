//! Showing a program the raw exchange with a model's server.

use std::{panic::AssertUnwindSafe, sync::Arc};

use http::Response;
use reqwest::Body;
use url::Url;

use crate::wire::{Fault, FaultClass};

const MAX_RESPONSE_BYTES: usize = 64 << 20;

pub type Inspector = dyn Fn(&Exchange) + Send + Sync;

/// One HTTP request to a model's server and its response, for
/// [`Model::inspect`](crate::Model::inspect). Any key in them reads `[key]`.
#[derive(Clone, Debug)]
pub struct Exchange {
    url: String,
    request: String,
    status: Option<u16>,
    headers: Vec<(String, String)>,
    response: String,
}

impl Exchange {
    /// Where the request went, without any password or query.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The request's body.
    pub fn request(&self) -> &str {
        &self.request
    }

    /// The HTTP status, or `None` if no response came.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// A header of the response, such as `x-request-id`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1.as_str())
    }

    /// As much of the response's body as was read, which is usually a stream of events. Bytes that
    /// are not UTF-8, as in Bedrock's frames, are replaced.
    pub fn response(&self) -> &str {
        &self.response
    }
}

/// An exchange under way.
#[derive(Default)]
pub struct Recording {
    url: String,
    request: String,
    status: Option<u16>,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Recording {
    pub fn request(&mut self, url: &Url, body: &[u8]) {
        self.url = url.origin().ascii_serialization() + url.path();
        self.request = String::from_utf8_lossy(body).into();
    }

    pub fn response(&mut self, response: &Response<Body>) {
        let headers = response.headers().iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
        });
        self.status = Some(response.status().as_u16());
        self.headers = headers.collect();
    }

    /// In place of a response, for a request that went through a batch API.
    pub fn answer(&mut self, status: u16, body: &str) {
        self.status = Some(status);
        self.chunk(body.as_bytes());
    }

    pub fn chunk(&mut self, chunk: &[u8]) {
        self.body.extend(chunk.iter().take(MAX_RESPONSE_BYTES - self.body.len()));
    }

    /// An inspector that panics ends the conversation, since nothing may go on unseen.
    pub fn show(
        self,
        inspectors: &[Arc<Inspector>],
        scrub: impl Fn(String) -> String,
    ) -> Result<(), Fault> {
        let Self { url, request, status, headers, body } = self;
        let exchange = Exchange {
            url: scrub(url),
            request: scrub(request),
            status,
            headers: headers.into_iter().map(|(name, value)| (name, scrub(value))).collect(),
            response: scrub(String::from_utf8_lossy(&body).into()),
        };
        let show = || inspectors.iter().for_each(|inspect| inspect(&exchange));
        std::panic::catch_unwind(AssertUnwindSafe(show)).map_err(|_| {
            Fault::new(FaultClass::Rejected, "its `inspect` hook panicked").into_final()
        })
    }
}
