//! Panics. A scripted model runs inside its conversation's actor, so it can make that one panic.

use std::sync::atomic::{AtomicBool, Ordering};

use petasos::{
    Agent, Status,
    testing::{self, Reply},
};
use serde_json::json;

use crate::support::{
    kit::{Deeds, any_arguments, tasks},
    project::Project,
};

#[tokio::test]
async fn a_panic_in_a_tool_becomes_its_result() {
    let model = testing::scripted(|request| match request.turn() {
        0 => Reply::call("fragile", json!({})),
        _ => Reply::text(request.last()),
    });
    let agent = Agent::new("a").model(model).tool(any_arguments("fragile", |_| panic!("snapped")));
    let project = Project::new();

    let outcome = project.runtime().await.run(agent.task("Go.")).await.unwrap();

    assert_eq!(outcome.text(), "ERROR: the tool panicked: snapped");
}

#[tokio::test]
async fn a_conversation_that_panics_is_replayed_while_its_sibling_goes_on() {
    let (deeds, asked, has_panicked) = (Deeds::default(), Deeds::default(), AtomicBool::new(false));
    let noted = asked.clone();
    let model = testing::scripted(move |request| {
        noted.push(format!("{} {}", request.task(), request.turn()));
        match (&*request.task(), request.turn()) {
            ("lead", 0) => Reply::call("delegate_task", tasks("helper", ["shaky", "steady"])),
            (task, 0) => Reply::call("stamp", json!({"by": task})),
            ("shaky", _) if !has_panicked.swap(true, Ordering::SeqCst) => panic!("injected"),
            _ => Reply::text("Done."),
        }
    });
    let helper = Agent::new("helper").model(model.clone()).tool(deeds.tool("stamp"));
    let job = Agent::new("lead").model(model).delegate(helper).task("lead");
    let project = Project::new();

    let outcome = project.runtime().await.run(job).await.unwrap();

    let mut asked: Vec<String> = asked.all().iter().map(|it| it.as_str().unwrap().into()).collect();
    asked.sort();
    assert_eq!(
        asked,
        ["lead 0", "lead 1", "shaky 0", "shaky 1", "shaky 1", "steady 0", "steady 1"]
    );
    assert_eq!((outcome.status(), deeds.all().len()), (Status::Completed, 2));
}

#[tokio::test]
async fn a_conversation_that_keeps_panicking_fails_alone() {
    let project = Project::new();
    let runtime = project.runtime().await;
    let broken = Agent::new("broken").model(testing::scripted(|_| panic!("always")));
    let sound = Agent::new("sound").model(testing::replies(["Fine."]));

    let failed = runtime.run(broken.task("Go.")).await.unwrap();

    assert!(failed.error().unwrap().contains("panicked 6 times in a row"), "{failed:?}");
    assert_eq!(runtime.run(sound.task("Go.")).await.unwrap().text(), "Fine.");
}
