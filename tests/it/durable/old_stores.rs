//! Stores that released versions wrote. No fixture may ever change; fixtures/v1.yaml has its workflow.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

/// A home with a copy of the store, and a model that repeats the newest message.
struct Heir {
    project: Project,
    provider: Provider,
}

impl Heir {
    fn of(store: &[u8]) -> Self {
        let provider = Provider::start(|request| match request.last() {
            "Pay again." => Answer::call("pay", json!({"order": "first"})),
            last => Answer::text(last),
        });
        let project = Project::new();
        fs::create_dir(project.home()).unwrap();
        fs::write(project.home().join("petasos.db"), store).unwrap();
        Self { project, provider }
    }

    #[track_caller]
    fn out(&self, args: &[&str], code: i32) -> String {
        let mut command = self.project.command(args);
        command.env("URL", self.provider.url()).env("DEEDS", self.project.dir().join("deeds"));
        self.project.spawn(&mut command).wait().exits(code).out
    }

    #[track_caller]
    fn json(&self, args: &[&str], code: i32) -> Value {
        self.out(&[args, &["--json"]].concat(), code).parse().unwrap()
    }
}

const V1: &[u8] = include_bytes!("fixtures/v1.db");

#[test]
fn version_1_is_listed_and_replayed() {
    let heir = Heir::of(V1);

    let runs = heir.json(&["runs"], 0);
    let runs = runs.as_array().unwrap().iter().map(|run| json!([run["run_id"], run["status"]]));
    let expected = ["cancelled", "failed", "exhausted", "interrupted", "waiting", "completed"];
    assert_eq!(Value::from_iter(runs), json!(expected.map(|status| [status, status])));

    let completed = heir.json(&["resume", "completed"], 0);
    assert_eq!(completed["state"]["notes"], json!({"value": "seen", "version": 2}));
    assert_eq!(completed["steps"]["echo"]["output"], json!(["1", "2"]));
    assert_eq!(completed["usage"]["iterations"], 12);
    let replay = heir.out(&["show", "completed", "--full"], 0);
    for part in ["Thinking it over.", "paid first", "agent helper", "compressed", "1400"] {
        assert!(replay.contains(part), "no {part} in {replay}");
    }
    assert!(heir.out(&["memory", "list"], 0).contains("Likes blue."));
    assert!(heir.provider.requests().is_empty());
}

#[test]
fn version_1s_unfinished_runs_go_on() {
    let heir = Heir::of(V1);

    heir.out(&["approve", "--run", "waiting"], 0);
    assert!(heir.out(&["resume", "waiting"], 0).contains("paid large"));
    let killed = heir.json(&["resume", "interrupted"], 3);
    assert_eq!(killed["pending"][0]["kind"], "unknown_outcome");
    heir.out(&["resolve", "--run", "interrupted", "--done", "found in the books"], 0);
    assert_eq!(heir.out(&["resume", "interrupted"], 0), "found in the books\n");
    heir.out(&["resume", "exhausted", "--max-iterations", "9"], 0);
    assert_eq!(heir.out(&["resume", "failed"], 0), "Fail.\n");
    heir.out(&["resume", "cancelled"], 1);

    assert_eq!(heir.project.lines("deeds"), ["large"]);
}

#[test]
fn version_1s_keys_sessions_and_batches_still_count() {
    let heir = Heir::of(V1);
    let flow = heir.project.write("v1.yaml", include_str!("fixtures/v1.yaml"));

    let again = heir.out(&["run", flow, "-i", "task=Pay again.", "--session", "ann"], 0);

    assert!(again.contains("paid first") && heir.project.lines("deeds").is_empty(), "{again}");
    assert!(heir.provider.requests()[0].text().contains("All done."));
    let pruned = heir.project.petasos(&["prune", "--older-than", "0s"]).exits(0).err;
    assert!(pruned.contains("is gone: 1") && pruned.contains("Deleted 5 runs"), "{pruned}");
}
