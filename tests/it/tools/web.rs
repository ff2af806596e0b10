//! `web_fetch` and `web_search`, against sites on loopback.

use serde_json::{Value, json};

use super::rig::*;

fn fetching(allow: &[&str]) -> Value {
    declaring(json!({"web_fetch": {"allow": allow}}))
}

fn fetch(url: String) -> Call {
    call("web_fetch", json!({"url": url}))
}

fn search(settings: Value) -> (Rig, String) {
    let (rig, flow) = (Rig::new(), declaring(json!({"web_search": settings})));
    let [result] = rig.run(flow, [call("web_search", json!({"query": "tea & 茶"}))]).results();
    (rig, result)
}

#[test]
#[cfg(feature = "html")]
fn a_page_arrives_as_markdown_and_other_text_as_it_is() {
    let site = Site::new(|visit| match &*visit.target {
        "/old" => page("301 Moved\r\nlocation: /times/today", ""),
        "/times/today" => page(
            "200 OK\r\ncontent-type: text/html",
            "<nav>Shop</nav><h2>Tea &amp; cake</h2><script>x()</script><a href=fares>Fares</a>",
        ),
        "/legacy" => page("200 OK\r\ncontent-type: text/html", "<meta charset='latin1'><p>é"),
        "/data" => page("200 OK\r\ncontent-type: application/json", r#"{"a": "<b>"}"#),
        _ => page("404 Not Found", "No such page"),
    });
    let calls = ["old", "legacy", "data", "gone"].map(|path| fetch(format!("{}/{path}", site.url)));
    let [text, legacy, data, gone] = Rig::new().run(fetching(&["127.0.0.1"]), calls).results();
    assert_eq!(text, format!("## Tea & cake\n\n[Fares]({}/times/fares)", site.url));
    assert_eq!([legacy, data], ["Ã©", r#"{"a": "<b>"}"#]);
    assert_error(&gone, "404");
}

#[test]
fn a_star_leaves_out_this_machine_however_it_is_reached() {
    let inner = Site::new(|_| page("200 OK", "private"));
    let (port, redirect) = (inner.port, format!("302 Found\r\nlocation: {}", inner.url));
    let named = Site::new(move |_| page(&redirect, ""));
    let [address, name, number] =
        ["127.0.0.1", "localhost", "2130706433"].map(|host| format!("http://{host}:{port}/"));
    let flow = fetching(&["*", &format!("127.0.0.1:{}", named.port)]);
    let calls = [address, name, number, named.url.clone()].map(fetch);
    let results: [_; 4] = Rig::new().run(flow, calls).results();
    results.iter().for_each(|result| assert_error(result, "has a private address"));
    assert_eq!((named.visits().len(), inner.visits().len()), (1, 0));
}

#[test]
fn each_service_is_asked_in_its_own_way() {
    let query = "q=tea+%26+%E8%8C%B6";
    let cases = [
        ("searxng", "/sx/", format!("get /sx/search?{query}&format=json"), "authorization: bearer"),
        ("brave", "/res/v1", format!("get /res/v1/web/search?{query}&"), "x-subscription-token:"),
        ("tavily", "", "post /search ".into(), "authorization: bearer"),
    ];
    for (provider, base, request, header) in cases {
        let found = json!([{"title": "Tea", "url": "https://tea.example/", "content": "A\ndrink"}]);
        let answer = match provider {
            "brave" => {
                json!({"web": {"results": found}}).to_string().replace("content", "description")
            }
            _ => json!({"results": found}).to_string(),
        };
        let site = Site::new(move |_| page("200 OK", &answer));
        let base_url = site.url.clone() + base;
        let (_, result) = search(
            json!({"provider": provider, "base_url": base_url, "api_key": "${PETASOS_TOKEN}"}),
        );
        assert_eq!(result, "1. Tea\nhttps://tea.example/\nA drink");
        let Visit { head, body, .. } = &site.visits()[0];
        assert!(head.starts_with(&request.to_lowercase()), "{head}");
        assert!(head.contains(&format!("{header} server-token")), "{head}");
        assert_eq!(body.contains(r#""query":"tea & 茶""#), provider == "tavily");
    }
}

#[test]
fn no_results_and_no_search_service_are_told_apart() {
    for (status, body, words) in [
        ("200 OK", r#"{"results": []}"#, "[No results.]"),
        ("200 OK", r#"{"results": [], "unresponsive_engines": [["one", "CAPTCHA"]]}"#, "CAPTCHA"),
        ("200 OK", "<html>", "check its `base_url`"),
        ("403 Forbidden", "", "`search.formats`"),
    ] {
        let site = Site::new(move |_| page(status, body));
        let (_, result) = search(json!({"provider": "searxng", "base_url": site.url}));
        assert!(result.contains(words), "{result}");
    }
}

#[test]
fn a_search_key_reaches_neither_the_model_nor_the_home() {
    const WRITTEN: &str = "tvly-written-0123";
    let site = Site::new(|_| page("401 Unauthorized", &format!("{WRITTEN} is not valid")));
    let (rig, result) =
        search(json!({"provider": "tavily", "base_url": site.url, "api_key": WRITTEN}));
    assert_error(&result, "[key] is not valid");
    for file in ignore::Walk::new(&rig.home).flatten().filter(|it| it.path().is_file()) {
        let content = std::fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(WRITTEN), "{file:?}");
    }
}

#[test]
fn validate_finds_a_search_that_cannot_work() {
    for (mut flow, words) in [
        (listing(&["web_search"]), "needs a service"),
        (declaring(json!({"web_search": {"provider": "bing"}})), "brave"),
        (declaring(json!({"web_search": {"provider": "brave"}})), "api_key"),
        (declaring(json!({"web_search": {"provider": "searxng"}})), "base_url"),
        (declaring(json!({"terminal": {"api_key": "${KEY}"}})), "`web_search`"),
        (fetching(&["tea.example/cups"]), "is not a host"),
    ] {
        let rig = Rig::new();
        flow["steps"] = json!({"only": {"agent": "main", "prompt": "Look."}});
        rig.write("flow.yaml", flow.to_string());
        let mistakes = rig.petasos(&["validate", "flow.yaml"]).exits(2).err;
        assert!(mistakes.contains(words), "{mistakes}");
    }
}

#[test]
fn validate_finds_a_step_or_a_notification_that_searches_with_no_service() {
    for flow in [
        "steps: {group: {steps: {look: {tool: web_search, with: {query: tea}}}}}",
        "steps: {a: {value: 1}}\nnotify: [{when: [completed], tool: web_search, with: {query: tea}}]",
    ] {
        let rig = Rig::new();
        rig.write("flow.yaml", flow);
        let mistakes = rig.petasos(&["validate", "flow.yaml"]).exits(2).err;
        assert!(mistakes.contains("needs a service"), "{mistakes}");
    }
}
