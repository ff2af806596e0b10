//! One attempt through a batch API, in its two halves: writing the request, and reading its answer.

use std::sync::Arc;

use super::{
    Attempt, BatchApi, Encoded, Key, Lessons, Resolved,
    batch_http::HttpBatchApi,
    http::{classified, unreadable},
    inspect::Recording,
    resolved::{MESSAGE_CHARS, Transport, may_teach},
};
use crate::{
    types::{Error, Prompt, Reply, Result, clip},
    wire::{
        DecodeError, Fault, FaultClass, Quirk,
        batch::{Answer, BatchMode},
    },
};

impl Resolved {
    /// `None` if its provider has none.
    pub fn batch_api(self: &Arc<Self>, key: Option<Key>) -> Option<Arc<dyn BatchApi>> {
        match &self.transport {
            Transport::Http(endpoint) => {
                let mode = BatchMode::of(self.config.provider.as_deref()?, endpoint.mode)?;
                let (model, endpoint) = (self.clone(), endpoint.clone());
                Some(Arc::new(HttpBatchApi { model, endpoint, mode, key }))
            }
            Transport::InProcess(backend) => backend.batch_api(),
        }
    }

    /// Names its provider and that one's address, alike in every process.
    pub fn server(&self) -> String {
        let address = self.address().unwrap_or_default().trim_end_matches("/v1");
        format!("{} at {address}", self.provider())
    }

    /// Whether both are one model, which is reached in one way and with the same keys.
    pub fn shares_account_with(&self, other: &Self) -> bool {
        let endpoints = self.endpoint().zip(other.endpoint());
        self.identity == other.identity
            && self.config.provider == other.config.provider
            && self.credentials == other.credentials
            && endpoints
                .is_none_or(|(one, other)| one.mode == other.mode && one.is_reached_like(other))
    }

    /// Also says whether the reply will have its calls in its text.
    pub fn encode_deferred(
        self: &Arc<Self>,
        mut prompt: Prompt<'_>,
        lessons: &Lessons,
    ) -> Result<(Encoded, bool)> {
        let api = self.batch_api(None).ok_or_else(|| Error::invalid("it has no batch API"))?;
        prompt.temperature = prompt.temperature.or(self.config.temperature);
        let adapted = lessons.adapt(prompt, self.config.tool_calling);
        let encoded = api.encode(adapted.prompt(prompt), lessons.dialect)?;
        Ok((encoded, adapted.has_calls_in_text() && !prompt.tools.is_empty()))
    }

    /// `read` is what was made of the `answer` to `prompt`, which was written with `lessons`.
    pub fn read_deferred(
        &self,
        mut prompt: Prompt<'_>,
        lessons: &Lessons,
        answer: &Answer,
        read: Result<Reply, DecodeError>,
    ) -> Attempt {
        prompt.temperature = prompt.temperature.or(self.config.temperature);
        let mut lesson = None;
        let result = read.map_err(|broken| {
            let DecodeError::Reported(error) = broken else { return unreadable(&broken) };
            let message = format!("HTTP {} in a batch: {}", error.status(), error.message());
            let message = clip(&message, MESSAGE_CHARS).into_owned();
            let mut fault = classified(&error, message, self.classifier.as_deref(), None);
            // No limiter paces it, so only the count of retries can end that.
            if fault.class == FaultClass::Throttled {
                fault.class = FaultClass::Transient;
            }
            lesson =
                may_teach(&error, &fault).then(|| self.lesson(prompt, lessons, &error)).flatten();
            fault
        });
        match self.inspect_deferred(prompt, lessons, answer) {
            Ok(()) => Attempt { result, quota: None, lesson },
            Err(fault) => Attempt { result: Err(fault), quota: None, lesson: None },
        }
    }

    fn inspect_deferred(
        &self,
        prompt: Prompt<'_>,
        lessons: &Lessons,
        answer: &Answer,
    ) -> Result<(), Fault> {
        let Some(endpoint) = self.endpoint().filter(|_| !self.inspectors.is_empty()) else {
            return Ok(());
        };
        let (adapted, mut recording) =
            (lessons.adapt(prompt, self.config.tool_calling), Recording::default());
        let dialect = lessons.dialect.with(Quirk::NoStream);
        let (url, body) = endpoint.encode(adapted.prompt(prompt), dialect);
        recording.request(&url, &body);
        match answer {
            Answer::Reply(body) => recording.answer(200, body.get()),
            Answer::Error { status, body } => recording.answer(*status, body),
            Answer::Cancelled | Answer::Withdrawn | Answer::Lost => {}
        }
        recording.show(&self.inspectors, |text| self.scrub(text, None))
    }
}
