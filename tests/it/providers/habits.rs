//! Calls that are nearly right are repaired, and calls left in a reply's text are no answer.

use petasos::{Agent, Tool};
use serde_json::{Value, json};

use super::{Library, MODES, no_credit, read_page};
use crate::support::provider::{Answer, Provider};

const LEAKS: [&str; 8] = [
    "I will read it.\n\n<function=page>\n<parameter=number>7</parameter>\n</function>",
    r#"<tool_call>{"name": "page", "arguments": {"number": 7}}</tool_call>"#,
    r#"<function_calls><invoke name="page"><parameter name="number">7</parameter></invoke>"#,
    r#"[TOOL_CALLS]page[ARGS]{"number": 7}"#,
    r#"<|channel|>commentary to=functions.page<|message|>{"number": 7}"#,
    r#"<|tool_call_begin|>functions.page:0<|tool_call_argument_begin|>{"number": 7}"#,
    "Reading.\n{\"name\": \"page\", \"parameters\": {\"number\": 7}}",
    "```json\n{\n\"name\": \"page\",\n\"arguments\": {\"number\": 7}\n}\n```",
];

#[tokio::test]
async fn a_call_written_as_text_is_sent_back_and_never_run() {
    let library = Library::open().await;
    for leak in LEAKS {
        let provider = Provider::by_turn([Answer::text(leak), read_page(8), Answer::text("Done.")]);

        assert_eq!(library.answer(&provider.model()).await, "Done.");
        assert_eq!(library.take_pages_read(), [8]);
    }
}

#[tokio::test]
async fn only_calls_written_as_text_several_times_in_a_row_fail_the_conversation() {
    let library = Library::open().await;
    let stubborn = Provider::by_turn([Answer::text(LEAKS[0])]);
    assert!(library.error(&stubborn.model()).await.contains("`tool_calling: text`"));
    assert_eq!(stubborn.requests().len(), 3);

    let lapses = (1..6).flat_map(|number| [Answer::text(LEAKS[0]), read_page(number)]);
    let forgetful = Provider::by_turn(lapses.chain([Answer::text("Done.")]));
    assert_eq!(library.answer(&forgetful.model()).await, "Done.");
}

#[tokio::test]
async fn a_model_that_calls_in_text_finds_its_tools_in_the_system_prompt() {
    let library = Library::open().await;
    let provider = Provider::by_turn([Answer::text(LEAKS[1]), Answer::text("Done.")]);

    assert_eq!(library.answer(&provider.model().text_tool_calling()).await, "Done.");

    assert_eq!(library.take_pages_read(), [7]);
    let first = &provider.requests()[0];
    assert!(first.tools.is_empty() && first.system.contains("Reads a page."), "{first:?}");
}

#[tokio::test]
async fn an_answer_may_show_a_call() {
    let library = Library::open().await;
    for text in [
        "Write `<function=page>` to read a page.",
        "Like so:\n```xml\n<tool_call>page</tool_call>\n```",
        r#"{"name": "Ada", "arguments": ["none"]}"#,
    ] {
        let provider = Provider::in_order([Answer::text(text), Answer::text("Sent back.")]);
        assert_eq!(library.answer(&provider.model()).await, text);
    }
}

#[tokio::test]
async fn a_name_with_a_stray_token_and_arguments_encoded_twice_are_taken() {
    let library = Library::open().await;
    let twice = json!(json!(r#"{"number": 3}"#).to_string());
    let calls = Answer::call("page<|channel|>commentary", json!({"number": 1}))
        .and_call("functions.page", json!({"number": 2}))
        .and_call("page", twice);
    let provider = Provider::by_turn([calls, Answer::text("Done.")]);

    library.answer(&provider.model()).await;

    let mut pages = library.take_pages_read();
    pages.sort_unstable();
    assert_eq!(pages, [1, 2, 3]);
}

#[tokio::test]
async fn a_string_is_read_as_json_only_where_no_string_would_do() {
    let library = Library::open().await;
    let schema = json!({"type": "object", "$defs": {"flag": {"type": "boolean"}}, "properties": {
        "rows": {"type": "array", "items": {"type": "integer"}},
        "flag": {"anyOf": [{"$ref": "#/$defs/flag"}, {"type": "null"}]},
        "either": {"type": ["string", "integer"]},
        "any": {},
    }});
    let echo =
        Tool::with_schema("echo", "Echoes.", schema, async |it: Value, _| Ok(it.to_string()));
    let sent = json!({"rows": r#"[1, "2"]"#, "flag": "True", "either": "7", "any": "[]"});
    let calls = Answer::call("echo", sent).and_call("echo", json!({"rows": "1, 2"}));
    let provider = Provider::by_turn([calls, Answer::text("Done.")]);

    library
        .runtime
        .run(Agent::new("a").model(provider.model()).tool(echo).task("Go."))
        .await
        .unwrap();

    let (requests, taken) =
        (provider.requests(), r#"{"rows":[1,2],"flag":true,"either":"7","any":"[]"}"#);
    assert!(
        matches!(requests[1].results()[..], [first, second] if first == taken && second.starts_with("ERROR"))
    );
}

#[tokio::test]
async fn kimis_call_ids_keep_their_form_and_every_other_mode_takes_the_history() {
    let library = Library::open().await;
    let call = json!({"id": "functions.page:0", "function": {"name": "page", "arguments": r#"{"number": 1}"#}});
    let reply =
        Answer::raw([json!({"choices": [{"message": {"tool_calls": [call]}}]}).to_string()]);
    for mode in MODES {
        let kimi = Provider::by_turn([reply.clone(), reply.clone(), no_credit()]);
        let spare = Provider::by_turn([Answer::text("Done.")]);

        library.answer(&kimi.model().fallback(spare.model().api_mode(mode))).await;

        let ids = [2, 4].map(|at| kimi.requests()[2].messages[at].call_id.clone());
        assert_eq!(ids, ["functions.page:0", "functions.page:1"]);
    }
}
