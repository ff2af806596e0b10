//! How a request reaches its server: over TLS and HTTP/2, by a redirect, and with a password.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use petasos::Model;
use serde_json::json;

use super::Library;

fn reply() -> String {
    json!({"choices": [{"message": {"content": "Here."}, "finish_reason": "stop"}]}).to_string()
}

/// A server that redirects `/old` to `moved_to`, and its requests: the head and then the body.
fn server(redirect: u16, moved_to: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, requests) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (seen, moved_to) = (Arc::clone(&requests), moved_to.to_owned());
    thread::spawn(move || {
        for mut client in listener.incoming().map(|it| BufReader::new(it.unwrap())) {
            let lines = (&mut client).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut request = head.join("\n") + "\n";
            let length = length.map_or(0, |it| it.parse().unwrap());
            (&mut client).take(length).read_to_string(&mut request).unwrap();
            let (status, body) = match request.starts_with("POST /old/") {
                true => (format!("{redirect} Moved\r\nlocation: {moved_to}"), String::new()),
                false => ("200 OK".into(), reply()),
            };
            seen.lock().push(request);
            let head = format!("connection: close\r\ncontent-length: {}", body.len());
            write!(client.get_mut(), "HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").unwrap();
        }
    });
    (address.to_string(), requests)
}

#[tokio::test]
async fn a_redirect_within_the_server_is_followed_with_the_body_and_the_key() {
    let ((address, requests), library) = (server(307, "/new"), Library::open().await);
    let model = Model::at(format!("http://{address}/old"), "m").api_key("sk-ferry");

    assert_eq!(library.answer(&model).await, "Here.");

    let [_, moved] = &requests.lock().clone()[..] else { panic!("{:?}", requests.lock()) };
    assert!(moved.starts_with("POST /new ") && moved.contains("Bearer sk-ferry"), "{moved}");
    assert!(moved.contains("Read the book."), "{moved}");
}

#[tokio::test]
async fn a_reply_that_is_to_be_fetched_elsewhere_is_not_asked_for_twice() {
    let ((address, requests), library) = (server(303, "/reply"), Library::open().await);

    assert_eq!(library.answer(&Model::at(format!("http://{address}/old"), "m")).await, "Here.");

    let [_, fetch] = &requests.lock().clone()[..] else { panic!("{:?}", requests.lock()) };
    assert!(fetch.starts_with("GET /reply ") && !fetch.contains("Read the book."), "{fetch}");
}

#[tokio::test]
async fn a_redirect_to_another_server_is_not_followed() {
    let (other, requests) = server(307, "");
    let (address, _) = server(307, &format!("http://{other}/new"));

    let error = Library::open().await.error(&Model::at(format!("http://{address}/old"), "m")).await;

    assert!(error.contains("a redirect to another server"), "{error}");
    assert!(requests.lock().is_empty());
}

#[tokio::test]
async fn a_password_in_the_url_adds_its_header_and_changes_nothing_else() {
    let ((address, requests), library) = (server(307, ""), Library::open().await);

    for user in ["", "me:p%40ss@"] {
        library.answer(&Model::at(format!("http://{user}{address}/v1"), "m")).await;
    }

    let lines = |request: &String| request.lines().map(String::from).collect::<Vec<_>>();
    let [mut plain, mut with_password] = [0, 1].map(|at| lines(&requests.lock()[at]));
    // Base64 of `me:p@ss`.
    plain.push("authorization: Basic bWU6cEBzcw==".into());
    plain.sort();
    with_password.sort();
    assert_eq!(plain, with_password);
}

/// Only there does `SSL_CERT_FILE` replace the system's certificates.
#[cfg(all(target_os = "linux", feature = "cli"))]
mod over_tls {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use rustls::{ServerConfig, pki_types::PrivateKeyDer};
    use tokio::runtime::Runtime;
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::support::project::{Ended, Project};

    /// Asks a server of HTTP/2 once, with no retry. It resets its first stream with `reset`.
    fn ask(reset: Option<h2::Reason>, is_trusted: bool) -> (Ended, usize) {
        let [own, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
        #[expect(deprecated, reason = "the crate is built with ring alone")]
        let config =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        let (tls, runtime) = (TlsAcceptor::from(Arc::new(config)), Runtime::new().unwrap());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}/v1", listener.local_addr().unwrap());
        let streams = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&streams);
        runtime.spawn(async move {
            while let Ok(client) = tls.accept(listener.accept().await.unwrap().0).await {
                tokio::spawn(serve(client, reset, Arc::clone(&counted)));
            }
        });

        let model = json!({"model": "m", "base_url": url, "retries": 0});
        let flow = json!({"models": {"default": model}, "steps": {"only": {"prompt": "Hi."}}});
        let project = Project::new();
        let trusted = project.write("roots.pem", if is_trusted { own } else { other }.cert.pem());
        let mut command = project.command(&["run", project.write("flow.json", flow.to_string())]);
        let ended = project.spawn(command.env("SSL_CERT_FILE", trusted)).wait();
        (ended, streams.load(Ordering::SeqCst))
    }

    async fn serve(
        client: tokio_rustls::server::TlsStream<tokio::net::TcpStream>,
        reset: Option<h2::Reason>,
        streams: Arc<AtomicUsize>,
    ) {
        let mut connection = h2::server::handshake(client).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            if let (0, Some(reason)) = (streams.fetch_add(1, Ordering::SeqCst), reset) {
                respond.send_reset(reason);
                continue;
            }
            tokio::spawn(async move {
                let mut body = request.into_body();
                while body.data().await.is_some() {}
                let mut response = respond.send_response(http::Response::new(()), false).unwrap();
                response.send_data(reply().into(), true).unwrap();
            });
        }
    }

    #[test]
    fn a_model_is_reached_only_if_its_certificate_is_trusted() {
        let (ended, streams) = ask(None, true);
        assert_eq!((ended.exits(0).out.trim(), streams), ("Here.", 1));

        let (ended, streams) = ask(None, false);
        let error = ended.exits(1).err;
        assert!(error.contains("cannot connect") && error.contains("certificate"), "{error}");
        assert_eq!(streams, 0);
    }

    #[test]
    fn a_stream_is_sent_again_only_if_the_server_says_that_it_was_not_read() {
        let (ended, streams) = ask(Some(h2::Reason::REFUSED_STREAM), true);
        assert_eq!((ended.exits(0).out.trim(), streams), ("Here.", 2));

        let (ended, streams) = ask(Some(h2::Reason::INTERNAL_ERROR), true);
        assert!(ended.exits(1).err.contains("broke"));
        assert_eq!(streams, 1);
    }
}
