//! MCP servers, and which of their tools the agent gets: never more than the source gave it.

use serde_json::{Map, Value, json};

use super::{
    keys::{Variables, is_telling},
    source::Setting,
    translate::without_gaps,
};
use crate::types::legal_tool_name;

#[derive(Default)]
pub struct Servers {
    pub definitions: Map<String, Value>,
    /// As an agent lists them.
    pub tools: Vec<String>,
}

pub fn servers(block: &Setting<'_>, variables: &Variables) -> Servers {
    let mut servers = Servers::default();
    for entry in block.parts() {
        let mut name = legal_tool_name(entry.name()).into_owned();
        // A workflow ignores the keys that begin like this.
        if name.starts_with("x-") {
            name = name.replacen('-', "_", 1);
        }
        let server = if servers.definitions.contains_key(&name) {
            entry.leave(format!("another server already becomes `{name}`; rename one"))
        } else {
            server(&entry, &name, variables)
        };
        if let Some(server) = server {
            servers.tools.extend(tools(&entry).iter().map(|tool| format!("{name}.{tool}")));
            servers.definitions.insert(name, server);
        }
    }
    servers
}

pub fn url(setting: &Setting<'_>, name: &str, variables: &Variables) -> Option<String> {
    let is_url = |text: &&str| {
        text.contains("${")
            || url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
    };
    let url = setting.peek().map(str::trim).filter(is_url);
    let url = setting.take(url, "a URL that begins with http:// or https://")?;
    Some(variables.guard_text(url, setting, name))
}

pub fn headers(block: &Setting<'_>, owner: &str, variables: &Variables) -> Map<String, Value> {
    let header = |entry: &Setting<'_>| {
        if reqwest::header::HeaderName::try_from(entry.name()).is_err() {
            return entry.leave("this cannot be a header's name");
        }
        let value = variables.guard_named(entry, &format!("{owner}_{}", entry.name()))?;
        Some((entry.name().into(), value.into()))
    };
    block.parts().iter().filter_map(header).collect()
}

fn server(entry: &Setting<'_>, name: &str, variables: &Variables) -> Option<Value> {
    let says = |key, word| entry.get(key).is_some_and(|it| it.peek() == Some(word));
    if entry.get("enabled").and_then(|it| it.flag()) == Some(false) {
        return entry.leave("it is not enabled");
    }
    if says("auth", "oauth") {
        return entry.leave("it needs a sign-in; add it with a token in its `headers`");
    }
    if says("transport", "sse") {
        return entry.leave("it speaks over SSE; add it with its URL for streamable HTTP");
    }
    let mut server = match (entry.get("url"), entry.get("command")) {
        (Some(address), _) => json!({
            "url": url(&address, &format!("{name}_URL"), variables)
                .or_else(|| entry.leave("its `url` does not begin with http:// or https://"))?,
            "headers": entry.get("headers").map(|block| headers(&block, name, variables)),
        }),
        (_, Some(command)) => json!({
            "command": variables.guard(&command, &format!("{name}_COMMAND"))
                .or_else(|| entry.leave("its `command` is not text"))?,
            "args": match entry.get("args") {
                Some(list) => Some(arguments(&list, name, variables)
                    .or_else(|| entry.leave("its `args` are not a list of texts"))?),
                None => None,
            },
            "env": entry.get("env").map(|block| environment(&block, variables)),
        }),
        _ => return entry.leave("it has no `command` or `url`"),
    };
    for key in ["timeout", "connect_timeout"] {
        server[key] = entry.get(key).and_then(|it| it.duration()).into();
    }
    Some(without_gaps(server).into())
}

fn arguments(list: &Setting<'_>, server: &str, variables: &Variables) -> Option<Vec<String>> {
    let (mut arguments, mut flag) = (Vec::new(), None);
    for item in list.is_list().then(|| list.parts_even_if_empty())? {
        let text = item.peek()?;
        arguments.push(match flag.filter(|_| !text.starts_with("--")) {
            Some(flag) => variables.hide(&item, &format!("{server}_{flag}"))?,
            None => variables.guard(&item, &format!("{server}_ARGUMENT"))?,
        });
        let is_flag = text.starts_with('-') && !text.contains(['=', ' ']) && is_telling(text);
        flag = is_flag.then(|| text.trim_start_matches('-'));
    }
    Some(arguments)
}

fn environment(block: &Setting<'_>, variables: &Variables) -> Map<String, Value> {
    let variable = |entry: &Setting<'_>| {
        if !entry.name().chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return entry.leave("this cannot be a variable's name");
        }
        Some((entry.name().into(), variables.guard_named(entry, entry.name())?.into()))
    };
    block.parts().iter().filter_map(variable).collect()
}

fn tools(server: &Setting<'_>) -> Vec<String> {
    let filter = |key: &str| {
        let filters = server.get("tools")?.parts_even_if_empty();
        filters.into_iter().find(|it| it.name() == key && !it.peek_json().is_null())
    };
    let name = |entry: &Setting<'_>| match entry.text()? {
        name if name != "*" && (name.is_empty() || name.contains(['*', '?', '['])) => {
            entry.leave("an agent lists tools by their whole names; add those that you want")
        }
        name => Some(name.to_owned()),
    };
    if let Some(include) = filter("include") {
        return include.one_or_many().iter().filter_map(name).collect();
    }
    match server.get("tools").and_then(|tools| tools.get("exclude")) {
        Some(exclude) => exclude
            .leave("the agent gets no tool of this server; list those that you want")
            .unwrap_or_default(),
        None => vec!["*".into()],
    }
}
