//! What the steps of a running batch share.

use super::plan::Plan;
use super::staging::Staged;
use super::timer::StageTimer;
use crate::Error;
use crate::driver::Stream;
use crate::inputs::ProofInput;
use crate::kernels::Ntt;
use crate::key::{Key, KeyCard, Masks};
use crate::threads::Stop;

/// A batch of proofs that has the card's lock.
///
/// Its steps rely on this: `plan` was made for `key` and `inputs`, each input fits the key, each witness fits its
/// circuit, and `staged` was laid out for the plan and is uploaded.
pub(super) struct Batch<'a, 'b> {
    pub(super) plan: Plan<'a>,
    pub(super) key: &'a Key,
    pub(super) inputs: &'a [ProofInput<'a>],
    pub(super) staged: &'a Staged<'b>,
    pub(super) card: &'a KeyCard,
    pub(super) stream: &'a Stream,
    pub(super) timer: &'a StageTimer<'a>,
    pub(super) ntt: Ntt<'a>,
    pub(super) stop: Stop<'a>,
}

impl Batch<'_, '_> {
    pub(super) fn masks(&self) -> Result<Masks<'_>, Error> {
        match (self.staged.masks, self.inputs[0]) {
            (Some(masks), _) => Ok(Masks::new(masks)),
            (None, ProofInput::Compiled(circuit, _)) => Ok(circuit.on(&self.card.context)?.masks()),
            (None, ProofInput::Assigned(_)) => unreachable!("an assignment's masks are staged"),
        }
    }
}
