//! Agents that work in copies of their own.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Arc, Barrier},
};

use petasos::{Agent, Tool, ToolContext};
use serde_json::{Value, json};

use crate::support::{
    kit::tasks,
    project::{Project, wait_for},
    provider::{Answer, Provider, Request},
};

const RUN: [&str; 5] = ["run", "flow.yaml", "--run-id", "r", "--json"];
const RESUME: [&str; 3] = ["resume", "r", "--json"];
const KEEP_BOTH: &str = "grep -v '^[<=>]' f > t; mv t f";

/// Writes a workflow whose `main` is isolated. `more` joins it.
fn write_flow(project: &Project, provider: &Provider, more: Value) {
    let tools = ["terminal", "read_file", "write_file", "list_files"];
    let mut flow = json!({
        "models": {"default": {"model": "m", "base_url": provider.url()}},
        "tools": {"terminal": {"approve_if": "'ASK' in args.command"}},
        "agents": {"main": {"tools": tools, "isolate": true}},
        "steps": {"only": {"agent": "main", "prompt": "Edit."}},
    });
    join(&mut flow, more);
    project.write("flow.yaml", flow.to_string());
}

fn join(value: &mut Value, more: Value) {
    match more {
        Value::Object(more) => more.into_iter().for_each(|(key, it)| join(&mut value[key], it)),
        more => *value = more,
    }
}

fn terminal(command: impl Into<String>) -> Answer {
    Answer::call("terminal", json!({"command": command.into()}))
}

fn runs_once(command: &str) -> Provider {
    Provider::by_turn([terminal(command), Answer::text("done")])
}

/// Runs its task as a command, and keeps both sides of a conflict in `f`.
fn obeys(request: &Request) -> Answer {
    match request.messages.last().unwrap().role.as_str() {
        "user" if request.last().contains("conflict") => terminal(KEEP_BOTH),
        "user" => terminal(request.last()),
        _ => Answer::text("done"),
    }
}

fn copies(project: &Project) -> usize {
    fs::read_dir(project.home().join("copies")).map_or(0, Iterator::count)
}

