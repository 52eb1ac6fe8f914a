//! The way to a batch's proofs, on which every other call that proves is built. Nothing here verifies them.

use std::sync::atomic::AtomicBool;

use bellperson::groth16::Proof;
use blstrs::Bls12;

use super::{Device, Manager, Prover};
use crate::Error;
use crate::base::threads::Stop;
use crate::base::timings::{Timings, timed};
use crate::groth16::KeptSums;
use crate::key::{Key, Query};
use crate::proof::assembly::{Blinding, Sums, assemble};
use crate::proof::inputs::{LoadedCircuit, ProofInput};
use crate::proof::pending::PendingWitness;

impl Manager<'_> {
    /// Proofs of one circuit. On a card they share their passes over the key, as far as its memory allows. If another
    /// thread sets `stop`, a card gives them up within one MSM.
    pub fn prove_unverified(
        self,
        key: &Key,
        batch: &[(ProofInput<'_>, &Blinding)],
        stop: &AtomicBool,
    ) -> Result<Vec<(Proof<Bls12>, Timings)>, Error> {
        let mut kept = Vec::from_iter(batch.iter().map(|_| KeptSums::default()));
        self.resume_unverified(key, batch, &mut kept, stop)
    }

    /// [`prove_unverified`](Self::prove_unverified), from the sums that each proof has `kept`. If a card is stopped, it
    /// leaves there what it has finished, and any card can go on from that.
    pub fn resume_unverified(
        self,
        key: &Key,
        batch: &[(ProofInput<'_>, &Blinding)],
        kept: &mut [KeptSums],
        stop: &AtomicBool,
    ) -> Result<Vec<(Proof<Bls12>, Timings)>, Error> {
        assert_eq!(kept.len(), batch.len());
        let inputs = Vec::from_iter(batch.iter().map(|(input, _)| *input));
        inputs.iter().try_for_each(|input| self.0.check_input(key, *input))?;
        let queries =
            self.0.queries(key, &Vec::from_iter(batch.iter().map(|(_, blinding)| *blinding)))?;

        let mut timings = vec![Timings::default(); batch.len()];
        let sums = self.0.sums(key, &queries, &inputs, kept, &mut timings, Stop(stop))?;
        let mut proofs = Vec::new();
        for ((sums, (_, blinding)), mut timings) in sums.iter().zip(batch).zip(timings) {
            let proof =
                timed(&mut timings.assembly, || assemble(key.verifying_key(), sums, blinding));
            proofs.push((proof, timings));
        }
        Ok(proofs)
    }

    /// Proves on the compiled route, and generates the witness meanwhile as far as the device allows. It gives up
    /// soon after another thread sets `stop`. After a success the witness is whole.
    pub fn prove_pending_unverified(
        self,
        key: &Key,
        circuit: &LoadedCircuit,
        mut pending: PendingWitness<'_>,
        blinding: &Blinding,
        stop: &AtomicBool,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        let shape = circuit.compiled().shape();
        let inputs = pending.outline.inputs.len();
        let aux = pending.outline.wide.len();
        if (inputs, aux) != (shape.inputs, shape.aux) {
            return Err(cuzk_synth::Error::WitnessMismatch { shape, inputs, aux }.into());
        }
        circuit.check_key(key)?;
        let queries = self.0.queries(key, &[blinding])?;
        let mut timings = Timings::default();
        if let Device::Card { card, side: None } = &self.0.device
            && let Some(sums) = card.sums_of_pending(
                key,
                &queries,
                circuit,
                &mut pending,
                &mut timings,
                Stop(stop),
            )?
        {
            let proof =
                timed(&mut timings.assembly, || assemble(key.verifying_key(), &sums, blinding));
            return Ok((proof, timings));
        }
        let input = ProofInput::Compiled(circuit, pending.generate(aux)?);
        Ok(self.prove_unverified(key, &[(input, blinding)], stop)?.remove(0))
    }
}

impl Prover {
    /// The queries that proofs with these `blindings` sum. It fails if `key` lacks one.
    fn queries(&self, key: &Key, blindings: &[&Blinding]) -> Result<Vec<Query>, Error> {
        let is_needed = |&query: &Query| {
            self.tuning.always_b_g1 || blindings.iter().any(|blinding| blinding.needs(query))
        };
        let queries = Vec::from_iter(Query::ALL.into_iter().filter(is_needed));
        key.layout.require(&queries)?;
        Ok(queries)
    }

    /// Checks that an input fits `key`, and that its circuit is on this prover's card if it has one.
    pub(crate) fn check_input(&self, key: &Key, input: ProofInput<'_>) -> Result<(), Error> {
        input.check(key)?;
        if let (ProofInput::Compiled(circuit, _), Some(card)) = (input, self.on_card()) {
            circuit.on(card.context())?;
        }
        Ok(())
    }

    /// Each input's MSMs over `queries`. The caller has checked that the key has those and fits the inputs.
    fn sums(
        &self,
        key: &Key,
        queries: &[Query],
        inputs: &[ProofInput<'_>],
        kept: &mut [KeptSums],
        timings: &mut [Timings],
        stop: Stop<'_>,
    ) -> Result<Vec<Sums>, Error> {
        match &self.device {
            Device::Cpu(cpu) => {
                let each = inputs.iter().zip(timings);
                each.map(|(&input, timings)| {
                    cpu.sums(&self.threads, key, queries, input, &self.progress, timings)
                })
                .collect()
            }
            Device::Card { card, side: None } => {
                card.sums(key, queries, inputs, kept, timings, stop)
            }
            Device::Card { card, side: Some(side) } => {
                let on_card =
                    |timings: &mut [Timings]| card.sums(key, queries, inputs, kept, timings, stop);
                side.beside(key, queries, inputs, timings, on_card)
            }
        }
    }
}
