//! Times cuzk beside its peers, on the same inputs and key in one process. Every result is checked.

mod cpu;
mod kernels;
mod partition;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, Subcommand};
use cuzk_filecoin::cli::ProverFlags;
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::Statement;
use cuzk_filecoin::{CircuitId, Config};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Timed runs of each contender
    #[arg(long, global = true, default_value = "3")]
    runs: std::num::NonZeroUsize,
    #[command(flatten)]
    prover: ProverFlags,
}

#[derive(Subcommand)]
enum Command {
    /// The G1 MSM and the NTT, against sppark
    Kernels {
        /// Base-2 logarithms of the sizes
        #[arg(long, value_delimiter = ',', default_value = "24,27")]
        log_sizes: Vec<u32>,
    },
    /// One partition from assignments to proof, against supraseal-c2; the key is in --params
    Partition {
        #[arg(default_value = "porep-32g")]
        circuit: CircuitId,
    },
    /// Making a key and proving on the CPU, against bellperson
    Cpu {
        #[arg(default_value = "porep-2k")]
        circuit: CircuitId,
    },
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let (config, runs) = (cli.prover.apply(Config::default()), cli.runs.get());
    match cli.command {
        Command::Kernels { log_sizes } => kernels::compare(&config, &log_sizes, runs),
        Command::Partition { circuit } => partition::compare(&config, circuit, runs),
        Command::Cpu { circuit } => cpu::compare(config, circuit, runs),
    }
}

fn statement(circuit: CircuitId) -> Result<Statement> {
    Ok(Statement::new(&Fixture { sealed: false, ..Fixture::new(circuit, 0) }.request()?)?)
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

/// Prints each side's median and range, and the ratio of the medians.
fn print_row(step: &str, peer: &str, mut theirs: Vec<Duration>, mut ours: Vec<Duration>) {
    let [(theirs, their_text), (ours, our_text)] = [&mut theirs, &mut ours].map(|times| {
        times.sort();
        let [min, median, max] = [0, times.len() / 2, times.len() - 1].map(|index| times[index]);
        (median, format!("{median:.3?} ({min:.3?} to {max:.3?})"))
    });
    println!("{step}: {peer} {their_text}, cuzk {our_text}, ratio {:.3}", ours.div_duration_f64(theirs));
}
