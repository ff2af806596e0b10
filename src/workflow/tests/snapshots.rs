use std::fs;

use super::{SAMPLE, valid};
use crate::workflow::{Action, Snapshot, load};

#[test]
fn a_snapshot_holds_references_to_keys_and_never_a_key() {
    let workflow = valid(
        "x-spare: {api_key: sk-hidden-1} # was sk-hidden-2
x-key: &key sk-hidden-3
models:
  x-old: {api_key: sk-hidden-4}
  default:
    provider: openai
    api_key: [*key, '${KEY:-sk-hidden-5}']
    headers: {X-Pass: sk-hidden-6, X-Other: 'Bearer ${OTHER}'}
steps: {a: {run: b, env: {COPY: *key}}}",
    );
    let stored = serde_json::to_string(&workflow.snapshot()).unwrap();
    assert!(
        !stored.contains("hidden") && !format!("{workflow:?}").contains("hidden-1"),
        "{stored}"
    );

    let restored = serde_json::from_str::<Snapshot>(&stored).unwrap().restore(&[]).unwrap();
    let model =
        restored.models["default"].expand(&|name| Some(name.to_lowercase())).unwrap().config;
    assert_eq!(model.api_keys.iter().map(|key| key.expose()).collect::<Vec<_>>(), ["key"]);
    assert_eq!(model.headers["X-Other"].expose(), "Bearer other");
}

#[test]
fn a_restored_workflow_is_the_same_down_to_its_line_numbers() {
    let (workflow, restored) = (valid(SAMPLE), valid(SAMPLE).snapshot().restore(&[]).unwrap());
    assert_eq!(format!("{restored:?}"), format!("{workflow:?}"));
    let failure = restored.output.as_ref().unwrap().render(&Default::default()).unwrap_err();
    assert!(failure.starts_with("flow.yaml:43: "), "{failure}");
}

#[test]
fn the_fingerprint_follows_only_steps_agents_and_tools() {
    let changes = |old, new| {
        valid(&SAMPLE.replace(old, new)).snapshot().fingerprint()
            != valid(SAMPLE).snapshot().fingerprint()
    };
    assert!(!changes(
        "{run: cargo test, retries: 3}",
        "\n      retries: 3 # more\n      run: 'cargo test'"
    ));
    assert!(!changes("anthropic", "openai") && !changes("iterations: 9", "iterations: 99"));
    assert!(changes("Accept", "Take") && changes("Plan ", "Make ") && changes("> 100", "> 1"));
}

#[test]
fn a_resumed_run_keeps_its_steps_and_takes_the_current_models() {
    let folder = tempfile::tempdir().unwrap();
    let [whole, part] = ["whole.yaml", "part.yaml"].map(|name| folder.path().join(name));
    fs::write(&whole, "models: {default: openai/old}\nsteps: {a: {uses: part.yaml}}").unwrap();
    fs::write(&part, "steps: {inner: {run: b}}").unwrap();
    let snapshot = load(&whole, &[]).unwrap().snapshot();
    fs::write(&whole, "models: {default: openai/new}\nsteps: {half: written}").unwrap();
    fs::remove_file(&part).unwrap();

    let resumed = snapshot.restore_with_current_models(&[]).unwrap();

    assert_eq!(resumed.models["default"].expand(&|_| None).unwrap().config.model.unwrap(), "new");
    let Action::Uses { workflow, .. } = &resumed.steps[0].action else { panic!() };
    assert_eq!(workflow.steps[0].name, "inner");
}
