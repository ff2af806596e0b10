//! Long-term memory, and the command that manages it.

use serde_json::{Value, json};

use super::rig::*;

fn about(customer: &str, prompt: &str) -> Value {
    json!({
        "inputs": {"customer": {"type": "string", "default": customer}},
        "agents": {"main": {"memory": "{{ inputs.customer }}"}},
        "steps": {"only": {"agent": "main", "prompt": prompt}},
    })
}

fn add(content: &str) -> Call {
    call("memory", json!({"action": "add", "content": content}))
}

fn listed(rig: &Rig) -> Vec<Value> {
    serde_json::from_value(rig.petasos(&["memory", "list", "--json"]).json()).unwrap()
}

#[test]
fn an_entry_reaches_later_runs_of_its_scope_alone_and_can_be_corrected() {
    let rig = Rig::new();
    rig.run(about("ann", "Hello."), [add("Lives in Oslo.")]).exited(0);
    assert!(!rig.run(about("bo", "Hello."), []).system().contains("Oslo"));

    let change = json!({"action": "replace", "old_text": "Oslo", "content": "Lives in Bergen."});
    assert!(rig.run(about("ann", "I moved."), [call("memory", change)]).system().contains("Oslo"));
    let ran = rig.run(about("ann", "Hello."), []);
    assert!(ran.system().contains("Bergen") && !ran.system().contains("Oslo"));
}

#[test]
fn an_old_entry_that_fits_the_task_is_recalled_before_many_newer_ones() {
    let rig = Rig::new();
    let saved = rig.run_with(about("ann", "Hello."), |request| match request.turn() {
        0 => vec![add("用户对花生过敏")],
        1 => (0..40).map(|n| add(&format!("note {n}"))).collect(),
        _ => Vec::new(),
    });
    saved.exited(0);
    assert!(rig.run(about("ann", "推荐一道不含花生的菜"), []).system().contains("过敏"));
    assert!(!rig.run(about("ann", "Say hello."), []).system().contains("过敏"));
}

#[test]
fn agents_that_save_at_once_lose_nothing() {
    let rig = Rig::new();
    let step = json!({"for_each": "[1, 2, 3, 4, 5, 6, 7, 8]", "agent": "main", "prompt": "Fact {{ item }}"});
    let flow = json!({"agents": {"main": {"memory": true}}, "steps": {"each": step}});
    let save =
        |request: &Request| Vec::from_iter((request.turn() == 0).then(|| add(request.task())));
    rig.run_with(flow, save).exited(0);
    let entries = listed(&rig);
    assert_eq!(entries.len(), 8);
    assert_eq!(entries[0]["scope"], "agent:flow/main");
}

#[test]
fn an_agent_searches_the_past_conversations_of_its_scope() {
    let rig = Rig::new();
    rig.run(about("ann", "My parcel is number 4711."), []).exited(0);
    rig.run(about("bo", "My parcel is number 1234."), []).exited(0);
    let search = call("search_history", json!({"query": "parcel"}));
    let [found] = rig.run(about("ann", "Where is that parcel?"), [search]).results();
    assert!(
        found.contains("4711") && !found.contains("1234") && !found.contains("Where"),
        "{found}"
    );
}

#[test]
fn a_run_that_takes_a_pruned_runs_id_stays_out_of_that_runs_scope() {
    let (mut rig, search) = (Rig::new(), call("search_history", json!({"query": "parcel"})));
    rig.flags = &["--run-id", "daily"];
    rig.run(about("ann", "Hello."), []).exited(0);
    rig.petasos(&["prune", "--older-than", "1ms"]).exits(0);
    rig.run(about("bo", "My parcel is number 1234."), []).exited(0);

    rig.flags = &[];
    let [found] = rig.run(about("ann", "Where is it?"), [search]).results();
    assert!(!found.contains("1234"), "{found}");
}

#[test]
fn an_empty_scope_name_fails_rather_than_being_shared() {
    let ran = Rig::new().run(about("", "Hello."), []);
    assert!(ran.exited(1).report["error"].as_str().unwrap().contains("empty name"));
}

#[test]
fn a_person_deletes_an_entry_or_a_whole_scope() {
    let rig = Rig::new();
    rig.run(about("ann", "Hello."), [add("One."), add("Two.")]).exited(0);
    rig.run(about("bo", "Hello."), [add("Three.")]).exited(0);
    let first = listed(&rig)[0]["id"].as_str().unwrap().to_owned();

    rig.petasos(&["memory", "delete", &first, "absent"]).exits(2);
    rig.petasos(&["memory", "delete", "--scope", "bo"]).exits(2);
    assert_eq!(listed(&rig).len(), 3);
    rig.petasos(&["memory", "delete", &first]).exits(0);
    rig.petasos(&["memory", "delete", "--scope", "named:bo"]).exits(0);
    let left = rig.petasos(&["memory"]).exits(0).out;
    assert!(left.contains("Two.") && !left.contains("One.") && !left.contains("Three."), "{left}");
}
