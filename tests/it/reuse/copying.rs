//! `run --reuse`.

use std::time::Duration;

use petasos::{
    Agent, Decision, Model, Outcome, Status, Workflow,
    testing::{self, Reply},
};
use serde_json::json;

use super::{reused, run};
use crate::support::{
    kit::{Deeds, shown_count},
    project::Project,
    provider::{Answer, Provider},
};

#[test]
fn a_model_that_is_tuned_anew_outside_the_file_is_asked_again() {
    let (project, provider) = (Project::new(), Provider::start(|_| Answer::text("Yes.")));
    let flow = "steps: {a: {prompt: a}, b: {prompt: b, model: other}}";
    let configure = |tuning: &str| {
        let model = format!("model: m, base_url: '{}'", provider.url());
        let models = format!("models: {{default: {{{model}}}, other: {{{model}, {tuning}}}}}");
        std::fs::create_dir_all(project.home()).unwrap();
        std::fs::write(project.home().join("config.yaml"), models).unwrap();
    };
    let backtest = || project.petasos(&["backtest", "flow.yaml", "--run", "r"]).exits(0);
    configure("temperature: 0.1");
    run(&project, flow, &["--run-id", "r"]).exits(0);

    configure("temperature: 0.1, retries: 9");
    assert_eq!(reused(&run(&project, flow, &["--reuse", "last"]).exits(0).json()), ["a", "b"]);
    backtest();
    assert_eq!(provider.requests().len(), 2);

    configure("temperature: 0.9");
    assert_eq!(reused(&run(&project, flow, &["--reuse", "last"]).exits(0).json()), ["a"]);
    backtest();
    assert_eq!(provider.requests().len(), 4);
}

fn echo(asked: &Deeds) -> Model {
    let asked = asked.clone();
    testing::scripted(move |request| {
        asked.push(request.task());
        Reply::text(format!("<{}>", request.task()))
    })
}

fn copied(outcome: &Outcome) -> Vec<&str> {
    assert_eq!(outcome.status(), Status::Completed, "{:?}", outcome.error());
    outcome.steps().filter(|(_, step)| step.is_reused()).map(|(name, _)| name).collect()
}

#[test]
fn it_says_what_it_copied_and_why_the_rest_ran_and_the_copies_outlive_their_source() {
    let project = Project::new();
    let flow = |word: &str| {
        format!(
            "steps:\n  a: {{run: echo a >> log}}\n  b: {{run: echo {word}}}\n  c: {{needs: b, run: echo c >> log}}"
        )
    };
    run(&project, &flow("old"), &["--run-id", "old"]).exits(0);

    let new = run(
        &project,
        &format!("# A comment.\n{}", flow("new")),
        &["--reuse", "last", "--run-id", "new"],
    );

    assert_eq!(reused(&new.json()), ["a"]);
    for line in [
        "[a] reused",
        "[b] runs afresh: it renders to other",
        "[c] runs afresh: `b`, which it needs, ran",
    ] {
        assert!(new.err.contains(line), "{}", new.err);
    }
    run(&project, &flow("new"), &["--reuse", "new", "--run-id", "third"]).exits(0);
    assert!(project.petasos(&["show", "third"]).out.contains("step c reused"));
    assert_eq!(project.lines("log").len(), 3);
}

#[test]
fn an_item_is_matched_wherever_it_stands_with_the_steps_that_followed_it() {
    let project = Project::new();
    let flow = |items: &str| {
        format!(
            r#"
steps:
  all:
    for_each: {items}
    concurrency: 1
    steps:
      put: {{run: [sh, -c, 'echo "$0" | tee -a log > slot', "{{{{ item }}}}"]}}
      get: {{needs: put, run: cat slot}}
"#
        )
    };
    run(&project, &flow("[a, b]"), &["--run-id", "old"]).exits(0);

    let new = run(&project, &flow("[b, c, a, a]"), &["--reuse", "old"]).exits(0).json();

    let got = new["output"].as_array().unwrap().iter().map(|item| item["get"].clone());
    assert_eq!(Vec::from_iter(got), ["b", "c", "a", "a"]);
    assert_eq!(project.lines("log"), ["a", "b", "c", "a"]);
}

#[test]
fn a_step_runs_again_if_a_variable_that_its_tool_names_has_changed() {
    let project = Project::new();
    let flow = r#"
inputs: {to: string, unused: string}
tools: {mail: {description: Mails., run: [echo, "{{ inputs.to }}"]}}
steps: {send: {tool: mail}}
"#;
    let with = |to: &str, unused: &str, more: &[&str]| {
        let inputs =
            ["-i", &format!("to={to}"), "-i", &format!("unused={unused}")].map(String::from);
        run(&project, flow, &[&inputs.each_ref().map(String::as_str), more].concat())
            .exits(0)
            .json()
    };
    with("ann", "1", &["--run-id", "old"]);

    assert_eq!(reused(&with("ann", "2", &["--reuse", "old"])), ["send"]);
    assert!(reused(&with("bob", "1", &["--reuse", "old"])).is_empty());
}

