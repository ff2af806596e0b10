//! `http_request`, and tools declared with `http`.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::rig::*;
use crate::support::project::Project;

fn api(http: Value, mut settings: Value) -> Value {
    settings["description"] = json!("Calls the API.");
    settings["args"] = json!({"id": "string"});
    settings["http"] = http;
    declaring(json!({"api": settings}))
}

fn ask(id: &str) -> Call {
    call("api", json!({"id": id}))
}

fn redirect_to(url: String) -> Site {
    Site::new(move |_| page(&format!("302 Found\r\nlocation: {url}"), ""))
}

#[test]
fn the_allow_list_holds_across_redirects() {
    let forbidden = Site::new(|_| page("200 OK", "private"));
    let allowed = redirect_to(forbidden.url.clone());
    let flow =
        declaring(json!({"http_request": {"allow": [format!("127.0.0.1:{}", allowed.port)]}}));
    let calls = [&forbidden, &allowed].map(|site| call("http_request", json!({"url": site.url})));
    for result in Rig::new().run(flow, calls).results::<2>() {
        assert_error(&result, "is not allowed");
    }
    assert_eq!((allowed.visits().len(), forbidden.visits().len()), (1, 0));
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let second = Site::new(|_| page("200 OK", "arrived"));
    let first = redirect_to(second.url.clone());
    let flow = api(json!({"url": first.url, "headers": {"x-api-key": "hush"}}), json!({}));
    assert_eq!(Rig::new().run(flow, [ask("1")]).results(), ["arrived"]);
    assert!(first.visits()[0].head.contains("hush") && !second.visits()[0].head.contains("hush"));
}

#[test]
fn a_key_that_a_refusal_quotes_does_not_reach_the_model() {
    let site = Site::new(|_| page("401 Unauthorized", "server-token has expired"));
    let http = json!({"url": site.url, "headers": {"authorization": "Bearer ${PETASOS_TOKEN}"}});
    let [refusal] = Rig::new().run(api(http, json!({})), [ask("1")]).results();
    assert_error(&refusal, "[key] has expired");
}

#[test]
fn values_stay_values_in_the_url_and_the_body() {
    let site = Site::new(|_| page("200 OK", "fine"));
    let url = format!("{}/orders/{{{{ args.id }}}}?v=1", site.url);
    let flow =
        api(json!({"method": "POST", "url": url, "body": {"id": "{{ args.id }}"}}), json!({}));
    let [fine, climbing] = Rig::new().run(flow, [ask("a/b?c=\"d\"#"), ask("..")]).results();
    assert_eq!(fine, "fine");
    assert_error(&climbing, "`..`");
    assert_eq!(site.targets(), ["/orders/a%2Fb%3Fc%3D%22d%22%23?v=1"]);
    let Visit { head, body, .. } = &site.visits()[0];
    assert_eq!(*body, json!({"id": "a/b?c=\"d\"#"}).to_string());
    assert!(head.contains("application/json") && head.contains("idempotency-key: "));
}

#[test]
fn the_model_sets_neither_the_host_nor_the_length_of_its_request() {
    let site = Site::new(|_| page("200 OK", "fine"));
    let headers = json!({"Host": "other.example", "Content-Length": "2"});
    let request = json!({"url": site.url, "method": "POST", "headers": headers, "body": "1000"});
    let flow = declaring(json!({"http_request": {"allow": ["127.0.0.1"]}}));
    assert_eq!(Rig::new().run(flow, [call("http_request", request)]).results(), ["fine"]);
    let Visit { head, body, .. } = &site.visits()[0];
    assert!(body == "1000" && !head.contains("other.example"), "{head}{body}");
}

#[test]
fn returns_catches_an_error_page_inside_a_200() {
    let site = Site::new(|_| page("200 OK", "<html>Gateway error</html>"));
    let flow = api(json!({"url": site.url}), json!({"returns": {"celsius": "number"}}));
    let [result] = Rig::new().run(flow, [ask("1")]).results();
    assert_error(&result, "Gateway error");
}

#[test]
fn only_what_is_safe_to_repeat_is_retried() {
    let attempts = |method: &str, status: &'static str, settings: Value| {
        let site = Site::new(move |_| page(status, "no"));
        let flow =
            api(json!({"method": method, "url": format!("{}/?key=hush", site.url)}), settings);
        let [result] = Rig::new().run(flow, [ask("1")]).results();
        assert_error(&result, &status[..3]);
        assert!(!result.contains("hush"));
        site.visits().len()
    };
    assert_eq!(attempts("GET", "503 Down", json!({"retries": 1})), 2);
    assert_eq!(attempts("POST", "503 Down", json!({})), 1);
    assert_eq!(attempts("POST", "503 Down", json!({"effect": "idempotent", "retries": 1})), 2);
    assert_eq!(attempts("GET", "404 Not Found", json!({})), 1);
    assert_eq!(attempts("POST", "429 Slow Down\r\nretry-after: 0", json!({})), 6);
}

#[test]
fn a_refusal_frees_a_once_key_and_a_server_error_does_not() {
    let statuses = ["400 Bad Request", "500 Oops"];
    let seen = AtomicUsize::new(0);
    let site = Site::new(move |_| page(statuses[seen.fetch_add(1, Ordering::SeqCst) % 2], ""));
    let flow = api(json!({"method": "POST", "url": site.url}), json!({"once": "order"}));
    let ran = Rig::new().run(flow, [ask("1"), ask("1"), ask("1")]);
    assert_eq!(ran.exited(3).report["pending"][0]["kind"], "unknown_outcome");
    assert_eq!(site.visits().len(), 2);
}

#[test]
fn a_huge_body_and_endless_redirects_are_refused() {
    let huge = Site::new(|_| page("200 OK", &"x".repeat(17 << 20)));
    let circle = redirect_to("/again".into());
    let flow = declaring(json!({"http_request": {"allow": ["127.0.0.1"]}}));
    let calls = [&huge, &circle].map(|site| call("http_request", json!({"url": site.url})));
    let [too_large, endless] = Rig::new().run(flow, calls).results();
    assert_error(&too_large, "16 MiB");
    assert_error(&endless, "redirects");
}

#[tokio::test]
async fn an_agent_that_a_program_takes_from_a_file_has_its_http_tools() {
    use petasos::{Reply, Workflow, testing::replies};

    let (project, site) = (Project::new(), Site::new(|_| page("200 OK", "shipped")));
    let flow = api(json!({"url": site.url.clone() + "/{{ args.id }}"}), json!({}));
    let model = replies([Reply::call("api", json!({"id": "7"})), Reply::text("Done.")]);
    let agent = Workflow::parse(&flow.to_string()).unwrap().agent("main").unwrap().model(model);

    let outcome = project.runtime().await.run(agent.task("Go.")).await.unwrap();

    assert_eq!(outcome.messages()[2].text(), "shipped");
    assert_eq!(site.targets(), ["/7"]);
}
