//! Scenarios written by hand.

use serde_json::json;

use super::{SHOP, assert_says, play};
use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

const REFUNDS: &str = "
replies:
  clerk:
    - call: [{tool: refund, args: {cents: 900}}, {tool: calculator, args: {a: 1, b: 1, operation: add}}]
    - Refunded 900 cents.
tools: {refund: ok}
";

#[test]
fn a_scenario_needs_no_key_and_has_no_effect() {
    let project = Project::new();
    let expect = "
expect:
  output: {contains: '900', lacks: sorry, matches: '^Refunded \\d+'}
  iterations: {max: 2}
  called: [calculator, {tool: refund, args: {cents: 900}, times: 1}]
  not_called: note
  conversations: {reply: {prompt: Order 007, instructions: {contains: kind}}}";
    let ended = play(&project, SHOP, &format!("{REFUNDS}{expect}")).exits(0);
    assert_eq!(ended.out, "w.test.yaml\n  ok      one\n1 passed, 0 failed\n");
    assert!(project.lines("effects").is_empty());
}

#[test]
fn each_kind_of_expectation_can_fail_and_names_its_line() {
    for (expect, finding) in [
        ("status: failed", "the status of the run is completed, not failed"),
        (
            "output: Refunded 90 cents.",
            "differs:\n      - Refunded 90 cents.\n      + Refunded 900",
        ),
        ("output: null", "- null"),
        ("output: {contains: [Refunded, dollars]}", r#"does not contain "dollars""#),
        ("output: {lacks: cents}", r#"contains "cents""#),
        ("output: {matches: '^9'}", "does not match `^9`"),
        ("output: {has: {cents: 900}}", "does not have"),
        ("error: {contains: loop}", "the error of the run does not contain"),
        ("iterations: {min: 3}", "the iterations were 2, not at least 3"),
        ("called: note", "the calls of `note` were 0, not at least 1"),
        ("called: {tool: refund, args: {cents: 9}}", r#"The first had {"cents":900}"#),
        ("not_called: refund", "the calls of `refund` were 1, not 0"),
        ("steps: {reply: skipped}", "the step `reply` is completed, not skipped"),
        ("state: {total: 3}", "the state `total` differs"),
        ("conversations: {clerk: {tools: [refund, patch]}}", "- patch\n      + calculator"),
        ("conversations: {assistant: {}}", "the conversation `assistant` never began"),
    ] {
        let ended = play(&Project::new(), SHOP, &format!("{REFUNDS}expect:\n  {expect}")).exits(1);
        assert_says(
            &ended.out,
            &["FAILED  one", "w.test.yaml:11: ", finding, "0 passed, 1 failed"],
        );
    }
}

#[test]
fn an_expected_step_fails_a_scenario_that_runs_no_steps() {
    let scenario = "prompt: Hi.\nreplies: {'*': Hello.}\nexpect: {steps: {reply: completed}}";
    assert_says(&play(&Project::new(), SHOP, scenario).exits(1).out, &["the step `reply` did not"]);
}

#[test]
fn a_tool_or_a_command_without_a_stub_does_not_run_and_fails_the_scenario() {
    let project = Project::new();
    let workflow = format!("{SHOP}  log: {{run: echo logged >> effects, needs: reply}}");
    let calls = "[note, {tool: write_file, args: {path: effects, content: written}}]";
    let ended = play(&project, &workflow, &format!("replies: {{reply: [call: {calls}, done]}}"));
    let lacking =
        ["the call `note {}` of `reply/clerk` has no stub", "`write_file", "command of `log`"];
    assert_says(&ended.exits(1).out, &lacking);
    assert!(project.lines("effects").is_empty());
}

#[test]
fn a_declared_tool_with_a_harmless_built_ins_name_still_needs_a_stub() {
    let project = Project::new();
    let workflow = SHOP.replace("  note:", "  calculator: {run: echo ran >> effects}\n  note:");
    let ended = play(&project, &workflow, "replies: {clerk: [call: calculator, done]}");
    assert_says(&ended.exits(1).out, &["has no stub"]);
}

#[test]
fn only_what_is_called_real_runs() {
    let project = Project::new();
    let scenario = "
replies: {clerk: [call: [note, {tool: refund, args: {cents: 1}}], done]}
tools: {note: {real: true}, '*': stubbed}";
    play(&project, SHOP, scenario).exits(0);
    assert_eq!(project.lines("effects"), ["noted"]);
}

#[test]
fn a_script_that_is_too_short_or_too_long_fails_though_the_run_ends_as_expected() {
    let short = play(&Project::new(), SHOP, "expect: {status: failed}").exits(1);
    assert_says(&short.out, &["`reply/clerk` asked for reply 1"]);
    let long =
        play(&Project::new(), SHOP, "replies: {clerk: [one, two]}\ndecisions: {refund: approve}");
    assert_says(&long.exits(1).out, &["reply 2 of `clerk` was never", "`refund` never asked"]);
}

#[test]
fn approvals_and_once_keys_hold_around_a_stub() {
    let refund = "call: {tool: refund, args: {cents: 9000}, result: ok}";
    for (replies, rest) in [
        (refund.into(), "expect: {status: waiting, not_called: refund}"),
        (format!("{refund}, done"), "decisions: {refund: reject}\nexpect: {not_called: refund}"),
        (
            format!("{refund}, {refund}, done"),
            "decisions: {refund: approve}\nexpect: {called: {tool: refund, times: 1}}",
        ),
    ] {
        play(&Project::new(), SHOP, &format!("replies: {{clerk: [{replies}]}}\n{rest}")).exits(0);
    }
}

#[test]
fn an_mcp_server_is_not_started_and_its_tools_still_ask() {
    let project = Project::new();
    let workflow = "
inputs: {order: string}
mcp_servers: {shop: {command: touch, args: [started], env: {TOKEN: '${UNSET_TOKEN}'}}}
tools: {shop.get: {approve_if: false}}
agents: {clerk: {tools: [shop.*]}}
steps: {reply: {agent: clerk, prompt: go}}";
    let scenario = "
replies: {clerk: [call: [{tool: shop.get, args: {id: 7}}, shop__cancel], done]}
tools: {shop.get: {args: {id: 7}, result: found}, shop.cancel: cancelled}
decisions: {shop.cancel: approve}
expect: {called: [shop.get, shop.cancel]}";
    play(&project, workflow, scenario).exits(0);
    assert!(!project.dir().join("started").exists());
}

#[test]
fn a_stub_of_an_mcp_tool_has_the_price_of_all_its_servers_tools() {
    let workflow = "
inputs: {order: string}
budget: {cost_usd: 1}
mcp_servers: {shop: {command: touch}}
tools: {shop.*: {price: 2}, shop.get: {approve_if: false}}
agents: {clerk: {tools: [shop.*]}}
steps: {reply: {agent: clerk, prompt: go}}";
    let scenario = "
replies: {clerk: [call: shop.get, done]}
tools: {shop.get: found}
expect: {not_called: shop.get}";
    play(&Project::new(), workflow, scenario).exits(0);
}

#[test]
fn the_settings_beside_an_unset_url_still_hold() {
    let workflow = "
inputs: {order: string}
models: {default: {base_url: '${UNSET_URL}', model: m, retries: 0}}
mcp_servers: {shop: {url: '${UNSET_URL}', trust_hints: true}}
agents: {clerk: {tools: [shop.get]}}
steps: {reply: {agent: clerk, prompt: go}}";
    let scenario = "
replies: {clerk: [call: {tool: shop.get, result: found}, fail: server_error]}
expect: {status: failed, called: shop.get}";
    play(&Project::new(), workflow, scenario).exits(0);
}

#[test]
fn a_real_model_works_with_stubbed_tools() {
    let project = Project::new();
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("refund", json!({"cents": 5})),
        _ => Answer::text(format!("The tool said {}.", request.last())),
    });
    let real = format!("base_url: '{}', model: m", provider.url());
    let workflow = SHOP.replace(r#"provider: anthropic, model: m, api_key: "${UNSET_KEY}""#, &real);
    let scenario = "
model: real
tools: {refund: [{args: {cents: 6}, result: six}, {args: {cents: 5}, error: closed}]}
expect: {output: 'The tool said ERROR: closed.'}";
    play(&project, &workflow, scenario).exits(0);
    assert_eq!((provider.requests().len(), project.lines("effects").len()), (2, 0));
}
