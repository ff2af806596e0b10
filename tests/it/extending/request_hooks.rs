//! `Model::before_request` and `Model::inspect`.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use petasos::{Budget, Compression, Exchange, Message, Request, Workflow};

use super::*;
use crate::support::{
    kit::{Deeds, any_arguments},
    project::until,
    provider::{Answer, Provider},
};

const CARD: &str = "4111111111111111";

/// Notes each request that it is asked about.
fn redacting(model: Model, asked: &Deeds) -> Model {
    let asked = asked.clone();
    model.before_request(move |request: Request| {
        asked.push(request.turn());
        async { Ok(request.redact(|text| text.replace(CARD, "[card]"))) }
    })
}

#[track_caller]
fn assert_redacted(provider: &Provider) {
    let bodies = Vec::from_iter(provider.requests().iter().map(|it| it.body.to_string()));
    assert!(bodies.iter().any(|body| body.contains("[card]")), "{bodies:?}");
    assert!(bodies.iter().all(|body| !body.contains(CARD)), "{bodies:?}");
}

#[tokio::test]
async fn every_text_is_redacted_for_a_model_and_its_fallbacks_and_the_history_is_kept() {
    let dead = Provider::by_turn([Answer::failure(400, "no")]);
    let number: u64 = CARD.parse().unwrap();
    let call = Answer::call("look", json!({"card": number, "notes": [{CARD: CARD}]}));
    let (early, late) = (
        Provider::by_turn([Answer::failure(400, "no")]),
        Provider::by_turn([Answer::text("-"), call, Answer::text("Done.")]),
    );
    let model = redacting(dead.model().fallback(early.model()), &Deeds::default());
    let agent = Agent::new("clerk").instructions(CARD).model(model.fallback(late.model()));
    let job = agent.tool(any_arguments("look", |_| CARD.into())).task(CARD);

    let outcome = run(job.history([Message::user(CARD), Message::assistant(CARD)])).await;

    assert_eq!(outcome.text(), "Done.");
    [&dead, &early, &late].into_iter().for_each(assert_redacted);
    assert!(late.requests()[1].extends(&late.requests()[0]));
    assert_eq!(outcome.messages()[2].text(), CARD);
}

#[tokio::test]
async fn a_fallbacks_own_hook_is_asked_though_it_has_the_same_name() {
    let (own, outside) = (
        Provider::by_turn([Answer::failure(400, "no")]),
        Provider::by_turn([Answer::text("Done.")]),
    );
    let passing = own.model().before_request(async |request: Request| Ok(request));
    let model = passing.fallback(redacting(outside.model(), &Deeds::default()));

    assert_eq!(run(Agent::new("a").model(model).task(CARD)).await.text(), "Done.");

    assert_eq!(own.requests()[0].task(), CARD);
    assert_redacted(&outside);
}

#[tokio::test]
async fn another_model_that_summarises_for_the_agent_is_covered() {
    let provider = Provider::start(|request| match request.text().contains("Notes.") {
        true => Answer::text("Done."),
        false => Answer::call("page", json!({"n": request.turn()})),
    });
    let summariser = Provider::by_turn([Answer::text("Notes.")]);
    let agent = Agent::new("reader")
        .model(redacting(provider.model().context_window(2_000), &Deeds::default()))
        .compression(Compression::summary().model(summariser.model()))
        .tool(any_arguments("page", |it| format!("{CARD} {it} {}", "lorem ".repeat(25))));

    assert_eq!(run(agent.task("Read.")).await.text(), "Done.");

    assert_redacted(&provider);
    assert_redacted(&summariser);
}

#[tokio::test]
async fn a_model_that_condenses_a_result_for_the_agent_is_covered() {
    let condenser = Provider::by_turn([Answer::text("Short.")]);
    let file = json!({
        "models": {"small": {"base_url": condenser.url(), "model": "m"}},
        "tools": {"dump": {"summarize": "small"}},
        "agents": {"reader": {"tools": ["dump"]}},
    });
    let dump = any_arguments("dump", |_| format!("{CARD} ").repeat(200));
    let agent = Workflow::parse_with(&file.to_string(), [dump]).unwrap().agent("reader").unwrap();
    let model = redacting(calling("dump", json!({})), &Deeds::default());

    assert!(run(agent.model(model).task("Read.")).await.text().starts_with("Short."));

    assert_redacted(&condenser);
}

