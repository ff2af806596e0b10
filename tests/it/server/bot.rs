//! The example bot, in front of the gallery's `support.yaml`.

#[path = "../../../examples/bot/customers.rs"]
mod customers;
#[path = "../../../examples/bot/webhook.rs"]
mod webhook;

use std::time::Instant;

use super::rig::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[tokio::test]
async fn a_message_delivered_again_refunds_once_and_each_customer_has_a_history() {
    let project = Project::new();
    std::os::unix::fs::symlink(format!("{ROOT}/workflows"), project.dir().join("workflows"))
        .unwrap();
    let provider = Provider::start(|request| match request.last() {
        asked if asked.ends_with("Refund me.") => Answer::call("refund", json!({"cents": 1800})),
        last => Answer::text(format!("{} turns. {last}", request.turn())),
    });
    let url = provider.url();
    let variables = [("PETASOS_TOKEN", "t"), ("PETASOS_MODEL", "vllm/m"), ("VLLM_BASE_URL", &url)];
    let served = Served::of_file(&project, "workflows/support.yaml", &[], &variables);
    let settings = webhook::Settings {
        secret: "hush".into(),
        server: served.url.clone(),
        token: Some("t".into()),
        customers: format!("{ROOT}/examples/bot/customers.json").into(),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = format!("http://{}/webhook", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, webhook::routes(settings).unwrap()).into_future());
    let http = client();
    let deliver = |secret: &str, user: &str, id: &str, text: &str| {
        let message = json!({"message_id": id, "user_id": user, "text": text});
        send(http.post(&hook).header("x-bot-secret", secret).json(&message))
    };
    let reply = async |user, id, text| deliver("hush", user, id, text).await.1["text"].to_string();

    assert_eq!(deliver("wrong", "U100", "1", "Refund me.").await.0, 401);
    let (first, again) =
        tokio::join!(reply("U100", "1", "Refund me."), reply("U100", "1", "Refund me."));
    assert!(
        first == again && first.contains("Refunded 1800 cents for ORD-1001"),
        "{first} {again}"
    );
    assert_eq!(project.lines("target/gallery/refunds.log"), ["ORD-1001 1800"]);
    assert!(reply("U100", "2", "And ord-1003?").await.contains("2 turns. About order ORD-1003"));
    assert!(reply("U200", "1", "And ORD-1003?").await.contains("0 turns. About order ORD-1002"));
    assert_eq!(deliver("hush", "U100", "1", "Another text.").await.0, 409);
    assert!(reply("U300", "1", "Hello?").await.contains("link your shop account"));
    assert_eq!(provider.requests().len(), 4);
}

#[tokio::test]
async fn a_users_shop_id_is_remembered_for_a_day() {
    let project = Project::new();
    let link = |id| {
        project
            .write("shop.json", json!([{"id": id, "platform_user": "U", "orders": []}]).to_string())
    };
    let (customers, began) =
        (customers::Customers::new(project.dir().join(link("old"))), Instant::now());
    let id_after = async |time| customers.id_of("U", began + time).await.unwrap().unwrap();
    assert_eq!(id_after(Default::default()).await, "old");
    link("new");
    assert_eq!(id_after(customers::REMEMBERED_FOR * 99 / 100).await, "old");
    assert_eq!(id_after(customers::REMEMBERED_FOR).await, "new");
}
