//! The command: which runs it tries, what it prints, and what stops it.

use serde_json::json;

use super::{Shop, after, obeys, prompt};
use crate::support::project::wait_for;

fn three_runs() -> Shop {
    let shop = Shop::new(json!({}));
    for n in 1..=3 {
        shop.run(&format!("r{n}"), &format!("look:{n} pay:{n}"), &[]).exits(0);
    }
    shop
}

#[test]
fn an_unchanged_file_is_free_and_needs_no_part_of_the_cap() {
    let shop = three_runs();

    shop.assert_is_replayed(3);

    let text = shop.backtest_with(json!({}), &["--max-cost", "0"]).exits(0).out;
    assert_eq!(text, "0 of 3 runs change; cost unchanged\n");
    assert_eq!(shop.project.lines("looked").len(), 3);
}

#[test]
fn a_limit_counts_only_the_runs_that_can_be_tried() {
    let shop = three_runs();
    shop.run("copy", "look:3 pay:3", &["--reuse", "r3"]).exits(0);

    let text = shop.backtest_with(json!({}), &["--limit", "2"]).exits(0).out;

    let lines = [
        "0 of 2 runs change; cost unchanged",
        "Left out 1 run, such as copy: it copied steps from another run, and so lacks their \
         requests and calls",
    ];
    assert_eq!(Vec::from_iter(text.lines()), lines);
}

#[test]
fn the_report_counts_the_effects_and_the_cost_and_shows_the_differences() {
    let shop = three_runs();
    let skips = "{{ inputs.task if '3' not in inputs.task else 'look:3' }}";

    let fewer = shop.backtest_with(prompt(skips), &[]).exits(1);
    let more = shop.backtest_with(prompt("{{ inputs.task }} pay:9"), &["--run", "r1"]).exits(1);

    let lines = [
        "1 of 3 runs changes; 1 fewer `pay` call; cost down 11%",
        "",
        "run r3",
        r#"  - output: "<looked 3, paid 3>""#,
        r#"  + output: "<looked 3>""#,
        r#"  - pay {"n":3}"#,
    ];
    assert_eq!(Vec::from_iter(fewer.out.lines()), lines);
    assert!(fewer.err.contains("paid for 2 iterations"), "{}", fewer.err);
    let lines = [
        "1 of 1 run changes; 1 diverges; 1 more `pay` call",
        "",
        "run r1: diverged",
        r#"    work/clerk makes a new call: pay {"n":9}"#,
        r#"  + pay {"n":9}"#,
    ];
    assert_eq!(Vec::from_iter(more.out.lines()), lines);
}

#[test]
fn flags_choose_among_the_completed_runs_and_rows_of_the_name() {
    let shop = three_runs();
    shop.run("spent", "look:1 look:2", &["--max-iterations", "1"]).exits(4);
    shop.project.write("rows.csv", "task\npay:7\n");
    shop.petasos(&["batch", "flow.yaml", "rows.csv", "-o", "out.jsonl"]).exits(0);
    shop.run("newest", "pay:8", &[]).exits(0);
    let tried = |flags: &[&str]| {
        let ended = shop.backtest_with(json!({"output": "other"}), &[flags, &["--json"]].concat());
        let changes = ended.exits(1).json()["changes"].as_array().cloned().unwrap();
        Vec::from_iter(changes.iter().map(|it| it["run_id"].as_str().unwrap().to_owned()))
    };

    assert_eq!(tried(&["--since", "1d"]).len(), 5);
    assert_eq!(tried(&["--limit", "1"]), ["newest"]);
    assert_eq!(tried(&["--run", "r1", "--run", "r3", "--run", "r1"]), ["r3", "r1"]);
    for (edit, flags, words) in [
        (json!({}), ["--since", "1ms"], "is recent enough"),
        (json!({}), ["--run", "spent"], "has not completed"),
        (json!({}), ["--run", "nobody"], "there is no run"),
        (json!({"name": "other"}), ["--run", "r1"], "is a run of `flow`"),
        (json!({"name": "other"}), ["--limit", "9"], "no completed run of `other`"),
        (json!({"models": {"default": {"price": null}}}), ["--max-cost", "1"], "needs a `price`"),
    ] {
        let err = shop.backtest_with(edit, &flags).exits(2).err;
        assert!(err.contains(words), "{err}");
    }
}

#[test]
fn the_cap_stops_it_and_the_runs_that_had_ended_are_reported() {
    let shop = three_runs();
    let flags = ["--max-cost", "0.045", "--concurrency", "1"];

    let ended = shop.backtest_with(prompt("Now {{ inputs.task }}"), &flags).exits(4);

    let text = "0 of 1 run change; cost unchanged\nThe cap stopped it, with 2 runs left to try.\n";
    assert_eq!(ended.out, text);
    assert_eq!(shop.provider.requests().len(), 9 + 4);
    assert!(ended.err.contains("$0.0400"), "{}", ended.err);
}

