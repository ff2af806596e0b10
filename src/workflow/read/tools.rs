//! The `tools` and `mcp_servers` blocks.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{
    Read, fields,
    models::{self, Names},
    search,
    templates::{Templates, check_variable_name},
    variables,
};
use crate::{
    types::{Effect, Money, Secret, is_legal_tool_name},
    workflow::{
        Access, BuiltIn, Deferred, HttpBody, HttpDef, McpServerDef, McpTransport, Template,
        ToolAction, ToolDef, Variables, grammar,
        suggest::{advice, guess},
        template::LITERALS,
        yaml::{Cursor, Section},
    },
};

pub const EFFECTS: &[(&str, Effect)] = &[
    ("read_only", Effect::ReadOnly),
    ("idempotent", Effect::Idempotent),
    ("unsafe", Effect::Unsafe),
];
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
const KEYS_OF_BUILT_INS: [(&[&str], &[BuiltIn]); 3] = [
    (&["allow"], &[BuiltIn::HttpRequest, BuiltIn::WebFetch]),
    (&["writable"], &[BuiltIn::Terminal]),
    (&search::KEYS, &[BuiltIn::WebSearch]),
];
pub const LEGAL_NAME: &str = "use up to 64 ASCII letters, digits, `_` and `-`";

/// The tools that exist without this file's `tools` block.
pub struct Supplied<'a> {
    pub by_rust: &'a [String],
    pub servers: IndexSet<&'a str>,
}

impl Supplied<'_> {
    /// Those that an agent may list, apart from the servers'.
    pub fn listable(&self) -> impl Iterator<Item = &str> {
        let built_in = BuiltIn::all().filter(|tool| tool.access() == Access::Listed);
        built_in.map(|tool| tool.name()).chain(self.by_rust.iter().map(String::as_str))
    }

    /// Whether `name` is `server.tool`. An unknown server is a mistake.
    pub fn check_server_tool(&self, at: Cursor<'_>, name: &str) -> bool {
        let Some((server, tool)) = name.split_once('.') else { return false };
        if !self.servers.contains(server) {
            at.unknown("MCP server", server, self.servers.iter().copied());
        } else if tool.is_empty() || (tool != "*" && tool.contains('*')) {
            at.complain(
                format!("`{name}` names no tool"),
                format!("write `{server}.NAME` or `{server}.*`"),
            );
        }
        true
    }

    fn check_tuned(&self, at: Cursor<'_>) {
        let name = at.name();
        let given = || BuiltIn::all().filter(|tool| tool.access() != Access::Listed);
        let known = || self.listable().chain(given().map(|tool| tool.name()));
        if !known().any(|known| known == name) && !self.check_server_tool(at.key(), name) {
            let help = guess(name, known())
                .unwrap_or_else(|| "add `run` with a command, or `http` with a request".into());
            at.key().complain(
                format!("the tool `{name}` has no `run` or `http`, and is not built in"),
                help,
            );
        }
    }
}

pub fn tool(at: Cursor<'_>, supplied: &Supplied<'_>) -> Read<ToolDef> {
    let tool = at.section(grammar::TOOL);
    let (templates, mut models) = (Templates::default(), Names::new());
    check_keys(&tool, supplied);
    let action = match tool.one_of(&["run", "http"]) {
        Some(("run", at)) => templates.command(at).map(ToolAction::Run),
        Some((_, at)) => variables::templated(at, &templates, http).map(ToolAction::Http),
        None => None,
    };
    let is_search = at.name() == BuiltIn::WebSearch.name()
        && !(tool.has("run") || tool.has("http"))
        && !supplied.by_rust.iter().any(|own| own == at.name());
    let exit_statuses = |at: Cursor<'_>| at.one_or_many().filter_map(|at| at.count(1)).collect();
    let value = ToolDef {
        description: tool.read("description", Cursor::string),
        args: tool.read("args", fields::fields).unwrap_or_default(),
        action,
        env: tool.read("env", |at| templates.env(at)),
        returns: tool.read("returns", fields::schema),
        summarize: tool.read("summarize", |at| models::reference(at, &mut models)),
        rate_limit: tool.read_or_default("rate_limit", models::rate_limit),
        effect: tool.read("effect", |at| at.choice(EFFECTS)),
        once: tool.read("once", |at| once(at, &templates)),
        once_for: tool.read("once_for", Cursor::duration),
        no_effect_exits: tool.read_or_default("no_effect_exits", exit_statuses),
        deny_if: tool.read("deny_if", |at| templates.condition(at)),
        approve_if: tool.read("approve_if", |at| templates.condition(at)),
        timeout: tool.read("timeout", Cursor::duration),
        retries: tool.read("retries", |at| at.count(0)),
        price: tool.read("price", price),
        search: is_search.then(|| search::settings(&tool)).flatten(),
        allow: tool.read_or_default("allow", Cursor::strings),
        writable: tool
            .read_or_default("writable", Cursor::strings)
            .into_iter()
            .map(Into::into)
            .collect(),
    };
    Read { value, refs: templates.into_refs(), models, is_included: false }
}

/// A person's answer is awaited with no process running, so nothing could time it.
pub fn refuse_ignored_timeout(at: Cursor<'_>, supplied: &Supplied<'_>) {
    let name = BuiltIn::Clarify.name();
    if at.name() != name || !at.is_map() || supplied.by_rust.iter().any(|own| own == name) {
        return;
    }
    let find = |key: &str| at.entries().find(|entry| entry.name() == key);
    if let (Some(timeout), None) = (find("timeout"), find("run").or_else(|| find("http"))) {
        let help = "remove it; a question waits until a person answers it";
        timeout.key().complain("`clarify` takes no `timeout`", help);
    }
}

