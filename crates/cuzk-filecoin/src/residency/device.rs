//! The engine's view of the residency: a store of keys, and a device for each site.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bellperson::groth16::{PreparedVerifyingKey, Proof};
use blstrs::Bls12;
use cuzk_core::{Device, Fault, Health, Job, KeyReport, KeySizes, KeyStore, Reserved, Terms};
use cuzk_gpu::internal::{KeptSums, PendingWitness};
use cuzk_gpu::{Blinding, LoadedCircuit, ProofInput, Prover, Timings};
use rayon::ThreadPoolBuilder;

use super::Residency;
use super::card_room::Site;
use super::form::{Form, Provenance};
use super::moves::Placed;
use super::state::{OpenKey, Seat};
use crate::{CircuitId, Error};

/// A job that is proved with one of the residency's keys.
pub(crate) trait KeyedJob: Job<Key = CircuitId, Error = Error> + Sized {
    fn own_terms(&self) -> &Terms<CircuitId>;

    fn prove(batch: &[(&Self, &Self::Work)], lease: &Lease<'_>)
    -> Result<Vec<Self::Output>, Error>;
}

/// The use of a key on a device, for one batch.
pub(crate) struct Lease<'a> {
    prover: &'a Prover,
    seat: &'a Seat,
    stop: &'a AtomicBool,
    pub(crate) provenance: Provenance,
    /// Add to it while the batch waits for the host, so that the device does not count as hung.
    pub(crate) progress: &'a AtomicU64,
}

/// What a batch that was recalled has finished of one partition.
pub(crate) struct Unfinished {
    sums: KeptSums,
    from: Provenance,
}

impl Lease<'_> {
    pub(crate) fn circuit(&self) -> &LoadedCircuit {
        &self.seat.circuit
    }

    pub(crate) fn verifier(&self) -> Arc<PreparedVerifyingKey<Bls12>> {
        self.seat.verifier.clone()
    }

    /// The device, as text for people.
    pub(crate) fn device_name(&self) -> String {
        self.prover.card().map_or("the CPU".into(), |card| format!("card {}", card.ordinal))
    }

    /// Proves a batch, and goes on from whatever is `unfinished` of each partition. After an error that has what is
    /// finished now.
    pub(crate) fn prove_unverified(
        &self,
        batch: &[(ProofInput<'_>, &Blinding)],
        unfinished: &mut [Option<Unfinished>],
    ) -> Result<Vec<(Proof<Bls12>, Timings, Provenance)>, cuzk_gpu::Error> {
        let own = self.provenance;
        let resume = |earlier: &mut Option<Unfinished>| {
            // The two forms of a key have other sums.
            match earlier.take().filter(|earlier| earlier.from.form == own.form) {
                Some(Unfinished { sums, from }) => {
                    (sums, Provenance { is_shared: from.is_shared || from.site != own.site, ..own })
                }
                None => (KeptSums::default(), own),
            }
        };
        let (mut kept, from): (Vec<_>, Vec<_>) = unfinished.iter_mut().map(resume).unzip();
        let manager = self.prover.manager();
        let outcome = manager.resume_unverified(&self.seat.key, batch, &mut kept, self.stop);
        for (left, (sums, &from)) in unfinished.iter_mut().zip(kept.into_iter().zip(&from)) {
            *left = (!sums.is_empty()).then_some(Unfinished { sums, from });
        }
        let each = outcome?.into_iter().zip(from);
        Ok(each.map(|((proof, timings), from)| (proof, timings, from)).collect())
    }

    pub(crate) fn prove_pending_unverified(
        &self,
        pending: PendingWitness<'_>,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), cuzk_gpu::Error> {
        let Seat { key, circuit, .. } = self.seat;
        self.prover.manager().prove_pending_unverified(key, circuit, pending, blinding, self.stop)
    }
}

pub(super) struct Store(pub(super) Arc<Residency>);

impl<J: KeyedJob> KeyStore<J> for Store {
    fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        on_own_threads(|| self.0.open(circuit))
    }

    fn fetch(&self, circuit: CircuitId) -> Result<(), Error> {
        on_own_threads(|| self.0.pin(&*self.0.key(circuit)?))
    }

    fn discard(&self, circuit: CircuitId) {
        self.0.key(circuit).iter().for_each(|key| self.0.unpin(key));
    }

    fn close(&self, circuit: CircuitId) {
        self.0.close(circuit);
    }

    fn report(&self, circuit: CircuitId) -> Option<KeyReport> {
        Some(self.0.key(circuit).ok()?.state.lock().report())
    }

    fn note_budget(&self, keys: &[(CircuitId, Reserved)], unreserved: u64) {
        self.0.host.unreserved.store(unreserved, Ordering::Relaxed);
        for &(circuit, reserved) in keys {
            self.0.key(circuit).iter().for_each(|key| key.state.lock().reserved = reserved);
        }
    }
}

/// One of the residency's sites, by its index. The sizes of its batches follow the disk, so they are in each [`KeyReport`].
pub(super) struct SiteDevice(pub(super) Arc<Residency>, pub(super) usize);

