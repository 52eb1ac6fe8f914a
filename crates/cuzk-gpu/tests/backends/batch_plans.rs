//! Long batches, batches that are stopped, and reads that cards share. All give the CPU twin's bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use bellperson::groth16::Proof;
use blstrs::Bls12;
use cuzk_gpu::internal::{KeptSums, KeySource, PlanChoices, ReadRing, ThirdVector, WitnessPass};
use cuzk_gpu::{Backend, Blinding, Error, Key, LoadedCircuit, Options, ProofInput, Prover};
use cuzk_synth::{CompiledCircuit, Witness};
use tempfile::NamedTempFile;

use crate::circuits::{Mixed, witness_of};
use crate::keys::bytes_of;
use crate::plans::load_derived;
use crate::{kernel_cache, open};

/// A key's file, and some witnesses with the twin's proofs.
struct Case {
    compiled: Arc<CompiledCircuit>,
    file: NamedTempFile,
    blinding: Blinding,
    witnesses: Vec<Witness>,
    expected: Vec<Proof<Bls12>>,
}

/// A card on which all of the case's key streams.
struct Streaming {
    card: Prover,
    key: Key,
    circuit: LoadedCircuit,
}

impl Case {
    fn new(proofs: u64) -> Self {
        let (twin, file) = (open(Backend::Cpu), NamedTempFile::new().unwrap());
        let compiled = Arc::new(CompiledCircuit::record(Mixed(0)).unwrap());
        let (key, blinding) = (twin.development_key(&compiled, 1).unwrap(), Blinding::random());
        std::fs::write(&file, bytes_of(&key)).unwrap();
        let prove = |seed| twin.create_proof(Mixed(seed), &key, &blinding).unwrap();
        let expected = (0..proofs).map(prove).collect();
        let witnesses = (0..proofs).map(|seed| witness_of(Mixed(seed))).collect();
        Self { compiled, file, blinding, witnesses, expected }
    }

    fn on_card(&self, plans: PlanChoices, link_speed: Option<u64>, ring: &ReadRing) -> Streaming {
        let mut options = Options::default();
        (options.backend, options.cache_dir) = (Backend::Gpu(0), Some(kernel_cache()));
        // This fills the cache of kernels, in its turn.
        drop(open(Backend::Gpu(0)));
        (options.tuning.stream_keys, options.tuning.plans) = (true, plans);
        options.tuning.link_speed = link_speed;
        // The link is timed with a sixteenth of this.
        options.vram_limit = Some(cuzk_gpu::internal::CONTEXT_BYTES + (96 << 20));
        let card = Prover::open_sharing(options, Some(ring.clone())).unwrap();
        let source = match plans.third_vector {
            Some(ThirdVector::Evaluated) => load_derived(&card, self.file.path(), &self.compiled),
            _ => KeySource::open(self.file.path()).unwrap(),
        };
        let placement = card.manager().placement(source.layout(), 90 << 20, None);
        let key = card.manager().load_placed(&source, placement, &false.into()).unwrap();
        Streaming { circuit: card.load_circuit(self.compiled.clone()).unwrap(), card, key }
    }

    fn resume(
        &self,
        on: &Streaming,
        kept: &mut [KeptSums],
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        let input = |witness| (ProofInput::Compiled(&on.circuit, witness), &self.blinding);
        let batch = Vec::from_iter(self.witnesses[..kept.len()].iter().map(input));
        let proofs = on.card.manager().resume_unverified(&on.key, &batch, kept, stop)?;
        let proofs = Vec::from_iter(proofs.into_iter().map(|(proof, _)| proof));
        assert_eq!(proofs, self.expected[..kept.len()]);
        assert!(kept.iter().all(KeptSums::is_empty));
        Ok(())
    }