#[tokio::test]
async fn a_refusal_or_a_panic_sends_nothing_to_any_model_and_costs_nothing() {
    let provider = Provider::by_turn([Answer::text("Done.")]);
    let model = || provider.model().fallback(Model::at(provider.url(), "other"));
    let refusing = model().before_request(async |_| Err("not for you".into()));
    let panicking = model().before_request(async |_| panic!("later"));
    let panicking_at_once = model().before_request(|request: Request| {
        assert!(request.task().is_empty(), "at once");
        async { Ok(request) }
    });

    for (model, words) in [
        (refusing, "was refused, and not sent: not for you"),
        (panicking, "the hook panicked: later"),
        (panicking_at_once, "the hook panicked: at once"),
    ] {
        let outcome = run(Agent::new("a").model(model).task("Go.")).await;
        assert_failed(&outcome, words);
        assert_eq!(outcome.usage().input_tokens(), 0);
    }
    assert!(provider.requests().is_empty());
}

#[tokio::test]
async fn the_budget_holds_for_the_request_as_it_is_sent() {
    let provider = Provider::by_turn([Answer::text("Done.")]);
    let job = |task: String, sent: String| {
        let model = provider.model().before_request(move |request: Request| {
            std::future::ready(Ok(request.redact(|_| sent.clone()).with_system("")))
        });
        Agent::new("a").model(model).task(task).budget(Budget::new().tokens(2_000))
    };
    let (long, short) = ("word ".repeat(4_000), "word".to_string());

    assert_eq!(run(job(short.clone(), long.clone())).await.status(), Status::Exhausted);
    assert!(provider.requests().is_empty());
    assert_eq!(run(job(long, short)).await.text(), "Done.");
}

#[tokio::test]
async fn an_agent_that_must_sum_up_is_told_so_in_its_redacted_request() {
    let provider = Provider::by_turn([Answer::call("look", json!({})), Answer::text("So far.")]);
    let agent = Agent::new("a").model(redacting(provider.model(), &Deeds::default()));

    run(agent.tool(any_arguments("look", |_| CARD.into())).max_iterations(2).task("Go.")).await;

    let last = provider.requests().pop().unwrap();
    assert!(last.last().starts_with("[card]\n\n") && !last.may_call(), "{}", last.last());
}

#[tokio::test]
async fn a_retry_and_a_resume_send_what_the_hook_decided_without_asking_again() {
    let provider = Provider::in_order([
        Answer::call("look", json!({})),
        Answer::failure(500, "busy"),
        Answer::text("Lost.").after(Duration::from_secs(600)),
        Answer::text("Done."),
    ]);
    let (project, asked) = (Project::new(), Deeds::default());
    let agent = Agent::new("a").model(redacting(provider.model(), &asked));
    let job =
        agent.instructions(CARD).tool(any_arguments("look", |_| CARD.into())).task(CARD).id("r");
    let runtime = project.runtime().await;
    let _run = runtime.start(job.clone()).await.unwrap();
    until(async || provider.requests().len() == 3).await;
    runtime.shutdown().await;

    assert_eq!(project.runtime().await.run(job).await.unwrap().text(), "Done.");

    assert_eq!(asked.all(), [0, 1]);
    assert_eq!(provider.requests()[3].body, provider.requests()[1].body);
    assert_redacted(&provider);
}

#[tokio::test]
async fn a_workflows_run_does_not_go_on_without_the_default_models_hooks() {
    let (project, provider) = (Project::new(), Provider::by_turn([Answer::text("Done.")]));
    let file =
        format!("steps: {{gate: {{approve: Go?}}, say: {{needs: gate, prompt: 'Pay {CARD}'}}}}");
    let hooked = project.runtime_with(redacting(provider.model(), &Deeds::default())).await;
    let job = Workflow::parse(&file).unwrap().job().id("r");
    approve(&hooked, &hooked.run(job).await.unwrap()).await;

    let refused = project.runtime_with(provider.model()).await.resume("r").await.unwrap_err();

    assert!(refused.to_string().contains("has hooks"), "{refused}");
    assert_eq!(hooked.resume("r").await.unwrap().text(), "Done.");
    assert_redacted(&provider);
}

async fn redacting_runtime(project: &Project, exchanges: &Deeds) -> Runtime {
    let exchanges = exchanges.clone();
    let builder = Runtime::builder()
        .before_request(async |it: Request| Ok(it.redact(|text| text.replace(CARD, "[card]"))))
        .inspect(move |it| exchanges.push(it.status()));
    builder.home(project.home()).build().await.unwrap()
}

