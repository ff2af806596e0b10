//! A batch API over HTTP. Requests and results pass through in streams, and are never all in memory.

use std::{borrow::Cow, io, sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use reqwest::{
    Body, Method, Request, Response,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt, BufWriter},
    time::timeout,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::{ReaderStream, StreamReader},
};

use super::{
    BatchApi, BatchError, BatchResult, Encoded, Key, Lines, Resolved, Upload,
    buffer::Buffer,
    endpoint::Endpoint,
    http::client,
    resolved::{DEFAULT_IDLE_TIMEOUT, DEFAULT_TIMEOUT},
    root_cause,
};
use crate::{
    types::{ApiMode, Error, Prompt, Result},
    wire::{
        Dialect, ErrorResponse, Quirk,
        batch::{Answer, BatchLimits, BatchMode, Page, Remote},
    },
};

const MAX_BODY_BYTES: usize = 8 << 20;
/// More than the longest reply that is read.
const MAX_LINE_BYTES: usize = 64 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const PAGE: &str = "100";

/// Each line of the file begins with a brace, so none can be taken for the boundary.
const FORM_TYPE: &str = "multipart/form-data; boundary=petasos";
const FORM: [&str; 3] = [
    "--petasos\r\nContent-Disposition: form-data; name=\"purpose\"\r\n\r\nbatch\r\n\
     --petasos\r\nContent-Disposition: form-data; name=\"file\"; filename=\"petasos.jsonl\"\r\n\
     Content-Type: application/octet-stream\r\n\r\n",
    "\n",
    "\n\r\n--petasos--\r\n",
];
const LIST: [&str; 3] = [r#"{"requests":["#, ",", "]}"];

pub struct HttpBatchApi {
    pub model: Arc<Resolved>,
    pub endpoint: Arc<Endpoint>,
    /// The model's own. A request may have moved to Responses.
    pub mode: BatchMode,
    pub key: Option<Key>,
}

#[derive(Deserialize)]
struct Created {
    id: String,
}

impl BatchApi for HttpBatchApi {
    fn limits(&self) -> BatchLimits {
        self.mode.limits()
    }

    fn encode(&self, prompt: Prompt<'_>, dialect: Dialect) -> Result<Encoded> {
        let (_, body) = self.endpoint.encode(prompt, dialect.with(Quirk::NoStream));
        let body = str::from_utf8(&body).map_err(Error::failed)?;
        // A line break in JSON is only white space.
        let body = RawValue::from_string(body.replace(['\n', '\r'], " ")).map_err(Error::failed)?;
        let has_moved = self.endpoint.mode_in(dialect) == ApiMode::CodexResponses;
        let mode = if has_moved { BatchMode::Responses } else { self.mode };
        Ok(Encoded { mode, issuer: self.endpoint.issuer(dialect).into(), body })
    }

    fn upload<'a>(
        &'a self,
        mode: BatchMode,
        lines: Lines<'a>,
    ) -> BoxFuture<'a, BatchResult<Upload>> {
        async move {
            if mode == BatchMode::Anthropic {
                let (file, bytes) = spool(mode, lines, LIST).await?;
                return Ok(Upload::Spooled(file, bytes));
            }
            let (file, bytes) = spool(mode, lines, FORM).await?;
            let mut request = with_file(self.request(Method::POST, &["files"])?, file, bytes);
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(FORM_TYPE));
            self.created(request).await.map(Upload::Stored)
        }
        .boxed()
    }

    fn create<'a>(
        &'a self,
        mode: BatchMode,
        upload: Upload,
        tag: &'a str,
    ) -> BoxFuture<'a, BatchResult<String>> {
        async move {
            let mut request = self.request(Method::POST, &["batches"])?;
            match upload {
                Upload::Spooled(file, bytes) => request = with_file(request, file, bytes),
                Upload::Stored(file) => {
                    *request.body_mut() = Some(mode.create_body(&file, tag).into())
                }
            }
            self.created(request).await
        }
        .boxed()
    }

    fn list<'a>(&'a self, after: Option<&'a str>) -> BoxFuture<'a, BatchResult<Page>> {
        async move {
            let mut request = self.request(Method::GET, &["batches"])?;
            let name = if self.mode == BatchMode::Anthropic { "after_id" } else { "after" };
            let pairs = std::iter::once(("limit", PAGE)).chain(after.map(|id| (name, id)));
            request.url_mut().query_pairs_mut().extend_pairs(pairs);
            let body = self.fetch(request, self.idle_timeout()).await?;
            self.mode.read_page(&body).map_err(|why| self.garbled(why))
        }
        .boxed()
    }

    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, BatchResult<Remote>> {
        async move {
            let request = self.request(Method::GET, &["batches", id])?;
            let body = self.fetch(request, self.idle_timeout()).await?;
            self.mode.read_batch(&body).map_err(|why| self.garbled(why))
        }
        .boxed()
    }

    fn cancel<'a>(&'a self, id: &'a str) -> BoxFuture<'a, BatchResult<()>> {
        async move {
            let mut request = self.request(Method::POST, &["batches", id, "cancel"])?;
            request.headers_mut().insert(CONTENT_LENGTH, 0.into());
            self.fetch(request, self.idle_timeout()).await.map(drop)
        }
        .boxed()
    }

    fn results<'a>(&'a self, source: &'a str) -> BoxStream<'a, BatchResult<(String, Answer)>> {
        let open = async move {
            // Not Anthropic's `results_url`, which could hand the key to another server.
            let path = match self.mode {
                BatchMode::Anthropic => ["batches", source, "results"],
                BatchMode::Chat | BatchMode::Responses => ["files", source, "content"],
            };
            let idle = self.idle_timeout();
            let response = self.send(self.request(Method::GET, &path)?, idle).await?;
            let chunks = stream::try_unfold(response, move |mut response| async move {
                let chunk = timeout(idle, response.chunk()).await?;
                let chunk = chunk.map_err(|error| io::Error::other(root_cause(&error)))?;
                io::Result::Ok(chunk.map(|chunk| (chunk, response)))
            });
            let codec = LinesCodec::new_with_max_length(MAX_LINE_BYTES);
            let lines = FramedRead::new(StreamReader::new(Box::pin(chunks)), codec);
            let lines = lines.try_filter(|line| std::future::ready(!line.trim().is_empty()));
            Ok(lines.map(move |line| self.result(&line.map_err(|why| self.garbled(why))?)))
        };
        open.try_flatten_stream().boxed()
    }
}

