//! `micro`: single steps. Each run's result is checked before its time counts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_filecoin::internal::{Statement, compiled_circuit};
use cuzk_filecoin::{CircuitId, Config};
use cuzk_gpu::Prover;
use cuzk_gpu::internal::{self, Curve};
use cuzk_synth::Witness;

use crate::args::{Input, Micro, Sizes};
use crate::report::{Report, device_name};

pub(crate) fn run(config: &Config, step: &Micro) -> Result<Report> {
    match step {
        Micro::Msm(sizes) => at_each_size(config, sizes, "msm", msm::<G1Affine>),
        Micro::MsmG2(sizes) => at_each_size(config, sizes, "msm-g2", msm::<G2Affine>),
        Micro::MsmSkewed(sizes) => {
            at_each_size(config, sizes, "msm-skewed", |prover, scalars, runs| {
                scalars.fill(scalars[0]);
                msm::<G1Affine>(prover, scalars, runs)
            })
        }
        Micro::MsmDerived(sizes) => {
            at_each_size(config, sizes, "msm-derived", |prover, scalars, runs| {
                scalars.iter_mut().step_by(3).for_each(|scalar| *scalar = Scalar::from(0));
                msm::<G1Affine>(prover, scalars, runs)
            })
        }
        Micro::Ntt(sizes) => at_each_size(config, sizes, "ntt", ntt),
        Micro::Witness(input) => witness(input),
        Micro::Compile(circuit) => compile(config, circuit.id()),
        Micro::Fleet(options) => crate::fleet::run(options),
    }
}

/// `step` times some runs on random scalars.
fn at_each_size(
    config: &Config,
    sizes: &Sizes,
    name: &str,
    step: impl Fn(&Prover, &mut [Scalar], usize) -> Result<Vec<Duration>>,
) -> Result<Report> {
    let (prover, mut report) = (config.open_prover()?, Report::default());
    report.text("device", device_name(prover.card()));
    let mut buffer = prover.pool().take(1 << sizes.log_sizes.iter().max().unwrap_or(&0))?;
    for log_size in &sizes.log_sizes {
        let scalars = &mut buffer[..1 << log_size];
        internal::fill_random(scalars);
        report.times(
            &format!("{name} 2^{log_size}"),
            step(&prover, scalars, 1 + sizes.runs.get())?.split_off(1),
        );
    }
    Ok(report)
}

fn msm<G: Curve>(prover: &Prover, scalars: &mut [Scalar], runs: usize) -> Result<Vec<Duration>> {
    let (points, answer) =
        (internal::msm_points::<G>(prover, scalars.len())?, internal::msm_answer::<G>(scalars));
    let run = |_| {
        let (sum, time) = internal::msm(prover, &points, scalars)?;
        ensure!(sum == answer, "the MSM is wrong");
        Ok(time)
    };
    (0..runs).map(run).collect()
}

fn ntt(prover: &Prover, values: &mut [Scalar], runs: usize) -> Result<Vec<Duration>> {
    let run = |_| {
        let (position, answer) = internal::ntt_sample(values);
        let time = internal::ntt(prover, values)?;
        ensure!(values[position] == answer, "the NTT is wrong");
        Ok(time)
    };
    (0..runs).map(run).collect()
}

fn witness(input: &Input) -> Result<Report> {
    let statement = Statement::new(&input.fixture(input.seed.unwrap_or(0)).request()?)?;
    let (one_thread, mut witness) =
        (rayon::ThreadPoolBuilder::new().num_threads(1).build()?, Witness::new());
    let run = |run| {
        let (partition, start) = (run % statement.partitions(), Instant::now());
        one_thread.install(|| statement.witness(partition, &mut witness));
        let time = start.elapsed();
        ensure!(
            witness.inputs()[1..] == *statement.public_inputs(partition),
            "the witness is wrong"
        );
        Ok(time)
    };
    let (times, mut report) = ((0..3).map(run).collect::<Result<_>>()?, Report::default());
    report
        .text("circuit", statement.circuit())
        .times("one thread", times)
        .bytes("witness", witness.size_in_bytes());
    Ok(report)
}

fn compile(config: &Config, circuit: CircuitId) -> Result<Report> {
    let (prover, no_cache, start) = (config.open_prover()?, tempfile::tempdir()?, Instant::now());
    let (compiled, mut report) = (compiled_circuit(no_cache.path(), circuit)?, Report::default());
    report
        .text("circuit", circuit)
        .text("device", device_name(prover.card()))
        .time("compile", start.elapsed());
    report.text("shape", compiled.shape());
    if prover.card().is_some() {
        report.bytes("on the card", prover.load_circuit(Arc::new(compiled))?.card_bytes());
    }
    Ok(report)
}