    /// Proves, and stops once this many `bytes` have crossed the link. Returns whether the proofs were finished.
    fn resume_for(&self, on: &Streaming, kept: &mut [KeptSums], bytes: u64) -> bool {
        let traffic = || on.card.manager().traffic().link_bytes;
        let (limit, stop) = (traffic() + bytes, AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while traffic() < limit && !stop.load(SeqCst) {
                    thread::sleep(Duration::from_micros(200));
                }
                stop.store(true, SeqCst);
            });
            let outcome = self.resume(on, kept, &stop);
            stop.store(true, SeqCst);
            assert!(matches!(outcome, Ok(()) | Err(Error::Stopped)), "{outcome:?}");
            outcome.is_ok()
        })
    }
}

fn fresh(proofs: usize) -> Vec<KeptSums> {
    (0..proofs).map(|_| KeptSums::default()).collect()
}

fn plan(witness_pass: WitnessPass, chunks: usize, round_len: usize) -> PlanChoices {
    PlanChoices {
        witness_pass: Some(witness_pass),
        chunk_count: Some(chunks),
        round_len: Some(round_len),
        third_vector: Some(ThirdVector::Evaluated),
        prefetches: Some(false),
        ..PlanChoices::default()
    }
}

fn new_ring() -> ReadRing {
    ReadRing::new(1 << 24, None)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_batch_of_two_groups_reads_all_but_h_once() {
    // The second group is the shorter, and the partial sums do not fit the card at once.
    let (case, ring) = (Case::new(17), new_ring());
    let on = case.on_card(plan(WitnessPass::Spread, 8, 2), None, &ring);
    case.resume(&on, &mut fresh(17), &false.into()).unwrap();
    let (of_h, of_others) = on.key.file_bytes();
    let read = ring.bytes_read() as usize;
    assert!((of_h + of_others..=9 * of_h + of_others).contains(&read), "{read}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_batch_that_is_stopped_again_and_again_goes_on_from_its_sums() {
    let case = Case::new(3);
    for witness_pass in [WitnessPass::Spread, WitnessPass::Unstaged] {
        let on = case.on_card(plan(witness_pass, 4, 1), Some(20_000_000), &new_ring());
        // Witnesses and the next steps' points cross the link before a step ends, by a race. So the bytes that a call
        // may take grow until it gets on.
        let (mut kept, mut bytes) = (fresh(3), on.key.streamed_bytes() as u64 * 2 / 3);
        let (mut before, mut calls) = (format!("{kept:?}"), 1);
        while !case.resume_for(&on, &mut kept, bytes) {
            calls += 1;
            assert!(calls < 50, "{witness_pass:?}: {kept:?}");
            if std::mem::replace(&mut before, format!("{kept:?}")) == before {
                bytes += bytes / 8;
            }
        }
        assert!(calls > 1, "{witness_pass:?}");
        let finishes_alone = case.resume_for(&on, &mut fresh(3), bytes);
        assert!(!finishes_alone, "{witness_pass:?} took {bytes} bytes a call");

        // A proof that joins has none of the others' steps, and another card may cut the key otherwise.
        let other = case.on_card(plan(witness_pass, 2, 1), None, &new_ring());
        for (first_len, next) in [(2, &on), (3, &other)] {
            while kept[0].is_empty() {
                assert!(!case.resume_for(&on, &mut kept[..first_len], bytes));
                bytes += bytes / 8;
            }
            case.resume(next, &mut kept, &false.into()).unwrap();
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn cards_that_prove_side_by_side_share_their_reads() {
    let case = Case::new(1);
    let key_bytes = case.file.as_file().metadata().unwrap().len();
    // A pass takes two seconds, and the ring holds all of it.
    let ring = ReadRing::new(1 << 24, Some(key_bytes / 2));
    let cards = [2, 4].map(|chunks| {
        let plans = PlanChoices { chunk_count: Some(chunks), ..PlanChoices::default() };
        case.on_card(plans, None, &ring)
    });
    thread::scope(|scope| {
        for on in &cards {
            scope.spawn(|| case.resume(on, &mut fresh(1), &false.into()).unwrap());
        }
    });
    let each = cards.each_ref().map(|on| on.card.manager().traffic().disk_bytes);
    assert_eq!(each[0] + each[1], ring.bytes_read());
    assert!(ring.bytes_read() < key_bytes, "{each:?} of {key_bytes}");
}
