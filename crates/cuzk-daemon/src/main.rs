//! The cuzk proving daemon.

mod config;
mod derive;
mod doctor;
mod fetch;
mod logging;
mod signals;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use cuzk_filecoin::cli::{ProverFlags, Shell, completions};
use cuzk_filecoin::fixtures::{check_stock_settings, configure_stock_crates};
use cuzk_filecoin::internal::Proving;
use cuzk_filecoin::{CircuitId, Config, Service};
use cuzk_gpu::internal::{CudaVersion, compile_kernels_for};
use cuzk_rpc::internal::{InheritedSocket, preload, run_preloading_worker};
use cuzk_rpc::{Address, FleetConfig, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use config::ConfigFile;
use signals::BlockedSignals;

/// The stock gadgets make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Where the package has its configuration, and where Curio's own daemon has.
const USUAL_CONFIGS: [&str; 2] = ["/etc/cuzk/cuzk.toml", "/data/zk/cuzk.toml"];

/// Proves Filecoin's PoRep, SnapDeals, WindowPoSt and WinningPoSt for Curio, over gRPC.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// A TOML file with the settings; flags override it [default: /etc/cuzk/cuzk.toml, then /data/zk/cuzk.toml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// host:port or unix:///path [default: 127.0.0.1:9820]
    #[arg(short, long, global = true, value_name = "ADDR")]
    listen: Option<Address>,
    /// Serve /metrics, /healthz, /readyz, /status and a status page at this address
    #[arg(long, global = true, value_name = "ADDR")]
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
    Doctor(doctor::Arguments),
    /// Downloads and checks Filecoin's keys; after an interruption it goes on where it was
    Fetch(fetch::Arguments),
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
        /// The major version of CUDA that the card's driver has, such as 12 [default: this host's, or any]
        #[arg(long, value_name = "N")]
        cuda: Option<i32>,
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
    let serves = matches!(cli.command, None | Some(Command::Worker));
    let stop = serves.then(|| BlockedSignals::block().first_stop(|| exit(1))).transpose()?;
    let shutdown = async {
        if let Some(stop) = stop {
            stop.await;
        }
    };
    let path = cli.config.as_deref().or(usual_config());
    let file = path.map(ConfigFile::read).transpose()?.unwrap_or_default();
    let (level, format) = file.logging();
    let dropped_lines = logging::start(cli.log_level.or(level), format);
    let mut config = cli.prover.apply(file.service());
    config.progress = logging::progress();
    let warnings = file.warnings(&config);
    if serves {
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    let (mut server, fleet) = (file.server(&config.state_dir)?, file.fleet(cli.nats)?);
    server.listen = cli.listen.unwrap_or(server.listen);
    server.http = cli.http.or(server.http);

    match cli.command {
        Some(Command::Doctor(arguments)) => {
            if arguments.prove {
                // SAFETY: the only other thread is the log's, which does not read the environment.
                unsafe { configure_stock_crates(&config.params_dir, &config.state_dir) };
                check_stock_settings()?;
            }
            doctor::run(doctor::Settings { config, server, fleet, warnings }, &arguments)
        }
        Some(Command::Fetch(arguments)) => block_on(fetch::run(&config, &arguments)),
        Some(Command::Derive { circuits }) => derive::run(&config, &circuits),
        Some(Command::Completions { shell }) => {
            Ok(write!(stdout(), "{}", completions::<Cli>(shell))?)
        }
        Some(Command::Kernels { arch, cuda }) => {
            let dir = config.kernel_dir();
            let file = match cuda {
                Some(major) => {
                    compile_kernels_for(&arch, Some(CudaVersion { major, minor: 0 }), &dir)
                }
                None => cuzk_gpu::compile_kernels(&arch, &dir),
            }?;
            Ok(writeln!(stdout(), "{}", file.display())?)
        }
        Some(Command::Worker) => {
            let fleet = fleet.context("a worker needs --nats URL, or fleet.url")?;
            block_on(async {
                let service = start_service(config)?;
                let prepare = move |service: &Service| {
                    preload(service, &server.preload)?;
                    if let Err(error) = service.prepare() {
                        tracing::error!("no key can be used: {error}");
                    }
                    Ok(())
                };
                Ok(run_preloading_worker(service, prepare, fleet, shutdown).await?)
            })
        }
        None => block_on(async {
            raise_descriptor_limit();
            let mut server = Server::bind_or_inherit(server, inherited).await?;
            server.count_dropped_log_lines(move || dropped_lines.dropped_lines() as u64);
            serve(server, config, fleet, shutdown).await
        }),
    }
}

/// A file that cannot be looked at counts as there, so that reading it names the cause.
fn usual_config() -> Option<&'static Path> {
    let [packaged, curios] = USUAL_CONFIGS.map(Path::new);
    match packaged.try_exists() {
        Ok(true) | Err(_) => Some(packaged),
        Ok(false) => curios.exists().then_some(curios),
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

async fn serve(
    server: Server,
    config: Config,
    fleet: Option<FleetConfig>,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    if let Some(address) = server.http_address() {
        tracing::info!("serving HTTP on {address}");
    }
    tracing::info!("listening on {}", server.address());
    Ok(match fleet {
        Some(fleet) => server.run_front(config, fleet, shutdown).await,
        None => server.run_starting(|| start_service(config), shutdown).await,
    }?)
}
