//! The cuzk proving daemon.

mod client_tls;
mod config;
mod control;
mod derive;
mod disk;
mod doctor;
mod fetch;
mod logging;
mod preloads;
mod reload;
mod running;
mod serve;
mod settings;
mod setup;
mod signals;
mod stacks;
mod supervisor;
mod units;
mod user;

use std::io::{Write, stdout};

use anyhow::Result;
use clap::{Parser, Subcommand};
use cuzk_filecoin::cli::{Shell, completions};
use cuzk_filecoin::fixtures::{check_stock_settings, configure_stock_crates};
use cuzk_filecoin::{CircuitId, Config};
use cuzk_gpu::internal::{CudaVersion, compile_kernels_for};
use cuzk_rpc::internal::Stage;

use serve::Process;
use settings::{BUILD, Flags, Settings};
use signals::exit;
use supervisor::StatusLine;

/// The stock gadgets make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Proves Filecoin's PoRep, SnapDeals, WindowPoSt and WinningPoSt for Curio, lotus-miner and Damocles.
#[derive(Parser)]
#[command(version = BUILD)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Makes this host ready: checks the disk, fetches and derives the keys, and proves with them
    Setup(setup::Arguments),
    /// Checks the driver, NVRTC, the cards, the memory and the keys, and says what to fix
    Doctor(doctor::Arguments),
    /// Checks the configuration file and its certificates, as a reload would, and changes nothing
    Check,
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
    #[command(flatten)]
    Control(control::Command),
    /// Works for the lotus-miner in MINER_API_INFO, with a daemon's proofs
    LotusWorker(stacks::LotusArguments),
    /// Serves a stage of Damocles on standard input and output, with a daemon's proofs
    Damocles(stacks::DamoclesArguments),
    /// Prints a script that completes the commands and flags in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// The steps of the package's systemd units
    #[command(hide = true, subcommand)]
    Unit(units::Step),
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
            StatusLine::default().show(Stage::Starting, &format!("error: {error:#}"));
            exit(1)
        }
    }
}

fn run(Cli { command, flags }: Cli) -> Result<()> {
    match command {
        None => {
            // This changes the environment, so it comes before any other thread.
            let inherited = supervisor::inherited_socket()?;
            block_on(serve::daemon(Process::begin(flags)?, inherited))
        }
        Some(Command::Worker) => block_on(serve::worker(Process::begin(flags)?)),
        Some(Command::Setup(arguments)) => {
            let settings = begin(&flags)?;
            setup::leave_root(&settings.config, &arguments)?;
            prepare_stock_verifier(&settings.config)?;
            setup::run(settings, &arguments)
        }
        Some(Command::Doctor(arguments)) => {
            let settings = begin_as_owner(&flags)?;
            if arguments.prove {
                prepare_stock_verifier(&settings.config)?;
            }
            doctor::run(settings, &arguments)
        }
        Some(Command::Control(command)) => {
            block_on(control::run(command, || Ok(Settings::read(&flags)?.server.listen)))
        }
        Some(Command::Check) => begin_as_owner(&flags)?.check().map(drop),
        Some(Command::Fetch(arguments)) => {
            let config = begin(&flags)?.config;
            fetch::leave_root_if_possible(&config)?;
            fetch::run(&config, &arguments.files()?)
        }
        Some(Command::Derive { circuits }) => {
            let config = begin(&flags)?.config;
            derive::leave_root(&config)?;
            derive::run(&config, &circuits)
        }
        Some(Command::Unit(step)) => units::run(step, &flags),
        Some(Command::LotusWorker(arguments)) => block_on(stacks::lotus_worker(flags, arguments)?),
        Some(Command::Damocles(arguments)) => block_on(stacks::damocles(flags, arguments)),
        Some(Command::Completions { shell }) => {
            Ok(write!(stdout(), "{}", completions::<Cli>(shell))?)
        }
        Some(Command::Kernels { arch, cuda }) => {
            let dir = begin_as_owner(&flags)?.config.kernel_dir();
            let file = match cuda {
                Some(major) => {
                    compile_kernels_for(&arch, Some(CudaVersion { major, minor: 0 }), &dir)
                }
                None => cuzk_gpu::compile_kernels(&arch, &dir),
            }?;
            Ok(writeln!(stdout(), "{}", file.display())?)
        }
    }
}

/// Reads the settings and starts the log, for a command that ends by itself.
fn begin(flags: &Flags) -> Result<Settings> {
    let settings = Settings::read(flags)?;
    signals::end_on_stop()?;
    settings.start_log();
    Ok(settings)
}

/// Reads the settings and starts the log. Run by root, the command starts again as the owner of `state_dir`.
fn begin_as_owner(flags: &Flags) -> Result<Settings> {
    let settings = begin(flags)?;
    user::become_owner_of(&settings.config.state_dir)?;
    Ok(settings)
}

/// This has to come before the command's own work.
fn prepare_stock_verifier(config: &Config) -> Result<()> {
    // SAFETY: the other threads write the log and wait for signals, and do not read the environment.
    unsafe { configure_stock_crates(&config.params_dir, &config.state_dir) };
    Ok(check_stock_settings()?)
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A thread may be stuck in a hung driver, or be loading a key that nobody waits for.
    runtime.shutdown_background();
    outcome
}
