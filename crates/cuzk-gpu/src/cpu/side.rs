//! For benchmarks: the MSMs of queries that lie on the host, on the CPU while a card computes the rest.

use std::io;
use std::time::Duration;

use parking_lot::RwLock;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::protocol::witness_sums;
use crate::Error;
use crate::base::timings::{Timings, timed};
use crate::base::tuning::Tuning;
use crate::key::{Key, Place, Query};
use crate::proof::assembly::Sums;
use crate::proof::inputs::ProofInput;

pub(crate) struct SideMsm {
    threads: ThreadPool,
    /// Held for writing while an MSM runs.
    running: RwLock<()>,
    throttles: bool,
}

impl SideMsm {
    pub(crate) fn new(tuning: &Tuning) -> Result<Self, Error> {
        let threads = ThreadPoolBuilder::new().thread_name(|_| "cuzk-b-g2".into());
        let threads = threads.build().map_err(|error| Error::Thread(io::Error::other(error)))?;
        Ok(Self { threads, running: RwLock::default(), throttles: tuning.throttle_synthesis })
    }

    /// Waits while an MSM runs, if synthesis is to give way to that.
    pub(crate) fn throttle(&self) {
        if self.throttles {
            drop(self.running.read());
        }
    }

    /// Completes the sums that `on_card` computes meanwhile.
    pub(crate) fn beside(
        &self,
        key: &Key,
        queries: &[Query],
        inputs: &[ProofInput<'_>],
        timings: &mut [Timings],
        on_card: impl FnOnce(&mut [Timings]) -> Result<Vec<Sums>, Error>,
    ) -> Result<Vec<Sums>, Error> {
        let is_on_host = |query: &Query| key.placement.places[query] == Place::Host;
        let queries = Vec::from_iter(queries.iter().copied().filter(is_on_host));
        let mut own = Vec::new();
        // A thread of its own holds the lock, since one of the pool's could steal another caller's MSM.
        let mut sums = std::thread::scope(|scope| {
            let compute = || {
                let _running = self.running.write();
                for &input in inputs {
                    let mut time = Duration::ZERO;
                    let sum = || witness_sums(key, &queries, input, &|_| ());
                    own.push((timed(&mut time, || self.threads.install(sum)), time));
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, compute).map_err(Error::Thread)?;
            on_card(timings)
        })?;
        for ((sums, timings), (own, time)) in sums.iter_mut().zip(timings).zip(own) {
            *sums += own?;
            timings.b_g2 = time;
        }
        Ok(sums)
    }
}
