//! The MCP client against the reference servers, which `.ci/mcp-servers` installs.

use serde_json::{Value, json};

use super::rig::*;

fn program(name: &str) -> String {
    format!("{}/target/mcp-servers/node_modules/.bin/mcp-server-{name}", env!("CARGO_MANIFEST_DIR"))
}

fn with_server(server: Value) -> Value {
    let mut flow = declaring(json!({"real.*": {"approve_if": false}}));
    flow["mcp_servers"] = json!({"real": server});
    flow
}

fn drive_everything(server: Value) {
    let uri = "demo://resource/dynamic/text/1";
    let calls = [
        call("real__get-sum", json!({"a": 2, "b": 40})),
        call("real__get-sum", json!({"a": "two"})),
        call("real__list_resources", json!({})),
        call("real__read_resource", json!({"uri": uri})),
        call("real__get-tiny-image", json!({})),
    ];
    let ran = Rig::new().run(with_server(server), calls);
    let [sum, mistyped, listed, resource, _] = ran.results();
    assert!(sum.contains("42"), "{sum}");
    assert_error(&mistyped, "bad arguments");
    assert!(
        listed.contains("demo://resource/") && resource.starts_with("Resource 1"),
        "{resource}"
    );
    assert!(ran.requests[5].body.to_string().contains("data:image/png;base64,"));
}

#[test]
#[ignore = "needs the servers that .ci/mcp-servers installs"]
fn server_filesystem_writes_and_reads_a_file() {
    let rig = Rig::new();
    let path = rig.work.join("note.txt");
    let calls = [
        call("real__write_file", json!({"path": path, "content": "héllo"})),
        call("real__read_text_file", json!({"path": path})),
        call("real__read_text_file", json!({"path": rig.work.join("absent")})),
    ];
    let flow = with_server(json!({"command": program("filesystem"), "args": ["."]}));
    let [_, read, absent] = rig.run(flow, calls).results();
    assert_eq!([read, rig.read("note.txt")], ["héllo", "héllo"]);
    assert_error(&absent, "ENOENT");
}

#[test]
#[ignore = "needs the servers that .ci/mcp-servers installs"]
fn server_everything_works_over_standard_streams() {
    drive_everything(json!({"command": program("everything"), "args": ["stdio"]}));
}

/// That server listens on every interface, so the test runs again inside a network namespace that
/// has only loopback, and a process namespace that ends the server with it.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs the servers that .ci/mcp-servers installs, unshare and ip"]
fn server_everything_works_over_streamable_http() {
    const ADDRESS: &str = "127.0.0.1:3001";
    if std::env::var_os("PETASOS_TEST_IN_NAMESPACE").is_some() {
        wait_for(|| std::net::TcpStream::connect(ADDRESS).is_ok());
        return drive_everything(json!({"url": format!("http://{ADDRESS}/mcp")}));
    }
    let script = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up || exit
        PORT=3001 "$0" streamableHttp >/dev/null & "$1" --ignored --exact "$2""#;
    let output = std::process::Command::new("unshare")
        .args(["--map-root-user", "--net", "--pid", "--fork", "sh", "-c", script])
        .arg(program("everything"))
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("PETASOS_TEST_IN_NAMESPACE", "1")
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}\n{stderr}");
}