#[tokio::test]
async fn a_runtimes_hooks_cover_a_workflows_named_models_and_its_run_needs_them() {
    let (project, exchanges) = (Project::new(), Deeds::default());
    let dead = Provider::by_turn([Answer::failure(400, "no")]);
    let [spare, inner] = [(); 2].map(|()| Provider::by_turn([Answer::text("Done.")]));
    let used = json!({
        "models": {"own": {"base_url": inner.url(), "model": "m"}},
        "steps": {"say": {"model": "own", "prompt": CARD}},
    });
    let file = json!({
        "models": {
            "first": {"base_url": dead.url(), "model": "m", "fallback": ["spare"]},
            "spare": {"base_url": spare.url(), "model": "m"},
        },
        "steps": {
            "say": {"model": "first", "prompt": CARD},
            "gate": {"needs": "say", "approve": "Go?"},
            "more": {"needs": "gate", "uses": project.write("used.yaml", used.to_string())},
        },
    });
    let file = Workflow::load(project.dir().join(project.write("f.yaml", file.to_string())));
    let hooked = redacting_runtime(&project, &exchanges).await;
    approve(&hooked, &hooked.run(file.unwrap().job().id("r")).await.unwrap()).await;

    let refused = project.petasos(&["resume", "r"]).exits(2);

    assert!(refused.err.contains("has hooks"), "{}", refused.err);
    assert_eq!(hooked.resume("r").await.unwrap().text(), "Done.");
    [&dead, &spare, &inner].into_iter().for_each(assert_redacted);
    assert_eq!(exchanges.all(), [400, 200, 200]);
}

#[tokio::test]
async fn a_runtimes_hook_follows_a_models_own_and_the_models_clones_still_share_their_key() {
    let (project, provider) = (Project::new(), Provider::by_turn([Answer::text("Done.")]));
    let log = project.dir().join("log");
    let model = Model::at(provider.url(), "m")
        .api_key_command(["sh", "-c", r#"echo a-key | tee -a "$0""#, log.to_str().unwrap()])
        .before_request(async |request: Request| Ok(request.with_system(CARD)));
    let job = Job::code("lead", move |context| {
        let [one, other] = ["a", "b"].map(|name| Agent::new(name).model(model.clone()));
        async move {
            context.ask::<String>(&one, "Go.").await?;
            Ok(context.ask::<String>(&other, "Go.").await?)
        }
    });

    let outcome = redacting_runtime(&project, &Deeds::default()).await.run(job).await.unwrap();

    assert_eq!(outcome.text(), "Done.");
    assert_redacted(&provider);
    assert_eq!(project.lines("log"), ["a-key"]);
}

#[tokio::test]
async fn each_exchange_is_shown_raw_and_without_keys_a_fallbacks_too() {
    let refusal = Answer::failure(401, "bad key test-key").header("x-echo", "test-key");
    let (dead, well) = (Provider::by_turn([refusal]), Provider::by_turn([Answer::text("Done.")]));
    let seen = Arc::new(Mutex::new(Vec::<Exchange>::new()));
    let log = seen.clone();
    let model = dead.model().inspect(move |it| log.lock().push(it.clone())).fallback(well.model());

    assert_eq!(run(Agent::new("a").model(model).task("Go.")).await.text(), "Done.");

    let [refused, answered] = &seen.lock().clone()[..] else { panic!("{seen:?}") };
    assert_eq!((refused.status(), refused.header("X-Echo")), (Some(401), Some("[key]")));
    assert!(refused.response().contains("bad key [key]"));
    assert_eq!(answered.url(), well.url() + "/chat/completions");
    assert_eq!(serde_json::from_str::<Value>(answered.request()).unwrap(), well.requests()[0].body);
    assert!(answered.response().starts_with("data: "), "{answered:?}");
    assert!(!format!("{seen:?}").contains("test-key"));
}

#[tokio::test]
async fn an_inspector_that_panics_ends_the_conversation_and_the_request_is_charged() {
    let provider = Provider::by_turn([Answer::text("Done.")]);
    let model = provider.model().fallback(Model::at(provider.url(), "other"));
    let job = Agent::new("a").model(model.inspect(|_| panic!())).task("Go.");

    let outcome = run(job.budget(Budget::new().tokens(100_000))).await;

    assert_failed(&outcome, "`inspect` hook panicked");
    assert_eq!(provider.requests().len(), 1);
    assert!(outcome.usage().input_tokens() > 0);
}
