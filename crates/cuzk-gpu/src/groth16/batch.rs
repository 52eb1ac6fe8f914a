//! What the steps of a running batch share.

use super::arrivals::Arrivals;
use super::chunks::ColumnChunk;
use super::plan::Plan;
use super::staging::{LaterWitnesses, Staged};
use super::timer::StageTimer;
use crate::Error;
use crate::base::threads::Stop;
use crate::base::timings::Stage;
use crate::driver::Stream;
use crate::kernels::Ntt;
use crate::key::{Key, KeyCard, Masks};
use crate::proof::inputs::{LoadedCircuit, ProofInput};

/// A batch of proofs that has the card's lock.
///
/// Its steps rely on this: `plan` was made for `key` and `inputs`, each input fits the key, each witness fits its
/// circuit, and `staged` was laid out for the plan and is uploaded, but for what it is to wait for.
pub(super) struct Batch<'a, 'b> {
    pub(super) plan: Plan<'a>,
    pub(super) key: &'a Key,
    /// For each proof on the compiled route, its circuit.
    pub(super) circuits: &'a [Option<&'a LoadedCircuit>],
    /// One for each proof, unless there are `arrivals`.
    pub(super) inputs: &'a [ProofInput<'a>],
    /// There if the plan overlaps its witness's generation. The staged witness then has its outline only.
    pub(super) arrivals: Option<&'a Arrivals>,
    pub(super) later_witnesses: &'a LaterWitnesses,
    pub(super) staged: &'a Staged<'b>,
    pub(super) card: &'a KeyCard,
    pub(super) stream: &'a Stream,
    pub(super) timer: &'a StageTimer<'a>,
    pub(super) ntt: Ntt<'a>,
    pub(super) stop: Stop<'a>,
}

impl Batch<'_, '_> {
    /// Returns once the witnesses' values in `chunk` are on the card.
    pub(super) fn await_values(&self, chunk: ColumnChunk<'_>) -> Result<(), Error> {
        let Some(arrivals) = self.arrivals else { return Ok(()) };
        self.timer.begin(Stage::Upload, None)?;
        arrivals.wait_for(chunk.words().end)
    }

    pub(super) fn masks(&self) -> Result<Masks<'_>, Error> {
        match (self.staged.masks, self.circuits[0]) {
            (Some(masks), _) => Ok(Masks::new(masks)),
            (None, Some(circuit)) => Ok(circuit.on(&self.card.context)?.masks()),
            (None, None) => unreachable!("an assignment's masks are staged"),
        }
    }
}
