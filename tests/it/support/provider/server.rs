//! Just enough HTTP/1.1, on a thread for each connection, to break it on purpose.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use parking_lot::Mutex;
use serde_json::json;

use super::{
    Answer, Request,
    answer::{End, Kind},
    read::read,
    write::stream,
};

type Script = Box<dyn Fn(&Request) -> Answer + Send + Sync>;

pub struct Server {
    pub address: SocketAddr,
    pub log: Mutex<Log>,
    script: Script,
    stopped: AtomicBool,
}

#[derive(Default)]
pub struct Log {
    pub requests: Vec<Request>,
    pub faults: Vec<String>,
    pub most_in_flight: usize,
    in_flight: usize,
}

impl Server {
    pub fn start(script: Script) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server =
            Arc::new(Self { address, log: Mutex::default(), script, stopped: false.into() });
        let shared = Arc::clone(&server);
        thread::spawn(move || {
            let open = listener.incoming().take_while(|_| !shared.stopped.load(Ordering::SeqCst));
            for socket in open.flatten() {
                let server = Arc::clone(&shared);
                // Clients hang up on purpose here: cancelled, timed out or killed.
                thread::spawn(move || _ = server.serve(&socket));
            }
        });
        server
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _wakes_the_listener = TcpStream::connect(self.address);
    }

    fn serve(&self, socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut reader = BufReader::new(socket);
        loop {
            let lines = (&mut reader).lines().take_while(|line| !matches!(line.as_deref(), Ok("")));
            let lines: Vec<_> = lines.collect::<io::Result<_>>()?;
            let headers = lines.iter().filter_map(|line| line.split_once(": "));
            let headers: BTreeMap<_, String> =
                headers.map(|(name, value)| (name.to_ascii_lowercase(), value.into())).collect();
            let path = lines.first().and_then(|line| line.split(' ').nth(1));
            let length = headers.get("content-length").and_then(|length| length.parse().ok());
            let (Some(path), Some(length)) = (path, length) else { return Ok(()) };
            let mut body = vec![0; length];
            reader.read_exact(&mut body)?;
            respond(socket, self.answer(read(path, headers, &body)))?;
        }
    }

    /// A reply comes back already written, as a raw answer.
    fn answer(&self, request: Result<Request, String>) -> Answer {
        let answer = request.and_then(|request| {
            let mut answer = self.run_script(&request)?;
            if let Kind::Reply = answer.kind {
                answer.kind =
                    Kind::Raw { chunks: stream(&request, &answer.reply), end: End::Clean };
            }
            Ok(answer)
        });
        answer.unwrap_or_else(|fault| {
            self.log.lock().faults.push(fault.clone());
            Answer::failure(400, fault)
        })
    }

    fn run_script(&self, request: &Request) -> Result<Answer, String> {
        {
            let mut log = self.log.lock();
            log.requests.push(request.clone());
            log.in_flight += 1;
            log.most_in_flight = log.most_in_flight.max(log.in_flight);
        }
        let answer = catch_unwind(AssertUnwindSafe(|| (self.script)(request)));
        answer.iter().for_each(|answer| thread::sleep(answer.delay));
        self.log.lock().in_flight -= 1;
        answer.map_err(|_| format!("the script panicked on {:?}", request.last()))
    }
}

fn respond(mut socket: &TcpStream, answer: Answer) -> io::Result<()> {
    let (status, chunks, end) = match answer.kind {
        Kind::Failure { status, message } => {
            (status, vec![json!({"error": {"message": message}}).to_string().into()], End::Clean)
        }
        Kind::Raw { chunks, end } => (200, chunks, end),
        Kind::Reply => unreachable!("replies are written before they are sent"),
    };
    let headers: String =
        answer.headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")).collect();
    let head = format!("HTTP/1.1 {status} Scripted\r\ntransfer-encoding: chunked\r\n{headers}\r\n");
    socket.write_all(head.as_bytes())?;
    loop {
        for chunk in chunks.iter().filter(|chunk| !chunk.is_empty()) {
            socket.write_all(
                &[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat(),
            )?;
        }
        match end {
            End::Clean => return socket.write_all(b"0\r\n\r\n"),
            End::Dropped => return Err(io::ErrorKind::ConnectionAborted.into()),
            End::Endless => {}
        }
    }
}