impl HttpBatchApi {
    fn request(&self, method: Method, path: &[&str]) -> BatchResult<Request> {
        let mut url = self.endpoint.base_url().clone();
        url.set_path(&self.mode.root(url.path().trim_end_matches('/')));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = self.endpoint.request(
            client()?,
            (Cow::Owned(url), Buffer::default()),
            self.key.as_ref(),
        );
        let request =
            request.map_err(|it| BatchError::Response(ErrorResponse::new(401, it.message)));
        let mut request = request?.build().map_err(|why| Error::failed(root_cause(&why)))?;
        (*request.method_mut(), *request.body_mut()) = (method, None);
        Ok(request)
    }

    /// The model's own `timeout` is for one reply, and could be far too short for an upload.
    async fn created(&self, request: Request) -> BatchResult<String> {
        let body = self.fetch(request, DEFAULT_TIMEOUT).await?;
        serde_json::from_slice(&body).map(|Created { id }| id).map_err(|why| self.garbled(why))
    }

    async fn fetch(&self, request: Request, limit: Duration) -> BatchResult<Vec<u8>> {
        self.read(self.send(request, limit).await?).await
    }

    async fn send(&self, request: Request, limit: Duration) -> BatchResult<Response> {
        let response = self.within(limit, client()?.execute(request)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = match String::from_utf8_lossy(&self.read(response).await.unwrap_or_default()) {
            body if body.trim().is_empty() => status.canonical_reason().unwrap_or_default().into(),
            body => self.scrub(body.into()),
        };
        Err(BatchError::Response(ErrorResponse::new(status.as_u16(), body)))
    }

    async fn read(&self, mut response: Response) -> BatchResult<Vec<u8>> {
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES
            && let Some(chunk) = self.within(self.idle_timeout(), response.chunk()).await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> BatchResult<T> {
        let route = || self.endpoint.route();
        match timeout(limit, step).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) => {
                let is_connect = error.is_connect();
                let cause = self.scrub(root_cause(&error.without_url()));
                Err(match is_connect {
                    true => BatchError::Unreachable(format!("cannot connect{}: {cause}", route())),
                    false => {
                        BatchError::Broken(format!("the connection{} broke: {cause}", route()))
                    }
                })
            }
            Err(_) => Err(BatchError::Broken(format!("nothing came for {limit:?}"))),
        }
    }

    fn result(&self, line: &str) -> BatchResult<(String, Answer)> {
        Ok(match self.mode.read_result(line).map_err(|why| self.garbled(why))? {
            (id, Answer::Error { status, body }) => {
                (id, Answer::Error { status, body: self.scrub(body) })
            }
            other => other,
        })
    }

    fn garbled(&self, why: impl std::fmt::Display) -> BatchError {
        BatchError::Broken(self.scrub(format!("its response cannot be read: {why}")))
    }

    fn scrub(&self, text: String) -> String {
        self.model.scrub(text, self.key.as_ref())
    }

    fn idle_timeout(&self) -> Duration {
        self.model.config.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT)
    }
}

/// Writes a whole body to a temporary file, since a server wants its length first.
async fn spool(
    mode: BatchMode,
    mut lines: Lines<'_>,
    [head, between, tail]: [&str; 3],
) -> Result<(File, u64)> {
    let fault = |why: io::Error| {
        Error::storage(format!(
            "cannot keep a submission in a temporary file: {why}. If its disk is full, make room \
             or set TMPDIR to another folder"
        ))
    };
    let file = File::from_std(tempfile::tempfile().map_err(fault)?);
    let (mut file, mut before) = (BufWriter::with_capacity(BUFFER_BYTES, file), "");
    file.write_all(head.as_bytes()).await.map_err(fault)?;
    while let Some((id, body)) = lines.try_next().await? {
        let line = [std::mem::replace(&mut before, between), &mode.line(&id, &body)].concat();
        file.write_all(line.as_bytes()).await.map_err(fault)?;
    }
    file.write_all(tail.as_bytes()).await.map_err(fault)?;
    file.flush().await.map_err(fault)?;
    let mut file = file.into_inner();
    let bytes = file.stream_position().await.map_err(fault)?;
    file.rewind().await.map_err(fault)?;
    Ok((file, bytes))
}

fn with_file(mut request: Request, file: File, bytes: u64) -> Request {
    request.headers_mut().insert(CONTENT_LENGTH, bytes.into());
    *request.body_mut() = Some(Body::wrap_stream(ReaderStream::with_capacity(file, BUFFER_BYTES)));
    request
}