/// The schema of what the templates of the tool `name` see as `args`, as far as it is known.
pub fn arguments(name: &str, tool: &ToolDef, supplied: &Supplied<'_>) -> Value {
    if tool.action.is_some() {
        return tool.args.schema().clone();
    }
    let is_replaced = supplied.by_rust.iter().any(|own| own == name);
    BuiltIn::named(name).filter(|_| !is_replaced).map_or(Value::Null, |tool| {
        let fields: Map<_, _> =
            tool.arguments().iter().map(|name| (name.to_string(), json!({}))).collect();
        json!({"properties": fields})
    })
}

pub fn server(at: Cursor<'_>) -> Option<Deferred<McpServerDef>> {
    if !is_legal_tool_name(at.name()) {
        at.key().complain(format!("`{}` cannot be a server's name", at.name()), LEGAL_NAME);
    }
    if at.node.text().is_some() {
        return at.expected("a map", "write `{command: PROGRAM}` or `{url: URL}`");
    }
    let read = |at: Cursor<'_>| {
        let server = at.section(grammar::MCP_SERVER);
        let timeout = server.read("timeout", Cursor::duration);
        let connect_timeout = server.read("connect_timeout", Cursor::duration);
        let trust_hints = server.read("trust_hints", Cursor::boolean).unwrap_or(false);
        Some(McpServerDef { transport: transport(&server)?, timeout, connect_timeout, trust_hints })
    };
    variables::settings(at, read).map(|(deferred, _)| deferred)
}

/// A command or URL is left empty if it is wrong, or if its variable has not been looked up yet.
fn transport(server: &Section<'_>) -> Option<McpTransport> {
    let variable = |entry: Cursor<'_>| {
        check_variable_name(entry);
        Some((entry.name().into(), Secret::new(entry.text()?)))
    };
    match server.one_of(&["command", "url"]) {
        Some(("command", command)) => {
            server.forbid(&["headers"], "`url`");
            Some(McpTransport::Stdio {
                command: command.string().unwrap_or_default(),
                args: server.read_or_default("args", Cursor::strings),
                env: server
                    .read_or_default("env", |at| at.entries().filter_map(variable).collect()),
            })
        }
        Some((_, url)) => {
            server.forbid(&["args", "env"], "`command`");
            let headers = server.read_or_default("headers", models::headers);
            Some(McpTransport::Http { url: models::url(url).unwrap_or_default(), headers })
        }
        None => server.lacks("a `command` or a `url`", "say how to reach the server"),
    }
}

/// Notes the keys that this kind of tool does not take.
fn check_keys(tool: &Section<'_>, supplied: &Supplied<'_>) {
    let name = tool.at.name();
    let is_declared = tool.has("run") || tool.has("http");
    if !is_declared {
        supplied.check_tuned(tool.at);
        tool.forbid(&["args"], "`run` or `http`");
    } else if !is_legal_tool_name(name) {
        tool.at.key().complain(format!("`{name}` cannot be a tool's name"), LEGAL_NAME);
    }
    for (keys, owners) in KEYS_OF_BUILT_INS {
        if is_declared || owners.iter().all(|owner| owner.name() != name) {
            let owners = Vec::from_iter(owners.iter().map(|owner| owner.name())).join("` or `");
            tool.forbid(keys, &format!("the built-in `{owners}`"));
        }
    }
    if !tool.has("once") {
        tool.forbid(&["once_for"], "`once`");
    }
}

fn price(at: Cursor<'_>) -> Option<Money> {
    at.number(0.0..=1e6).and_then(Money::from_dollars)
}

/// `once: true` would be the one key `true`, shared by every such tool.
fn once(at: Cursor<'_>, templates: &Templates) -> Option<Template> {
    if at.node.to_json().is_boolean() {
        return at.expected("a key", "name what must happen once: \"refund:{{ inputs.order }}\"");
    }
    templates.text(at)
}

fn http(at: Cursor<'_>, templates: &Templates) -> Option<HttpDef> {
    let request = at.section(grammar::HTTP);
    let body = request.read("body", |at| match at.node.text() {
        Some(_) => templates.text(at).map(HttpBody::Text),
        None => Some(HttpBody::Json(templates.value(at))),
    });
    let usual = if body.is_some() { "POST" } else { "GET" };
    let method = request.read("method", |at| method(at, templates)).unwrap_or_else(|| usual.into());
    let headers = request.read_or_default("headers", |at| {
        at.entries().for_each(models::check_header_name);
        templates.texts(at)
    });
    let url = request.require("url")?;
    if url.node.text().is_some_and(|text| !text.starts_with("{{") && !text.contains("://")) {
        return url.expected("a URL", "begin it with `http://` or `https://`");
    }
    let first_tag = url.node.text().and_then(|text| text.strip_prefix("{{")?.split("}}").next());
    if first_tag.is_some_and(|tag| !tag.contains("safe") && !tag.contains(LITERALS)) {
        url.complain(
            "a value in `url` is percent-encoded, so it cannot be the URL's beginning",
            "begin with `https://` or a `${VARIABLE}`, or trust the value: {{ inputs.site | safe }}",
        );
    }
    Some(HttpDef { method, url: templates.text(url)?.for_url(), headers, body })
}

/// It renders as nothing while its variable has not been looked up.
fn method(at: Cursor<'_>, templates: &Templates) -> Option<String> {
    match templates.text(at)?.render(&Variables::default()).map(|word| word.to_uppercase()) {
        Ok(word) if word.is_empty() => None,
        Ok(word) if METHODS.contains(&word.as_str()) => Some(word),
        word => at.expected("an HTTP method", &advice(&word.unwrap_or_default(), METHODS)),
    }
}
