//! Turns a template's values into text and JSON, within the limit on what a template may produce.

use std::borrow::Cow;

use minijinja::{Error, ErrorKind, Value, value::ValueKind};
use serde_json::Value as Json;

const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 128;
/// What a value counts for besides its text, so that a long list of small values is bounded too.
const BYTES_PER_VALUE: usize = 4;

pub const TOO_MUCH_WORK: &str =
    "the template does too much work; a rendered template is limited to 16 MiB";

pub fn refusal(why: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}

pub fn within_limit(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_BYTES {
        return Err(refusal("the rendered template passes the limit of 16 MiB"));
    }
    Ok(())
}

/// Text as it is, null as nothing, and all else as JSON.
pub fn to_text(value: &Value) -> Result<Cow<'_, str>, Error> {
    match value.as_str() {
        Some(text) => within_limit(text.len()).map(|()| text.into()),
        None if value.is_none() || value.is_undefined() => Ok("".into()),
        None => Ok(to_json(value)?.to_string().into()),
    }
}

pub fn to_json(value: &Value) -> Result<Json, Error> {
    convert(value, &mut 0, 0)
}

fn convert(value: &Value, bytes: &mut usize, depth: usize) -> Result<Json, Error> {
    *bytes += value.as_str().map_or(BYTES_PER_VALUE, |text| text.len().max(BYTES_PER_VALUE));
    within_limit(*bytes)?;
    if depth > MAX_DEPTH {
        return Err(refusal(format!("a value is nested more than {MAX_DEPTH} levels deep")));
    }
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.checked().map(|item| convert(&item?, bytes, depth + 1)).collect()
        }
        ValueKind::Map => {
            let entry = |key: Value| {
                let name = match convert(&key, bytes, depth + 1)? {
                    Json::String(name) => name,
                    other => other.to_string(),
                };
                Ok((name, convert(&value.get_item(&key)?, bytes, depth + 1)?))
            };
            value.try_iter()?.map(entry).collect()
        }
        _ => serde_json::to_value(value).map_err(|why| refusal(why.to_string())),
    }
}
