//! Posting a request with hyper alone, where no proxy is on the way.
//!
//! In case it must send a request again, reqwest copies its headers, parses its URL anew, and keeps
//! its body until the response comes. That body is a whole history, and a model takes seconds.

use std::{
    error::Error as _,
    io,
    sync::LazyLock,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Uri,
    header::{ACCEPT, USER_AGENT},
};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use reqwest::Body;
use tower_service::Service;

use super::client::{self, CONNECT_TIMEOUT};
use crate::types::Result;

/// As in reqwest, a peer that has vanished is noticed within a minute.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;

type Https = HttpsConnector<HttpConnector>;

pub struct DirectClient(legacy::Client<Connector, Full<Bytes>>);

/// Limits the time for DNS, TCP and TLS together.
#[derive(Clone)]
struct Connector(Https);

impl DirectClient {
    pub fn shared() -> Result<&'static Self> {
        static CLIENT: LazyLock<Result<DirectClient>> = LazyLock::new(DirectClient::new);
        CLIENT.as_ref().map_err(Clone::clone)
    }

    fn new() -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // It is divided among a host's addresses, so that each is tried.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
        let connector = Connector((tcp, client::tls()?).into());
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        Ok(Self(builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new()).build(connector)))
    }

    /// `None` if the server says that it has not read the request, which may then be sent again.
    pub fn post(
        &self,
        uri: Uri,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> impl Future<Output = Result<Option<Response<Body>>, legacy::Error>> {
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(client::USER_AGENT));
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, uri);
        *request.headers_mut() = headers;
        let response = self.0.request(request);
        async move {
            match response.await {
                Ok(response) => Ok(Some(response.map(Body::wrap))),
                Err(error) if is_unread(&error) => Ok(None),
                Err(error) => Err(error),
            }
        }
    }
}

impl Service<Uri> for Connector {
    type Response = <Https as Service<Uri>>::Response;
    type Error = <Https as Service<Uri>>::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.0.call(uri));
        connecting.map(|timed| timed.map_err(io::Error::from)?).boxed()
    }
}

/// The two cases of RFC 9113, section 8.7.
fn is_unread(error: &legacy::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let Some(error) = causes.find_map(|cause| cause.downcast_ref::<h2::Error>()) else {
        return false;
    };
    let harmless =
        if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(harmless)
}
