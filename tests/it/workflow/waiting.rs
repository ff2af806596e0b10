//! Questions, timers, signals and deadlines.

use serde_json::json;

use super::{assert_says, pending, resume, run, start};
use crate::support::project::{Project, wait_for};

const PAYMENT: &str = "steps: {paid: {wait_for: 'paid:7', output: {cents: integer}}}";

#[test]
fn pending_lists_each_line_of_a_question_in_the_column_of_summaries() {
    let project = Project::new();
    run(&project, r#"steps: {gate: {ask: "Send this?\nDear all\n"}}"#, &[]).exits(3);

    let listed = project.petasos(&["pending"]).exits(0).out;

    let lines = Vec::from_iter(listed.lines());
    let column = lines[0].find("SUMMARY").unwrap();
    let summaries = Vec::from_iter(lines.iter().map(|line| &line[column..]));
    assert_eq!(summaries, ["SUMMARY", "Send this?", "Dear all"]);
    assert_eq!(lines[2].trim_start(), "Dear all");
}

#[test]
fn an_answer_that_does_not_fit_is_refused_and_the_question_stays() {
    let project = Project::new();
    let flow =
        "steps: {gate: {ask: Send it?, output: {choice: {enum: [send, drop]}, note: string?}}}";
    let asked = run(&project, flow, &[]).exits(3).json()["pending"][0].take();
    assert_eq!(
        (&asked["kind"], &asked["schema"]["required"]),
        (&json!("question"), &json!(["choice"]))
    );

    for wrong in ["send", r#"{"choice": "keep"}"#] {
        assert_says(
            project.petasos(&["answer", "--run", "r", wrong]).exits(2).err,
            &["does not fit"],
        );
    }
    assert_eq!(pending(&project), [asked]);
    project.petasos(&["answer", "--run", "r", r#"{"choice": "send"}"#]).exits(0);

    let output = resume(&project, &[]).exits(0).json()["output"].take();
    assert_eq!(output, json!({"choice": "send", "note": null}));
}

#[test]
fn a_passed_deadline_gives_the_default_and_refuses_a_late_answer() {
    let project = Project::new();
    let flow = "steps: {name: {ask: Who?, timeout: 1s, default: nobody}}";
    let process = start(&project, flow, &[]);
    wait_for(|| process.err().contains("question"));
    let asked = process.wait().err;
    let id = asked.split("(question ").nth(1).unwrap().split(')').next().unwrap();
    wait_for(|| pending(&project).is_empty());

    assert_says(project.petasos(&["answer", id, "me"]).exits(2).err, &["deadline"]);

    assert_eq!(resume(&project, &[]).exits(0).json()["output"], "nobody");
}

#[test]
fn a_step_that_failed_by_its_deadline_asks_anew() {
    let project = Project::new();
    let mut ended = run(&project, "steps: {gate: {approve: Go?, timeout: 1ms}}", &[]);
    // The run may have stopped before the deadline.
    if ended.code == Some(3) {
        wait_for(|| pending(&project).is_empty());
        ended = resume(&project, &[]);
    }
    assert_says(&ended.exits(1).json()["error"], &["nobody decided within 1ms"]);

    let again = resume(&project, &[]);

    assert_says(again.err, &["waits for a person"]);
}

#[test]
fn a_timer_keeps_its_deadline_through_no_wait_a_kill_and_an_interrupt() {
    let project = Project::new();
    let timer =
        run(&project, "steps: {nap: {wait: 1d}}", &["--no-wait"]).exits(3).json()["pending"].take();
    assert!(timer[0]["kind"] == "timer" && timer[0]["due_at"].is_u64(), "{timer}");
    project.petasos(&["approve", timer[0]["id"].as_str().unwrap()]).exits(2);

    for signal in ["KILL", "INT"] {
        let process = project.start(&["resume", "r"]);
        wait_for(|| project.petasos(&["runs", "--json"]).json()[0]["status"] == "running");
        process.signal(signal);
        assert_eq!(process.wait().code, (signal == "INT").then_some(130));
    }

    assert_eq!(resume(&project, &["--no-wait"]).exits(3).json()["pending"], timer);
}

#[test]
fn a_run_sleeps_through_a_timer_and_then_stops_for_a_person() {
    let flow = "steps:
      gate: {approve: Go?}
      nap: {wait: '{{ 10 * 2 }}ms'}
      after: {needs: nap, value: awake}";

    let result = run(&Project::new(), flow, &[]).exits(3).json();

    assert_eq!(result["steps"]["after"]["output"], "awake");
}

#[test]
fn cancel_ends_a_sleeping_run_and_its_timer() {
    let project = Project::new();
    let process = start(&project, "steps: {nap: {wait: 1d}}", &[]);
    wait_for(|| !pending(&project).is_empty());

    project.petasos(&["cancel", "r"]).exits(0);

    assert_eq!(process.wait().exits(1).json()["status"], "cancelled");
    assert!(pending(&project).is_empty());
}

#[test]
fn a_signal_reaches_runs_that_wait_now_and_later_and_never_changes() {
    let project = Project::new();
    assert_says(run(&project, PAYMENT, &[]).exits(3).err, &["petasos signal paid:7"]);

    for (data, code) in [(r#"{"cents": 5}"#, 0), (r#"{"cents":5}"#, 0), ("null", 2), ("five", 2)] {
        project.petasos(&["signal", "paid:7", data]).exits(code);
    }

    let later = project.petasos(&["run", "flow.yaml", "--json"]);
    for ended in [resume(&project, &[]), later] {
        assert_eq!(ended.exits(0).json()["output"], json!({"cents": 5}));
    }
}

#[test]
fn a_signal_wakes_a_run_that_is_at_work() {
    let project = Project::new();
    let flow = "steps:
      busy: {run: 'until [ -e heard ]; do sleep 0.01; done'}
      go: {wait_for: go}
      hear: {needs: go, run: touch heard}";
    let process = start(&project, flow, &[]);
    wait_for(|| !pending(&project).is_empty());

    project.petasos(&["signal", "go"]).exits(0);

    process.wait().exits(0);
}

#[test]
fn data_that_does_not_fit_fails_the_step() {
    let project = Project::new();
    project.petasos(&["signal", "paid:7", r#"{"cents": "many"}"#]).exits(0);

    assert_says(&run(&project, PAYMENT, &[]).exits(1).json()["error"], &["paid:7", "does not fit"]);
}

#[test]
fn prune_keeps_a_signal_until_the_run_that_waits_has_taken_it() {
    let project = Project::new();
    let prune = || project.petasos(&["prune", "--older-than", "0s"]).exits(0);
    run(&project, PAYMENT, &[]).exits(3);
    project.petasos(&["signal", "paid:7", r#"{"cents": 5}"#]).exits(0);

    prune();
    resume(&project, &[]).exits(0);
    prune();

    run(&project, PAYMENT, &[]).exits(3);
}

#[test]
fn with_one_slot_an_item_that_waits_keeps_it() {
    let project = Project::new();
    let flow = r#"steps:
  each:
    for_each: [a, b]
    concurrency: 1
    steps:
      go: {wait_for: "go:{{ item }}"}
      note: {needs: go, run: [sh, -c, 'echo $0 >> log', "{{ item }}"]}"#;
    project.petasos(&["signal", "go:b"]).exits(0);
    run(&project, flow, &[]).exits(3);
    project.petasos(&["signal", "go:a"]).exits(0);

    resume(&project, &[]).exits(0);

    assert_eq!(project.lines("log"), ["a", "b"]);
}

#[test]
fn a_choice_is_answered_with_a_bare_word() {
    let project = Project::new();
    run(&project, "steps: {gate: {ask: Send it?, output: {enum: [send, drop]}}}", &[]).exits(3);

    project.petasos(&["answer", "--run", "r", "keep"]).exits(2);
    project.petasos(&["answer", "--run", "r", "drop"]).exits(0);

    assert_eq!(resume(&project, &[]).exits(0).json()["output"], "drop");
}

#[test]
fn a_typed_question_says_its_choices_and_what_is_optional() {
    let project = Project::new();
    let text = "steps: {q: {ask: Send?, output: {choice: {enum: [send, drop]}, note: string?}}}";

    let ended = project.petasos(&["run", project.write("flow.yaml", text)]).exits(3);

    let fields = r#"`choice` (one of ["send","drop"]), `note` (optional, a string)"#;
    assert_says(ended.err, &[fields]);
}

#[test]
fn a_wrong_choice_is_quoted_once() {
    let project = Project::new();
    run(&project, "steps: {q: {ask: Which?, output: {enum: [a, b]}}}", &[]).exits(3);

    for (answer, shown) in [("c", r#""c""#), (r#""c""#, r#""c""#), (r#"["a"]"#, r#"["a"]"#)] {
        let ended = project.petasos(&["answer", "--run", "r", answer]).exits(2);
        let why = format!("type: the value must be one of [\"a\",\"b\"], not {shown}\n");
        assert_says(ended.err, &[&why]);
    }
}
