//! The model. Its reply is a function of the request, so a run has one right result.
//!
//! It keeps its place in its script in the text of each reply, which lets it go on after any
//! compression; all that it must read again is too short to be cut. It gets over every error, and
//! never itself repeats a deed: after a doubt it checks.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FILLER, FRONT, LIST, Program};
use crate::{
    api::simulation_tests::{
        generator::script::{Act, Script},
        merges,
    },
    types::{Assistant, Message, Prompt, ToolCall, ToolChoice},
};

const FIRST: &str = "first";

/// What the model noticed in the request.
#[derive(Default, Serialize, Deserialize)]
pub struct Remarks {
    /// The deeds whose outcome was said to be unknown.
    pub doubts: Vec<String>,
    /// The errors of subagents.
    pub failures: Vec<String>,
    /// How much filler its calls will bring.
    pub filler: usize,
}

#[derive(Default)]
struct Notes {
    script: usize,
    name: String,
    /// `FIRST`, unless an earlier agent had this task and may have done some of it.
    take: String,
    replies: u32,
    /// How many rounds have begun.
    round: usize,
    /// The round's unfinished acts, each with the call that this reply makes for it.
    open: Vec<(usize, Stage)>,
    /// The sum of the checksums of its results.
    found: u32,
}

#[derive(Serialize, Deserialize)]
enum Stage {
    Do,
    Check,
    Put(#[serde(skip)] Value),
    Redo,
    /// A further turn of the subagent with this id, and whether it is the first try.
    Further(String, bool),
}

pub fn reply(scripts: &[Script], prompt: &Prompt<'_>) -> (Assistant, Remarks) {
    let mut remarks = Remarks::default();
    let say = |text: String| Assistant { text: text.into(), ..Assistant::default() };
    let message = match prompt.asker.map(|it| it.agent) {
        None => say("The work is under way.".into()),
        Some(merges::WRITER | merges::FOREMAN) => merges::reply(prompt, prompt.asker.unwrap()),
        Some("critic") => {
            let is_mended = prompt.messages[0].text().literal().contains("mended");
            say(json!({"pass": is_mended, "feedback": "Mend it."}).to_string())
        }
        Some(FRONT) if prompt.tool_choice == ToolChoice::None => say(FRONT.into()),
        Some(FRONT) => {
            let (id, arguments) =
                (format!("h{}", prompt.messages.len()), r#"{"agent":"a0"}"#.into());
            Assistant {
                calls: vec![ToolCall { id, name: "hand_off".into(), arguments }],
                ..say(FRONT.into())
            }
        }
        Some(_) => match recall(prompt.messages) {
            Recalled::Answer(answer) => say(answer),
            Recalled::Notes(mut notes, results) => {
                let script = &scripts[notes.script];
                notes.take_in(script, results, &mut remarks);
                match notes.answer(script) {
                    Some(answer) => say(answer),
                    None => {
                        let may_call = prompt.tool_choice != ToolChoice::None;
                        let calls =
                            if may_call { notes.calls(script, &mut remarks) } else { vec![] };
                        Assistant { calls, ..say(notes.write()) }
                    }
                }
            }
        },
    };
    (message, remarks)
}

enum Recalled<'a> {
    Answer(String),
    /// With the messages that came after them.
    Notes(Notes, &'a [Message]),
}

fn recall(messages: &[Message]) -> Recalled<'_> {
    for (position, message) in messages.iter().enumerate().rev() {
        let later = &messages[position + 1..];
        match message {
            Message::User(user) => {
                let text = user.text.plain();
                let Some((_, task)) = text.rsplit_once("TASK ") else { continue };
                let mut words = task.split_whitespace().map(String::from);
                let mut word = || words.next().unwrap();
                let (script, name, take) = (word().parse().unwrap(), word(), word());
                return Recalled::Notes(Notes { script, name, take, ..Notes::default() }, &[]);
            }
            Message::Assistant(assistant) if assistant.text.plain() == FRONT => {}
            Message::Assistant(assistant) => {
                let text = assistant.text.plain();
                if let Some(notes) = Notes::read(&text) {
                    return Recalled::Notes(notes, later);
                }
                let is_refused = later.iter().any(|it| it.text().literal().contains("not pass"));
                let mark = if is_refused || text.ends_with("mended") { " mended" } else { "" };
                let mut words = text.split_whitespace();
                let (sum, filler) = (words.next().unwrap(), words.next().unwrap().parse().unwrap());
                return Recalled::Answer(answer(sum, filler) + mark);
            }
            Message::Tool(_) => {}
        }
    }
    Recalled::Answer("I was given no task.".into())
}

fn answer(sum: &str, filler: usize) -> String {
    format!("{sum} {filler} {}", FILLER.repeat(filler))
}

fn checksum(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}

impl Notes {
    fn write(&self) -> String {
        let Self { script, name, take, replies, round, open, found } = self;
        serde_json::to_string(&(script, name, take, replies, round, open, found)).unwrap()
    }

