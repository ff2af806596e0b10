//! A copy of a store that a released version left in mid-run, and the model that its runs talk to.
//!
//! Beside each `home.db`, `released.json` has the idempotency keys and pending ids that the
//! released version gave, both before it was stopped and when it resumed a copy.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{
    kit::tasks,
    project::{Ended, Project},
    provider::{Answer, Provider, Request},
};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it");

pub struct Frozen {
    pub project: Project,
    pub provider: Provider,
    /// The workflow's part of `released.json`.
    pub released: Value,
    fixtures: PathBuf,
}

impl Frozen {
    /// The home of format 1 among the fixtures of `topic`, for a test of the runs of `workflow`.
    pub fn of(topic: &str, workflow: &str) -> Self {
        Self::copied_from(fixtures_of(topic), workflow)
    }

    /// Likewise of format 2. Its clock stood in June 2023, so a short wait is over on any machine.
    pub fn of_v2(topic: &str, workflow: &str) -> Self {
        Self::copied_from(fixtures_of(topic).with_file_name("midway_v2"), workflow)
    }

    fn copied_from(fixtures: PathBuf, workflow: &str) -> Self {
        let project = Project::new();
        fs::create_dir(project.home()).unwrap();
        fs::copy(fixtures.join("home.db"), project.home().join("petasos.db")).unwrap();
        let all: Value =
            fs::read_to_string(fixtures.join("released.json")).unwrap().parse().unwrap();
        Self {
            project,
            provider: Provider::start(reply),
            released: all[workflow].clone(),
            fixtures,
        }
    }

    pub fn fixture(&self, name: &str) -> String {
        self.fixtures.join(name).to_str().unwrap().into()
    }

    /// Copies a folder of the fixtures into `to`.
    pub fn copy_folder(&self, name: &str, to: &Path) {
        let mut copy = self.project.program("cp");
        self.project.spawn(copy.args(["-R", &self.fixture(name)]).arg(to)).wait().exits(0);
    }

    /// The copy's database, in which to replace what belonged to the machine that wrote it.
    pub fn store(&self) -> rusqlite::Connection {
        self.project.store()
    }

