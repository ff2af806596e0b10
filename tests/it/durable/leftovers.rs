//! What a killed or stopped process leaves behind: commands, half-made writes, keys and locks.

use std::fs;

use serde_json::{Value, json};

use super::Stage;
use crate::support::{
    project::{Project, is_alive, wait_for},
    provider::{Answer, Provider},
};

const RUN: [&str; 4] = ["run", "flow.yaml", "--run-id", "r"];

fn pid(project: &Project, file: &str) -> String {
    let mut pid = String::new();
    wait_for(|| {
        pid = project.lines(file).concat();
        !pid.is_empty()
    });
    pid
}

#[test]
fn a_killed_runs_command_is_ended_before_a_person_is_asked_and_an_earlier_service_stays() {
    let project = Project::new();
    let spin = "while [ -e flow.yaml ]; do sleep 0.05; done";
    let steps = json!({
        "serve": {"run": format!("({spin}) > /dev/null 2>&1 & echo $! > service")},
        "build": {
            "needs": "serve",
            "run": format!("setsid sh -c '{spin}' & echo $! > daemon; env -i /bin/sh -c 'echo $$ > child; {spin}'"),
        },
    });
    project.write("flow.yaml", json!({"steps": steps}).to_string());
    let run = project.start(&RUN);
    let [service, daemon, child] = ["service", "daemon", "child"].map(|it| pid(&project, it));
    run.kill();
    assert!(is_alive(&child));

    project.petasos(&["resume", "r"]).exits(3);

    assert_eq!([&service, &daemon, &child].map(|it| is_alive(it)), [true, false, false]);
}

#[test]
fn a_stranger_with_the_pid_of_a_dead_command_is_left_alone() {
    let stage = Stage::new(json!({"effect": "idempotent"}));
    let project = &stage.project;
    stage.start_held(&RUN).kill();
    let leader = pid(project, "held");
    stage.release();
    wait_for(|| !is_alive(&leader));
    let mut stranger = project.program("sh");
    stranger.args(["-c", "echo $$ > stranger; exec sleep 600"]);
    std::os::unix::process::CommandExt::process_group(&mut stranger, 0);
    let mut stranger = project.spawn(&mut stranger);
    let record = fs::read_dir(project.home().join("processes")).unwrap().next().unwrap().unwrap();
    let text = fs::read_to_string(record.path()).unwrap();
    let reused = format!("leader {} 1", pid(project, "stranger"));
    fs::write(record.path(), format!("{}{reused}\n", text.split("leader").next().unwrap()))
        .unwrap();

    project.petasos(&["resume", "r"]).exits(0);

    assert!(!stranger.has_ended());
}

#[test]
fn another_run_ends_the_dead_holder_of_a_once_key_before_it_asks() {
    let stage = Stage::new(json!({"once": "k"}));
    stage.start_held(&RUN).kill();
    let command = pid(&stage.project, "held");

    stage.project.petasos(&["run", "flow.yaml"]).exits(3);

    assert!(!is_alive(&command));
    stage.release();
}