    fn read(text: &str) -> Option<Self> {
        let (script, name, take, replies, round, open, found) = serde_json::from_str(text).ok()?;
        Some(Self { script, name, take, replies, round, open, found })
    }

    fn find(&mut self, result: &str) {
        self.found = self.found.wrapping_add(checksum(result));
    }

    fn take_in(&mut self, script: &Script, later: &[Message], remarks: &mut Remarks) {
        self.replies += 1;
        let mut results = later.iter().filter(|it| matches!(it, Message::Tool(_)));
        for (act, stage) in std::mem::take(&mut self.open) {
            let next = match results.next() {
                Some(result) => self.next(script, act, &stage, &result.text().plain(), remarks),
                // That reply was a summary, and made no calls.
                None if matches!(stage, Stage::Put(_)) => Some(Stage::Do),
                None => Some(stage),
            };
            self.open.extend(next.map(|stage| (act, stage)));
        }
        if let Some(acts) = script.rounds.get(self.round).filter(|_| self.open.is_empty()) {
            let first = |act: &Act| match act {
                Act::Deed { program, .. } if self.take != FIRST && program.needs_checking() => {
                    Stage::Check
                }
                Act::Delegate(_) | Act::Continue(..) if self.take != FIRST => Stage::Redo,
                _ => Stage::Do,
            };
            self.open = acts.iter().map(first).enumerate().collect();
            self.round += 1;
        }
    }

