//! The CPU twin: the same steps as the card's, in their plainest parallel form.

mod msm;
mod ntt;
mod side;
mod table;

use blstrs::Scalar;
use cuzk_synth::{Bits, Matrix};
use ff::Field;
use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::assembly::Sums;
use crate::domain::reverse;
use crate::prover::Source;
use crate::timings::timed;
use crate::{Error, Key, Progress, Timings};
pub(crate) use msm::msm;
use msm::witness_msm;
pub(crate) use ntt::{Roots, quotient};
pub(crate) use side::SideMsm;
pub(crate) use table::Table;

#[derive(Default)]
pub(crate) struct Cpu {
    /// One proof already uses every core, so a second at once would only double the memory.
    turn: Mutex<()>,
    /// In place of rayon's global ones.
    threads: Option<ThreadPool>,
}

impl Cpu {
    /// If the system refuses the threads, the global ones have to do.
    pub(crate) fn with_own_threads() -> Self {
        Self { turn: Mutex::default(), threads: ThreadPoolBuilder::new().build().ok() }
    }

    pub(crate) fn sums(
        &self,
        key: &Key,
        source: Source<'_>,
        progress: &Progress,
        timings: &mut Timings,
    ) -> Result<Sums, Error> {
        let _turn = timed(&mut timings.lock_wait, || self.turn.lock());
        match &self.threads {
            Some(threads) => threads.install(|| Self::compute(key, source, progress, timings)),
            None => Self::compute(key, source, progress, timings),
        }
    }

    fn compute(
        key: &Key,
        source: Source<'_>,
        progress: &Progress,
        timings: &mut Timings,
    ) -> Result<Sums, Error> {
        let (n, witness) = (key.domain(), source.witness());
        let (mut a, mut b) = (vec![Scalar::ZERO; n], vec![Scalar::ZERO; n]);
        let densities = source.densities();
        timed(&mut timings.matrices, || match source {
            Source::Assigned(assignment) => {
                a[..assignment.shape.rows].copy_from_slice(assignment.a());
                b[..assignment.shape.rows].copy_from_slice(assignment.b());
                Ok(())
            }
            Source::Compiled(circuit, _) => {
                circuit.compiled.evaluate(Matrix::A, witness, &mut a)?;
                circuit.compiled.evaluate(Matrix::B, witness, &mut b)
            }
        })?;

        timed(&mut timings.quotient, || {
            quotient(&mut a, &mut b, &progress.step("quotient", 6));
            b.par_iter_mut().enumerate().for_each(|(i, h)| *h = a[reverse(i, n.ilog2())]);
        });
        let points = key.h.on_host()?;
        let h =
            timed(&mut timings.h_msm, || msm(points, &b[..n - 1], &progress.step("H MSM", n - 1)));
        drop((a, b));

        timed(&mut timings.witness_msms, || {
            let (inputs, aux) = (witness.inputs().len(), witness.aux_len());
            let advance = progress.step("witness MSMs", 4 * aux);
            let in_l = (&Bits::repeat(false, inputs), &Bits::repeat(true, aux));
            let in_a = (&Bits::repeat(true, inputs), &densities.a_aux);
            let in_b = (&densities.b_inputs, &densities.b_aux);
            Ok(Sums {
                h,
                l: witness_msm(key.l.on_host()?, in_l, witness, &advance),
                a: witness_msm(key.a.on_host()?, in_a, witness, &advance),
                b_g1: witness_msm(key.b_g1.on_host()?, in_b, witness, &advance),
                b_g2: witness_msm(key.b_g2.on_host()?, in_b, witness, &advance),
            })
        })
    }
}
