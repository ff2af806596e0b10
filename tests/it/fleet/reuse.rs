//! Scores, duplicates, changed rows and reuse, on workers.

use super::*;

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn workers_run_only_what_is_new_and_a_reused_batch_does_not_expire() {
    let (fleet, _nats) = Fleet::start();
    let provider = Provider::start(|request| Answer::text(request.task()));
    let batch = |say: &str, rows: &str, flags: &[&str]| {
        let prompt = format!("{say} {{{{ steps.only.output }}}} {{{{ inputs.word }}}}");
        let changes = json!({"inputs": {"word": "string"}, "steps": {"say": {"prompt": prompt}}});
        fleet.flow(&provider, changes);
        fleet.project.write("rows.csv", format!("id,n,word\n{rows}"));
        let command = ["batch", "flow.yaml", "rows.csv", "--key", "id", "--json", "--dedupe"];
        fleet.command(&[&command, flags].concat()).wait().exits(0).json()
    };
    let (rows, score) = ("a,1,x\nb,2,x\nc,1,x\n", "--score=new=output is startingwith 'new'");
    let first = fleet.worker("one", &[]);
    batch("old", rows, &["-o", "old.jsonl", score]);
    assert_eq!(provider.requests().len(), 4);
    first.signal("TERM");
    first.wait();

    let _two = fleet.worker("two", &[]);
    let reuse = ["-o", "out.jsonl", "--reuse", "old.jsonl", score];
    batch("new", rows, &[&reuse[..], &["--limit", "0", "--nats-keep", "1h"]].concat());
    let at_home = ["batch", "flow.yaml", "rows.csv", "-o", "home.jsonl", "--reuse", "old.jsonl"];
    assert!(fleet.project.petasos(&at_home).exits(2).err.contains("they are in a fleet"));
    batch("old", rows, &["-o", "old.jsonl", "--nats-keep", "0s"]);
    assert_eq!(batch("new", rows, &reuse)["usage"]["iterations"], 2);

    batch("new", "a,1,x\nb,2,y\n", &["-o", "out.jsonl", "--accept-changes"]);
    let outputs: Vec<_> = fleet.results().iter().map(|row| row["output"].clone()).collect();
    assert_eq!(outputs, ["new 1 x", "new 2 y"]);
    assert_eq!(provider.requests().len(), 7);
    let compared = fleet.project.petasos(&["compare", "old.jsonl", "out.jsonl", "--json"]);
    assert_eq!(compared.exits(0).json()["scores"]["new"]["difference"], 1.0);
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn an_edited_row_waits_for_a_person_to_settle_its_unknown_outcome() {
    let (fleet, _nats) = Fleet::start();
    let edit = |word: &str| {
        let steps = json!({
            "pay": {"run": "echo paid >> log; kill -9 $$"},
            "end": {"needs": "pay", "value": word},
        });
        let flow = json!({"inputs": {"n": "integer"}, "steps": steps});
        fleet.project.write("flow.yaml", flow.to_string());
    };
    let _one = fleet.worker("one", &[]);
    edit("old");
    fleet.submit(1, &[]).wait().exits(3);
    edit("new");
    fleet.submit(1, &["--accept-changes"]).wait().exits(3);

    let pending = fleet.command(&["pending", "--json"]).wait().exits(0).json();
    fleet.command(&["resolve", pending[0]["id"].as_str().unwrap(), "--done", "ok"]).wait().exits(0);
    fleet.submit(1, &[]).wait().exits(0);

    assert_eq!(fleet.results()[0]["output"], "new");
    assert_eq!(fleet.project.lines("log"), ["paid"]);
}
