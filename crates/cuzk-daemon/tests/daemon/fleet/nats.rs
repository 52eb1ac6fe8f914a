//! A real NATS server on loopback, and the daemons around it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use async_nats::jetstream::{self, Context, stream};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::runtime;
use tokio_stream::StreamExt;

use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::params_dir;

pub struct Nats {
    process: Child,
    dir: TempDir,
    port: String,
    arguments: Vec<String>,
}

fn launch(dir: &TempDir, port: &str, arguments: &[String]) -> (Child, String) {
    // Debian puts it outside an ordinary user's path.
    let mut process = ["nats-server", "/usr/sbin/nats-server"]
        .into_iter()
        .find_map(|program| {
            let mut command = Command::new(program);
            command
                .args(["-js", "-a", "127.0.0.1", "-p", port, "-sd"])
                .arg(dir.path())
                .args(arguments);
            command.stderr(Stdio::piped()).spawn().ok()
        })
        .expect("this test needs nats-server");
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let port = log
        .find_map(|line| Some(line.split_once("client connections on 127.0.0.1:")?.1.to_owned()));
    std::thread::spawn(move || log.count());
    (process, port.expect("nats-server did not start"))
}

impl Nats {
    pub fn start(arguments: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let arguments = Vec::from_iter(arguments.iter().map(|&argument| argument.into()));
        let (process, port) = launch(&dir, "-1", &arguments);
        Self { process, dir, port, arguments }
    }

    /// A server with `config` as its configuration file.
    pub fn configured(config: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, config).unwrap();
        Self::start(&["-c", file.path().to_str().unwrap()])
    }

    /// Three servers named 0, 1 and 2, once they have a leader.
    pub fn cluster() -> Vec<Self> {
        let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let routes = free.map(|port| format!("nats://{}", port.local_addr().unwrap()));
        let all = routes.join(",");
        let server = |(name, own): (usize, &String)| {
            let name = name.to_string();
            Self::start(&["-n", &name, "--cluster_name", "c", "--cluster", own, "--routes", &all])
        };
        let servers: Vec<_> = routes.iter().enumerate().map(server).collect();
        for server in &servers {
            let is_led =
                async |jetstream: Context| jetstream.stream_names().try_next().await.is_ok();
            eventually(|| server.call(is_led).then_some(()));
        }
        servers
    }

    pub fn call<T>(&self, call: impl AsyncFnOnce(Context) -> T) -> T {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            call(jetstream::new(async_nats::connect(self.url()).await.unwrap())).await
        })
    }

    /// The tasks in the work queues, and the bytes in the object store.
    pub fn stored(&self) -> (u64, u64) {
        (self.stream("cuzk-work").state.messages, self.stream("OBJ_cuzk-inputs").state.bytes)
    }

    /// The first task that was queued, once it is there.
    pub fn first_task(&self) -> serde_json::Value {
        eventually(|| (self.stored().0 > 0).then_some(()));
        let task = self.call(async |jetstream| {
            jetstream.get_stream("cuzk-work").await.unwrap().get_raw_message(1).await
        });
        serde_json::from_slice(&task.unwrap().payload).unwrap()
    }

    pub fn stream(&self, name: &str) -> stream::Info {
        self.call(async |jetstream| jetstream.get_stream(name).await.unwrap().cached_info().clone())
    }

    pub fn url(&self) -> String {
        format!("nats://localhost:{}", self.port)
    }

    /// A server that is interrupted tells its peers that it goes.
    pub fn interrupt(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::INT).unwrap();
        self.process.wait().unwrap();
    }

    pub fn kill(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }

    pub fn restart(&mut self, keep_data: bool) {
        self.kill();
        if !keep_data {
            self.dir = TempDir::new().unwrap();
        }
        self.process = launch(&self.dir, &self.port, &self.arguments).0;
    }

    /// A home for a front. It has only the `.vk` files that exist by now.
    pub fn front_home(&self, config: &str) -> Home {
        let mut home = Home::new(&format!("fleet.url = '{}'\n{config}", self.url()));
        home.params = home.path("circuits");
        for file in fs::read_dir(params_dir()).unwrap().flatten() {
            if file.path().extension().is_some_and(|extension| extension == "vk") {
                fs::copy(file.path(), home.params.join(file.file_name())).unwrap();
            }
        }
        home
    }

    pub fn front(&self, config: &str) -> Daemon {
        start_front(&self.front_home(config))
    }

    pub fn worker_in(&self, home: Home) -> Daemon {
        home.start(&[ON_CPU, &["worker", "--nats", &self.url()]].concat())
    }

    pub fn worker(&self) -> Daemon {
        self.worker_in(Home::new(""))
    }
}

pub fn start_front(home: &Home) -> Daemon {
    let front = home.start(&["--allow-dev-keys", "--http", "127.0.0.1:0"]);
    front.await_log("ready");
    front
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}
