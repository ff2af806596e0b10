//! Proxies named in the environment. The model's host is one that only the test's proxy knows.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use serde_json::json;

use crate::support::{
    project::{Ended, Project},
    provider::{Answer, Provider},
};

const FAR_AWAY: &str = "http://model.invalid/v1";

fn ask(url: &str, variable: &str, proxy: &str) -> Ended {
    let model = json!({"model": "m", "base_url": url, "retries": 0});
    let flow = json!({"models": {"default": model}, "steps": {"only": {"prompt": "Hi."}}});
    let project = Project::new();
    let mut command = project.command(&["run", project.write("flow.json", flow.to_string())]);
    project.spawn(command.env(variable, proxy)).wait()
}

/// Serves one connection, and returns its address.
fn proxy(serve: impl FnOnce(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || serve(listener.accept().unwrap().0));
    address
}

/// An HTTP proxy that reaches nothing, and the head of the request that it got.
fn bad_gateway() -> (String, mpsc::Receiver<String>) {
    let (sender, head) = mpsc::channel();
    let address = proxy(move |mut client| {
        let lines = BufReader::new(&client).lines().map(Result::unwrap);
        sender.send(lines.take_while(|line| !line.is_empty()).collect()).unwrap();
        client.write_all(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n").unwrap();
        let _ = io::copy(&mut client, &mut io::sink());
    });
    (address, head)
}

#[test]
fn this_machine_is_reached_without_the_proxy() {
    let (provider, (address, head)) = (Provider::by_turn([Answer::text("Near.")]), bad_gateway());

    ask(&provider.url(), "HTTP_PROXY", &format!("http://{address}")).exits(0);

    assert!(head.try_recv().is_err());
}

#[test]
fn a_proxy_gets_its_password_and_is_named_without_it() {
    let (address, head) = bad_gateway();

    let ended = ask(FAR_AWAY, "HTTP_PROXY", &format!("http://me:p%40ss%2541@{address}")).exits(1);

    // Base64 of `me:p@ss%41`.
    assert!(head.recv().unwrap().contains("Basic bWU6cEBzcyU0MQ=="));
    assert!(ended.err.contains(&format!("through the proxy http://{address}")), "{ended:?}");
}

#[test]
fn a_model_is_reached_through_a_socks_proxy() {
    let provider = Provider::by_turn([Answer::text("Far.")]);
    let target = provider.url().replace("http://", "").replace("/v1", "");
    let address = proxy(move |mut client| {
        for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(client.read(&mut [0; 300]).unwrap() > 0);
            client.write_all(answer).unwrap();
        }
        let server = TcpStream::connect(target).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let _ = io::copy(&mut &client, &mut &server);
        });
    });

    let ended = ask(FAR_AWAY, "ALL_PROXY", &format!("socks5h://{address}")).exits(0);

    assert_eq!(ended.out.trim(), "Far.");
}
