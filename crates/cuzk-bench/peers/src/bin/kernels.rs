//! Against sppark. Each contender's first run at a size is not counted.

use std::time::Duration;

use anyhow::{Result, ensure};
use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_gpu::{Prover, internal};
use cuzk_peers::{arguments, pinned, print_row};
// Links the host code that the calls below need.
use sppark as _;

// The blstrs types have the layout of blst's, as sppark's do.
unsafe extern "C" {
    fn own_chains(base: bool, words: *mut u32, count: usize, products: u32, time: *mut f64) -> i32;
    fn peer_chains(base: bool, words: *mut u32, count: usize, products: u32, time: *mut f64)
    -> i32;
    fn peer_msm(
        points: *const G1Affine,
        scalars: *const Scalar,
        count: usize,
        runs: usize,
        sums: *mut G1Projective,
        times: *mut f64,
    ) -> i32;
    fn peer_ntt(values: *mut Scalar, log_count: u32, time: *mut f64) -> i32;
}

#[derive(clap::Args)]
struct Own {
    /// Base-2 logarithms of the sizes
    #[arg(long, value_delimiter = ',', default_value = "24,27")]
    log_sizes: Vec<u32>,
}

fn main() -> Result<()> {
    let (Own { log_sizes }, config, runs) = arguments();
    let prover = config.open_prover()?;
    println!("{}", prover.card().map_or("no card", |card| &card.name));
    products("base", 12, 1 + runs)?;
    products("scalar", 8, 1 + runs)?;
    let pinned = pinned(1 << log_sizes.iter().max().unwrap_or(&0))?;
    for log_size in log_sizes {
        let scalars = &mut pinned[..1 << log_size];
        internal::fill_random(scalars);
        msm(&prover, scalars, 1 + runs)?;
        ntt(&prover, scalars, 1 + runs)?;
    }
    Ok(())
}

/// In the field whose elements have `limbs` words. Both multipliers have to reach the same values.
fn products(field: &str, limbs: usize, runs: usize) -> Result<()> {
    const THREADS: usize = 1 << 21;
    const EACH: u32 = 1 << 10;
    // Both moduli have more than 28 bits in their top limb.
    let start = Vec::from_iter((0..2 * THREADS * limbs).map(|_| rand::random::<u32>() >> 4));
    let [theirs, ours] = [peer_chains, own_chains].map(|chains| {
        let (mut words, mut times) = (start.clone(), vec![0.0; runs]);
        for time in &mut times {
            // SAFETY: there are two elements of that field for each thread of whole blocks.
            let status =
                unsafe { chains(limbs == 12, words.as_mut_ptr(), words.len(), EACH, time) };
            ensure!(status == 0, "the products failed, with status {status}");
        }
        Ok((words, Vec::from_iter(times[1..].iter().copied().map(Duration::from_secs_f64))))
    });
    let ((their_ends, theirs), (our_ends, ours)) = (theirs?, ours?);
    ensure!(their_ends == our_ends && our_ends != start, "the multipliers disagree");
    let step = format!("2^{} products, {field} field", THREADS.ilog2() + EACH.ilog2());
    print_row(&step, "sppark", theirs, ours);
    Ok(())
}

fn msm(prover: &Prover, scalars: &[Scalar], runs: usize) -> Result<()> {
    let (points, answer) = (
        internal::msm_points::<G1Affine>(prover, scalars.len())?,
        internal::msm_answer::<G1Affine>(scalars),
    );
    let mut ours = Vec::new();
    for _ in 0..runs {
        let (sum, time) = internal::msm(prover, &points, scalars)?;
        ensure!(sum == answer, "cuzk's MSM is wrong");
        ours.push(time);
    }

    let (points, mut sums, mut times) =
        (points.to_vec()?, vec![answer + answer; runs], vec![0.0; runs]);
    // SAFETY: there is a point for each scalar, and a sum and a time for each run.
    let status = unsafe {
        peer_msm(
            points.as_ptr(),
            scalars.as_ptr(),
            scalars.len(),
            runs,
            sums.as_mut_ptr(),
            times.as_mut_ptr(),
        )
    };
    ensure!(
        status == 0 && sums.iter().all(|sum| *sum == answer),
        "sppark's MSM failed, with status {status}"
    );
    let theirs = times[1..].iter().copied().map(Duration::from_secs_f64).collect();
    print_row(&format!("G1 MSM 2^{}", scalars.len().ilog2()), "sppark", theirs, ours.split_off(1));
    Ok(())
}

fn ntt(prover: &Prover, values: &mut [Scalar], runs: usize) -> Result<()> {
    let (log_count, mut theirs, mut ours) = (values.len().ilog2(), Vec::new(), Vec::new());
    for _ in 0..runs {
        let (position, answer) = internal::ntt_sample(values);
        ours.push(internal::ntt(prover, values)?);
        ensure!(values[position] == answer, "cuzk's NTT is wrong");

        let ((position, answer), mut time) = (internal::ntt_sample(values), 0.0);
        // SAFETY: there are 2^log_count values.
        let status = unsafe { peer_ntt(values.as_mut_ptr(), log_count, &mut time) };
        ensure!(
            status == 0 && values[position] == answer,
            "sppark's NTT failed, with status {status}"
        );
        theirs.push(Duration::from_secs_f64(time));
    }
    print_row(&format!("NTT 2^{log_count}"), "sppark", theirs.split_off(1), ours.split_off(1));
    Ok(())
}
