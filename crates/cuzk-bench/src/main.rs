//! Benchmarks, test inputs and development keys for cuzk.

mod args;
mod files;
mod fleet;
mod load;
mod micro;
mod progress;
mod prove;
mod remote;
mod report;
mod source;
mod stress;
mod target;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use cuzk_filecoin::Config;
use cuzk_filecoin::fixtures::configure_stock_crates;

use args::{Cli, Command};
use remote::Remote;
use report::Report;
use target::Target;

/// The stock gadgets make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    match run(&cli).and_then(|report| report.print(cli.json)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: &Cli) -> Result<Report> {
    let mut config = cli.prover.apply(Config::default());
    let is_demo = matches!(cli.command, Command::Demo(_));
    if cli.dev_keys || (is_demo && cli.prover.params.is_none()) {
        config.params_dir = config.state_dir.join("development-keys");
        config.development_seed = Some(args::KEY_SEED);
    }
    config.allow_dev_keys |= is_demo || cli.dev_keys;
    // SAFETY: the process has no other thread yet.
    unsafe { configure_stock_crates(&config.params_dir, &config.state_dir) };

    let filter = tracing_subscriber::EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "cuzk=warn".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .without_time()
        .init();
    let bars = progress::Bars::new();
    config.progress = bars.listener();

    let target = || Target::open(config.clone(), cli.addr.as_ref());
    let daemon = || Remote::connect(&cli.addr.clone().unwrap_or_default());
    match &cli.command {
        Command::Demo(input) => prove::single(&target()?, &bars, input, &Default::default()),
        Command::Gen { input, out } => files::generate(&bars, input, out),
        Command::Keygen { circuit, seed, out } => {
            files::keygen(&config, &bars, circuit.id(), *seed, out)
        }
        Command::Single { input, options } => prove::single(&target()?, &bars, input, options),
        Command::Batch { input, options } => prove::batch(&target()?, &bars, input, options),
        Command::Micro(step) => micro::run(&config, step),
        Command::Stress(options) => stress::run(&target()?, &bars, options),
        Command::Status => remote::status(&daemon()?),
        Command::Metrics => remote::metrics(&daemon()?),
        Command::Preload { circuit } => remote::preload(&daemon()?, *circuit),
    }
}
