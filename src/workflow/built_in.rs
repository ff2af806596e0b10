//! The names of the tools that Petasos supplies.

/// The built-in tools that an agent lists by name.
pub const BUILT_IN_TOOLS: &[&str] = &[
    "state_get",
    "state_put",
    "read_file",
    "list_files",
    "search_files",
    "write_file",
    "patch",
    "terminal",
    "http_request",
    "calculator",
    "clarify",
];

/// The built-in tools that an agent is given, each with the key that gives it, if one does.
pub const GIVEN_TOOLS: &[(&str, Option<&str>)] = &[
    ("delegate_task", Some("delegates")),
    ("memory", Some("memory")),
    ("search_history", Some("memory")),
    ("skill_view", Some("skills")),
    ("todo", Some("planning")),
    ("tool_search", None),
    ("use_tool", None),
    ("read_result", None),
];

/// The arguments of a built-in tool that an `approve_if` or a `once` is likely to name.
pub fn arguments_of(tool: &str) -> Option<&'static [&'static str]> {
    Some(match tool {
        "delegate_task" => &["tasks"],
        "state_get" => &["key"],
        "state_put" => &["key", "value"],
        "read_file" => &["path", "offset", "limit", "column"],
        "list_files" => &["path", "offset"],
        "search_files" => &["pattern", "path", "offset"],
        "write_file" => &["path", "content"],
        "patch" => &["path", "old_string", "new_string"],
        "terminal" => &["command"],
        "http_request" => &["url", "method", "headers", "body"],
        "calculator" => &["a", "b", "operation"],
        "clarify" => &["question"],
        "memory" => &["action", "content", "old_text"],
        "skill_view" => &["name", "file"],
        _ => return None,
    })
}
