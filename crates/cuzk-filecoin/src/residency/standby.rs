//! The CPU stands by for WinningPoSts that the cards are late with.
//!
//! It has a copy of their key in ordinary memory, and asks nothing of the driver, which may be hung. The copy and one
//! proof take the memory that the budget sets aside for WinningPoSt, which the cards leave unused.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bellperson::groth16::{PreparedVerifyingKey, Proof, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_gpu::{Backend, Blinding, ProofInput, Timings};
use cuzk_synth::Witness;

use super::Residency;
use super::device::on_own_threads;
use super::form::Form;
use super::state::{CpuSeat, OpenKey};
use crate::base::circuit::EPOCH;
use crate::{CircuitId, Error, Kind};

/// A proof that is yet to be verified, and what verifies it.
type Unverified = (Proof<Bls12>, Timings, Arc<PreparedVerifyingKey<Bls12>>);

impl Residency {
    /// If the CPU stands by for a circuit, the greatest age at which a job could still be in time there.
    pub(crate) fn standby_until(&self, circuit: CircuitId) -> Option<Duration> {
        let quickest = self.key(circuit).ok().and_then(|key| *key.standby.quickest.lock());
        // The CPU may have been busy then. So it is always tried at first, and can show that it is quicker.
        let needed = quickest.unwrap_or_default().min(EPOCH * 5 / 6);
        (circuit.kind == Kind::WinningPost && self.has_cards()).then(|| EPOCH - needed)
    }

    /// Loads an open key for the CPU, if that stands by for it, so that a late job need not wait for the disk too.
    pub(crate) fn prepare_standby(&self, circuit: CircuitId) {
        if self.standby_until(circuit).is_some()
            && let Err(error) = self.key(circuit).and_then(|key| self.cpu_seat(&key))
        {
            tracing::warn!(%circuit, %error, "the CPU cannot stand by for a card that is late");
        }
    }

    pub(crate) fn prove_on_standby(
        &self,
        circuit: CircuitId,
        witness: &Witness,
        blinding: &Blinding,
    ) -> Result<Unverified, Error> {
        let key = self.key(circuit)?;
        let (seat, start) = (self.cpu_seat(&key)?, Instant::now());
        let batch = [(ProofInput::Compiled(&seat.circuit, witness), blinding)];
        let manager = seat.prover.manager();
        let (proof, timings) =
            manager.prove_unverified(&seat.key, &batch, &AtomicBool::new(false))?.remove(0);
        let mut quickest = key.standby.quickest.lock();
        *quickest = Some(quickest.unwrap_or(Duration::MAX).min(start.elapsed()));
        Ok((proof, timings, seat.verifier.clone()))
    }

    fn cpu_seat(&self, key: &OpenKey) -> Result<Arc<CpuSeat>, Error> {
        let mut seat = key.standby.seat.lock();
        if let Some(seat) = &*seat {
            return Ok(seat.clone());
        }
        Ok(seat.insert(on_own_threads(|| self.load_for_cpu(key))?.into()).clone())
    }

    fn load_for_cpu(&self, key: &OpenKey) -> Result<CpuSeat, Error> {
        if !key.has_file {
            return Err(Error::Engine("the key is in no file".into()));
        }
        let prover = self.config.open_backend(Backend::Cpu)?;
        let source = self.source(key, &prover, Form::Original)?;
        let needed = source.layout().bytes();
        if needed as u64 > self.host.budget.express_bytes() {
            return Err(cuzk_gpu::Error::HostMemory { needed }.into());
        }
        Ok(CpuSeat {
            key: prover.manager().load_source(&source)?,
            circuit: prover.load_circuit(key.compiled.clone())?,
            verifier: prepare_verifying_key(source.verifying_key()).into(),
            prover,
        })
    }
}
