//! The MCP client over HTTP, against servers that are written here.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::rig::*;
use crate::support::project::Project;

const JSON: &str = "200 OK\r\ncontent-type: application/json\r\nmcp-session-id: one";

fn answer(request: &Value, result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string()
}

fn worked(request: &Value) -> String {
    page(JSON, &answer(request, json!({"content": [{"type": "text", "text": "worked"}]})))
}

/// A server at `/mcp/` with the tool `work`, whose calls get `respond`, counted from 0.
fn server(respond: impl Fn(&Value, usize) -> String + Send + Sync + 'static) -> Site {
    let calls = AtomicUsize::new(0);
    Site::new(move |visit| {
        let request: Value = serde_json::from_str(&visit.body).unwrap_or_default();
        let nullable = json!({"anyOf": [{"type": "string"}, {"$ref": "#/$defs/none"}]});
        let fields = json!({"owner": nullable, "note": {"type": "string"}});
        let schema = json!({"properties": fields, "$defs": {"none": {"type": "null"}}});
        let result = match (&*visit.target, request["method"].as_str()) {
            ("/mcp", _) => return page("301 Moved\r\nlocation: /mcp/", ""),
            (_, None) => return page("404 Not Found", ""),
            (_, Some("initialize")) => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "shop", "version": "1"},
            }),
            (_, Some("tools/list")) => json!({"tools": [{"name": "work", "inputSchema": schema}]}),
            (_, Some("tools/call")) => return respond(&request, calls.fetch_add(1, SeqCst)),
            _ if request["id"].is_null() => return page("202 Accepted", ""),
            _ => json!({}),
        };
        page(JSON, &answer(&request, result))
    })
}

fn work(site: &Site, arguments: Value) -> Ran {
    let mut flow = declaring(json!({"shop.*": {"approve_if": false}}));
    flow["mcp_servers"] = json!({"shop": {"url": format!("{}/mcp", site.url)}});
    Rig::new().run(flow, [call("shop__work", arguments)])
}

fn calls_to(site: &Site) -> Vec<Value> {
    let visits = site.visits().into_iter().filter(|visit| visit.target == "/mcp/");
    let requests = visits.filter_map(|visit| serde_json::from_str::<Value>(&visit.body).ok());
    requests.filter(|it| it["method"] == "tools/call").map(|it| it["params"].clone()).collect()
}

#[test]
fn a_redirect_is_followed_and_only_a_null_that_is_allowed_arrives() {
    let site = server(|request, _| worked(request));
    assert_eq!(work(&site, json!({"owner": null, "note": null})).results(), ["worked"]);
    assert_eq!(calls_to(&site)[0]["arguments"], json!({"owner": null}));
}

#[test]
fn half_an_emoji_is_read_in_a_body_and_in_an_event() {
    for (kind, before) in [("application/json", ""), ("text/event-stream", "data: ")] {
        let site = server(move |request, _| {
            let result =
                answer(request, json!({"content": [{"type": "text", "text": "mug HALF"}]}));
            let body = format!("{before}{}\n\n", result.replace("HALF", r"\ud83d"));
            page(&format!("200 OK\r\ncontent-type: {kind}"), &body)
        });
        assert_eq!(work(&site, json!({})).results(), ["mug \u{fffd}"]);
    }
}

#[test]
fn a_call_is_made_again_only_if_the_server_certainly_did_not_take_it() {
    for (status, body, calls) in [
        ("404 Not Found", "", 2),
        ("400 Bad Request", r#"{"error": {"code": -32000, "message": "No valid session ID"}}"#, 2),
        ("429 Too Many Requests\r\nretry-after: 0", "", 2),
        ("502 Bad Gateway", "", 1),
    ] {
        let site = server(
            move |request, call| if call == 0 { page(status, body) } else { worked(request) },
        );
        let [result] = work(&site, json!({})).results();
        assert_eq!((result == "worked", calls_to(&site).len()), (calls == 2, calls), "{result}");
    }
}

#[test]
fn a_call_of_several_rounds_hands_each_state_back() {
    let site = server(|request, round| match round {
        0 | 1 => {
            let result =
                json!({"resultType": "input_required", "requestState": format!("s{round}")});
            page(JSON, &answer(request, result))
        }
        _ => worked(request),
    });
    assert_eq!(work(&site, json!({})).results(), ["worked"]);
    let states = calls_to(&site).into_iter().map(|call| call["requestState"].clone());
    assert_eq!(Value::from_iter(states), json!([null, "s0", "s1"]));
}

#[test]
fn a_server_that_cannot_be_used_is_told_by_its_cause() {
    let other = server(|request, _| worked(request));
    for (status, words) in [
        ("405 Method Not Allowed".into(), "older SSE kind"),
        ("401 Unauthorized".into(), "petasos login shop"),
        (format!("307 Moved\r\nlocation: {}/mcp/", other.url), "another site"),
    ] {
        let ran = work(&Site::new(move |_| page(&status, "")), json!({}));
        assert!(ran.exited(1).report["error"].as_str().unwrap().contains(words), "{}", ran.report);
    }
    assert!(other.visits().is_empty());
}

#[test]
fn a_call_that_is_lost_on_the_way_back_has_an_unknown_outcome() {
    let events = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n: working\n\n";
    let cut = format!("HTTP/1.1 {JSON}\r\ncontent-length: 99\r\n\r\n{{");
    for response in [String::new(), cut, events.into(), page("504 Gateway Timeout", "")] {
        let site = server(move |_, _| response.clone());
        let flow = json!({
            "mcp_servers": {"shop": {"url": format!("{}/mcp/", site.url)}},
            "tools": {"shop.*": {"approve_if": false}},
            "steps": {"only": {"tool": "shop.work"}},
        });
        let ran = Rig::new().run(flow, []);
        assert_eq!(ran.exited(3).report["pending"][0]["kind"], "unknown_outcome");
        assert_eq!(calls_to(&site).len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_a_program_describes_gets_its_header() {
    use petasos::{Agent, McpServer, Reply, testing::replies};

    let (project, site) = (Project::new(), server(|request, _| worked(request)));
    let shop = McpServer::url("shop", format!("{}/mcp/", site.url)).header("x-shop", "north");
    let shop = shop.approval(false).timeout(std::time::Duration::from_secs(600));
    let model = replies([Reply::call("shop__work", json!({})), Reply::text("Done.")]);
    let job = Agent::new("clerk").model(model).mcp(shop).task("Go.");

    let outcome = project.runtime().await.run(job).await.unwrap();

    assert_eq!(outcome.messages()[2].text(), "worked");
    let call = site.visits().into_iter().find(|visit| visit.body.contains("tools/call"));
    assert!(call.unwrap().head.contains("x-shop: north"));
}
