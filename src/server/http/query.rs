//! The parameters that several routes share.

use std::time::Duration;

use serde::Deserialize;

use super::ApiError;
use crate::workflow::parse_duration;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// A part of a list. By default it is the whole.
#[derive(Deserialize)]
pub struct Page {
    pub limit: Option<usize>,
    pub offset: Option<usize>,
}

/// How long the answer may wait for the run to stop.
#[derive(Deserialize)]
pub struct Wait {
    wait: Option<String>,
}

impl Page {
    pub fn of<T>(&self, list: impl IntoIterator<Item = T>) -> Result<Vec<T>, ApiError> {
        let rest = list.into_iter().skip(self.offset.unwrap_or(0));
        match self.limit {
            Some(0) => Err(ApiError::invalid("`limit` must be 1 or more")),
            limit => Ok(rest.take(limit.unwrap_or(usize::MAX)).collect()),
        }
    }
}

impl Wait {
    pub fn limit(&self) -> Result<Option<Duration>, ApiError> {
        duration("wait", self.wait.as_deref())
    }
}

/// The `limit` of a list that is too long to give whole.
pub fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    let limit = Some(limit.unwrap_or(DEFAULT_PAGE)).filter(|it| (1..=MAX_PAGE).contains(it));
    limit.ok_or_else(|| ApiError::invalid(format!("`limit` must be 1 to {MAX_PAGE}")))
}

/// An empty one counts as absent.
pub fn duration(name: &str, text: Option<&str>) -> Result<Option<Duration>, ApiError> {
    let refuse = || ApiError::invalid(format!("`{name}` must be a time such as 30s, 12h or 7d"));
    text.filter(|it| !it.is_empty()).map(|it| parse_duration(it).ok_or_else(refuse)).transpose()
}
