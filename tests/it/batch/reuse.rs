//! Rows that copy the unchanged steps of earlier runs.

use petasos::{Batch, Workflow};
use serde_json::json;

use super::{Rig, echo, gate};
use crate::support::{
    project::{Ended, wait_for},
    provider::{Answer, Request},
};

/// Its first step reads `n`, and its second that step's output and `word`.
fn two_steps(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Rig {
    let mut rig = Rig::new(0, script);
    rig.flow["inputs"]["word"] = json!("string");
    rig.flow["steps"]["say"] = json!({"prompt": "{{ inputs.word }} {{ steps.only.output }}"});
    rig.rows("id,n,word\na,1,x\nb,2,x\nc,3,x\n");
    rig
}

fn edit(rig: &mut Rig) {
    rig.flow["steps"]["say"]["prompt"] = json!("new {{ steps.only.output }}");
}

fn prune(rig: &Rig) {
    rig.project.petasos(&["prune", "--older-than", "0s"]).exits(0);
}

/// The tasks of the requests after the first `skipped`, sorted.
fn asked(rig: &Rig, skipped: usize) -> Vec<String> {
    let requests = rig.provider.requests();
    let mut tasks: Vec<_> = requests[skipped..].iter().map(|it| it.task().to_owned()).collect();
    tasks.sort();
    tasks
}

#[test]
fn the_other_batchs_runs_outlive_a_kill_and_a_prune_until_every_row_has_used_them() {
    let (gate, held) = gate();
    let mut rig = two_steps(move |request| {
        if request.task() == "new row 2" {
            held.pass();
        }
        echo(request)
    });
    rig.batch(&["-o", "old.jsonl", "--key", "id"]).exits(0);
    edit(&mut rig);
    let reuse = ["--reuse", "old.jsonl", "--concurrency", "1"];
    let process = rig.start(&reuse);
    wait_for(|| rig.paid() == 8);
    process.kill();
    gate.open();
    prune(&rig);
    rig.batch(&reuse).exits(0);
    assert_eq!(asked(&rig, 6), ["new row 1", "new row 2", "new row 2", "new row 3"]);

    prune(&rig);
    assert!(rig.batch(&reuse).exits(0).err.contains("has been pruned"));
    let refused = rig.batch(&["-o", "third.jsonl", "--reuse", "old.jsonl"]).exits(2);
    assert!(refused.err.contains("has been pruned"), "{}", refused.err);
}

#[test]
fn a_batch_that_cannot_be_reused_refuses_the_new_one() {
    let rig = two_steps(echo);
    rig.batch(&["--key", "id"]).exits(0);
    for (flags, why) in [
        (&["--reuse", "nowhere.jsonl", "--key", "id"][..], "no batch of this home"),
        (&["--reuse", "out.jsonl", "--restart"], "cannot reuse itself"),
        (&["--reuse", "out.jsonl", "-o", "new.jsonl", "--key", "n"], "none of them is paired"),
    ] {
        let refused = rig.batch(flags).exits(2);
        assert!(refused.err.contains(why), "{}", refused.err);
    }
    assert_eq!((rig.paid(), rig.column("row").len()), (6, 3));
}

#[test]
fn a_changed_row_pays_only_for_the_steps_that_read_the_change_unless_its_run_was_pruned() {
    let rig = two_steps(echo);
    rig.batch(&["--key", "id"]).exits(0);
    rig.rows("id,n,word\na,1,x\nb,2,y\nc,3,x\n");
    rig.batch(&["--key", "id", "--accept-changes", "--limit", "1"]).exits(0);
    prune(&rig);
    rig.rows("id,n,word\na,1,x\nb,2,y\nc,3,z\n");
    rig.batch(&["--key", "id", "--accept-changes"]).exits(0);
    assert_eq!(asked(&rig, 6), ["3", "y row 2", "z row 3"]);
    assert_eq!(rig.column("output"), ["row x row 1", "row y row 2", "row z row 3"]);
}

#[test]
fn a_row_that_is_mended_twice_repeats_no_effect_of_a_finished_step() {
    let mut rig = Rig::new(2, echo);
    for (attempt, command) in ["exit 1", "exit 2", "echo done"].into_iter().enumerate() {
        rig.flow["steps"] = json!({
            "note": {"tool": "log", "with": {"n": "{{ inputs.n }}"}},
            "end": {"needs": "note", "run": command},
        });
        rig.batch(&["--accept-changes"]).exits(if attempt == 2 { 0 } else { 5 });
        prune(&rig);
    }
    assert_eq!((rig.column("output"), rig.project.lines("log").len()), (vec![json!("done"); 2], 2));
}

#[test]
fn a_row_keeps_its_effects_through_edited_runs_that_never_started() {
    let mut rig = Rig::new(1, echo);
    let end_with = |rig: &mut Rig, command: &str| {
        rig.flow["steps"] = json!({
            "note": {"tool": "log", "with": {"n": "{{ inputs.n }}"}},
            "end": {"needs": "note", "run": command},
        });
        rig.batch(&["--accept-changes"])
    };
    end_with(&mut rig, "exit 1").exits(5);
    // What a fleet's worker leaves when its store fails at the start, and when it refuses the run.
    for (command, status) in [("exit 2", "interrupted"), ("exit 3", "failed")] {
        let unstart = format!(
            "DELETE FROM entries WHERE run IN (SELECT number FROM runs WHERE id LIKE '%-1._');
             DELETE FROM runs WHERE id LIKE '%-1._';
             UPDATE keyed SET value = json_set(value, '$.status', '{status}')
             WHERE space = 'batch_row';"
        );
        end_with(&mut rig, command).exits(5);
        rig.project.store().execute_batch(&unstart).unwrap();
        prune(&rig);
    }
    end_with(&mut rig, "echo done").exits(0);
    assert_eq!(rig.project.lines("log"), ["1"]);
}

/// Kills the batch while its one row's command runs for the first time.
fn cut_off() -> Rig {
    let mut rig = Rig::new(1, echo);
    let pay = "if [ -e log ]; then echo again >> log; else echo first >> log; sleep 600; fi";
    rig.flow["steps"] = json!({
        "note": {"run": "echo noted >> notes"},
        "pay": {"needs": "note", "run": pay},
        "end": {"needs": "pay", "value": "old {{ steps.pay.output }}"},
    });
    let process = rig.start(&[]);
    wait_for(|| rig.project.lines("log") == ["first"]);
    process.kill();
    rig
}

fn accept(rig: &mut Rig, word: &str) -> Ended {
    rig.flow["steps"]["end"]["value"] = json!(word.to_owned() + " {{ steps.pay.output }}");
    rig.batch(&["--accept-changes"])
}

fn resolve(rig: &Rig, outcome: &[&str]) {
    let pending = rig.project.petasos(&["pending", "--json"]).exits(0).json();
    assert_eq!(pending.as_array().unwrap().len(), 1, "{pending}");
    assert_eq!(pending[0]["kind"], "unknown_outcome");
    let command = ["resolve", pending[0]["id"].as_str().unwrap()];
    rig.project.petasos(&[&command[..], outcome].concat()).exits(0);
}

#[test]
fn an_unknown_outcome_holds_its_row_through_any_edits_until_a_person_settles_it() {
    let mut rig = cut_off();
    assert_eq!(accept(&mut rig, "new").exits(3).json()["waiting"], 1);
    prune(&rig);
    accept(&mut rig, "newer").exits(3);

    resolve(&rig, &["--done", "paid"]);
    rig.batch(&[]).exits(0);

    assert_eq!(rig.column("output"), ["newer paid"]);
    assert_eq!(rig.project.lines("log"), ["first"]);
    assert_eq!(rig.project.lines("notes"), ["noted"]);
}

#[test]
fn an_outcome_that_was_settled_before_the_edit_is_not_asked_about_again() {
    let mut rig = cut_off();
    rig.batch(&[]).exits(3);
    resolve(&rig, &["--not-done"]);

    accept(&mut rig, "new").exits(0);

    assert_eq!(rig.project.lines("log"), ["first", "again"]);
}

#[test]
fn a_call_that_an_unfinished_step_had_made_is_not_made_again_after_any_edits() {
    let mut rig = Rig::new(1, |request| match request.turn() {
        0 => Answer::call("log", json!({"n": 1})),
        _ if request.task() == "3" => echo(request),
        _ => Answer::failure(400, "not yet"),
    });
    for (task, code) in [("1", 5), ("2", 5), ("3", 0)] {
        rig.flow["steps"]["only"]["prompt"] = json!(task);
        rig.batch(&["--accept-changes"]).exits(code);
        prune(&rig);
    }
    assert_eq!(rig.project.lines("log"), ["1"]);
}

#[test]
fn a_step_that_an_edited_run_never_reached_keeps_the_effect_that_it_had_before() {
    let mut rig = Rig::new(1, echo);
    let steps = |quote: &str, end: &str| {
        json!({
            "quote": {"run": quote},
            "pay": {"run": ["sh", "-c", "echo $0 >> log", "{{ steps.quote.output }}"]},
            "end": {"run": ["sh", "-c", end, "{{ steps.pay.output }}"]},
        })
    };
    // The second copies `pay`, and the next two fail before it.
    for (quote, end, code) in [
        ("echo 7", "exit 1", 5),
        ("echo 7", "exit 2", 5),
        ("exit 1", "true", 5),
        ("exit 2", "true", 5),
        ("echo 7", "true", 0),
    ] {
        rig.flow["steps"] = steps(quote, end);
        rig.batch(&["--accept-changes"]).exits(code);
    }
    assert_eq!(rig.project.lines("log"), ["7"]);
}

#[test]
fn an_isolated_agents_command_runs_again_in_its_new_copy() {
    let mut rig = Rig::new(1, |request| match request.turn() {
        0 => Answer::call("terminal", json!({"command": "echo made > result"})),
        _ if request.task() == "2" => echo(request),
        _ => Answer::failure(400, "not yet"),
    });
    rig.flow["agents"]["clerk"] = json!({"tools": ["terminal"], "isolate": true});
    rig.flow["tools"]["terminal"] = json!({"approve_if": false});
    for (task, code) in [("1", 5), ("2", 0)] {
        rig.flow["steps"]["only"]["prompt"] = json!(task);
        rig.batch(&["--accept-changes"]).exits(code);
    }
    assert_eq!(rig.project.lines("result"), ["made"]);
}

#[test]
fn the_call_of_a_copied_round_does_not_stand_for_that_of_the_next() {
    let mut rig = Rig::new(1, echo);
    let run = "if [ -e log ] && [ ! -e mended ]; then exit 1; fi; echo sent >> log";
    rig.flow["steps"] = json!({"send": {"run": run, "repeat": {"max": 2}}});
    rig.batch(&[]).exits(5);
    rig.project.write("mended", "");
    rig.flow["steps"]["end"] = json!({"needs": "send", "value": "done"});

    rig.batch(&["--accept-changes"]).exits(0);

    assert_eq!(rig.project.lines("log"), ["sent", "sent"]);
}

#[tokio::test]
async fn a_program_reuses_a_batch() {
    let mut rig = two_steps(echo);
    let (runtime, dir) = (rig.project.runtime().await, rig.project.dir().to_owned());
    let batch = |rig: &Rig, out| {
        let workflow = Workflow::parse(&rig.flow.to_string()).unwrap();
        Batch::new(workflow, dir.join("rows.csv"), dir.join(out))
    };
    batch(&rig, "old.jsonl").run(&runtime).await.unwrap();
    edit(&mut rig);
    let new = batch(&rig, "out.jsonl").key("id").reuse(dir.join("old.jsonl"));
    assert_eq!(new.run(&runtime).await.unwrap().usage().iterations(), 3);
    assert_eq!(asked(&rig, 6), ["new row 1", "new row 2", "new row 3"]);
}
