//! Calls written as text.

use super::calls;
use crate::{
    types::Reply,
    wire::{CallFilter, read_text_calls},
};

fn read(text: &str) -> (String, Vec<String>) {
    let mut reply = Reply::default();
    reply.message.text = text.into();
    read_text_calls(&mut reply);
    (reply.message.text.to_string(), calls(&reply))
}

#[test]
fn calls_are_read_however_they_are_wrapped() {
    let (f, g) = (r#"{"name": "f", "arguments": {"n": 1}}"#, r#"{"name": "g"}"#);
    let replies = [
        format!("Sure.\n<tool_call>{f}</tool_call>\n<tool_call>\n{g}\n</tool_call>"),
        format!("Sure.<tool_call>[{f}, {g}]</tool_call>"),
        format!("Sure.<tool_call>```json\n{f}\n```</tool_call><tool_call>{g}"),
    ];
    for reply in replies {
        assert_eq!(read(&reply), ("Sure.".into(), vec![r#"f{"n":1}"#.into(), "g{}".into()]));
    }
}

#[test]
fn empty_arguments_are_none_as_in_a_native_call() {
    assert_eq!(read(r#"<tool_call>{"name": "f", "arguments": ""}</tool_call>"#).1, ["f{}"]);
}

#[test]
fn a_closing_tag_inside_an_argument_stays_text() {
    let (_, calls) =
        read(r#"<tool_call>{"name": "f", "arguments": {"s": "</tool_call>"}}</tool_call>"#);
    assert_eq!(calls, [r#"f{"s":"</tool_call>"}"#]);
}

#[test]
fn a_broken_call_keeps_its_name_and_its_broken_json() {
    let (_, calls) = read(r#"<tool_call>{"name": "f", "arguments": {</tool_call>"#);
    assert_eq!(calls, [r#"f{"name": "f", "arguments": {"#]);
}

#[test]
fn calls_are_kept_out_of_the_text_that_is_shown() {
    let mut filter = CallFilter::default();
    let shown = ["a < b <<tool", "_call>{}</tool_", "call> c <t"].map(|piece| filter.pass(piece));
    assert_eq!(shown.concat() + &filter.flush(), "a < b < c <t");
}