#[tokio::test]
async fn a_changed_attachment_runs_its_step_again() {
    let (project, asked) = (Project::new(), Deeds::default());
    let runtime = project.runtime_with(echo(&asked)).await;
    let flow = "steps: {a: {prompt: A, attach: a.txt}, b: {prompt: B, attach: b.txt}}";
    let job = Workflow::parse(flow).unwrap().job().workdir(project.dir());
    project.write("a.txt", "same");
    project.write("b.txt", "old");
    runtime.run(job.clone().id("old")).await.unwrap();
    project.write("b.txt", "new");

    let outcome = runtime.run(job.reuse("old")).await.unwrap();

    assert_eq!(copied(&outcome), ["a"]);
}

#[tokio::test]
async fn another_default_model_runs_the_step_again() {
    let project = Project::new();
    let job = Workflow::parse("steps: {a: {prompt: A}, b: {value: 1}}").unwrap().job();
    let named =
        |name: &'static str| Model::custom(name, move |_| async move { Ok(Reply::text(name)) });
    project.runtime_with(named("small")).await.run(job.clone().id("old")).await.unwrap();

    let outcome = project.runtime_with(named("large")).await.run(job.reuse("old")).await.unwrap();

    assert_eq!(
        (copied(&outcome), outcome.step("a").unwrap().output()),
        (vec!["b"], &json!("large"))
    );
}

#[tokio::test]
async fn agents_whose_writes_alternated_are_copied_together_and_not_over_another_value() {
    let (project, asked) = (Project::new(), Deeds::default());
    let noted = asked.clone();
    // Each adds 1 twice, and `b` does so between the two writes of `a`.
    let model = testing::scripted(move |request| {
        noted.push(request.task());
        let wait = |millis| Duration::from_millis(millis);
        let count = shown_count(&request.last());
        let written = request.messages().iter().filter(|it| it.text().starts_with(r#"{"version""#));
        match (count, written.count(), &*request.task()) {
            (Some(count), ..) => Reply::call("state_put", json!({"key": "n", "value": count + 1})),
            (None, 2, _) => Reply::text("done"),
            (None, 1, "a") => Reply::call("state_get", json!({"key": "n"})).after(wait(400)),
            (None, 0, "b") => Reply::call("state_get", json!({"key": "n"})).after(wait(150)),
            (None, ..) => Reply::call("state_get", json!({"key": "n"})),
        }
    });
    let runtime = project.runtime_with(model).await;
    let flow = "agents: {w: {tools: [state_get, state_put]}}\nsteps: {a: {agent: w, prompt: a}, b: {agent: w, prompt: b}}";
    let job = Workflow::parse(flow).unwrap().job();
    runtime.run(job.clone().id("old")).await.unwrap();
    let requests = asked.all().len();

    let same = runtime.run(job.clone().reuse("old")).await.unwrap();
    assert_eq!((copied(&same), same.state("n")), (vec!["a", "b"], Some(&json!(4))));
    assert_eq!(asked.all().len(), requests);

    let other = runtime.run(job.state("n", 10).reuse("old")).await.unwrap();
    assert_eq!((copied(&other), other.state("n")), (vec![], Some(&json!(14))));
}

#[tokio::test]
async fn items_behind_a_copied_approval_share_one_question_and_prune_keeps_their_source() {
    let (project, asked) = (Project::new(), Deeds::default());
    let runtime = project.runtime_with(echo(&asked)).await;
    let job = |items: &str| {
        let flow = format!(
            "steps:\n  gate: {{approve: Go?}}\n  all: {{needs: gate, for_each: {items}, prompt: '{{{{ item }}}}'}}\n  last: {{if: steps.all.output, prompt: Last.}}"
        );
        Workflow::parse(&flow).unwrap().job()
    };
    let waiting = runtime.run(job("[a]").id("old")).await.unwrap();
    runtime.decide(waiting.pending()[0].id(), Decision::Approve).await.unwrap();
    runtime.resume("old").await.unwrap();

    let waiting = runtime.run(job("[a, b, c]").id("new").reuse("old")).await.unwrap();
    let [question] = waiting.pending() else { panic!("{waiting:?}") };
    assert!(question.summary().starts_with("Go?"));
    assert_eq!((asked.all().len(), runtime.prune(Duration::ZERO).await.unwrap()), (2, 0));
    runtime.decide(question.id(), Decision::Approve).await.unwrap();

    assert_eq!(copied(&runtime.resume("new").await.unwrap()), ["gate", "last"]);
    assert_eq!((asked.all().len(), runtime.prune(Duration::ZERO).await.unwrap()), (4, 2));
}

#[tokio::test]
async fn what_cannot_reuse_is_refused() {
    let project = Project::new();
    let runtime = project.runtime_with(echo(&Deeds::default())).await;
    let job = Workflow::parse("steps: {draft: {value: 1}}").unwrap().job();
    runtime.run(Agent::new("a").task("Hi.").id("turn")).await.unwrap();
    let refused = [
        (job.clone().reuse("last"), "no earlier run"),
        (job.clone().reuse("turn"), "ran no workflow's steps"),
        (job.clone().reuse_except("turn", ["drafts"]), "no step `drafts`"),
        (job.reuse("turn").session("s"), "session"),
        (Agent::new("a").task("Hi.").reuse("turn"), "only a workflow's steps"),
    ];

    for (job, cause) in refused {
        let error = runtime.run(job).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
