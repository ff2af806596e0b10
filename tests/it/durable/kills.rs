//! A real process, killed again and again at random moments.

use std::{collections::HashSet, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use super::Stage;
use crate::support::{
    kit::{page_number, shown_count, tasks},
    project::wait_for,
    provider::{Answer, Provider, Request},
};

const KILLS: u32 = 200;
const HELPERS: usize = 3;
const PAGES: u64 = 6;
const CAP_USD: f64 = 2.0;

/// Each move depends on the newest message alone, so compression cannot change it.
fn act(request: &Request) -> Answer {
    let (last, task) = (request.last(), request.task().lines().next().unwrap());
    let answer = match request.system.as_str() {
        "lead" if request.turn() == 0 => {
            Answer::call("delegate_task", tasks("helper", (0..HELPERS).map(|n| n.to_string())))
        }
        "lead" if last.starts_with("refunded") => Answer::text("All done."),
        "lead" if page_number(last) == PAGES => Answer::call("refund", json!({})),
        "lead" => {
            Answer::text("hmm ".repeat(300)).and_call("page", json!({"n": page_number(last) + 1}))
        }
        "helper" => match shown_count(last) {
            _ if request.turn() == 0 => Answer::call("state_get", json!({"key": "count"})),
            Some(count) => Answer::call("state_put", json!({"key": "count", "value": count + 1})),
            None if last.starts_with(r#"{"version""#) => Answer::call("stamp", json!({"by": task})),
            None => Answer::text("Stamped."),
        },
        _ => Answer::text("Some pages were read."),
    };
    answer.after(Duration::from_millis(2))
}

fn stage() -> Stage {
    let stage = Stage::with(Provider::start(act), json!({}));
    let note = |deed: &str| json!(["sh", "-c", "echo $0 >> deeds; echo $0", deed]);
    stage.write_flow(json!({
        "budget": {"iterations": 500, "cost_usd": CAP_USD},
        "tools": {
            "stamp": {"description": "Stamps.", "args": {"by": "string"}, "run": note("{{ args.by }}")},
            "refund": {"description": "Pays.", "run": note("refunded"), "once": "order", "approve_if": true},
            "page": {
                "description": "Reads.",
                "args": {"n": "integer"},
                "run": ["echo", "page {{ args.n }}"],
                "effect": "read_only",
            },
        },
        "agents": {
            "lead": {
                "instructions": "lead",
                "tools": ["page", "refund"],
                "delegates": ["helper"],
                "context": {"window": 3},
            },
            "helper": {"instructions": "helper", "tools": ["state_get", "state_put", "stamp"]},
        },
        "steps": {"lead": {"agent": "lead", "prompt": "Lead."}},
    }));
    let flow = stage.project.lines("flow.yaml").concat();
    stage
        .project
        .write("flow.yaml", flow.replace(r#""model":"m""#, r#""model":"m","max_tokens":400"#));
    stage
}

/// Decides as a person would who checks what really happened.
fn decide(stage: &Stage, pending: &Value) {
    let id = pending["id"].as_str().unwrap();
    let decision: &[&str] = match pending["kind"].as_str().unwrap() {
        "approval" => &["approve", id],
        _ if stage.deeds().contains(&"refunded".into()) => &["resolve", id, "--done", "refunded"],
        _ => &["resolve", id, "--not-done"],
    };
    stage.project.petasos(decision).exits(0);
}

/// Takes one run to its end, killing it whenever `rng` says. Returns how often.
fn see_through(stage: &Stage, rng: &mut Rng) -> (Value, u32) {
    let mut kills = 0;
    loop {
        let mut run = stage.project.start(&["run", "flow.yaml", "--run-id", "r", "--json"]);
        // Counted in requests, so that the kills spread over the run on a machine of any speed.
        let goal = stage.provider.requests().len() + rng.usize(..5);
        wait_for(|| stage.provider.requests().len() >= goal || run.has_ended());
        std::thread::sleep(Duration::from_micros(rng.u64(..15_000)));
        let ended = run.kill();
        match ended.code {
            None => kills += 1,
            Some(3) => {
                // A tool that outlived its killed parent must end before anyone says what it did.
                std::thread::sleep(Duration::from_millis(200));
                ended.json()["pending"].as_array().unwrap().iter().for_each(|it| decide(stage, it));
            }
            _ => return (ended.exits(0).json(), kills),
        }
    }
}

#[test]
fn two_hundred_kills_lose_nothing_repeat_no_effect_and_pass_no_cap() {
    let (mut rng, mut kills) = (Rng::with_seed(9), 0);
    while kills < KILLS {
        let stage = stage();

        let (run, killed) = see_through(&stage, &mut rng);

        kills += killed;
        assert_eq!(run["output"], "All done.");
        assert_eq!(run["state"]["count"], json!({"value": HELPERS, "version": HELPERS}));
        let deeds = stage.deeds();
        assert_eq!(deeds.iter().collect::<HashSet<_>>().len(), deeds.len(), "{deeds:?}");
        assert!(deeds.contains(&"refunded".into()));
        let requests = stage.provider.requests();
        assert!(requests.iter().any(|request| request.task().contains("Some pages were read.")));
        let billed: f64 = requests.iter().map(|it| (it.tokens() * 3 + 10 * 15) as f64 / 1e6).sum();
        let charged = run["usage"]["cost_usd"].as_f64().unwrap();
        assert!(billed <= charged + 1e-9 && charged <= CAP_USD, "${billed} and ${charged}");
    }
}
