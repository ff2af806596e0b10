//! Runs against llama.cpp's real server, in each of its API modes.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::Duration,
};

use etcetera::BaseStrategy;
use serde_json::{Value, json};

use crate::local::{
    desk::{Desk, assert_says, count},
    tiny::Tiny,
};

const MODES: [&str; 3] = ["chat_completions", "codex_responses", "anthropic_messages"];

struct Server {
    process: Child,
    port: u16,
    log: PathBuf,
}

impl Server {
    fn start(desk: &Desk, model: &Path, options: &[&str]) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let log = desk.path("server.log");
        let process = Command::new(root.join("target/llama/bin/llama-server"))
            .args(["--host", "127.0.0.1", "--port", &port.to_string()])
            .args(["--parallel", "1", "--temp", "0", "--no-warmup", "--jinja"])
            .args([Path::new("--chat-template-file"), &root.join("tests/it/llama/chat.jinja")])
            .args([Path::new("--model"), model])
            .args(options)
            .env_clear()
            .stderr(File::create(&log).unwrap())
            .spawn()
            .expect("run .ci/llama first");
        let mut server = Self { process, port, log };
        while !server.is_healthy() {
            assert!(server.process.try_wait().unwrap().is_none(), "{}", server.log());
            thread::sleep(Duration::from_millis(100));
        }
        server
    }

    fn is_healthy(&self) -> bool {
        let mut answer = String::new();
        let asked = TcpStream::connect(("127.0.0.1", self.port)).and_then(|mut socket| {
            socket.write_all(
                b"GET /health HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: close\r\n\r\n",
            )?;
            socket.read_to_string(&mut answer)
        });
        asked.is_ok() && answer.starts_with("HTTP/1.1 200")
    }

    fn model(&self, mode: &str) -> Value {
        json!({
            "provider": "llamacpp",
            "model": "served",
            "base_url": format!("http://127.0.0.1:{}/v1", self.port),
            "api_mode": mode,
        })
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The file of a published model, which Petasos installs if it has not yet.
fn installed(name: &str) -> PathBuf {
    let desk = Desk::new();
    let flow =
        desk.workflow(&json!({"steps": {"only": {"prompt": "Ready?", "output": "boolean"}}}));
    assert_says(&desk.run(&["run", &flow, "--model", &format!("local/{name}")]), &[]);
    etcetera::base_strategy::choose_native_strategy()
        .unwrap()
        .cache_dir()
        .join(format!("petasos/models/{name}.gguf"))
}

#[test]
#[ignore = "needs the server that .ci/llama installs, and a model download"]
fn the_bill_is_split_with_the_calculator_in_every_mode() {
    let desk = Desk::new();
    let server = Server::start(&desk, &installed("smollm2-1.7b"), &["--ctx-size", "2048"]);

    for mode in MODES {
        desk.configure(&server.model(mode));
        let report = desk.run(&["run", "workflows/bill.yaml"]);

        println!("{mode}: {report}");
        assert_says(&report, &["126"]);
        assert_eq!(count(&report, "iterations"), 3);
    }
}

#[test]
#[ignore = "needs the server that .ci/llama installs, and a model download"]
fn a_session_outgrows_the_servers_window_and_goes_on_in_every_mode() {
    let desk = Desk::new();
    let options = ["--ctx-size", "512", "--grammar", "root ::= \"Noted.\""];
    let server = Server::start(&desk, &installed("smollm2-135m"), &options);
    let flow = desk.workflow(&json!({
        "agents": {"clerk": {"context": {"strategy": "sliding_window"}}},
        "steps": {"only": {"agent": "clerk", "prompt": "Unused."}},
    }));
    let refusals = || server.log().matches("exceeds the available context size").count();

    for mode in MODES {
        desk.configure(&server.model(mode));
        let before = refusals();
        for day in 1..=6 {
            let entry =
                format!("Day {day}. {}", "The ferry left on time and came back. ".repeat(10));
            let turn = ["ask", &entry, "-f", &flow, "--agent", "clerk", "--session", mode];
            assert_says(&desk.run(&turn), &["Noted."]);
        }

        assert!(refusals() > before, "{mode} never overflowed");
    }
}

#[test]
#[ignore = "needs the server that .ci/llama installs"]
fn the_embedded_model_writes_what_llama_cpp_writes_for_every_architecture() {
    for architecture in ["llama", "qwen2", "qwen3"] {
        let desk = Desk::new();
        desk.model(&Tiny::new(architecture));
        let exact = ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"];
        let server = Server::start(&desk, &desk.path("tiny.gguf"), &exact);
        let prompt = "A prompt of more than one batch, über 128 bytes long. ".repeat(4);
        let answer = |mut model: Value| -> String {
            // From the 48th token on, the embedded model may steer out of a rut.
            model["max_tokens"] = json!(47);
            desk.configure(&model);
            let report = desk.run(&["ask", prompt.trim(), "--max-iterations", "1"]);
            report["output"].as_str().unwrap_or_else(|| panic!("{report}")).into()
        };

        let ours = answer(json!({"provider": "local", "model": desk.path("tiny.gguf")}));
        let theirs = answer(server.model(MODES[0]));

        println!("{architecture}: {ours}");
        assert_eq!(ours, theirs);
        assert!(ours.len() >= 8, "too short to prove anything");
    }
}
