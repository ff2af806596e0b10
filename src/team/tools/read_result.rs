//! `read_result`: paging through a result that was too long to show whole.

use futures_util::{FutureExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    tool::{CallContext, Failure, Tool, parse, spec},
    types::{CallResult, Effect, MAX_RESULT_CHARS, Message, ToolSpec},
};

/// Leaves room for the line that says where the next page begins.
const PAGE_CHARS: usize = MAX_RESULT_CHARS - 1_000;

pub struct ReadResult(ToolSpec);

#[derive(Deserialize)]
struct Arguments {
    id: String,
    offset: Option<usize>,
}

impl ReadResult {
    pub fn new() -> Self {
        let fields = json!({
            "id": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0, "description": "In characters."},
        });
        Self(spec(
            "read_result",
            "Read a page of an earlier result that was shortened.",
            fields,
            &["id"],
        ))
    }
}

impl Tool for ReadResult {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn effect(&self) -> Effect {
        Effect::ReadOnly
    }

    fn may_run_long(&self) -> bool {
        false
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        async move {
            let Arguments { id, offset } = parse(arguments)?;
            let messages = context
                .host
                .transcript(&context.run, &context.scope)
                .await
                .map_err(Failure::refused)?;
            let result = messages
                .iter()
                .find(|message| matches!(message, Message::Tool(it) if it.call_id == id));
            let result =
                result.ok_or_else(|| Failure::refused(format!("no result has the id {id:?}")))?;
            page(&result.text().plain(), offset.unwrap_or(0)).map(CallResult::ok)
        }
        .boxed()
    }
}

fn page(whole: &str, offset: usize) -> Result<String, Failure> {
    let total = whole.chars().count();
    if offset >= total {
        return Err(Failure::refused(format!("the result has only {total} characters")));
    }
    let end = total.min(offset + PAGE_CHARS);
    let text: String = whole.chars().skip(offset).take(PAGE_CHARS).collect();
    let more = if end < total { format!(" Go on with offset {end}.") } else { String::new() };
    Ok(format!("{text}\n[Characters {offset} to {end} of {total}.{more}]"))
}
