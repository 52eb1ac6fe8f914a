//! Restarts, slow uploads, stalled disks and faulty cards all at once, under callers that retry as Curio does.
//!
//! `SOAK_POSTS` says how many PoSts are proved, and `SOAK_SEED` picks the calls and the troubles.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::proto::ProveRequest;
use cuzk_rpc::{Address, Client};
use parking_lot::Mutex;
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
    /// How many PoSts are to be proved, and how many calls have been made for them.
    posts: u64,
    begun: AtomicU64,
    is_over: AtomicBool,
    /// A proof takes an emulated card as long as 15 take the CPU, so calls are fewer meanwhile.
    is_emulated: AtomicBool,
    /// How often each kind of call and of trouble has come up.
    tally: Mutex<BTreeMap<&'static str, usize>>,
}

impl Soak {
    fn new() -> Self {
        let (socket, runtime) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Runtime::new().unwrap());
        let address = socket.local_addr().unwrap().to_string().parse().unwrap();
        let client = runtime.block_on(cuzk_rpc::connect(&address)).unwrap();
        let slow_address = slow_relay(&address, Arc::new(true.into()));
        let (posts, begun, tally) = (setting("SOAK_POSTS", 1000), 0.into(), Mutex::default());
        Self {
            // On a busy host, one emulated kernel can take a minute.
            home: Home::new("gpus.hang_timeout = '2m'"),
            socket,
            slow_address,
            runtime,
            client,
            posts,
            begun,
            is_over: false.into(),
            is_emulated: false.into(),
            tally,
        }
    }

    /// Whether `what` comes up, as it does once in so many `times`.
    fn draw(&self, what: &'static str, times: u32, rng: &mut ChaCha8Rng) -> bool {
        let comes_up = rng.gen_ratio(1, times);
        *self.tally.lock().entry(what).or_default() += usize::from(comes_up);
        comes_up
    }

    fn random_post(&self, rng: &mut ChaCha8Rng) -> Request {
        let circuit = if self.draw("WinningPoSts", 40, rng) { "winning-2k" } else { "wpost-2k" };
        let fixture = Fixture { seed: rng.r#gen(), sealed: false, ..keyed(circuit, "cpu") };
        let mut request = fixture.request().unwrap();
        if self.draw("slow uploads of PoSts", 10, rng) {
            // A PoSt does not read this field, but it travels.
            request.comm_d_new = vec![7; 192 << 10];
        }
        request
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

    /// Proves the PoSts, a few at a time as at a deadline, and some beside a sealing job.
    fn call(&self, rng: &mut ChaCha8Rng) {
        while let left @ 1.. = self.posts - self.begun.load(SeqCst) {
            let most = if self.is_emulated.load(SeqCst) { 2 } else { 4 };
            let together = rng.gen_range(1..=4).min(most).min(left);
            let posts = Vec::from_iter((0..together).map(|_| self.random_post(rng)));
            let mut sealing = self.draw("sealing jobs", 6, rng).then(|| small(rng.r#gen()));
            let begun = self.begun.fetch_add(together, SeqCst) + together;
            std::thread::scope(|scope| {
                for post in &posts {
                    scope.spawn(|| assert_eq!(self.lost_attempts(post), 0, "{:?}", post.kind));
                }
                if let Some(sealing) = &mut sealing {
                    sealing.priority = Priority::Normal;
                    // Each restart may cost this an attempt.
                    self.lost_attempts(sealing);
                }
            });
            println!("{begun} of {} PoSts are proved", self.posts);
            pause(rng, if self.is_emulated.load(SeqCst) { 5000 } else { 600 });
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

    /// A daemon on two emulated cards, of which one has this `fault`.
    fn faulty_daemon(&self, fault: &'static str, rng: &mut ChaCha8Rng) -> Command {
        *self.tally.lock().entry(fault).or_default() += 1;
        let mut command = self.home.command_on(&self.socket, &["--allow-dev-keys"]);
        println!("the next daemon's card 0 has the fault {fault}");
        if fault == "zeros" {
            add_environment(&mut command, &with_fault(&self.home, fault, &[]));
        } else {
            command.env("EMULATED_CARDS", "2").env(format!("EMULATED_{fault}"), "0");
            command.env("EMULATED_FAULT_AFTER", rng.gen_range(30..60).to_string());
        }
        command
    }

    /// Starts the daemon with this `number`, troubles it, and stops it. Emulated cards are slow, so most daemons prove on
    /// the CPU. Their lives are counted in calls, so that a slower host meets the same troubles.
    fn run_one_daemon(&self, number: usize, slow_disk: &Command, rng: &mut ChaCha8Rng) {
        self.is_emulated.store(number % 10 == 3, SeqCst);
        let (mut command, calls) = if self.is_emulated.load(SeqCst) {
            (self.faulty_daemon(["POISONED", "HUNG", "zeros"][number % 3], rng), 1)
        } else {
            (self.home.command_on(&self.socket, ON_CPU), rng.gen_range(0..20))
        };
        add_environment(&mut command, slow_disk);
        let is_stalled = self.draw("stalled disks", 3, rng);
        delay_reads(&self.home, if is_stalled { FOR_EVER } else { Duration::ZERO });
        let last_call = self.posts.min(self.begun.load(SeqCst) + calls);
        let mut daemon = self.home.run(&mut command);
        if self.draw("endless uploads", 3, rng) {
            self.start_endless_upload();
        }
        // Half of the stalls last into the daemon's stop.
        if !is_stalled || rng.r#gen() {
            pause(rng, 3000);
            delay_reads(&self.home, Duration::ZERO);
            while self.begun.load(SeqCst) < last_call && !self.is_over.load(SeqCst) {
                sleep(Duration::from_millis(20));
            }
        }
        pause(rng, 3000);
        self.draw("restarts", 1, rng);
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

#[test]
#[ignore = "needs cuda/emulator/run, and 40 minutes of CPU time"]
fn long_no_post_is_lost_to_restarts_slow_uploads_stalled_disks_and_faulty_cards() {
    let mut troubles = ChaCha8Rng::seed_from_u64(setting("SOAK_SEED", 1));
    let mut calls = ChaCha8Rng::seed_from_u64(troubles.r#gen());
    let soak = Arc::new(Soak::new());
    let slow_disk = on_slow_disk(&soak.home, &[]);
    // The threads are not scoped, so that a failure here ends the test while they wait for a daemon.
    let own = soak.clone();
    let callers = std::thread::spawn(move || own.call(&mut calls));
    let own = soak.clone();
    let watcher = std::thread::spawn(move || {
        while !callers.is_finished() && own.is_answered() {
            sleep(Duration::from_millis(250));
        }
        own.is_over.store(true, SeqCst);
        assert!(callers.is_finished(), "a connection has waited for {TIME_TO_CONNECT:?}");
        callers.join().unwrap();
    });
    for number in (0..).take_while(|_| !watcher.is_finished()) {
        soak.run_one_daemon(number, &slow_disk, &mut troubles);
    }
    watcher.join().unwrap();
    println!("{:#?}", soak.tally.lock());
}
