//! The files in `dashboards/`, as Prometheus's own tools judge them.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::page;
use crate::support::project::Project;

pub fn dashboards() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("dashboards")
}

/// Where `.ci/prometheus` puts a program, else its bare name.
pub fn installed(program: &str) -> PathBuf {
    let own = dashboards().join("../target/prometheus/usr/bin").join(program);
    if own.exists() { own } else { program.into() }
}

#[test]
#[ignore = "needs promtool; run .ci/prometheus first"]
fn the_configuration_is_valid_and_each_alert_fires_and_stays_quiet_when_it_should() {
    let (project, folder) = (Project::new(), dashboards().join("prometheus"));
    for args in [["check", "config", "prometheus.yaml"], ["test", "rules", "alerts_test.yaml"]] {
        let mut promtool = project.program(installed("promtool"));
        project.spawn(promtool.args(args).current_dir(&folder)).wait().exits(0);
    }
}

#[test]
#[ignore = "needs promtool; run .ci/prometheus first"]
fn promtool_finds_no_fault_in_the_metrics() {
    let project = Project::new();
    let page = project.dir().join(project.write("page", page::of_the_shop(&project)));
    let mut promtool = project.program(installed("promtool"));
    promtool.args(["check", "metrics"]).stdin(File::open(page).unwrap());
    project.spawn(&mut promtool).wait().exits(0);
}

#[test]
fn every_alert_has_a_test_in_which_it_fires_and_one_in_which_it_does_not() {
    let read = |name| std::fs::read_to_string(dashboards().join("prometheus").join(name)).unwrap();
    let (rules, tests) = (read("alerts.yaml"), read("alerts_test.yaml"));
    let alerts: Vec<_> =
        rules.lines().filter_map(|it| it.trim().strip_prefix("- alert: ")).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(tests.contains(&format!("- alertname: {alert}\n")), "{alert} never fires");
        assert!(tests.contains(&format!("- {{alertname: {alert}, ")), "{alert} is never quiet");
    }
}
