//! The store's file: private, versioned, and safe when it is damaged or its disk is full.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::json;

use super::Stage;
use crate::support::provider::{Answer, Provider};

fn used_store() -> (Stage, PathBuf) {
    let stage = Stage::new(json!({}));
    stage.json(&["run", "flow.yaml", "--run-id", "r"], 0);
    let path = stage.project.home().join("petasos.db");
    (stage, path)
}

fn execute(path: &PathBuf, sql: &str) {
    rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap();
}

#[track_caller]
fn assert_refused(stage: &Stage, path: &PathBuf, cause: &str) {
    let before = fs::read(path).unwrap();
    for command in [&["runs"][..], &["run", "flow.yaml"]] {
        let error = stage.project.petasos(command).exits(2).err;
        assert!(error.contains(cause) && error.contains("petasos.db"), "{error}");
    }
    assert!(fs::read(path).unwrap() == before, "the file was changed");
    assert_eq!(stage.deeds().len(), 1);
}

#[test]
fn the_home_is_private_to_its_user() {
    let (stage, path) = used_store();

    for private in [stage.project.home(), path] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o077, 0, "{private:?}");
    }
}

#[test]
fn a_store_from_a_newer_version_is_refused_and_left_as_it_is() {
    let (stage, path) = used_store();
    execute(&path, "PRAGMA user_version = 999");

    assert_refused(&stage, &path, "newer Petasos");
}

#[test]
fn another_programs_database_is_refused_and_left_as_it_is() {
    let (stage, path) = used_store();
    execute(&path, "PRAGMA application_id = 7");

    assert_refused(&stage, &path, "not a Petasos store");
}

#[test]
fn a_damaged_store_is_refused_and_left_as_it_is() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes[..16].fill(b'x'),
        |bytes| bytes[4096..].fill(0xff),
        // The first page, which has the schema, stays whole.
        |bytes| bytes[8192..].fill(0xff),
        |bytes| bytes.truncate(bytes.len() / 2),
    ];
    for damage in damages {
        let (stage, path) = used_store();
        execute(&path, "PRAGMA wal_checkpoint(TRUNCATE)");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();

        assert_refused(&stage, &path, "damaged");
    }
}

#[test]
fn a_run_with_a_lost_or_garbled_entry_is_refused_and_others_still_work() {
    let damages = [
        ("DELETE FROM entries WHERE seq = 3", "entry 3 of run r is missing"),
        ("UPDATE entries SET records = '[{' WHERE seq = 3", "entry 3 of run r is damaged"),
    ];
    for (damage, cause) in damages {
        let (stage, path) = used_store();
        execute(&path, damage);

        assert!(stage.project.petasos(&["resume", "r"]).exits(2).err.contains(cause));
        stage.json(&["run", "flow.yaml"], 0);
    }
}

#[test]
fn a_value_too_deep_to_read_back_is_never_stored() {
    let stage = Stage::new(json!({}));
    let deep = format!(r#"{{"v": {}{}}}"#, "[".repeat(125), "]".repeat(125));
    let step = json!({"run": ["echo", deep], "output": {"v": {"type": "array"}}});
    stage.write_flow(json!({"steps": {"deep": step}}));

    let failed = stage.json(&["run", "flow.yaml", "--run-id", "r"], 1);

    assert!(failed["error"].as_str().unwrap().contains("64 levels"), "{failed}");
    stage.json(&["show", "r"], 0);
}

#[test]
fn with_no_room_to_write_no_effect_starts_and_the_run_resumes_once_there_is() {
    let long = Answer::text("x".repeat(4 << 20)).and_call("act", json!({"cents": 1}));
    let provider =
        Provider::in_order([long, Answer::call("act", json!({"cents": 1})), Answer::text("Done.")]);
    let stage = Stage::with(provider, json!({}));

    // No file may grow past 1 MiB or so, which the first reply would need.
    let limited = r#"trap '' XFSZ; ulimit -f 2048; exec "$0" run flow.yaml --run-id r"#;
    let mut command = stage.project.program("sh");
    command.args(["-c", limited, env!("CARGO_BIN_EXE_petasos")]);
    let error = stage.project.spawn(&mut command).wait().exits(1).err;

    assert!(
        error.contains("cannot write the journal") && error.contains("disk is full"),
        "{error}"
    );
    assert!(stage.deeds().is_empty());
    assert_eq!(stage.json(&["resume", "r"], 0)["output"], "Done.");
    assert_eq!(stage.deeds().len(), 1);
}