    /// What follows `result`; `None` if the act is over.
    fn next(
        &mut self,
        script: &Script,
        position: usize,
        stage: &Stage,
        result: &str,
        remarks: &mut Remarks,
    ) -> Option<Stage> {
        let act = &script.rounds[self.round - 1][position];
        let name = self.name_of(act, position);
        match (act, stage) {
            (Act::Deed { .. } | Act::SharedDeed, _) if result.starts_with("did:") => {
                self.find(result.split_whitespace().next()?);
                None
            }
            (Act::Deed { program, .. }, _) if program.needs_checking() => {
                remarks.doubts.extend(result.contains("outcome unknown").then_some(name));
                Some(if result.starts_with("absent") { Stage::Do } else { Stage::Check })
            }
            (Act::Deed { .. } | Act::SharedDeed, _) => Some(Stage::Do),
            (Act::Append, Stage::Put(_)) if !result.starts_with("ERROR") => None,
            (Act::Append, _) => {
                let Some(shown) = json_in(result, '{') else { return Some(Stage::Do) };
                let mut list = shown["value"].as_array().cloned().unwrap_or_default();
                let name = json!(checksum(&name) % 1_000_000);
                let is_new = !list.contains(&name);
                list.push(name);
                is_new.then(|| Stage::Put(list.into()))
            }
            (Act::Overwrite(size), Stage::Do) => {
                let is_whole = result.matches(FILLER).count() == *size;
                let is_absent = result.starts_with(r#"{"value":null"#);
                (!is_whole && !is_absent).then(|| Stage::Put("all that I saw".into()))
            }
            (Act::Denied, _) => {
                self.find(&result.starts_with("ERROR").to_string());
                None
            }
            (Act::Overwrite(_), _) => None,
            (Act::Delegate(_) | Act::Continue(..), _) => {
                let Some(Value::Array(endings)) = json_in(result, '[') else {
                    return Some(Stage::Redo);
                };
                let text = |it: &Value| it.as_str().map(String::from);
                remarks.failures.extend(endings.iter().filter_map(|it| text(&it["error"])));
                if endings.iter().any(|it| it["status"] != "completed") {
                    return Some(Stage::Redo);
                }
                if let (Act::Continue(..), Stage::Do | Stage::Redo) = (act, stage) {
                    let id = text(&endings[0]["id"])?;
                    return Some(Stage::Further(id, matches!(stage, Stage::Do)));
                }
                endings.iter().for_each(|it| self.find(it["output"].as_str().unwrap_or_default()));
                None
            }
        }
    }

    fn answer(&self, script: &Script) -> Option<String> {
        let sum = format!("{:x}", self.found ^ checksum(&self.name));
        self.open.is_empty().then(|| answer(&sum, script.filler))
    }

    fn calls(&self, script: &Script, remarks: &mut Remarks) -> Vec<ToolCall> {
        let call = |(position, stage): &(usize, Stage)| {
            let act = &script.rounds[self.round - 1][*position];
            let (name, id) =
                (self.name_of(act, *position), format!("{}-{}", self.take, self.replies));
            let state = |key: &str| match stage {
                Stage::Put(value) => ("state_put", json!({"key": key, "value": value})),
                _ => ("state_get", json!({"key": key})),
            };
            let delegate = |scripts: &[usize]| {
                let take = if matches!(stage, Stage::Redo) { &id } else { FIRST };
                let agent = format!("a{}", script.depth + 1);
                let task =
                    |it| json!({"agent": agent, "goal": format!("TASK {it} {name}/{it} {take}")});
                ("delegate_task", json!({"tasks": Vec::from_iter(scripts.iter().map(task))}))
            };
            let (tool, arguments) = match (act, stage) {
                (Act::Deed { program: Program::Pay, .. } | Act::SharedDeed, _) => {
                    (Program::Pay.name(), json!({"deed": name, "call": "any"}))
                }
                (Act::Deed { .. }, Stage::Check) => {
                    (Program::Check.name(), json!({"deed": name, "call": id}))
                }
                (Act::Deed { program, .. }, _) => {
                    (program.name(), json!({"deed": name, "call": id}))
                }
                (Act::Denied, _) => (Program::Send.name(), json!({"deed": name + "?", "call": id})),
                (Act::Append, _) => state(LIST),
                (Act::Overwrite(size), _) => {
                    remarks.filler += size;
                    state(&format!("long{size}"))
                }
                (Act::Continue(_, it), Stage::Further(subagent, is_first)) => {
                    let take = if *is_first { FIRST } else { &id };
                    let goal = format!("TASK {it} {name}/{it} {take}");
                    ("delegate_task", json!({"tasks": [{"continue": subagent, "goal": goal}]}))
                }
                (Act::Continue(first, _), _) => delegate(&[*first]),
                (Act::Delegate(scripts), _) => delegate(scripts),
            };
            let id = format!("c{}_{position}", self.replies);
            ToolCall { id, name: tool.into(), arguments: arguments.to_string().into() }
        };
        self.open.iter().map(call).collect()
    }

    fn name_of(&self, act: &Act, position: usize) -> String {
        let mark = if matches!(act, Act::Deed { needs_approval: true, .. }) { "!" } else { "" };
        match act {
            Act::SharedDeed => "shared".into(),
            _ => format!("{}:{}.{position}{mark}", self.name, self.round),
        }
    }
}

/// The value that begins at the first `opening`, if it is whole.
fn json_in(text: &str, opening: char) -> Option<Value> {
    serde_json::Deserializer::from_str(&text[text.find(opening)?..]).into_iter().next()?.ok()
}