#[test]
fn ctrl_c_reports_what_a_request_under_way_may_have_cost() {
    let slow = |request: &super::Request| match request.task().starts_with("Slow") {
        true => obeys(request).after(std::time::Duration::from_secs(600)),
        false => obeys(request),
    };
    let shop = Shop::answering(slow, json!({}));
    shop.run("r", "pay:1", &[]).exits(0);
    shop.project.write("flow.yaml", super::joined(shop.flow.clone(), prompt("Slow")).to_string());

    let process = shop.project.start(&["backtest", "flow.yaml", "--json", "--max-cost", "1"]);
    wait_for(|| shop.provider.requests().len() == 3);
    process.signal("INT");

    let report = process.wait().exits(130).json();
    assert_eq!(
        (&report["runs"], &report["usage"]["estimated_cost_usd"]),
        (&json!(0), &json!(0.01))
    );
}

#[test]
fn inputs_that_no_longer_fit_fail_their_run_and_those_that_are_gone_do_not() {
    let shop = Shop::new(json!({"inputs": {"tone": {"type": "string", "default": "dry"}}}));
    shop.run("r", "pay:1", &[]).exits(0);

    shop.backtest(json!({"inputs": {"tone": null}}), 0);
    let (report, _) = shop.backtest(json!({"inputs": {"city": "string"}}), 1);

    assert_eq!(after(&report)["status"], "failed");
    assert!(after(&report)["error"].as_str().unwrap().contains("city"), "{report}");
}

#[test]
fn an_edited_tool_is_named_since_its_old_calls_are_not_made_again() {
    let shop = three_runs();

    let (report, _) = shop.backtest(json!({"tools": {"pay": {"run": "echo new"}}}), 0);

    assert!(report["warnings"][0].as_str().unwrap().contains("`pay` has been edited"), "{report}");
}

#[test]
fn a_run_that_copied_steps_or_changed_its_file_is_left_out_and_named() {
    let shop = Shop::new(json!({"steps": {"last": {"needs": "work", "run": "test -e go"}}}));
    shop.run("mended", "pay:1", &[]).exits(1);
    shop.project.write("go", "");
    shop.run("whole", "pay:2", &[]).exits(0);
    shop.run("copy", "pay:2", &["--reuse", "whole"]).exits(0);
    let edited = super::joined(shop.flow.clone(), json!({"steps": {"last": {"run": "true"}}}));
    shop.project.write("flow.yaml", edited.to_string());
    shop.petasos(&["resume", "mended", "--accept-changes"]).exits(0);

    let (report, _) = shop.backtest(json!({}), 0);

    let left_out =
        report["left_out"].as_array().unwrap().iter().map(|it| it["run_ids"].to_string());
    let left_out = std::collections::BTreeSet::from_iter(left_out);
    assert_eq!(
        (&report["runs"], json!(left_out)),
        (&json!(1), json!([r#"["copy"]"#, r#"["mended"]"#]))
    );
    let text = shop.backtest_with(json!({}), &[]).exits(0).out;
    assert!(text.contains("Left out 1 run, such as copy: it copied steps"), "{text}");
    assert!(
        shop.backtest_with(json!({}), &["--run", "copy"]).exits(2).err.contains("copied steps")
    );
}

#[test]
fn runs_that_the_first_release_stored_are_replayed_whatever_its_own_wording() {
    let shop = Shop::new(json!({}));
    std::fs::create_dir(shop.project.home()).unwrap();
    let store = shop.project.home().join("petasos.db");
    std::fs::write(&store, include_bytes!("../durable/fixtures/v1.db")).unwrap();
    let reword = "UPDATE entries SET records = replace(replace(replace(records,
        'Older messages', 'Early messages'), 'Ask a person a', 'Put a person a'), 'that lasts between', 'kept between')";
    rusqlite::Connection::open(&store).unwrap().execute(reword, []).unwrap();
    let text = include_str!("../durable/fixtures/v1.yaml");
    let backtest = |text: &str, code| {
        let file = shop.project.write("v1.yaml", text);
        let mut command = shop.project.command(&["backtest", file, "--json", "--run", "completed"]);
        command.env("URL", shop.provider.url()).env("DEEDS", shop.project.dir().join("paid"));
        shop.project.spawn(&mut command).wait().exits(code).json()
    };

    assert_eq!(backtest(text, 0)["runs"], 1);
    let report = backtest(&text.replace("[1, 2]", "[2, 1, 3]"), 1);

    let (before, after) = (&report["changes"][0]["before"], after(&report));
    let tools = before["effects"].as_array().unwrap().iter().map(|it| it["tool"].as_str().unwrap());
    assert_eq!(Vec::from_iter(tools), ["memory", "pay", "echo", "echo"]);
    assert_eq!((&after["status"], &after["cost_usd"]), (&json!("diverged"), &before["cost_usd"]));
    assert_eq!(after["effects"][4], json!({"tool": "echo", "arguments": {"run": ["echo", "3"]}}));
    assert!(shop.provider.requests().is_empty() && shop.project.lines("paid").is_empty());
}