#[test]
fn a_once_key_is_shared_by_copies_and_edits_of_a_tool_but_not_by_a_namesake() {
    let stage = Stage::new(json!({"once": "k"}));
    let output = |file: &str, flow: &str| {
        stage.json(&["run", stage.project.write(file, flow)], 0)["output"].to_string()
    };
    let flow = stage.project.lines("flow.yaml").concat();
    let other = flow.replace("echo acted", "echo other");

    assert_eq!(output("flow.yaml", &flow), r#""acted""#);
    assert_eq!(output("copy.yaml", &flow.replace("Acts.", "Does it.")), r#""acted""#);
    assert!(output("other.yaml", &other).contains("ERROR: this did not run: a different tool"));
    assert_eq!(output("flow.yaml", &other), r#""acted""#);
    assert_eq!(stage.deeds().len(), 1);
}

/// Kills the run at its patch's rename, as `fault` says. A person then edits the file.
fn resumed_after_a_kill_in_a_patch(fault: &str, made: &str) -> (Value, Vec<String>) {
    let patch = json!({"path": "f", "old_string": "old", "new_string": "new"});
    let provider = Provider::start(move |request| match request.turn() {
        0 => Answer::call("read_file", json!({"path": "f"})),
        1 => Answer::call("patch", patch.clone()),
        _ => Answer::text(request.last()),
    });
    let stage = Stage::with(provider, json!({}));
    stage.write_flow(json!({
        "agents": {"clerk": {"tools": ["read_file", "patch"]}},
        "steps": {"work": {"agent": "clerk", "prompt": "Act."}},
    }));
    let project = &stage.project;
    project.write("f", "old");
    let mut strace = project.program("strace");
    strace.args(["-f", "-o", "/dev/null", "-e", "trace=/^rename", "-e"]);
    strace.arg(format!("inject=/^rename:{fault}"));
    strace.args([
        "sh",
        "-c",
        r#"echo $$ > ../pid; exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_petasos"),
    ]);
    let mut traced = project.spawn(strace.args(RUN));
    wait_for(|| traced.has_ended() || project.lines("f") == ["new"]);
    if !traced.has_ended() {
        project.program("sh").args(["-c", "kill -9 $0", &pid(project, "../pid")]).status().unwrap();
    }
    traced.wait();
    assert_eq!(project.lines("f"), [made]);
    project.write("f", format!("{made}\nmore"));

    let output = stage.json(&["resume", "r"], 0)["output"].clone();

    assert_eq!(fs::read_dir(project.dir()).unwrap().count(), 2, "a temporary file is left");
    (output, project.lines("f"))
}

#[test]
#[ignore = "needs strace; run .ci/strace first"]
fn a_patch_that_landed_before_a_kill_is_no_conflict_whoever_wrote_since() {
    let (told, lines) = resumed_after_a_kill_in_a_patch("delay_exit=5000000", "new");
    assert_eq!((told, lines.join(" ")), (json!("Wrote f."), "new more".into()));
}

#[test]
#[ignore = "needs strace; run .ci/strace first"]
fn a_patch_that_was_killed_before_its_rename_has_not_landed_and_leaves_no_file() {
    let (told, lines) = resumed_after_a_kill_in_a_patch("error=EIO:signal=KILL", "old");
    assert!(told.as_str().unwrap().starts_with("ERROR: conflict"), "{told}");
    assert_eq!(lines, ["old", "more"]);
}

fn write_batch(project: &Project, step: Value, rows: usize) {
    project
        .write("flow.yaml", json!({"inputs": {"n": "integer"}, "steps": {"a": step}}).to_string());
    project.write("rows.csv", format!("n\n{}", "1\n".repeat(rows)));
}

#[test]
fn ctrl_z_on_a_batch_leaves_the_home_writable() {
    let project = Project::new();
    write_batch(&project, json!({"if": "false", "run": "true"}), 20_000);
    let mut command = project.program("sh");
    command.args(["-c", r#"echo $$ > pid; exec "$0" batch flow.yaml rows.csv -o out.jsonl"#]);
    let batch = project.spawn(command.arg(env!("CARGO_BIN_EXE_petasos")));
    let stat = format!("/proc/{}/stat", pid(&project, "pid"));
    let written = || fs::metadata(project.dir().join("out.jsonl")).map_or(0, |it| it.len());
    for _ in 0..10 {
        let before = written();
        wait_for(|| written() > before);
        batch.signal("TSTP");
        wait_for(|| fs::read_to_string(&stat).unwrap().contains(") T "));
        project.petasos(&["run", "flow.yaml", "-i", "n=1"]).exits(0);
        batch.signal("CONT");
    }
}

#[test]
fn a_batch_takes_more_descriptors_than_the_soft_limit() {
    let project = Project::new();
    let meet = "echo >> met; for _ in $(seq 500); do [ $(wc -l < met) -ge 30 ] && exit; sleep 0.2; done; false";
    write_batch(&project, json!({"run": meet}), 30);
    let mut command = project.program("sh");
    let batch =
        r#"ulimit -Sn 48; exec "$0" batch flow.yaml rows.csv -o out.jsonl --concurrency 30"#;
    command.args(["-c", batch, env!("CARGO_BIN_EXE_petasos")]);
    project.spawn(&mut command).wait().exits(0);
}

#[test]
#[ignore = "needs `unshare -rm`, for a small file system"]
fn a_full_disk_stops_a_run_and_neither_show_nor_prune() {
    let project = Project::new();
    project.write("flow.yaml", "steps: {a: {run: echo done}}");
    fs::create_dir(project.home()).unwrap();
    let script = r#"set -e; mount -t tmpfs -o size=8m tmpfs "$PETASOS_HOME"
        "$0" run flow.yaml --run-id r; cat /dev/zero > "$PETASOS_HOME/filler" || true
        if "$0" run flow.yaml; then exit 9; fi; "$0" show r; "$0" prune --older-than 0s"#;
    let mut command = project.program("unshare");
    command.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_petasos")]);
    assert!(project.spawn(&mut command).wait().exits(0).err.contains("Deleted 1 run"));
}
