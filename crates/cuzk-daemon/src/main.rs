//! The cuzk proving daemon.

mod config;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use cuzk_filecoin::cli::ProverFlags;
use cuzk_filecoin::{CircuitId, Config, Service};
use cuzk_rpc::{Address, Listener};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use config::ConfigFile;

/// The stock gadgets make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Proves Filecoin's PoRep, SnapDeals, WindowPoSt and WinningPoSt for Curio, over gRPC.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// A TOML file with the settings; flags override it
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// host:port or unix:///path [default: 127.0.0.1:9820]
    #[arg(short, long, value_name = "ADDR")]
    listen: Option<Address>,
    /// error, warn, info, debug or trace; RUST_LOG adds to it [default: info]
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    prover: ProverFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Compiles the kernels into the state directory; it needs NVRTC but no card
    Kernels {
        /// The card's architecture, such as sm_90
        #[arg(long, value_name = "sm_NN")]
        arch: String,
    },
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let file = cli.config.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default();
    start_logging(cli.log_level.or(file.logging.level).unwrap_or(LevelFilter::INFO));
    let config = cli.prover.apply(file.apply(Config::default()));
    match cli.command {
        Some(Command::Kernels { arch }) => {
            println!("{}", cuzk_gpu::compile_kernels(&arch, &config.kernel_dir())?.display());
            Ok(())
        }
        None => {
            let address = cli.listen.or(file.daemon.listen).unwrap_or_default();
            tokio::runtime::Runtime::new()?.block_on(serve(&address, config, &file.srs.preload))
        }
    }
}

fn start_logging(level: LevelFilter) {
    // The Filecoin crates log every step at the info level.
    let ours = format!("{},cuzk={level}", level.min(LevelFilter::WARN));
    let filter = EnvFilter::new(
        [ours, std::env::var("RUST_LOG").unwrap_or_default()].join(",").trim_end_matches(','),
    );
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .init();
}

async fn serve(address: &Address, config: Config, preload: &[CircuitId]) -> Result<()> {
    // An address that is taken should fail the start before a key has loaded for a minute.
    let listener = Listener::bind(address).await?;
    if config.allow_dev_keys {
        tracing::warn!(
            "keys are not checked against Filecoin's; the chain refuses proofs made with other keys"
        );
    }
    let service = Service::start(config)?;
    for &circuit in preload {
        service.preload(circuit).with_context(|| format!("cannot preload {circuit}"))?;
    }

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping once the proofs under way are done");
    };
    let device = service.status().card.map_or("the CPU".into(), |card| card.name);
    tracing::info!("proving on {device}, and listening on {}", listener.address());
    Ok(cuzk_rpc::serve(listener, Arc::new(service), shutdown).await?)
}
