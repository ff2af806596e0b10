//! The least that a client can do: keep the request's bytes, append to them, and read the stream.

#[path = "../client.rs"]
mod client;

use client::Failure;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize)]
struct Chunk {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Reply,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    content: String,
    tool_calls: Vec<Call>,
}

#[derive(Deserialize, Serialize)]
struct Call {
    id: String,
    function: Function,
}

#[derive(Deserialize, Serialize)]
struct Function {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
struct Arguments {
    key: String,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    User { content: &'a str },
    Assistant { content: &'a str, tool_calls: &'a [Call] },
    Tool { tool_call_id: &'a str, content: &'a str },
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let (http, url) = (reqwest::Client::new(), client::setting("URL")? + "/chat/completions");
    let parameters =
        json!({"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]});
    let tool =
        json!({"name": client::TOOL, "description": client::ABOUT_TOOL, "parameters": parameters});
    let system = json!({"role": "system", "content": client::INSTRUCTIONS});
    let start = format!(
        r#"{{"model":"mock","stream":true,"tools":[{{"type":"function","function":{tool}}}],"messages":[{system}"#
    );
    client::hold_conversations(move |task| converse(http.clone(), url.clone(), start.clone(), task))
        .await
}

async fn converse(
    http: reqwest::Client,
    url: String,
    start: String,
    task: String,
) -> Result<String, Failure> {
    let mut request = start.into_bytes();
    append(&mut request, &Message::User { content: &task })?;
    loop {
        let post = http.post(&url).header("content-type", "application/json");
        let reply = read(post.body([&request[..], b"]}"].concat()).send().await?).await?;
        if reply.tool_calls.is_empty() {
            return Ok(reply.content);
        }
        append(
            &mut request,
            &Message::Assistant { content: &reply.content, tool_calls: &reply.tool_calls },
        )?;
        for call in &reply.tool_calls {
            let Arguments { key } = serde_json::from_str(&call.function.arguments)?;
            append(
                &mut request,
                &Message::Tool { tool_call_id: &call.id, content: &client::look_up(&key) },
            )?;
        }
    }
}

fn append(request: &mut Vec<u8>, message: &Message<'_>) -> Result<(), Failure> {
    request.push(b',');
    Ok(serde_json::to_writer(request, message)?)
}

async fn read(mut response: reqwest::Response) -> Result<Reply, Failure> {
    let (mut reply, mut unread) = (Reply::default(), String::new());
    while let Some(bytes) = response.chunk().await? {
        unread += str::from_utf8(&bytes)?;
        let whole = unread.rfind('\n').map_or(0, |end| end + 1);
        let events = unread[..whole].lines().filter_map(|line| line.strip_prefix("data: "));
        for event in events.filter(|event| *event != "[DONE]") {
            for Choice { delta } in serde_json::from_str::<Chunk>(event)?.choices {
                reply.content += &delta.content;
                reply.tool_calls.extend(delta.tool_calls);
            }
        }
        unread.drain(..whole);
    }
    Ok(reply)
}
