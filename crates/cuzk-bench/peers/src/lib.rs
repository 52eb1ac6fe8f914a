//! Times cuzk beside its peers, on the same inputs and key in one process. Every result is checked.
//!
//! Each peer has its own binary, since sppark's kernels and supraseal-c2's copy of them cannot be linked
//! together.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, Parser};
use cuzk_filecoin::cli::ProverFlags;
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::Statement;
use cuzk_filecoin::{CircuitId, Config};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Cli<Own: Args> {
    #[command(flatten)]
    own: Own,
    /// Timed runs of each contender
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    #[command(flatten)]
    prover: ProverFlags,
}

/// A binary's own arguments, the prover's configuration, and the number of timed runs.
pub fn arguments<Own: Args>() -> (Own, Config, usize) {
    let cli = Cli::<Own>::parse();
    (cli.own, cli.prover.apply(Config::default()), cli.runs.get())
}

/// A checked request for `circuit`, the same every time.
pub fn statement(circuit: CircuitId) -> Result<Statement> {
    Ok(Statement::new(&Fixture { sealed: false, ..Fixture::new(circuit, 0) }.request()?)?)
}

/// The result of `work`, and its wall time.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

/// Prints each side's median and range, and the ratio of the medians.
pub fn print_row(step: &str, peer: &str, mut theirs: Vec<Duration>, mut ours: Vec<Duration>) {
    let [(theirs, their_text), (ours, our_text)] = [&mut theirs, &mut ours].map(|times| {
        times.sort();
        let [min, median, max] = [0, times.len() / 2, times.len() - 1].map(|index| times[index]);
        (median, format!("{median:.3?} ({min:.3?} to {max:.3?})"))
    });
    println!(
        "{step}: {peer} {their_text}, cuzk {our_text}, ratio {:.3}",
        ours.div_duration_f64(theirs)
    );
}
