//! Runs that a `cron` starts. The changes of daylight-saving time are tested beside the cron itself.

use std::time::{SystemTime, UNIX_EPOCH};

use super::rig::*;

const DAY_MS: u64 = 86_400_000;

fn scheduled(cron: &str) -> Value {
    json!({
        "inputs": {"date": "string"},
        "steps": {"a": {"value": "{{ inputs.date }}"}},
        "triggers": {"tick": {"cron": cron, "with": {"date": "{{ run.date }}"}}},
    })
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// The time up to which the only schedule has been dealt with.
fn position(project: &Project) -> u64 {
    let sql = "SELECT value FROM keyed WHERE space = 'schedule'";
    project.store().query_one(sql, [], |row| row.get::<_, String>(0)).unwrap().parse().unwrap()
}

/// As if the last server had stopped at that time.
fn rewind(project: &Project, to: u64) {
    project
        .store()
        .execute("UPDATE keyed SET value = ? WHERE space = 'schedule'", [to.to_string()])
        .unwrap();
}

fn runs(project: &Project) -> usize {
    project.petasos(&["runs", "--json", "-n", "9999"]).json().as_array().unwrap().len()
}

#[test]
fn two_servers_start_one_run_for_each_time_between_them() {
    let (project, flow, began) = (Project::new(), scheduled("* * * * * *"), now_ms());
    let (one, two) = (Served::start(&project, &flow), Served::start(&project, &flow));
    let runs_by_now = |more: u64| {
        let (before, from) = (runs(&project), position(&project));
        wait_for(|| position(&project) >= from + more * 1_000);
        assert!(runs(&project) > before);
    };
    runs_by_now(4);
    one.process.kill();
    runs_by_now(3);
    two.process.kill();
    // The last may have begun, and not been noted.
    let times = position(&project) / 1_000 - began / 1_000 + 1;
    assert!(runs(&project) as u64 <= times, "{} runs for {times} times", runs(&project));
}

#[tokio::test]
async fn a_new_schedule_has_missed_nothing_and_an_old_one_only_its_latest_time() {
    // Daily, half a day from now, so that no time comes during the test.
    let hour = (now_ms() % DAY_MS / 3_600_000 + 12) % 24;
    let latest = (now_ms() - hour * 3_600_000) / DAY_MS * DAY_MS + hour * 3_600_000;
    let (project, flow) = (Project::new(), scheduled(&format!("0 {hour} * * *")));
    Served::start(&project, &flow).process.kill();
    assert!(position(&project) > latest);
    // The second time, it is as if the server had been killed just after it started the run.
    for _ in 0..2 {
        rewind(&project, latest - 30 * DAY_MS);
        let served = Served::start(&project, &flow);
        wait_for(|| position(&project) == latest);
        until(async || served.get("/v1/runs").await.1[0]["status"] == "completed").await;
        let date = jiff::Timestamp::from_millisecond(latest as i64).unwrap().to_string();
        assert_eq!(served.get("/v1/runs").await.1[0]["output"], date[..10]);
        assert_eq!(runs(&project), 1);
    }
    project.petasos(&["prune", "--older-than", "0"]).exits(0);
    let left = runs(&project);
    rewind(&project, latest - DAY_MS);
    let _served = Served::start(&project, &flow);
    wait_for(|| position(&project) == latest);
    assert_eq!(runs(&project), left, "a pruned run began again");
}

#[test]
fn a_schedule_whose_inputs_can_never_fit_is_refused_at_the_start() {
    let (project, mut flow) = (Project::new(), scheduled("0 6 * * *"));
    flow["inputs"]["date"] = "integer".into();
    project.write(FILE, flow.to_string());
    let ended = project.petasos(&["serve", FILE, "--listen", "127.0.0.1:0"]).exits(2);
    assert!(ended.err.contains("`tick`") && ended.err.contains("`date`"), "{}", ended.err);
}
