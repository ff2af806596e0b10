//! Whether four workers finish a batch four times as fast as one, and what a row costs NATS.
//!
//! Real workers and a real `nats-server` (see `.ci/nats`) work against a slow mock. A row is three
//! requests and two calls. It fails below 3.5 times. `ROWS` and `DELAY_MS` set its size.

use std::{
    error::Error,
    fs,
    io::{BufRead, BufReader, Read, Write, stdout},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use axum::{Json, Router};
use serde_json::{Value, json};

type Outcome<T> = Result<T, Box<dyn Error>>;

const CONCURRENCY: &str = "8";
const CALLS: usize = 2;
/// The size of each input and of each reply's text.
const TEXT_BYTES: usize = 500;
const LEAST_SPEED_UP: f64 = 3.5;

/// Killed when dropped.
struct Process(Child);

/// The server's totals.
struct Load {
    requests: f64,
    traffic: f64,
    messages: f64,
    stored: f64,
}

fn main() -> Outcome<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |it| it.parse::<u64>());
    let (rows, delay) = (setting("ROWS", 320)?, Duration::from_millis(setting("DELAY_MS", 500)?));
    let tokio = tokio::runtime::Runtime::new()?;
    let listener = tokio.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let model = format!("http://{}/v1", listener.local_addr()?);
    let mock = Router::new().fallback(move |Json(request)| answer(request, delay));
    tokio.spawn(axum::serve(listener, mock).into_future());

    let (one, _) = run(1, rows, &model, &[])?;
    let (four, plain) = run(4, rows, &model, &[])?;
    let (capped, with_cap) = run(4, rows, &model, &["--max-cost", "1000000"])?;
    let mut out = stdout();
    writeln!(
        out,
        "{rows} rows, {CONCURRENCY} at a time on each worker: one worker takes {one:.1} s"
    )?;
    for (name, seconds, load) in [("no cap", four, plain), ("a cap", capped, with_cap)] {
        let [requests, traffic, messages, stored] =
            [load.requests, load.traffic, load.messages, load.stored].map(|it| it / rows as f64);
        writeln!(
            out,
            "four workers, {name}: {:.2} times as fast; for each row, {requests:.1} messages of \
             {traffic:.0} bytes in all are sent, and {messages:.1} of {stored:.0} bytes are kept",
            one / seconds
        )?;
    }
    if one / four < LEAST_SPEED_UP {
        return Err(format!("four workers are less than {LEAST_SPEED_UP} times as fast").into());
    }
    Ok(())
}

async fn answer(request: Value, delay: Duration) -> Json<Value> {
    tokio::time::sleep(delay).await;
    let messages = request["messages"].as_array().into_iter().flatten();
    let turn = messages.filter(|message| message["role"] == "assistant").count();
    let mut message = json!({"role": "assistant", "content": "x".repeat(TEXT_BYTES)});
    if turn < CALLS {
        let arguments = json!({"a": turn, "b": 1, "operation": "add"}).to_string();
        let function = json!({"name": "calculator", "arguments": arguments});
        message["tool_calls"] =
            json!([{"id": format!("c{turn}"), "type": "function", "function": function}]);
    }
    let usage = json!({"prompt_tokens": 300, "completion_tokens": 125});
    Json(json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
}

/// The seconds that a batch takes on a fleet of its own, and what that asked of the server.
fn run(workers: usize, rows: u64, model: &str, flags: &[&str]) -> Outcome<(f64, Load)> {
    let folder = tempfile::tempdir()?;
    let (port, monitor) = (free_port()?, free_port()?);
    let _nats = start_nats(folder.path(), port, monitor)?;
    let petasos = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_petasos"));
        command.env_clear().env("PETASOS_HOME", folder.path().join("home")).current_dir(&folder);
        command.args(args).args(["--nats", &format!("nats://127.0.0.1:{port}")]);
        command
    };
    let flow = json!({
        "inputs": {"text": "string"},
        "models": {"default": {"model": "m", "base_url": model, "price": {"input": 1, "output": 1}}},
        "agents": {"main": {"tools": ["calculator"]}},
        "steps": {"only": {"agent": "main", "prompt": "{{ inputs.text }}"}},
    });
    fs::write(folder.path().join("flow.json"), flow.to_string())?;
    let row = format!("{}\n", "x".repeat(TEXT_BYTES));
    fs::write(folder.path().join("rows.csv"), format!("text\n{}", row.repeat(rows as usize)))?;
    let mut fleet = Vec::new();
    for _ in 0..workers {
        let mut worker = petasos(&["worker", "--concurrency", CONCURRENCY]);
        let mut worker = Process(worker.stderr(Stdio::piped()).spawn()?);
        let mut notes = BufReader::new(worker.0.stderr.take().ok_or("the worker has no output")?);
        notes.read_line(&mut String::new())?;
        fleet.push((worker, notes));
    }
    sleep(Duration::from_secs(1));

    let began = Instant::now();
    let mut batch = petasos(&["batch", "flow.json", "rows.csv", "-o", "out.jsonl", "--quiet"]);
    if !batch.args(flags).status()?.success() {
        return Err("the batch failed".into());
    }
    Ok((began.elapsed().as_secs_f64(), load(monitor)?))
}

fn start_nats(folder: &Path, port: u16, monitor: u16) -> Outcome<Process> {
    let unpacked = concat!(env!("CARGO_MANIFEST_DIR"), "/target/nats/usr/sbin/nats-server");
    let program = [unpacked, "/usr/sbin/nats-server"].into_iter().find(|it| Path::new(it).exists());
    let mut server = Command::new(program.unwrap_or("nats-server"));
    server.args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-m", &monitor.to_string()]);
    let server = server.arg("-sd").arg(folder).stderr(Stdio::null()).spawn();
    let mut server = Process(server.map_err(|why| format!("run .ci/nats first: {why}"))?);
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        if server.0.try_wait()?.is_some() {
            return Err("nats-server did not start".into());
        }
        sleep(Duration::from_millis(20));
    }
    Ok(server)
}

fn load(monitor: u16) -> Outcome<Load> {
    let page = |path: &str| -> Outcome<Value> {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", monitor))?, String::new());
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut reply)?;
        Ok(reply.split_once("\r\n\r\n").ok_or("the server sent no page")?.1.parse()?)
    };
    let (server, jetstream) = (page("/varz")?, page("/jsz")?);
    let number = |value: &Value| value.as_f64().ok_or("the server lacks a count");
    Ok(Load {
        requests: number(&server["in_msgs"])?,
        traffic: number(&server["in_bytes"])?,
        messages: number(&jetstream["messages"])?,
        stored: number(&jetstream["bytes"])?,
    })
}

fn free_port() -> Outcome<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
