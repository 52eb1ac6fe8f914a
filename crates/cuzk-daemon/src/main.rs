//! The cuzk proving daemon.

mod config;
mod derive;
mod doctor;
mod logging;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use cuzk_filecoin::cli::{ProverFlags, Shell, completions};
use cuzk_filecoin::{CircuitId, Config, Service};
use cuzk_rpc::internal::InheritedSocket;
use cuzk_rpc::{Address, FleetConfig, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use config::ConfigFile;

/// The stock gadgets make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Where Curio's own daemon has its configuration.
const USUAL_CONFIG: &str = "/data/zk/cuzk.toml";

/// Proves Filecoin's PoRep, SnapDeals, WindowPoSt and WinningPoSt for Curio, over gRPC.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// A TOML file with the settings; flags override it [default: /data/zk/cuzk.toml, if it exists]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// host:port or unix:///path [default: 127.0.0.1:9820]
    #[arg(short, long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Serve /metrics, /healthz, /readyz, /status and a status page at this address
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Serve as the front of a fleet on this NATS server, or with `worker`, work for it
    #[arg(long, global = true, value_name = "URL")]
    nats: Option<String>,
    /// error, warn, info, debug or trace; RUST_LOG adds to it [default: info]
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<logging::Level>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    prover: ProverFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Checks the driver, NVRTC, the cards, the memory and the keys, and says what to fix
    Doctor,
    /// Derives keys once, into a form that proves faster; after an interruption it goes on where it was
    Derive {
        /// Such as porep-32g [default: the PoRep and SnapDeals circuits whose keys are there]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
    },
    /// Proves partitions for the fleet that --nats names
    Worker,
    /// Prints a script that completes the commands and flags in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Compiles the kernels into the state directory; it needs NVRTC but no card
    Kernels {
        /// The card's architecture, such as sm_90
        #[arg(long, value_name = "sm_NN")]
        arch: String,
    },
}

fn main() {
    match run(Cli::parse()).and_then(|()| Ok(stdout().flush()?)) {
        Ok(()) => exit(0),
        Err(error) => {
            logging::finish();
            eprintln!("error: {error:#}");
            exit(1)
        }
    }
}

/// Ends the process without its exit handlers. CUDA's would shut the driver down under threads that still use it.
fn exit(code: i32) -> ! {
    logging::finish();
    // SAFETY: the call takes no pointer, and no code of the process runs after it.
    unsafe { libc::_exit(code) }
}

fn run(cli: Cli) -> Result<()> {
    // This changes the environment, so it comes before any other thread.
    let inherited = inherited_socket()?;
    let path = cli.config.as_deref().or(Some(Path::new(USUAL_CONFIG)).filter(|path| path.exists()));
    let file = path.map(ConfigFile::read).transpose()?.unwrap_or_default();
    let (level, format) = file.logging();
    let dropped_lines = logging::start(cli.log_level.or(level), format);
    let variable = std::env::var_os("CUZK_GPU_THREADS").map(|_| "CUZK_GPU_THREADS".into());
    for key in file.unneeded_keys().into_iter().chain(variable) {
        tracing::warn!("{key} is no longer needed, and is ignored");
    }
    let mut config = cli.prover.apply(file.service());
    config.progress = logging::progress();
    if config.allow_dev_keys {
        tracing::warn!(
            "keys are not checked against Filecoin's; the chain refuses proofs made with other keys"
        );
    }

    let (mut server, fleet) = (file.server(&config.state_dir)?, file.fleet(cli.nats)?);
    server.listen = cli.listen.unwrap_or(server.listen);
    server.http = cli.http.or(server.http);

    match cli.command {
        Some(Command::Doctor) => doctor::run(&config, &server.preload),
        Some(Command::Derive { circuits }) => derive::run(&config, &circuits),
        Some(Command::Completions { shell }) => {
            Ok(write!(stdout(), "{}", completions::<Cli>(shell))?)
        }
        Some(Command::Kernels { arch }) => {
            println!("{}", cuzk_gpu::compile_kernels(&arch, &config.kernel_dir())?.display());
            Ok(())
        }
        Some(Command::Worker) => {
            let fleet = fleet.context("a worker needs --nats URL, or fleet.url")?;
            let service = start_service(config)?;
            service.preload(&server.preload).context("cannot preload")?;
            block_on(async { Ok(cuzk_rpc::run_worker(service, fleet, first_signal()?).await?) })
        }
        None => block_on(async {
            raise_descriptor_limit();
            let mut server = Server::bind_or_inherit(server, inherited).await?;
            server.count_dropped_log_lines(move || dropped_lines.dropped_lines() as u64);
            serve(server, config, fleet).await
        }),
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A thread may be stuck in a hung driver, or be loading a key that nobody waits for.
    runtime.shutdown_background();
    outcome
}

/// The socket that systemd, or another supervisor, has passed as `sd_listen_fds` describes.
fn inherited_socket() -> Result<Option<InheritedSocket>> {
    let mut passed = listenfd::ListenFd::from_env();
    ensure!(passed.len() <= 1, "{} sockets were passed, and the daemon takes one", passed.len());
    match passed.take_tcp_listener(0) {
        Ok(socket) => Ok(socket.map(InheritedSocket::Tcp)),
        Err(_) => {
            let socket = passed.take_unix_listener(0);
            Ok(socket
                .context("what was passed is not a TCP or Unix stream socket")?
                .map(InheritedSocket::Unix))
        }
    }
}

/// The usual soft limit of 1,024 is for programs that call `select`. Without the raise, fewer clients can connect.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

fn start_service(config: Config) -> Result<Service, cuzk_filecoin::Error> {
    let service = Service::start(config)?;
    let cards = service.status().cards.into_iter().map(|card| card.info.name);
    tracing::info!(
        "proving on {}",
        cards.reduce(|a, b| format!("{a}, {b}")).unwrap_or("the CPU".into())
    );
    Ok(service)
}

async fn serve(server: Server, config: Config, fleet: Option<FleetConfig>) -> Result<()> {
    let shutdown = first_signal()?;
    if let Some(address) = server.http_address() {
        tracing::info!("serving HTTP on {address}");
    }
    tracing::info!("listening on {}", server.address());
    Ok(match fleet {
        Some(fleet) => server.run_front(config, fleet, shutdown).await,
        None => server.run_starting(|| start_service(config), shutdown).await,
    }?)
}

/// Is ready at the first SIGTERM or SIGINT. A second ends the process at once.
fn first_signal() -> Result<impl Future<Output = ()> + use<>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        let mut next =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        sender.send(()).ok();
        next().await;
        tracing::warn!("stopping at once");
        exit(1);
    });
    Ok(async { drop(receiver.await) })
}
