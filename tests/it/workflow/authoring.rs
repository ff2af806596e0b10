//! `validate`, `graph`, `schema` and `init`.

use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

const FLOW: &str = "name: 'say \"hi\"'
steps:
  ask: {prompt: Hello?}
  end: {needs: ask, approve: Go on?}
  echo: {for_each: [1], run: [echo, '{{ steps.ask.output }}']}";

#[test]
fn validate_reports_on_every_file_and_needs_neither_variables_nor_a_home() {
    let project = Project::new();
    let good = project.write("good.yaml", format!("models: {{default: '${{NOT_SET}}'}}\n{FLOW}"));
    let bad = project.write("bad.yaml", FLOW.replace("needs", "neds").replace(".ask.", ".aks."));

    let ended = project.petasos(&["validate", bad, "gone.yaml", good]).exits(2);

    for part in ["bad.yaml:4:9", "bad.yaml:5:47", "gone.yaml: cannot be read"] {
        assert!(ended.err.contains(part), "{}", ended.err);
    }
    assert_eq!(ended.out, "good.yaml: valid\n");
    assert!(!project.home().exists());
}

#[test]
fn validate_says_what_checks_a_configuration() {
    let project = Project::new();

    for (name, is_advised) in [("config.yaml", true), ("flow.yaml", false)] {
        let file = project.write(name, "models: {default: local}");
        let said = project.petasos(&["validate", file]).exits(2).err;
        assert_eq!(said.contains("petasos doctor"), is_advised, "{said}");
    }
}

#[test]
fn validate_can_be_told_of_the_tools_that_a_program_supplies() {
    let project = Project::new();
    let file = project.write("flow.yaml", "agents: {a: {tools: [own]}}");

    project.petasos(&["validate", file]).exits(2);
    project.petasos(&["validate", file, "--tool", "own"]).exits(0);
}

#[test]
fn graph_draws_written_and_implied_needs() {
    let project = Project::new();
    let file = project.write("flow.yaml", FLOW);

    let mermaid = project.petasos(&["graph", file]).exits(0).out;
    let dot = project.petasos(&["graph", file, "--format", "dot"]).exits(0).out;

    let expected = r#"flowchart TD
    step_ask("ask<br/>prompt")
    step_end{{"end<br/>approve"}}
    step_echo["echo<br/>run, for each"]
    step_ask --> step_end
    step_ask -.-> step_echo
"#;
    assert_eq!(mermaid, expected);
    assert!(
        dot.starts_with(r#"digraph "say \"hi\"" {"#) && dot.contains(r#""ask" -> "end";"#),
        "{dot}"
    );
}

#[test]
fn schema_prints_a_valid_json_schema() {
    let schema = Project::new().petasos(&["schema"]).exits(0).json();

    assert!(jsonschema::meta::is_valid(&schema) && schema["properties"]["steps"].is_object());
}

#[test]
fn the_starter_runs_as_it_stands_and_never_overwrites_a_file() {
    let project = Project::new();
    let provider =
        Provider::in_order(["Light scatters.", r#"{"title": "Blue"}"#].map(Answer::text));
    project.petasos(&["init"]).exits(0);

    let mut run = project.command(&["run", "workflow.yaml", "--model", "vllm/m"]);
    let ended = project.spawn(run.env("VLLM_BASE_URL", provider.url())).wait().exits(0);

    assert_eq!(ended.out, "Blue\n\nLight scatters.\n");
    project.write("workflow.yaml", "mine");
    project.petasos(&["init"]).exits(2);
    assert_eq!(project.lines("workflow.yaml"), ["mine"]);
}

#[test]
fn a_url_that_percent_encoding_would_break_is_a_mistake() {
    let project = Project::new();
    for (start, code) in [("{{ inputs.site }}", 2), ("{{ inputs.site | safe }}", 0), ("${SITE}", 0)]
    {
        let flow = format!(
            "inputs: {{site: string}}\ntools: {{t: {{http: {{url: '{start}/a'}}}}}}\n{FLOW}"
        );
        project.petasos(&["validate", project.write("flow.yaml", flow)]).exits(code);
    }
}