fn copy_named_in(error: &Value) -> PathBuf {
    let (_, path) = error.as_str().unwrap().rsplit_once("work directory is ").unwrap();
    path.trim_end_matches(')').into()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn items_that_change_one_line_are_checked_again_after_their_conflict() {
    let (project, both) = (Project::new(), Barrier::new(2));
    project.write("f", "start\n");
    let provider = Provider::start(move |request| {
        if request.turn() == 1 {
            both.wait();
        }
        obeys(request)
    });
    let log = project.home().with_file_name("checks");
    let check = format!("wc -l < f >> {}", log.display());
    let only =
        json!({"for_each": ["a", "b"], "prompt": "echo {{ item }} >> f", "check": {"run": check}});
    write_flow(&project, &provider, json!({"steps": {"only": only}}));

    project.petasos(&RUN).exits(0);

    assert_eq!(sorted(project.lines("f")), ["a", "b", "start"]);
    assert_eq!(fs::read_to_string(log).unwrap().replace(' ', ""), "2\n2\n3\n");
    assert_eq!(copies(&project), 0);
    let shown = project.petasos(&["show", "r"]).exits(0).out;
    assert!(shown.contains("works in the copy") && shown.contains("merged f"), "{shown}");
}

#[test]
fn a_failed_check_changes_nothing_and_a_resume_merges_the_mended_copy() {
    let (project, provider) = (Project::new(), runs_once("echo draft > f"));
    let check = json!({"run": "grep -q final f", "retries": 1});
    write_flow(&project, &provider, json!({"steps": {"only": {"check": check}}}));

    let copy = copy_named_in(&project.petasos(&RUN).exits(1).json()["error"]);
    assert!(project.lines("f").is_empty());

    fs::write(copy.join("f"), "final\n").unwrap();
    project.petasos(&RESUME).exits(0);
    assert_eq!((project.lines("f"), copies(&project)), (vec!["final".into()], 0));
}

#[test]
fn a_subagent_that_leaves_the_markers_fails_and_prune_removes_its_copy() {
    let project = Project::new();
    let file = project.dir().join(project.write("f", "start\n"));
    let provider = Provider::start(move |request| match (request.task(), request.turn()) {
        ("Edit.", 0) => Answer::call("delegate_task", tasks("main", ["job"])),
        ("Edit.", _) => Answer::text(request.last()),
        (_, 0) => terminal("echo ours > f; touch other"),
        _ => fs::write(&file, "theirs\n").map(|()| Answer::text("done")).unwrap(),
    });
    let more =
        json!({"agents": {"lead": {"delegates": ["main"]}}, "steps": {"only": {"agent": "lead"}}});
    write_flow(&project, &provider, more);

    let told = project.petasos(&RUN).exits(0).json()["output"].clone();

    let report = &serde_json::from_str::<Value>(told.as_str().unwrap()).unwrap()[0];
    let marked = fs::read_to_string(copy_named_in(&report["error"]).join("f")).unwrap();
    assert_eq!(marked, "<<<<<<< ours\nours\n=======\ntheirs\n>>>>>>> theirs\n");
    assert_eq!(provider.requests().iter().filter(|it| it.task() == "job").count(), 4);
    assert!(project.lines("f") == ["theirs"] && !project.dir().join("other").exists());
    project.petasos(&["prune", "--older-than", "0s"]).exits(0);
    assert_eq!(copies(&project), 0);
}

#[test]
fn subagents_share_the_copy_and_an_isolated_one_merges_into_it() {
    let project = Project::new();
    let work = project.dir();
    let provider = Provider::start(move |request| match (request.task(), request.turn()) {
        ("Edit.", 0) => terminal("echo lead > f"),
        ("Edit.", 1) => Answer::call("delegate_task", tasks("plain", ["echo plain >> f"])),
        ("Edit.", 2) => Answer::call("delegate_task", tasks("apart", ["echo apart >> f"])),
        ("Edit.", _) => Answer::text(work.join("f").exists().to_string()),
        _ => obeys(request),
    });
    let agents = json!({
        "main": {"delegates": ["plain", "apart"]},
        "plain": {"tools": ["terminal"]},
        "apart": {"tools": ["terminal"], "isolate": true},
    });
    write_flow(&project, &provider, json!({"agents": agents}));

    assert_eq!(project.petasos(&RUN).exits(0).json()["output"], "false");
    assert_eq!(project.lines("f"), ["lead", "plain", "apart"]);
}

#[test]
fn a_subagents_further_turn_has_a_new_copy() {
    let project = Project::new();
    let file = project.dir().join("f");
    let provider = Provider::start(move |request| match (request.task(), request.turn()) {
        ("Edit.", 0) => Answer::call("delegate_task", tasks("main", ["echo 1 > f"])),
        ("Edit.", 1) => {
            fs::write(&file, fs::read_to_string(&file).unwrap() + "2\n").unwrap();
            let id = &serde_json::from_str::<Value>(request.last()).unwrap()[0]["id"];
            Answer::call(
                "delegate_task",
                json!({"tasks": [{"continue": id, "goal": "echo 3 >> f"}]}),
            )
        }
        _ => obeys(request),
    });
    let more =
        json!({"agents": {"lead": {"delegates": ["main"]}}, "steps": {"only": {"agent": "lead"}}});
    write_flow(&project, &provider, more);
    project.petasos(&RUN).exits(0);
    assert_eq!(project.lines("f"), ["1", "2", "3"]);
    assert_eq!(copies(&project), 0);
}

#[test]
fn a_copy_outlasts_a_wait_and_is_merged_with_what_changed_meanwhile() {
    let project = Project::new();
    project.write("f", "1\n2\n3\n");
    let provider = Provider::by_turn([
        terminal("echo 4 >> f"),
        terminal("echo ASK >> f"),
        Answer::text("done"),
    ]);
    write_flow(&project, &provider, json!({}));
    project.petasos(&RUN).exits(3);
    assert_eq!(project.lines("f"), ["1", "2", "3"]);

    project.write("f", "one\n2\n3\n");
    project.petasos(&["approve", "--run", "r"]).exits(0);
    project.petasos(&RESUME).exits(0);
    assert_eq!(project.lines("f"), ["one", "2", "3", "4", "ASK"]);
}

/// Stops a merge between its files `a` and `z/f` with a signal, and then gives the command `then`.
fn stop_in_mid_merge(signal: &str, then: &[&str]) {
    let (project, provider) = (Project::new(), runs_once("echo new >> a; echo new >> z/f"));
    project.write("a", "old\n");
    project.write("z/f", "old\n");
    let log = project.home().with_file_name("checks");
    let check = json!({"run": format!("echo ran >> {}", log.display())});
    write_flow(&project, &provider, json!({"steps": {"only": {"check": check}}}));
    let folder = File::open(project.dir().join("z")).unwrap();
    folder.lock().unwrap();

    let run = project.start(&RUN);
    wait_for(|| project.lines("a").len() == 2);
    run.signal(signal);
    if signal != "KILL" {
        folder.unlock().unwrap();
    }
    run.wait();
    folder.unlock().unwrap();
    project.petasos(then).exits(0);

    assert_eq!([project.lines("a"), project.lines("z/f")], [["old", "new"]; 2]);
    assert_eq!((provider.requests().len(), fs::read(log).unwrap()), (2, b"ran\n".into()));
}

#[test]
fn resume_finishes_a_merge_that_was_killed_or_interrupted() {
    stop_in_mid_merge("KILL", &RESUME);
    stop_in_mid_merge("INT", &RESUME);
}

#[test]
fn cancel_leaves_no_half_of_a_merge() {
    stop_in_mid_merge("KILL", &["cancel", "r"]);
}

#[test]
fn processes_with_different_homes_lose_none_of_each_others_lines() {
    let (project, all) = (Project::new(), Barrier::new(3));
    project.write("f", "0\n-\n1\n-\n2\n");
    let provider = Provider::start(move |request| {
        if request.turn() == 1 {
            all.wait();
        }
        obeys(request)
    });
    write_flow(&project, &provider, json!({}));
    let start = |n| {
        let task = format!("sed s/{n}/done{n}/ f > t; mv t f");
        let mut ask = project.command(&["ask", "-f", "flow.yaml", "--agent", "main", &task]);
        project.spawn(ask.env("PETASOS_HOME", project.home().join(format!("{n}"))))
    };
    [0, 1, 2].map(start).into_iter().for_each(|process| drop(process.wait().exits(0)));
    assert_eq!(project.lines("f"), ["done0", "-", "done1", "-", "done2"]);
}

#[test]
fn a_sessions_next_turn_still_knows_what_it_has_read() {
    let project = Project::new();
    project.write("f", "old\n");
    let provider = Provider::by_turn([
        Answer::call("read_file", json!({"path": "f"})),
        Answer::text("read"),
        Answer::call("write_file", json!({"path": "f", "content": "new\n"})),
        Answer::text("written"),
    ]);
    write_flow(&project, &provider, json!({}));
    for _ in 0..2 {
        project
            .petasos(&["ask", "-f", "flow.yaml", "--agent", "main", "--session", "s", "Go."])
            .exits(0);
    }
    assert_eq!(project.lines("f"), ["new"]);
}

#[test]
fn each_round_begins_with_the_last_ones_merge() {
    let (project, provider) = (Project::new(), Provider::start(obeys));
    let only = json!({"repeat": {"max": 3}, "prompt": "echo {{ round }} >> f"});
    write_flow(&project, &provider, json!({"steps": {"only": only}}));
    project.petasos(&RUN).exits(0);
    assert_eq!(project.lines("f"), ["1", "2", "3"]);
    assert_eq!(provider.requests().len(), 6);
}

#[test]
fn a_handoff_to_an_isolated_agent_begins_a_copy_that_the_next_agent_keeps() {
    let project = Project::new();
    let work = project.dir();
    let provider = Provider::start(move |request| match request.turn() {
        0 => Answer::call("hand_off", json!({"agent": "main"})),
        1 => terminal("echo main > f"),
        2 => Answer::call("hand_off", json!({"agent": "front"})),
        3 => terminal("echo front >> f"),
        _ => Answer::text(work.join("f").exists().to_string()),
    });
    let agents = json!({"main": {"handoffs": ["front"]}, "front": {"tools": ["terminal"], "handoffs": ["main"]}});
    write_flow(
        &project,
        &provider,
        json!({"agents": agents, "steps": {"only": {"agent": "front"}}}),
    );

    assert_eq!(project.petasos(&RUN).exits(0).json()["output"], "false");
    assert_eq!(project.lines("f"), ["main", "front"]);
}

#[test]
fn an_agent_that_a_cap_stops_changes_nothing() {
    let (project, provider) = (Project::new(), runs_once("touch f"));
    write_flow(&project, &provider, json!({"agents": {"main": {"max_iterations": 2}}}));
    let report = project.petasos(&RUN).json();
    assert_eq!(report["status"], "exhausted");
    assert!(
        copy_named_in(&report["error"]).join("f").exists() && !project.dir().join("f").exists()
    );
}

#[test]
fn a_home_inside_the_repository_gives_no_way_to_it() {
    let project = Project::new();
    project.write(".gitignore", ".home\nwork\n*.lock\n");
    project.write("tracked.lock", "");
    project.write("ignored.lock", "");
    project.write("excluded", "");
    let set_up = "git init -q; git add -f tracked.lock; echo excluded > .git/info/exclude";
    project.spawn(project.program("sh").args(["-ec", set_up])).wait().exits(0);
    let provider = Provider::by_turn([
        Answer::call("list_files", json!({})),
        terminal("git rev-parse --git-dir"),
        Answer::call("write_file", json!({"path": "f", "content": "new"})),
        Answer::text("done"),
    ]);
    write_flow(&project, &provider, json!({}));
    let provider_of_ls = runs_once("ls -A");
    let run =
        || project.spawn(project.command(&RUN[..2]).env("PETASOS_HOME", ".home")).wait().exits(0);
    run();
    write_flow(&project, &provider_of_ls, json!({}));
    run();

    let last = provider.requests().pop().unwrap();
    assert_eq!(last.results()[0], ".gitignore\nflow.yaml");
    assert!(last.results()[1].contains("not a git repository"), "{}", last.results()[1]);
    assert_eq!(provider_of_ls.requests()[1].last(), ".gitignore\nf\nflow.yaml\ntracked.lock");
}

#[cfg(feature = "nats")]
#[test]
fn a_fleets_worker_refuses_an_isolated_agent() {
    let project = Project::new();
    write_flow(&project, &runs_once("true"), json!({}));
    let ended = project.petasos(&["worker", "--nats", "unused", "--allow", "flow.yaml"]).exits(2);
    assert!(ended.err.contains("`isolate`, which does not work on a fleet"), "{}", ended.err);
}

#[tokio::test]
async fn a_programs_tool_works_in_the_copy() {
    let project = Project::new();
    let provider = Provider::by_turn([Answer::call("note", json!({})), Answer::text("done")]);
    let work: Arc<Path> = project.dir().into();
    let note = Tool::with_schema(
        "note",
        "",
        json!({"type": "object"}),
        move |_: Value, context: ToolContext| {
            fs::write(context.workdir().join("f"), "noted").unwrap();
            std::future::ready(Ok(work.join("f").exists().to_string()))
        },
    );
    let agent = Agent::new("main").model(provider.model()).tool(note).isolate(true);
    let job = agent.task("Go.").workdir(project.dir());

    project.runtime().await.run(job).await.unwrap();

    assert_eq!(provider.requests()[1].last(), "false");
    assert_eq!(project.lines("f"), ["noted"]);
}

/// No agent answers until all have edited, so each merge after the first meets a conflict.
#[cfg(feature = "batch")]
#[test]
fn rows_of_a_batch_merge_once_each_and_a_failed_row_not_until_it_is_retried() {
    let (project, all) = (Project::new(), Barrier::new(3));
    project.write("f", "start\n");
    let provider = Provider::start(move |request| {
        if request.turn() == 1 {
            all.wait();
        }
        obeys(request)
    });
    let allowed = project.home().with_file_name("allowed");
    let check =
        json!({"run": format!("test ! -e c || test -e {}", allowed.display()), "retries": 0});
    let only = json!({"prompt": "echo {{ inputs.n }} | tee -a f > {{ inputs.n }}", "check": check});
    write_flow(&project, &provider, json!({"inputs": {"n": "string"}, "steps": {"only": only}}));
    let batch = [
        "batch",
        "flow.yaml",
        project.write("rows.csv", "n\na\nb\nc\n"),
        "-o",
        "out.jsonl",
        "--json",
    ];

    assert_eq!(project.petasos(&batch).json()["failed"], 1);
    assert_eq!(sorted(project.lines("f")), ["a", "b", "start"]);
    assert_eq!((project.lines("c").len(), copies(&project)), (0, 1));

    fs::write(allowed, "").unwrap();
    project.petasos(&[&batch[..], &["--retry-failed"]].concat()).exits(0);
    assert_eq!(sorted(project.lines("f")), ["a", "b", "c", "start"]);
    assert_eq!((project.lines("c"), copies(&project)), (vec!["c".into()], 0));
    assert_eq!(project.lines("out.jsonl").len(), 3);
}

#[cfg(feature = "server")]
#[tokio::test]
async fn served_runs_keep_their_copies_through_a_kill_and_merge_once_approved() {
    use crate::server::rig::Served;
    let project = Project::new();
    project.write("f", "start\n");
    let provider = Provider::start(|request| match request.turn() {
        1 => terminal("echo ASK"),
        _ => obeys(request),
    });
    let only = json!({"prompt": "echo {{ inputs.n }} >> f"});
    let more = json!({"name": "desk", "inputs": {"n": "string"}, "steps": {"only": only}});
    write_flow(&project, &provider, more);
    let served = Served::of_file(&project, "flow.yaml", &[], &[]);
    let mut waiting = Vec::new();
    for n in ["a", "b", "cancelled"] {
        let id = served.submit(json!({"inputs": {"n": n}})).await;
        waiting.push((served.asked(&id).await, id));
    }
    assert_eq!((project.lines("f"), copies(&project)), (vec!["start".into()], 3));
    served.process.kill();

    let served = Served::of_file(&project, "flow.yaml", &[], &[]);
    let (_, cancelled) = waiting.pop().unwrap();
    assert_eq!(served.post(&format!("/v1/runs/{cancelled}/cancel"), json!({})).await.0, 200);
    for (asked, _) in &waiting {
        assert_eq!(served.post(asked, json!({"decision": "approve"})).await.0, 200);
    }

    for (_, id) in &waiting {
        served.settled(id, "completed").await;
    }
    assert_eq!(sorted(project.lines("f")), ["a", "b", "start"]);
    let conflicts =
        provider.requests().into_iter().filter(|it| it.last().contains("not merged yet"));
    assert_eq!(conflicts.count(), 1);
}
