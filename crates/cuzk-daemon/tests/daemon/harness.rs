//! A real daemon process.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use cuzk_rpc::proto::*;
use cuzk_rpc::{Address, Client};
use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::keys::{STATE_DIR, params_dir};

pub const ON_CPU: &[&str] = &["--device", "cpu", "--allow-dev-keys"];

/// The timeout turns a wait that would never end into a failure.
#[track_caller]
pub fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(180), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a command succeeded, and all that it printed.
pub fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A configuration file and a state directory, which outlive a daemon.
#[derive(Clone)]
pub struct Home {
    dir: Arc<TempDir>,
    pub params: PathBuf,
    pub listen: String,
}

impl Home {
    pub fn new(config: &str) -> Self {
        let home = Self {
            dir: Arc::new(TempDir::new().unwrap()),
            params: params_dir(),
            listen: "127.0.0.1:0".into(),
        };
        fs::write(home.path("cuzk.toml"), config).unwrap();
        fs::create_dir(home.path("circuits")).unwrap();
        fs::create_dir_all(STATE_DIR.join("kernels")).unwrap();
        std::os::unix::fs::symlink(STATE_DIR.join("kernels"), home.path("kernels")).unwrap();
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Holds up every WindowPoSt after its check: the compiled circuit is a pipe that nobody writes to.
    pub fn hold(self) -> Self {
        mkfifoat(CWD, self.path("circuits/wpost-2k.r1cs"), Mode::RWXU).unwrap();
        self
    }

    /// Lets a daemon that is held go on. It finds the cache empty, and replaces it.
    pub fn release(&self) {
        fs::write(self.path("circuits/wpost-2k.r1cs"), "").unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-daemon"));
        command.arg("--state-dir").arg(self.dir.path()).arg("--params").arg(&self.params);
        command.arg("-c").arg(self.path("cuzk.toml")).args(["-l", &self.listen]).args(arguments);
        command.env_remove("RUST_LOG");
        command
    }

    /// The command, from a shell that first runs `setup`.
    pub fn command_after(&self, setup: &str, arguments: &[&str]) -> Command {
        let (daemon, mut shell) = (self.command(arguments), Command::new("sh"));
        shell.arg("-c").arg(format!(r#"{setup}; exec "$0" "$@""#));
        shell.arg(daemon.get_program()).args(daemon.get_args()).env_remove("RUST_LOG");
        shell
    }

    pub fn start(&self, arguments: &[&str]) -> Daemon {
        self.run(&mut self.command(arguments))
    }

    /// Starts a daemon on the CPU, and passes it `socket` as systemd would.
    pub fn start_on(&self, socket: &TcpListener) -> Daemon {
        self.run(&mut self.command_on(socket, ON_CPU))
    }

    /// The command for a daemon that gets `socket` as it would from systemd.
    pub fn command_on(&self, socket: &TcpListener, arguments: &[&str]) -> Command {
        let setup = "exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$";
        let mut command = self.command_after(setup, arguments);
        command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
        command
    }

    pub fn run(&self, command: &mut Command) -> Daemon {
        let (mut process, log) =
            (command.stderr(Stdio::piped()).spawn().unwrap(), Arc::<Mutex<String>>::default());
        let (lines, shared) = (BufReader::new(process.stderr.take().unwrap()).lines(), log.clone());
        let mut lines = lines.map_while(Result::ok).inspect(move |line| {
            println!("{line}");
            *shared.lock() += &format!("{line}\n");
        });
        let address = lines.find_map(|line| match line.split_once("listening on ") {
            Some((_, rest)) => rest.split('"').next()?.parse().ok(),
            // A worker has none.
            None => line.contains("working as").then(Address::default),
        });
        std::thread::spawn(move || lines.count());
        let (address, runtime) =
            (address.expect("the daemon did not start"), Runtime::new().unwrap());
        Daemon { process, address, runtime, log, home: self.clone() }
    }

    #[track_caller]
    pub fn assert_start_fails(&self, arguments: &[&str], cause: &str) {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(cause), "{message}");
    }
}

pub struct Daemon {
    pub process: Child,
    pub address: Address,
    pub runtime: Runtime,
    pub home: Home,
    log: Arc<Mutex<String>>,
}

impl Daemon {
    /// On the CPU and a free port, with the keys of [`keyed`](crate::keys::keyed).
    pub fn with(config: &str) -> Self {
        Home::new(config).start(ON_CPU)
    }

    /// A process that listens where `home` says, and whose log is not collected.
    pub fn unread(process: Child, home: Home) -> Self {
        let (address, runtime) = (home.listen.parse().unwrap(), Runtime::new().unwrap());
        Self { process, address, runtime, home, log: Arc::default() }
    }

    pub async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.address)).unwrap().connect().await.unwrap()
    }

    pub fn call<T>(
        &self,
        method: impl AsyncFnOnce(&mut Client) -> Result<Response<T>, Status>,
    ) -> Result<T, Status> {
        self.runtime.block_on(async {
            let mut client = cuzk_rpc::connect(&self.address)
                .await
                .map_err(|e| Status::unavailable(e.to_string()))?;
            method(&mut client).await.map(Response::into_inner)
        })
    }

    pub fn try_prove(
        &self,
        request: impl Into<SubmitProofRequest>,
    ) -> Result<AwaitProofResponse, Status> {
        let call = ProveRequest { submit: Some(request.into()) };
        self.call(async |client| client.prove(call).await).map(|reply| reply.result.unwrap())
    }

    pub fn prove(&self, request: &Request) -> Vec<u8> {
        let result = self.try_prove(request.clone()).unwrap();
        assert_eq!(result.status(), Outcome::Completed, "{}", result.error_message);
        result.proof
    }

    /// Returns the job's id.
    pub fn submit(&self, request: &Request) -> Result<String, Status> {
        let wire = SubmitProofRequest::from(request.clone());
        self.call(async |client| client.submit_proof(wire).await).map(|reply| reply.job_id)
    }

    pub fn result(&self, job_id: &str, timeout_ms: u64) -> AwaitProofResponse {
        let call = AwaitProofRequest { job_id: job_id.into(), timeout_ms };
        self.call(async |client| client.await_proof(call).await).unwrap()
    }

    #[track_caller]
    pub fn assert_ends_proved(&self, job_id: &str, request: &Request) -> Vec<u8> {
        let result = self.result(job_id, 0);
        assert_eq!(result.status(), Outcome::Completed, "{}", result.error_message);
        assert!(stock_verify(request, &result.proof).unwrap());
        result.proof
    }

    #[track_caller]
    pub fn assert_proves(&self, fixture: Fixture, proof_len: usize) {
        let request = fixture.request().unwrap();
        let proof = self.prove(&request);
        assert_eq!(proof.len(), proof_len);
        assert!(stock_verify(&request, &proof).unwrap(), "{fixture:?}");
    }

    #[track_caller]
    pub fn assert_fails(&self, request: impl Into<SubmitProofRequest>, cause: &str) {
        let result = self.try_prove(request).unwrap();
        assert_eq!((result.status(), result.proof.len()), (Outcome::Failed, 0));
        assert!(result.error_message.contains(cause), "{}", result.error_message);
    }

    pub fn status(&self) -> GetStatusResponse {
        self.call(async |client| client.get_status(GetStatusRequest {}).await).unwrap()
    }

    #[track_caller]
    pub fn await_jobs(&self, count: u32) {
        let jobs = || {
            self.status().queues.iter().map(|queue| queue.pending + queue.in_progress).sum::<u32>()
        };
        eventually(|| (jobs() == count).then_some(()));
    }

    pub fn metrics(&self) -> String {
        self.call(async |client| client.get_metrics(GetMetricsRequest {}).await)
            .unwrap()
            .prometheus_text
    }

    pub fn metric(&self, series: &str) -> f64 {
        let text = self.metrics();
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {series} in {text}"))
    }

    /// The status code and the body. The daemon must have been given `--http`.
    pub fn get(&self, path: &str) -> (u16, String) {
        let address = self
            .log()
            .lines()
            .find_map(|line| Some(line.split_once("serving HTTP on ")?.1.to_owned()));
        let (mut stream, mut reply) =
            (TcpStream::connect(address.unwrap()).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        let log = eventually(|| {
            Some(self.log()).filter(|log| log.contains(text) || log.contains("\nerror: "))
        });
        assert!(log.contains(text), "the daemon has ended");
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    pub fn exit_code(self) -> Option<i32> {
        self.end().0
    }

    /// The exit code and the whole log.
    pub fn end(mut self) -> (Option<i32>, String) {
        let code = eventually(|| self.process.try_wait().unwrap()).code();
        // The reader holds the other reference until it has read the last line.
        eventually(|| (Arc::strong_count(&self.log) == 1).then_some(()));
        (code, self.log())
    }
}

/// This is `kill -9`.
impl Drop for Daemon {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
