//! Benchmarks, test inputs and development keys for cuzk.

mod ab;
mod args;
mod arm;
mod files;
mod fleet;
mod load;
mod micro;
mod outcome;
mod progress;
mod prove;
mod remote;
mod report;
mod source;
mod statistics;
mod stress;
mod switches;
mod target;
mod timeline;
mod usage;
mod waterfall;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cuzk_filecoin::Config;
use cuzk_filecoin::cli::completions;
use cuzk_filecoin::fixtures::{check_stock_settings, configure_stock_crates};

use args::{Cli, Command};
use remote::Remote;
use report::Report;
use switches::Setup;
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
    check_stock_settings()?;

    let filter = match cli.log_level {
        Some(level) => format!("cuzk={level}").into(),
        None => tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or("cuzk=warn".into()),
    };
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .without_time()
        .init();
    let bars = progress::Bars::new();
    config.progress = bars.listener();

    let setup = Setup { config, is_stock: false }.with(&cli.set)?;
    let config = &setup.config;
    let proves_here = is_demo
        || matches!(
            cli.command,
            Command::Single { .. } | Command::Batch { .. } | Command::Stress(_)
        );
    ensure!(
        cli.timeline.is_none() || proves_here,
        "--timeline is for demo, single, batch and stress"
    );

    let on_target = |command: &dyn Fn(&Target) -> Result<Report>| {
        let target = Target::open(setup.clone(), cli.addr.as_ref())?;
        let Some(path) = &cli.timeline else { return command(&target) };
        let service = target.service().context("the stock prover has no timeline")?;
        // An empty one first, so that a bad path does not cost a whole run.
        timeline::write(service, path)?;
        let report = command(&target)?;
        timeline::write(service, path).map(|()| report)
    };
    let daemon = || Remote::connect(&cli.addr.clone().unwrap_or_default());
    match &cli.command {
        Command::Demo(input) => {
            on_target(&|target| prove::single(target, &bars, input, &Default::default()))
        }
        Command::Gen { input, out } => files::generate(&bars, input, out),
        Command::Keygen { circuit, seed, out, derived } => {
            files::keygen(config, &bars, circuit.id(), *seed, out, *derived)
        }
        Command::Single { input, options } => {
            on_target(&|target| prove::single(target, &bars, input, options))
        }
        Command::Batch { input, options } => {
            on_target(&|target| prove::batch(target, &bars, input, options))
        }
        Command::Ab { input, options } => {
            ensure!(cli.addr.is_none(), "ab proves in processes of its own, and takes no --addr");
            ab::run(setup.clone(), &bars, input, options)
        }
        Command::Micro(step) => micro::run(config, step),
        Command::Stress(options) => on_target(&|target| stress::run(target, &bars, options)),
        Command::Completions { shell } => {
            Ok(Report::verbatim("script", &completions::<Cli>(*shell)))
        }
        Command::Status => remote::status(&daemon()?),
        Command::Metrics => remote::metrics(&daemon()?),
        Command::Preload { circuit, circuit_id } => {
            remote::preload(&daemon()?, circuit.or(*circuit_id).context("no circuit is named")?)
        }
    }
}
