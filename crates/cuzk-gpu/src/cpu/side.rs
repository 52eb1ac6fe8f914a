//! B's MSM in G2 on the CPU, while a card computes the rest.

use std::io;
use std::time::Duration;

use blstrs::G2Projective;
use group::Group;
use parking_lot::RwLock;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::witness_msm;
use crate::assembly::Sums;
use crate::prover::Source;
use crate::timings::timed;
use crate::tuning::Tuning;
use crate::{Error, Key, Timings};

pub(crate) struct SideMsm {
    threads: ThreadPool,
    /// Held for writing while an MSM runs.
    turn: RwLock<()>,
    throttles: bool,
}

impl SideMsm {
    pub(crate) fn new(tuning: &Tuning) -> Result<Self, Error> {
        let threads = ThreadPoolBuilder::new()
            .num_threads(tuning.gpu_threads)
            .thread_name(|_| "cuzk-b-g2".into());
        let threads = threads.build().map_err(|error| Error::Thread(io::Error::other(error)))?;
        Ok(Self { threads, turn: RwLock::default(), throttles: tuning.throttle_synthesis })
    }

    /// See [`Prover::throttle`](crate::Prover::throttle).
    pub(crate) fn throttle(&self) {
        if self.throttles {
            drop(self.turn.read());
        }
    }

    /// Completes the sums that `rest` computes meanwhile.
    pub(crate) fn beside(
        &self,
        key: &Key,
        sources: &[Source<'_>],
        timings: &mut [Timings],
        rest: impl FnOnce(&mut [Timings]) -> Result<Vec<Sums>, Error>,
    ) -> Result<Vec<Sums>, Error> {
        let points = match key.b_g2_on_host.get() {
            Some(points) => points,
            None => key.b_g2.to_vec().map(|points| key.b_g2_on_host.get_or_init(|| points))?,
        };
        let mut own = vec![(G2Projective::identity(), Duration::ZERO); sources.len()];
        // A thread of its own holds the turn, since one of the pool's could steal another caller's MSM.
        let mut sums = std::thread::scope(|scope| {
            let compute = || {
                let _turn = self.turn.write();
                for (source, (sum, time)) in sources.iter().zip(&mut own) {
                    let used = (&source.densities().b_inputs, &source.densities().b_aux);
                    *sum = timed(time, || {
                        self.threads
                            .install(|| witness_msm(points, used, source.witness(), &|_| ()))
                    });
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, compute).map_err(Error::Thread)?;
            rest(timings)
        })?;
        for ((sums, timings), (sum, time)) in sums.iter_mut().zip(timings).zip(own) {
            (sums.b_g2, timings.b_g2) = (sum, time);
        }
        Ok(sums)
    }
}
