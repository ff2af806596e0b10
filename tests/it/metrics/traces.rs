//! The export over OTLP, to a collector on a loopback socket.

use std::{collections::BTreeMap, net::TcpListener, sync::Arc};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value as Any},
    trace::v1::{ResourceSpans, Span, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use super::{RUN, assert_holds_nothing_private, shop};
use crate::support::project::{Ended, Project};

type Received = Vec<(HeaderMap, ResourceSpans)>;

/// Runs the shop with these variables, besides the collector's address.
fn export(variables: &[(&str, &str)]) -> (Received, Ended) {
    let (tokio, received) =
        (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<Received>>::default());
    let listener = tokio.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
    let collect = move |headers: HeaderMap, body: Bytes| async move {
        let batch = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
        kept.lock().extend(batch.into_iter().map(|spans| (headers.clone(), spans)));
    };
    let routes = Router::new().route("/v1/traces", post(collect));
    tokio.spawn(axum::serve(listener, routes).into_future());
    let ended = run_shop(&url, variables);
    (received.lock().clone(), ended)
}

fn run_shop(collector: &str, variables: &[(&str, &str)]) -> Ended {
    let project = Project::new();
    let _provider = shop(&project, "true");
    let mut command = project.command(&RUN);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector).envs(variables.iter().copied());
    project.spawn(&mut command).wait().exits(0)
}

fn spans(received: &Received) -> Vec<Span> {
    let scopes = received.iter().flat_map(|(_, spans)| &spans.scope_spans);
    scopes.flat_map(|scope| scope.spans.clone()).collect()
}

fn fields(attributes: &[KeyValue]) -> BTreeMap<&str, Value> {
    fn plain(value: &Option<Any>) -> Value {
        match value.as_ref().unwrap() {
            Any::StringValue(text) => json!(text),
            Any::IntValue(number) => json!(number),
            Any::ArrayValue(list) => list.values.iter().map(|it| plain(&it.value)).collect(),
            other => panic!("{other:?}"),
        }
    }
    attributes.iter().map(|it| (&*it.key, plain(&it.value.as_ref().unwrap().value))).collect()
}

/// Each span as the names of its ancestors and its own, in the alphabet's order.
fn lineages(spans: &[Span]) -> Vec<String> {
    let lineage = |span| {
        let parent = |span: &&Span| spans.iter().find(|it| it.span_id == span.parent_span_id);
        let names: Vec<_> = std::iter::successors(Some(span), parent).map(|it| &*it.name).collect();
        names.into_iter().rev().collect::<Vec<_>>().join(" > ")
    };
    let mut all: Vec<String> = spans.iter().map(lineage).collect();
    all.sort();
    all
}

#[test]
fn a_run_is_one_trace_of_steps_agents_turns_requests_and_tools_with_or_without_logs() {
    for variables in [&[][..], &[("RUST_LOG", "debug")], &[("RUST_LOG", "warn")]] {
        let spans = spans(&export(variables).0);
        let (run, lead) = ("invoke_workflow shop", "step work > invoke_agent lead");
        let helper = format!("{lead} > execute_tool delegate_task > invoke_agent helper");
        let leaves = [
            "step last".to_string(),
            format!("{lead} > execute_tool broken"),
            format!("{lead} > execute_tool calculator"),
            format!("{helper} > turn > chat dead"),
            format!("{helper} > turn > chat m"),
            format!("{lead} > turn > chat m"),
            format!("{lead} > turn > chat m"),
        ];
        let mut found = lineages(&spans);
        let all = found.clone();
        found.retain(|it| !all.iter().any(|other| other.starts_with(&format!("{it} >"))));
        assert_eq!(found, leaves.map(|leaf| format!("{run} > {leaf}")), "{variables:?}");
        assert!(spans.iter().all(|span| span.trace_id == spans[0].trace_id));
    }
}

#[test]
fn spans_have_the_conventional_attributes_and_no_text() {
    let (received, _) = export(&[("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop")]);
    let spans = spans(&received);
    let first = |name: &str| {
        spans.iter().filter(|it| it.name == name).min_by_key(|it| it.start_time_unix_nano).unwrap()
    };
    let request = fields(&first("chat m").attributes);
    assert_eq!(request["gen_ai.operation.name"], "chat");
    assert_eq!(request["gen_ai.response.finish_reasons"], json!(["tool_calls"]));
    assert_eq!(request["gen_ai.usage.input_tokens"], 100);
    assert_eq!(request["gen_ai.usage.cache_read.input_tokens"], 40);
    assert_eq!(request["gen_ai.usage.output_tokens"], 10);
    assert_eq!(fields(&first("chat dead").attributes)["error.type"], "rejected");
    assert_eq!(fields(&first("invoke_workflow shop").attributes)["run_id"], "order-17");

    let is_error = |span: &&Span| span.status.as_ref().unwrap().code() == StatusCode::Error;
    let mut errors: Vec<&str> = spans.iter().filter(is_error).map(|it| &*it.name).collect();
    errors.sort_unstable();
    assert_eq!(errors, ["chat dead", "execute_tool broken"]);

    let (headers, batch) = &received[0];
    assert_eq!(headers["x-team"], "shop");
    assert_eq!(fields(&batch.resource.as_ref().unwrap().attributes)["service.name"], "petasos");
    assert_holds_nothing_private(&format!("{spans:?}"));
}

#[test]
fn the_usual_variables_name_the_service_and_switch_the_export_off() {
    let (received, _) = export(&[("OTEL_SERVICE_NAME", "tills")]);
    let resource = received[0].1.resource.as_ref().unwrap();
    assert_eq!(fields(&resource.attributes)["service.name"], "tills");
    for off in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
    ] {
        assert!(export(&[off]).0.is_empty(), "{off:?}");
    }
}

#[test]
fn a_collector_that_never_answers_or_speaks_grpc_costs_a_warning_and_not_the_run() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let ended = run_shop(&format!("http://{}", silent.local_addr().unwrap()), &[]);
    assert_eq!(ended.err.matches("warning: cannot export traces").count(), 1, "{}", ended.err);

    let (received, ended) = export(&[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]);
    assert!(received.is_empty() && ended.err.contains("http/protobuf"), "{}", ended.err);
}
