//! Skills.

use serde_json::{Value, json};

use super::rig::*;

const TIDY: &str = "---\nname: tidy\ndescription: Tidies documents.\n\
                    allowed-tools: read_file Bash(git:*)\n---\nFIRST scan the folder.\n";

fn skilled() -> Value {
    json!({"agents": {"main": {"skills": ["skills"]}}})
}

#[test]
fn a_skill_is_listed_and_then_read_with_its_side_files() {
    let rig = Rig::new();
    rig.write("skills/office/tidy/SKILL.md", TIDY);
    rig.write("skills/office/tidy/references/style.md", "Short titles.");
    rig.write("skills/office/private", "PRIVATE");
    let view = |file: Value| call("skill_view", json!({"name": "tidy", "file": file}));
    let ran = rig
        .run(skilled(), [json!(null), json!("references/style.md"), json!("../private")].map(view));
    let [skill, side_file, outside] = ran.results();
    assert!(ran.system().contains("tidy: Tidies documents.") && !ran.system().contains("FIRST"));
    assert!(skill.starts_with("FIRST") && skill.contains("references/style.md"));
    assert_eq!(side_file, "Short titles.");
    assert_error(&outside, "cannot read");
}

#[test]
fn the_allowed_tools_that_the_workflow_knows_join_the_agents() {
    let rig = Rig::new();
    rig.write("skills/SKILL.md", TIDY);
    assert_eq!(
        rig.run(skilled(), []).exited(0).offered(),
        ["read_file", "skill_view", "read_result"]
    );
}

#[test]
fn a_skill_saved_on_windows_reads_the_same() {
    let rig = Rig::new();
    let text = format!("\u{feff}{}", TIDY.replace('\n', "\r\n"));
    rig.write(
        "skills/SKILL.md",
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let ran = rig.run(skilled(), [call("skill_view", json!({"name": "tidy"}))]);
    assert_eq!(ran.results(), ["FIRST scan the folder."]);
}

#[test]
fn a_malformed_skill_is_named_and_other_agents_go_on() {
    let rig = Rig::new();
    rig.write("skills/bad/SKILL.md", "---\nname: bad\ndescription: a\nname: twice\n---\n");
    let mut flow = skilled();
    flow["steps"] = json!({
        "needs_it": {"agent": "main", "prompt": "Tidy.", "continue_on_error": true},
        "other": {"prompt": "Answer."},
    });
    let ran = rig.run(flow, []);
    let error = ran.exited(0).report["steps"]["needs_it"]["error"].as_str().unwrap();
    assert!(error.contains("bad/SKILL.md:4:"), "{error}");
    assert_eq!(ran.report["steps"]["other"]["output"], "done");
}

#[test]
fn validate_finds_a_malformed_skill_and_a_bad_allow_list() {
    let rig = Rig::new();
    rig.write("skills/SKILL.md", "# No header");
    let mut flow = skilled();
    flow["tools"] = json!({"http_request": {"allow": ["shop.example/orders"]}});
    flow["steps"] = json!({"only": {"agent": "main", "prompt": "Tidy."}});
    rig.write("flow.yaml", flow.to_string());
    let mistakes = rig.petasos(&["validate", "flow.yaml"]).exits(2).err;
    assert!(mistakes.contains("SKILL.md:1:") && mistakes.contains("is not a host"), "{mistakes}");
}