    /// What the workflows need. Their work directory is `/`, which every machine has.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("URL", self.provider.url()),
            ("ACT", fixtures_of("durable").join("act.sh").to_str().unwrap().into()),
            ("DEEDS", self.project.dir().join("deeds").to_str().unwrap().into()),
        ]
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.project.command(args);
        command.envs(self.variables());
        command
    }

    pub fn petasos(&self, args: &[&str]) -> Ended {
        self.project.spawn(&mut self.command(args)).wait()
    }

    #[track_caller]
    pub fn resume(&self, run: &str, code: i32) -> Value {
        self.petasos(&["resume", run, "--json"]).exits(code).json()
    }

    /// The id that the released version gave to the decision of this kind.
    #[track_caller]
    pub fn pending_id(&self, kind: &str) -> &str {
        self.released["pending"][kind].as_str().unwrap()
    }

    /// Asserts that `pending` lists one decision of each of `kinds`, under its released id.
    #[track_caller]
    pub fn assert_pending(&self, pending: &Value, kinds: &[&str]) {
        let listed = pending.as_array().unwrap().iter();
        let listed = listed.map(|it| (it["kind"].as_str().unwrap(), it["id"].as_str().unwrap()));
        assert_eq!(sorted(listed), sorted(kinds.iter().map(|kind| (*kind, self.pending_id(kind)))));
    }

    /// The name and the idempotency key of each effect since the copy was made.
    pub fn effects(&self) -> Vec<(String, String)> {
        let lines = self.project.lines("deeds");
        let fields = lines.iter().map(|line| line.split_once(' ').unwrap());
        fields.map(|(name, key)| (name.into(), key.into())).collect()
    }

    /// Asserts that only these effects ran, once each: those of `old` runs with their released
    /// keys, and those of `new` runs, which the store did not hold, with keys of their own.
    #[track_caller]
    pub fn assert_effects(&self, old: &[&str], new: &[&str]) {
        let effects = self.effects();
        assert_eq!(
            sorted(effects.iter().map(|(name, _)| name.as_str())),
            sorted([old, new].concat())
        );
        for (name, key) in effects.iter().filter(|(name, _)| old.contains(&name.as_str())) {
            assert_eq!(self.released["keys"][name], *key, "the key of {name}");
        }
    }

    /// Asserts that the model got only these requests, each known by how its newest message begins.
    #[track_caller]
    pub fn assert_requests(&self, expected: &[&str]) {
        let requests = self.provider.requests();
        let newest = requests.iter().map(Request::last).map(|last| {
            expected.iter().copied().find(|start| last.starts_with(start)).unwrap_or(last)
        });
        assert_eq!(sorted(newest), sorted(expected.iter().copied()));
    }

    /// A batch is stored under its output's absolute path, so the copy's must be moved to this
    /// project's `out.jsonl`. The key is made as the released version makes it.
    pub fn move_batch(&self) {
        let out = self.project.dir().canonicalize().unwrap().join("out.jsonl");
        let out = out.to_str().unwrap();
        let hash = Sha256::new().chain_update((out.len() as u64).to_le_bytes()).chain_update(out);
        let key = hex::encode(&hash.finalize()[..16]);
        let update = "UPDATE keyed SET key = ?1, value = json_set(value, '$.out', ?2)
                      WHERE space = 'batch'";
        assert_eq!(self.store().execute(update, [key.as_str(), out]).unwrap(), 1);
    }

    #[track_caller]
    pub fn batch(&self, flags: &[&str], code: i32) -> Value {
        let (flow, rows) = (self.fixture("batch.yaml"), self.fixture("rows.csv"));
        let args = ["batch", &flow, &rows, "-o", "out.jsonl", "--json"];
        self.petasos(&[&args, flags].concat()).exits(code).json()
    }

    /// Of the batch's rows.
    pub fn outputs(&self) -> Vec<Value> {
        let rows = self.project.lines("out.jsonl");
        rows.iter().map(|row| row.parse::<Value>().unwrap()["output"].take()).collect()
    }

    /// Asserts what finishing the batch comes to, in a home or on a fleet.
    #[track_caller]
    pub fn assert_batch_is_finished(&self, summary: &Value) {
        let expected = ["did first", "did large", "did third, did cut", "did slow", "did last"];
        assert_eq!(self.outputs(), expected);
        self.assert_effects(&["large", "cut"], &["last"]);
        self.assert_requests(&["did large", "did cut", "did slow", "act:last", "did last"]);
        // Eleven replies at $0.001, and the $0.01 that was held for the request that was cut off.
        assert_eq!(summary["usage"]["cost_usd"], 0.021);
        assert_eq!(summary["cap_usd"], 1.0);
    }
}

fn fixtures_of(topic: &str) -> PathBuf {
    [TESTS, topic, "fixtures/midway"].iter().collect()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// Makes each call that the newest prompt lists as `TOOL:ARGUMENT`, and then answers with every
/// result in its history. As the judge, it passes only a mended answer.
fn reply(request: &Request) -> Answer {
    let prompt = request.messages.iter().rposition(|it| it.role == "user").unwrap();
    let turn = &request.messages[prompt..];
    let calls = turn[0].text.split_whitespace().filter_map(|word| word.split_once(':'));
    let mut calls = calls.filter(|(tool, _)| request.tools.iter().any(|it| it == tool));
    match calls.nth(turn.iter().filter(|it| it.role == "assistant").count()) {
        Some(("delegate_task", goals)) => {
            Answer::call("delegate_task", tasks("worker", goals.replace('+', " ").split(',')))
        }
        Some(("hand_off", agent)) => Answer::call("hand_off", json!({"agent": agent})),
        Some((tool, what)) => Answer::call(tool, json!({"what": what})),
        None if request.system.starts_with("Judge.") => {
            Answer::text(json!({"pass": request.task().contains("did mend")}).to_string())
        }
        None => {
            Answer::text(Vec::from_iter(request.results().into_iter().map(str::trim)).join(", "))
        }
    }
}