impl SiteDevice {
    fn site(&self) -> &Site {
        &self.0.sites[self.1]
    }

    /// Who is at fault for an error that `prover` has met with `key`.
    fn fault(&self, prover: &Prover, key: &OpenKey, error: Error) -> Fault<Error> {
        match error {
            Error::Prover(cuzk_gpu::Error::CardMemory { .. }) => {
                // The next try then takes only what this proof needs.
                prover.manager().free_working_memory();
                // If another program has taken the memory, fewer of the key's points may stay.
                self.site().settle(&self.0.config);
                self.0.reconsider(key, Some(self.1));
                let state = key.state.lock();
                let room = state.forecast.sites[self.1].room;
                match state.seats.get(&self.1) {
                    Some(seat) if seat.room != room => Fault::StaleKey,
                    _ => Fault::Full(error),
                }
            }
            Error::Prover(cuzk_gpu::Error::Cuda { .. }) => Fault::Device(error),
            Error::Prover(cuzk_gpu::Error::Poisoned { .. }) => Fault::Fatal(error),
            _ => Fault::Job(error),
        }
    }
}

impl<J: KeyedJob> Device<J> for SiteDevice {
    fn workers(&self) -> usize {
        self.0.config.workers_per_device
    }

    fn takes_turns(&self) -> bool {
        self.site().prover.manager().takes_turns()
    }

    fn room(&self) -> u64 {
        self.site().total_room(&self.0.config)
    }

    fn room_now(&self) -> u64 {
        self.site().room_now()
    }

    fn patience(&self) -> Option<Duration> {
        self.0.has_cards().then_some(self.0.config.hang_timeout)
    }

    fn progress(&self) -> u64 {
        let manager = self.site().prover.manager();
        manager.answers()
            + self.0.ring.bytes_read()
            + self.site().witness_chunks.load(Ordering::Relaxed)
    }

    fn silence(&self) -> Option<Duration> {
        self.site().prover.manager().silence()
    }

    fn note_health(&self, health: &Health) {
        let (site, is_lost) = (self.site(), matches!(health, Health::Lost(_)));
        site.prover.manager().set_given_up(is_lost);
        site.is_lost.store(is_lost, Ordering::Relaxed);
        site.is_drained.store(*health == Health::Drained, Ordering::Relaxed);
    }

    fn load(&self, circuit: CircuitId, stop: &AtomicBool) -> Result<(), Fault<Error>> {
        let _call = self.site().activity.begin();
        let key = self.0.key(circuit).map_err(Fault::Job)?;
        match on_own_threads(|| self.0.place(&key, self.1, stop)) {
            Ok(Placed::Done) => Ok(()),
            Ok(Placed::NotYet) => Err(Fault::StaleKey),
            Err(error) => Err(self.fault(&self.site().prover, &key, error)),
        }
    }

    fn unload(&self, circuit: CircuitId) {
        let _call = self.site().activity.begin();
        self.0.key(circuit).iter().for_each(|key| self.0.lift(key, self.1));
    }

    fn prove(&self, job: &J, work: &J::Work) -> Result<J::Output, Fault<Error>> {
        Ok(self.prove_batch(&[(job, work)], &AtomicBool::new(false))?.remove(0))
    }

    fn prove_batch(
        &self,
        batch: &[(&J, &J::Work)],
        stop: &AtomicBool,
    ) -> Result<Vec<J::Output>, Fault<Error>> {
        let (site, terms) = (self.site(), batch[0].0.own_terms());
        let _call = (!terms.express).then(|| site.activity.begin());
        let key = self.0.key(terms.key).map_err(Fault::Job)?;
        let state = key.state.lock();
        // The original key is never wrong, so a proof need not wait for a derived one that has just come.
        let is_sound = |seat: &&Arc<Seat>| {
            [Form::Original, state.derived.form_on(self.1)].contains(&seat.form)
        };
        let seat = &*state.seats.get(&self.1).filter(is_sound).ok_or(Fault::StaleKey)?.clone();
        drop(state);
        let prover = if terms.express { &site.express } else { &site.prover };
        let provenance = Provenance { site: self.1, form: seat.form, is_shared: false };
        let lease = Lease { prover, seat, stop, provenance, progress: &site.witness_chunks };
        J::prove(batch, &lease).map_err(|error| {
            match self.0.blame_derived(&key, seat.form, &error) {
                true => Fault::StaleKey,
                false => self.fault(prover, &key, error),
            }
        })
    }
}

/// Runs a slow step, such as a key's load, on rayon threads that it has to itself. The global ones may all be callers
/// that wait for this step, and a lane's threads could take up other work while the step holds a lock.
pub(super) fn on_own_threads<T: Send>(
    step: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let builder = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads());
    let pool = builder.thread_name(|_| "cuzk-load".into()).build().map_err(Error::internal)?;
    let span = tracing::Span::current();
    pool.install(|| span.in_scope(step))
}
