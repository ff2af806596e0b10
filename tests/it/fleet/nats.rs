//! Real NATS servers on loopback ports, alone or as a cluster. Each is killed when it is dropped.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

use tempfile::TempDir;

pub struct Nats {
    folder: TempDir,
    pub port: u16,
    child: Child,
}

impl Nats {
    /// With JetStream, and with `settings` added to its configuration.
    pub fn start(settings: &str) -> Self {
        Self::plain(&format!("jetstream {{store_dir: data}}\n{settings}"))
    }

    pub fn plain(settings: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        fs::write(folder.path().join("conf"), format!("listen: 127.0.0.1:{port}\n{settings}"))
            .unwrap();
        Self { child: spawn(folder.path(), port), folder, port }
    }

    pub fn cluster() -> [Self; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        ports.map(|port| {
            Self::start(&format!(
                "server_name: n{port}\ncluster {{name: c, listen: 127.0.0.1:{port}, routes: {routes:?}}}"
            ))
        })
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Whether it is the node of its cluster that leads `stream`.
    pub fn leads(&self, stream: &str) -> bool {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let request =
            format!("CONNECT {{}}\r\nSUB r 1\r\nPUB $JS.API.STREAM.INFO.{stream} r 0\r\n\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        let mut documents = BufReader::new(socket).lines().filter_map(|line| {
            serde_json::from_str::<serde_json::Value>(line.unwrap().trim_start_matches("INFO")).ok()
        });
        let name = documents.next().unwrap()["server_name"].clone();
        documents.find(|it| it["config"].is_object()).unwrap()["cluster"]["leader"] == name
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(self.folder.path(), self.port);
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn spawn(folder: &Path, port: u16) -> Child {
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/nats/usr/sbin/nats-server");
    let program = [unpacked, "/usr/sbin/nats-server".into()].into_iter().find(|path| path.exists());
    let log = folder.join("log");
    let child = Command::new(program.unwrap_or(PathBuf::from("nats-server")))
        .args(["-c", "conf"])
        .current_dir(folder)
        .stderr(File::create(&log).unwrap())
        .spawn()
        .expect("nats-server is missing; run .ci/nats");
    let began = Instant::now();
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(began.elapsed() < Duration::from_secs(60), "{}", fs::read_to_string(&log).unwrap());
        std::thread::sleep(Duration::from_millis(10));
    }
    child
}
