//! Trying a workflow on its stored runs.

mod agents;
mod command;
mod money;
mod rust;
mod steps;

use serde_json::{Value, json};

use crate::support::{
    project::{Ended, Project},
    provider::{Answer, Provider, Request},
};

/// A workflow, its home, and a model that does what its prompt lists.
struct Shop {
    project: Project,
    provider: Provider,
    flow: Value,
}

impl Shop {
    /// `more` joins a workflow whose `clerk` is given the input `task`. A reply costs a cent.
    fn new(more: Value) -> Self {
        Self::answering(obeys, more)
    }

    fn answering(script: impl Fn(&Request) -> Answer + Send + Sync + 'static, more: Value) -> Self {
        let provider = Provider::start(script);
        let price = json!({"input": 0, "output": 1_000});
        let logs = |file: &str| {
            json!(["sh", "-c", format!("echo $0 >> {file}; echo {file} $0"), "{{ args.n }}"])
        };
        let flow = json!({
            "inputs": {"task": "string"},
            "models": {"default": {"model": "m", "base_url": provider.url(), "max_tokens": 10, "price": price}},
            "tools": {
                "pay": {"args": {"n": "integer"}, "run": logs("paid")},
                "look": {"args": {"n": "integer"}, "run": logs("looked"), "effect": "read_only"},
            },
            "agents": {"clerk": {"tools": ["pay", "look"]}},
            "steps": {"work": {"agent": "clerk", "prompt": "{{ inputs.task }}"}},
        });
        let shop = Self { project: Project::new(), provider, flow: joined(flow, more) };
        shop.project.write("flow.yaml", shop.flow.to_string());
        shop
    }

    fn petasos(&self, args: &[&str]) -> Ended {
        self.project.petasos(args)
    }

    fn run(&self, id: &str, task: &str, flags: &[&str]) -> Ended {
        let task = format!("task={task}");
        self.petasos(&[&["run", "flow.yaml", "--run-id", id, "-i", &task], flags].concat())
    }

    /// Backtests the workflow with `edit` joined to it, and asserts that this had no effect.
    #[track_caller]
    fn backtest_with(&self, edit: Value, flags: &[&str]) -> Ended {
        self.project.write("flow.yaml", joined(self.flow.clone(), edit).to_string());
        let before = traces(&self.project);
        let ended = self.petasos(&[&["backtest", "flow.yaml"], flags].concat());
        assert_eq!(traces(&self.project), before);
        ended
    }

    /// The report, and the requests that it took.
    #[track_caller]
    fn backtest(&self, edit: Value, code: i32) -> (Value, Vec<Request>) {
        let asked = self.provider.requests().len();
        let report = self.backtest_with(edit, &["--json"]).exits(code).json();
        (report, self.provider.requests().split_off(asked))
    }

    /// Also under an edit that means nothing, which has the old file read from the store.
    #[track_caller]
    fn assert_is_replayed(&self, runs: u64) {
        for edit in [json!({}), json!({"description": "Another."})] {
            let (report, requests) = self.backtest(edit, 0);
            assert_eq!(report["runs"], runs, "{report}");
            assert_eq!(Vec::from_iter(requests.iter().map(Request::last)), [""; 0]);
        }
    }
}

/// Makes each call that the newest prompt lists as `TOOL:N` or `TOOL:JSON`, and then answers with
/// the results.
fn obeys(request: &Request) -> Answer {
    let prompt = request.messages.iter().rposition(|it| it.role == "user").unwrap();
    let turn = &request.messages[prompt..];
    let calls = turn[0].text.split_whitespace().filter_map(|word| word.split_once(':'));
    let mut calls = calls.filter(|(_, arguments)| arguments.parse::<Value>().is_ok());
    match calls.nth(turn.iter().filter(|it| it.role == "assistant").count()) {
        Some((tool, arguments)) => match arguments.parse().unwrap() {
            Value::Number(n) => Answer::call(tool, json!({"n": n})),
            arguments => Answer::call(tool, arguments),
        },
        None => Answer::text(format!("<{}>", request.results().join(", "))),
    }
}

/// A null removes its key.
fn joined(mut value: Value, more: Value) -> Value {
    let (Some(fields), Value::Object(more)) = (value.as_object_mut(), more.clone()) else {
        return more;
    };
    for (key, more) in more {
        match more {
            Value::Null => _ = fields.shift_remove(&key),
            more => {
                let field = fields.entry(key).or_insert(Value::Null);
                *field = joined(field.take(), more);
            }
        }
    }
    value
}

/// All that is stored but money, and every file but the workflow and the log of reads.
fn traces(project: &Project) -> Vec<String> {
    // A process that holds in a shared budget has a claim, whose end leaves a marker.
    const KEYED_BUT_MONEY: &str = "SELECT space || key || value FROM keyed
        WHERE space NOT IN ('spending', 'budget') AND key NOT LIKE 'released/%'";
    let mut traces = Vec::new();
    if project.home().join("petasos.db").exists() {
        let store = project.store();
        for query in ["SELECT records FROM entries", KEYED_BUT_MONEY] {
            let mut rows = store.prepare(query).unwrap();
            traces.extend(
                rows.query_map([], |row| row.get(0)).unwrap().map(Result::<String, _>::unwrap),
            );
        }
    }
    for folder in [project.dir(), project.home().join("copies")] {
        let files = std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
        let files = files.filter(|it| !it.ends_with("flow.yaml") && !it.ends_with("looked"));
        traces.extend(files.map(|it| format!("{it:?}: {:?}", std::fs::read_to_string(&it).ok())));
    }
    traces.sort();
    traces
}

fn after(report: &Value) -> &Value {
    &report["changes"][0]["after"]
}

fn prompt(text: &str) -> Value {
    json!({"steps": {"work": {"prompt": text}}})
}
