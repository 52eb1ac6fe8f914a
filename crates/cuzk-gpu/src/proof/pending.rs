//! A witness that the host generates while the card begins its proof.

use blstrs::Scalar;
use cuzk_synth::{Bits, Witness};

use crate::Error;

/// What a card has to know of a witness before it can plan its proof.
#[derive(Debug)]
pub struct Outline {
    /// What [`Witness::inputs`] will be.
    pub inputs: Vec<Scalar>,
    /// What [`Witness::wide`] will be.
    pub wide: Bits,
}

/// A witness that is not whole yet, and the means to make more of it.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct PendingWitness<'a> {
    /// What the whole witness will be like.
    pub outline: &'a Outline,
    /// Its leading variables, if any.
    pub witness: &'a mut Witness,
    /// Extends a witness to at least this many aux variables. If it returns false, the proof ends with
    /// [`Error::Stopped`].
    pub extend: &'a mut (dyn FnMut(&mut Witness, usize) -> bool + Send),
}

impl PendingWitness<'_> {
    /// Makes sure of the first `aux` variables, or of all if there are fewer.
    pub(crate) fn generate(&mut self, aux: usize) -> Result<&Witness, Error> {
        let wide = &self.outline.wide;
        let aux = aux.min(wide.len());
        if self.witness.aux_len() < aux && !(self.extend)(self.witness, aux) {
            return Err(Error::Stopped);
        }
        // The outline's ranks say where the card looks for each element.
        let fits = match aux == wide.len() {
            true => self.witness.wide() == wide,
            false => {
                self.witness.aux_len() >= aux
                    && self.witness.wide().words()[..aux / 64] == wide.words()[..aux / 64]
            }
        };
        match fits {
            true => Ok(self.witness),
            false => {
                Err(Error::Length("a witness does not have the variables of its outline".into()))
            }
        }
    }
}
