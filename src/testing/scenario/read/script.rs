//! Reads replies, stubs and decisions.

use serde_json::Value;

use crate::{
    testing::scenario::{Answer, Call, Choice, Reply, Stub, names},
    types::{Decision, Finish},
    wire::{Fault, FaultClass},
    workflow::yaml::{Cursor, Section},
};

const REPLY: &[&str] = &["say", "call", "fail", "message", "finish", "when", "repeat"];
const CALL: &[&str] = &["tool", "args", "result", "error", "unknown"];
const STUB: &[&str] = &["args", "result", "error", "unknown", "real"];
const CHOICE: &[&str] = &["approve", "reject", "answer", "done", "when"];
const FAILURES: &[(&str, (FaultClass, &str))] = &[
    ("timeout", (FaultClass::Transient, "the request timed out")),
    ("server_error", (FaultClass::Transient, "the server had an error")),
    ("no_credit", (FaultClass::NoCredit, "the account has no credit")),
    ("bad_request", (FaultClass::Rejected, "the request was refused")),
];
const FINISHES: &[(&str, Finish)] = &[("cut_off", Finish::CutOff), ("refused", Finish::Refused)];

pub fn reply(at: Cursor<'_>) -> Option<Reply> {
    let (when, repeats, text, calls, finish, failure) = Default::default();
    let plain = Reply { site: at.site(), when, repeats, text, calls, finish, failure };
    if !at.is_map() {
        return Some(Reply { text: at.string()?, ..plain });
    }
    let section = at.section(REPLY);
    if section.has("fail") {
        section.forbid(&["say", "call", "finish"], "a reply that does not `fail`");
    } else if section.has("say") || section.has("call") {
        section.forbid(&["message"], "`fail`");
    } else {
        at.complain("a reply needs `say`, `call` or `fail`", "put an answer in JSON under `say`");
    }
    let failure = section.read("fail", |at| at.choice(FAILURES)).map(|(class, usual)| {
        Fault::new(class, section.read("message", Cursor::text).unwrap_or(usual))
    });
    Some(Reply {
        when: section.read("when", Cursor::string),
        repeats: section.read("repeat", Cursor::boolean).unwrap_or_default(),
        text: section.read_or_default("say", text_or_json),
        calls: section.read_or_default("call", |at| at.one_or_many().filter_map(call).collect()),
        finish: section.read("finish", |at| at.choice(FINISHES)).unwrap_or_default(),
        failure,
        ..plain
    })
}

/// The tool's name is not checked, since a model may make one up.
fn call(at: Cursor<'_>) -> Option<Call> {
    if !at.is_map() {
        return Some(Call { tool: names::tool(at.text()?), arguments: "{}".into(), answer: None });
    }
    let section = at.section(CALL);
    Some(Call {
        arguments: section.get("args").map_or_else(|| "{}".into(), text_or_json),
        answer: answer(&section),
        tool: names::tool(section.require("tool")?.text()?),
    })
}

pub fn stub(at: Cursor<'_>) -> Option<Stub> {
    if !at.is_map() {
        return Some(Stub { arguments: None, answer: Answer::Result(at.string()?) });
    }
    let section = at.section(STUB);
    let answer = answer(&section).or_else(|| {
        section.lacks("`result`, `error`, `unknown` or `real: true`", "put JSON under `result`")
    });
    Some(Stub { arguments: section.read("args", fields), answer: answer? })
}

pub fn choice(at: Cursor<'_>) -> Option<Choice> {
    if !at.is_map() {
        let approves = at.choice(&[("approve", true), ("reject", false)])?;
        return Some(Choice { site: at.site(), when: None, decision: verdict(approves) });
    }
    let section = at.section(CHOICE);
    let chosen = section.one_of(&["approve", "reject", "answer", "done"]);
    let decision = match chosen.or_else(|| section.lacks("a decision", "add `approve: true`"))? {
        ("approve", at) => verdict(at.boolean()?),
        ("reject", at) => Decision::Reject(at.string()?),
        ("answer", at) => Decision::Answer(at.string()?),
        (_, at) => Decision::Done(text_or_json(at)),
    };
    Some(Choice { site: at.site(), when: section.read("when", Cursor::string), decision })
}

/// A map of a user's own.
pub fn fields(at: Cursor<'_>) -> Option<Value> {
    at.is_map().then(|| at.node.to_json()).or_else(|| at.expected("a map", "write {name: value}"))
}

fn verdict(approves: bool) -> Decision {
    if approves { Decision::Approve } else { Decision::Reject(String::new()) }
}

fn answer(section: &Section<'_>) -> Option<Answer> {
    Some(match section.one_of(&["result", "error", "unknown", "real"])? {
        ("result", at) => Answer::Result(text_or_json(at)),
        ("error", at) => Answer::Error(text_or_json(at)),
        ("unknown", at) => Answer::Unknown(text_or_json(at)),
        (_, at) => at.boolean()?.then_some(Answer::Real)?,
    })
}

fn text_or_json(at: Cursor<'_>) -> String {
    at.node.text().map_or_else(|| at.node.to_json().to_string(), String::from)
}
