//! Times cuzk beside its peers, on the same inputs and key in one process. Every result is checked.
//!
//! Each peer has its own binary, since sppark's kernels and supraseal-c2's copy of them cannot be linked
//! together.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use blstrs::Scalar;
use clap::{Args, Parser};
use cuzk_filecoin::cli::ProverFlags;
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::Statement;
use cuzk_filecoin::{CircuitId, Config};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about, long_about = None)]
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

unsafe extern "C" {
    fn cudaHostRegister(start: *mut Scalar, bytes: usize, flags: u32) -> i32;
}

/// Zeros that stay pinned until the process ends. cuzk's pool pins in pieces, and the driver refuses a peer's
/// copy that spans two.
pub fn pinned(len: usize) -> Result<&'static mut [Scalar]> {
    let values = vec![Scalar::from(0); len].leak();
    // SAFETY: the memory is never freed.
    let status = unsafe { cudaHostRegister(values.as_mut_ptr(), size_of_val(values), 0) };
    ensure!(status == 0, "cannot pin memory: CUDA error {status}");
    Ok(values)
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
