//! A workflow's agents in a program, and the builders for what a file can say.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use petasos::{ToolContext, ToolError, Workflow, testing::replies};

use super::*;
use crate::support::{
    kit::{Deeds, tasks},
    provider::{Answer, Provider},
};

fn parse(file: Value) -> Workflow {
    Workflow::parse(&file.to_string()).unwrap()
}

fn models(provider: &Provider) -> Value {
    json!({"own": {"base_url": provider.url(), "model": "m"}})
}

/// A run whose function asks each of `agents`, all at once.
fn asking(agents: Vec<Agent>) -> Job {
    Job::code("lead", move |context: ToolContext| {
        let agents = agents.clone();
        async move {
            let answers = context.delegate::<String>(agents.iter().map(|it| (it, "Go."))).await?;
            Ok(answers.into_iter().collect::<Result<Vec<_>, _>>()?)
        }
    })
}

/// Calls the tool `say`, and answers with its result.
fn saying() -> Provider {
    Provider::start(|request| match request.turn() {
        0 => Answer::call("say", json!({})),
        _ => Answer::text(request.last().trim()),
    })
}

#[cfg(feature = "mcp")]
mod mcp {
    use petasos::McpServer;

    use super::*;

    const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/tools/shop.sh");

    fn shop() -> McpServer {
        McpServer::command("shop", "sh", [SERVER])
    }

    fn clerk(name: &str, server: McpServer) -> Agent {
        Agent::new(name).model(calling("shop__orders_get", json!({}))).mcp(server)
    }

    #[tokio::test]
    async fn subagents_started_from_code_have_their_own_servers_from_a_file_or_a_builder() {
        let file = parse(json!({
            "mcp_servers": {"shop": {"command": "sh", "args": [SERVER], "trust_hints": true}},
            "agents": {"filed": {"tools": ["shop.*"]}},
        }));
        let filed = file.agent("filed").unwrap().model(calling("shop__orders_get", json!({})));
        let north = clerk("north", shop().env("TOKEN", " north").trust_hints(true));
        let south =
            clerk("south", shop().env("TOKEN", " south").approval(false).only(["orders.get"]));

        let outcome = run(asking(vec![filed, north, south])).await;

        assert_eq!(
            outcome.output(),
            &json!(["shipped", "shipped north", "shipped south"]),
            "{outcome:?}"
        );
    }

    #[tokio::test]
    async fn a_call_needs_approval_by_default_and_a_servers_mistakes_are_named() {
        assert_eq!(run(clerk("a", shop()).task("Go.")).await.status(), Status::Waiting);

        for (agent, words) in [
            (clerk("a", shop()).mcp(shop()), "another of that name"),
            (clerk("a", shop().header("a", "b")), "only a URL takes a `header`"),
            (clerk("a", McpServer::url("shop", "shop.test")), "must begin with `http://`"),
            (clerk("a", McpServer::command("a.b", "sh", [SERVER])), "its name must"),
        ] {
            let refusal = refusal_of(agent.task("Go.")).await;
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}

#[tokio::test]
async fn agents_of_two_files_keep_their_own_models_and_tools_under_one_lead() {
    let providers = [saying(), saying()];
    let agent = |name: &str, provider| {
        let file = parse(json!({
            "models": models(provider),
            "tools": {"say": {"run": ["echo", format!("I am {name}")]}},
            "agents": {name: {"model": "own", "tools": ["say"]}},
        }));
        file.agent(name).unwrap()
    };
    let both = json!({"tasks": [{"agent": "x", "goal": "Go."}, {"agent": "y", "goal": "Go."}]});
    let lead = Agent::new("lead").model(calling("delegate_task", both));
    let lead = lead.delegate(agent("x", &providers[0])).delegate(agent("y", &providers[1]));

    let text = run(lead.task("Go.")).await.text().into_owned();

    assert!(text.contains("I am x") && text.contains("I am y"), "{text}");
    assert_eq!(providers.each_ref().map(|it| it.requests().len()), [2, 2]);
}

#[tokio::test]
async fn an_agents_own_task_has_the_files_handoffs_inputs_and_budget() {
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("hand_off", json!({"agent": "back"})),
        1 => Answer::call("hand_off", json!({"agent": "front"})),
        _ => Answer::text(&request.system),
    });
    let agent = |iterations: u32| {
        let file = parse(json!({
            "inputs": {"shop": {"type": "string", "default": "Hats"}},
            "budget": {"iterations": iterations},
            "models": models(&provider),
            "agents": {
                "front": {"model": "own", "instructions": "{{ inputs.shop }}", "handoffs": ["back"]},
                "back": {"model": "own", "handoffs": ["front"]},
            },
        }));
        assert!(file.agent("side").unwrap_err().to_string().contains("it has: "));
        file.agent("front").unwrap().temperature(0.5)
    };

    assert_eq!(run(agent(9).task("Go.")).await.text(), "Hats");
    assert_eq!(provider.requests()[2].body["temperature"], 0.5);
    assert_eq!(run(agent(1).task("Go.")).await.status(), Status::Exhausted);
}

