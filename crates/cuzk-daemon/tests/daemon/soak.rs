//! Restarts, slow uploads, stalled disks and faulty cards all at once, under callers that retry as Curio does.
//!
//! `SOAK_POSTS` says how many PoSts are proved, and `SOAK_SEED` picks the calls and the troubles.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::proto::ProveRequest;
use cuzk_rpc::{Address, Client};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::runtime::Runtime;

use crate::curio::failed_attempts;
use crate::disks::{FOR_EVER, delay_reads, on_slow_disk};
use crate::drain::slow_relay;
use crate::emulated::with_fault;
use crate::harness::{Home, ON_CPU};
use crate::keys::{keyed, small};

/// gRPC fails every call on a connection that has had no answer for this long.
const TIME_TO_CONNECT: Duration = Duration::from_secs(20);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn pause(rng: &mut ChaCha8Rng, most_ms: u64) {
    sleep(Duration::from_millis(rng.gen_range(0..most_ms)));
}

/// Gives `command` the environment that `other` has.
fn add_environment(command: &mut Command, other: &Command) {
    command.envs(other.get_envs().filter_map(|(name, value)| Some((name, value?))));
}

struct Soak {
    home: Home,
    /// Outlives each daemon, as systemd's does.
    socket: TcpListener,
    /// Leads to the socket, at 64 KiB a second.
    slow_address: Address,
    runtime: Runtime,
    /// The connection that most calls share.
    client: Client,
}

impl Soak {
    fn new() -> Self {
        let (socket, runtime) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Runtime::new().unwrap());
        let address = socket.local_addr().unwrap().to_string().parse().unwrap();
        let client = runtime.block_on(cuzk_rpc::connect(&address)).unwrap();
        let slow_address = slow_relay(&address, Arc::new(true.into()));
        Self { home: Home::new(""), socket, slow_address, runtime, client }
    }

    /// How many attempts a request's proof has cost. A padded one goes over the slow link.
    fn lost_attempts(&self, request: &Request) -> usize {
        self.runtime.block_on(async {
            let mut client = match request.comm_d_new.is_empty() {
                true => self.client.clone(),
                false => cuzk_rpc::connect(&self.slow_address).await.unwrap(),
            };
            failed_attempts(&mut client, request).await
        })
    }

    /// Proves `count` PoSts, a few at a time as at a deadline, and each few beside a sealing job.
    fn call(&self, count: u64, rng: &mut ChaCha8Rng) {
        let mut left = count;
        while left > 0 {
            let together = rng.gen_range(1..=3).min(left);
            left -= together;
            let posts = Vec::from_iter((0..together).map(|_| random_post(rng)));
            let mut sealing = small(rng.r#gen());
            sealing.priority = Priority::Normal;
            std::thread::scope(|scope| {
                for post in &posts {
                    scope.spawn(|| assert_eq!(self.lost_attempts(post), 0, "{:?}", post.kind));
                }
                // Each restart may cost this an attempt.
                self.lost_attempts(&sealing);
            });
            println!("{} of {count} PoSts are proved", count - left);
            pause(rng, 1000);
        }
    }

    /// Starts a sealing call whose upload outlasts the daemon.
    fn start_endless_upload(&self) {
        let (address, mut request) = (self.slow_address.clone(), small(1));
        (request.comm_d_new, request.priority) = (vec![7; 24 << 20], Priority::Low);
        self.runtime.spawn(async move {
            let call = ProveRequest { submit: Some(request.into()) };
            cuzk_rpc::connect(&address).await.unwrap().prove(call).await
        });
    }

    /// A daemon on the CPU or, less often as those are slow, on two emulated cards of which one is faulty.
    fn random_daemon(&self, rng: &mut ChaCha8Rng) -> Command {
        if !rng.gen_ratio(1, 8) {
            return self.home.command_on(&self.socket, ON_CPU);
        }
        let mut command = self.home.command_on(&self.socket, &["--allow-dev-keys"]);
        let fault = ["POISONED", "HUNG", "zeros"][rng.gen_range(0..3)];
        println!("the next daemon's card 0 has the fault {fault}");
        if fault == "zeros" {
            add_environment(&mut command, &with_fault(&self.home, fault, &[]));
        } else {
            command.env("EMULATED_CARDS", "2").env(format!("EMULATED_{fault}"), "0");
            command.env("EMULATED_FAULT_AFTER", rng.gen_range(30..60).to_string());
        }
        command
    }

    /// Starts a daemon, troubles it, and stops it.
    fn run_one_daemon(&self, slow_disk: &Command, rng: &mut ChaCha8Rng) {
        let mut command = self.random_daemon(rng);
        add_environment(&mut command, slow_disk);
        delay_reads(&self.home, if rng.gen_ratio(1, 3) { FOR_EVER } else { Duration::ZERO });
        let mut daemon = self.home.run(&mut command);
        if rng.gen_ratio(1, 3) {
            self.start_endless_upload();
        }
        pause(rng, 8000);
        daemon.terminate();
        // The disk comes back before the daemon would give it up, as no PoSt can do without its key.
        pause(rng, 3000);
        delay_reads(&self.home, Duration::ZERO);
        assert_eq!(daemon.process.wait().unwrap().code(), Some(0));
    }

    /// Whether a new connection gets its first frame in time.
    fn is_answered(&self) -> bool {
        let mut connection = TcpStream::connect(self.socket.local_addr().unwrap()).unwrap();
        connection.set_read_timeout(Some(TIME_TO_CONNECT)).unwrap();
        connection.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        connection.read_exact(&mut [0]).is_ok()
    }
}

fn random_post(rng: &mut ChaCha8Rng) -> Request {
    let circuit = if rng.gen_ratio(1, 16) { "winning-2k" } else { "wpost-2k" };
    let fixture = Fixture { seed: rng.r#gen(), sealed: false, ..keyed(circuit, "cpu") };
    let mut request = fixture.request().unwrap();
    if rng.gen_ratio(1, 4) {
        // A PoSt does not read this field, but it travels.
        request.comm_d_new = vec![7; 256 << 10];
    }
    request
}

#[test]
#[ignore = "needs cuda/emulator/run, and takes hours"]
fn long_no_post_is_lost_to_restarts_slow_uploads_stalled_disks_and_faulty_cards() {
    let mut troubles = ChaCha8Rng::seed_from_u64(setting("SOAK_SEED", 1));
    let mut calls = ChaCha8Rng::seed_from_u64(troubles.r#gen());
    let soak = Arc::new(Soak::new());
    let slow_disk = on_slow_disk(&soak.home, &[]);
    // The threads are not scoped, so that a failure here ends the test while they wait for a daemon.
    let own = soak.clone();
    let callers = std::thread::spawn(move || own.call(setting("SOAK_POSTS", 1000), &mut calls));
    let own = soak.clone();
    let watcher = std::thread::spawn(move || {
        while !callers.is_finished() {
            assert!(own.is_answered(), "a connection has waited for {TIME_TO_CONNECT:?}");
            sleep(Duration::from_millis(250));
        }
        callers.join().unwrap();
    });
    while !watcher.is_finished() {
        soak.run_one_daemon(&slow_disk, &mut troubles);
    }
    watcher.join().unwrap();
}
