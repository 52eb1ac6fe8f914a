//! Native witness generators. Each pushes the values that a stock gadget allocates, in its order, and
//! returns the gadget's result. Which variables are bits and which are wide never depends on the values.

mod linear;
pub(crate) mod path;
pub(crate) mod poseidon;
pub(crate) mod sha256;
mod word;

use blstrs::Scalar;
use cuzk_synth::Witness;

/// `AllocatedNum::alloc` and then `inputize`.
pub(crate) fn public(witness: &mut Witness, value: Scalar) {
    witness.push_elements(&[value]);
    witness.push_input(value);
}

/// `AllocatedNum::to_bits_le`: 255 bits.
pub(crate) fn to_bits(witness: &mut Witness, value: Scalar) {
    let bytes = value.to_bytes_le();
    for (limb, count) in bytes.as_chunks().0.iter().zip([64, 64, 64, 63]) {
        witness.push_bits(u64::from_le_bytes(*limb), count);
    }
}