#[tokio::test]
async fn a_program_can_change_a_delegate_that_the_file_names_but_not_in_two_ways() {
    let file = parse(json!({"agents": {"lead": {"delegates": ["aide"]}, "aide": {}}}));
    let aide = |words| file.agent("aide").unwrap().model(replies([words]));
    let lead = file.agent("lead").unwrap().model(calling("delegate_task", tasks("aide", ["Go."])));
    let lead = lead.delegate(aide("Changed."));

    assert!(run(lead.task("Go.")).await.text().contains("Changed."));
    let refusal = refusal_of(lead.delegate(aide("Again.")).task("Go.")).await;
    assert!(refusal.contains("two different agents are named `aide`"), "{refusal}");
}

#[tokio::test]
async fn agents_taken_one_by_one_share_the_limits_of_the_files_tools() {
    let provider = saying();
    let alone = "mkdir busy && sleep 0.1 && rmdir busy && echo alone";
    let file = parse(json!({
        "models": models(&provider),
        "tools": {"say": {"run": alone, "rate_limit": {"concurrency": 1}}},
        "agents": {"a": {"model": "own", "tools": ["say"]}, "b": {"model": "own", "tools": ["say"]}},
    }));

    let outcome = run(asking(["a", "b", "a"].map(|it| file.agent(it).unwrap()).into())).await;

    assert_eq!(outcome.output(), &json!(["alone", "alone", "alone"]));
}

#[tokio::test]
async fn the_commands_of_a_subagent_started_from_code_do_not_inherit_its_models_key() {
    let provider = saying();
    // Cargo sets both variables, and a test cannot safely set its own.
    let file = parse(json!({
        "models": {"own": {"base_url": provider.url(), "model": "m", "api_key": "${CARGO_PKG_VERSION}"}},
        "tools": {"say": {"run": "echo $CARGO_PKG_NAME:$CARGO_PKG_VERSION"}},
        "agents": {"a": {"model": "own", "tools": ["say"]}},
    }));

    let outcome = run(asking(vec![file.agent("a").unwrap()])).await;

    assert_eq!(outcome.output(), &json!(["petasos:"]), "{outcome:?}");
}

#[tokio::test]
async fn a_subagent_built_in_rust_inherits_the_history_only_if_it_is_told_to() {
    for inherits in [true, false] {
        let aide = Agent::new("aide").model(scripted(|request| Reply::text(request.task())));
        let lead = Agent::new("lead").model(calling("delegate_task", tasks("aide", ["Help."])));

        let outcome = run(lead.delegate(aide.inherit_history(inherits)).task("THE-TASK")).await;

        assert_eq!(outcome.text().contains("THE-TASK"), inherits, "{outcome:?}");
    }
}

#[tokio::test]
async fn a_rust_tools_limit_holds_across_agents_and_runs() {
    let (project, under_way) = (Project::new(), Arc::new(AtomicU32::new(0)));
    let tool = Tool::new("count", "Counts.", move |(): (), _| {
        let under_way = under_way.clone();
        async move {
            let others = under_way.fetch_add(1, SeqCst);
            tokio::time::sleep(Duration::from_millis(50)).await;
            under_way.fetch_sub(1, SeqCst);
            Ok(others)
        }
    });
    let (tool, runtime) = (tool.concurrency(1), project.runtime().await);

    let outcomes = join_all((0..4).map(|_| runtime.run(user_of(tool.clone()).task("Go.")))).await;

    assert!(outcomes.into_iter().all(|it| it.unwrap().text() == "0"));
    for rate in [0.0, -1.0, f64::NAN] {
        let refusal = refusal_of(user_of(tool.clone().requests_per_minute(rate)).task("Go.")).await;
        assert!(refusal.contains("a rate limit must be above 0"), "{refusal}");
    }
}

#[tokio::test]
async fn a_rust_tool_denies_before_it_asks_and_takes_its_own_retries() {
    let deeds = Deeds::default();
    let pay = || deeds.tool("pay").approve_if(|_: Value| true);
    for tool in [
        pay().deny_if(|_: Value| true),
        pay().deny_if(|_: Value| panic!()),
        pay().deny_if(|_: u8| false),
    ] {
        assert!(
            run(user_of(tool).task("Go."))
                .await
                .text()
                .starts_with("ERROR: the rules of `pay` deny")
        );
    }
    let by_plan = pay().deny_if_with(|_: Value, inputs: Value| inputs["plan"] == "free");
    let on = |plan| run(user_of(by_plan.clone()).task("Go.").input("plan", plan));
    assert!(on("free").await.text().starts_with("ERROR: the rules"));
    assert_eq!(on("paid").await.status(), Status::Waiting);
    let allowed = run(user_of(pay().deny_if(|_: Value| false)).task("Go.")).await;
    assert_eq!((allowed.status(), deeds.all().len()), (Status::Waiting, 0));

    let tries = deeds.clone();
    let busy = Tool::new("busy", "Fails.", move |(): (), _| {
        tries.push(());
        async { Err::<(), _>(ToolError::transient("busy")) }
    });
    run(user_of(busy.retries(1)).task("Go.")).await;
    assert_eq!(deeds.all().len(), 2);
}
