use blstrs::Scalar;
use cuzk_synth::{Bits, Witness};
use rayon::prelude::*;

use crate::math::curve::Curve;

/// Longer runs would save blst few additions, and their buckets would leave the caches.
const LONGEST_RUN: usize = 1 << 19;
/// Points of a witness MSM that are gathered before they are summed.
const BATCH: usize = 1 << 21;

/// The length of the runs into which `len` items are cut, so that all threads get equally many.
fn run_length(len: usize) -> usize {
    let runs = len.div_ceil(LONGEST_RUN).next_multiple_of(rayon::current_num_threads());
    len.div_ceil(runs.max(1)).max(1)
}

pub(crate) fn msm<G: Curve>(
    points: &[G],
    scalars: &[Scalar],
    advance: &(dyn Fn(usize) + Sync),
) -> G::Curve {
    let run = run_length(scalars.len());
    let runs = points.par_chunks(run).zip(scalars.par_chunks(run));
    runs.map(|(points, scalars)| {
        let sum = G::pippenger(points, scalars);
        advance(scalars.len());
        sum
    })
    .sum()
}

/// The MSM of a query that has a point for each input and aux variable that is used. Zeros are skipped,
/// ones are summed, and only the rest go through Pippenger's method.
pub(super) fn witness_msm<G: Curve>(
    points: &[G],
    used_inputs: &Bits,
    used_aux: &Bits,
    witness: &Witness,
    advance: &(dyn Fn(usize) + Sync),
) -> G::Curve {
    let mut points = points.iter();
    let inputs = witness.inputs().iter().enumerate().filter(|(index, _)| used_inputs.get(*index));
    let (scalars, bases): (Vec<Scalar>, Vec<G>) =
        inputs.map(|(_, value)| value).zip(&mut points).unzip();
    let mut sum = msm(&bases, &scalars, &|_| ());

    let mut elements = witness.elements().iter();
    for first in (0..witness.aux_len()).step_by(BATCH) {
        let batch = first..witness.aux_len().min(first + BATCH);
        let (mut ones, mut bases, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
        for index in batch.clone() {
            let point = used_aux.get(index).then(|| points.next()).flatten();
            let element = witness.wide().get(index).then(|| elements.next()).flatten();
            match (point, element) {
                (Some(point), Some(element)) => {
                    bases.push(*point);
                    scalars.push(*element);
                }
                (Some(point), None) if witness.ones().get(index) => ones.push(*point),
                _ => {}
            }
        }
        sum += ones.par_chunks(run_length(ones.len())).map(G::sum).sum::<G::Curve>();
        sum += msm(&bases, &scalars, &|_| ());
        advance(batch.len());
    }
    sum
}
