//! bellperson's `UInt32` gadget, 32 bits at a time.
//!
//! The gadget folds constants: an operation allocates a variable for a bit only if enough of its
//! operands are variables there. So a word carries which of its bits are constant, beside its value.

use cuzk_synth::Witness;

#[derive(Clone, Copy)]
pub(super) struct Word {
    pub(super) value: u32,
    constant: u32,
    /// The bits that are the negation of their variable. A constant counts as a variable that is zero,
    /// so a constant one is set here too.
    flipped: u32,
}

impl Word {
    pub(super) fn constant(value: u32) -> Self {
        Self::new(value, u32::MAX)
    }

    /// A word of plain variables, except for the `constant` bits.
    pub(super) fn new(value: u32, constant: u32) -> Self {
        Self { value, constant, flipped: value & constant }
    }

    pub(super) fn rotate(self, by: u32) -> Self {
        let [value, constant, flipped] =
            [self.value, self.constant, self.flipped].map(|bits| bits.rotate_right(by));
        Self { value, constant, flipped }
    }

    pub(super) fn shift(self, by: u32) -> Self {
        Self {
            value: self.value >> by,
            constant: !(!self.constant >> by),
            flipped: self.flipped >> by,
        }
    }

    /// The variable bits, the constant zeros and the constant ones.
    fn classes(self) -> (u32, u32, u32) {
        (!self.constant, self.constant & !self.value, self.constant & self.value)
    }

    /// Allocates the exclusive or of two variables; negations pass through to the result.
    pub(super) fn xor(self, other: Self, witness: &mut Witness) -> Self {
        let (value, flipped) = (self.value ^ other.value, self.flipped ^ other.flipped);
        push_selected(
            witness,
            (value ^ flipped).into(),
            (!(self.constant | other.constant)).into(),
        );
        Self { value, constant: self.constant & other.constant, flipped }
    }

    /// `a ? b : c`. Where `b` or `c` is a constant one, the gadget allocates the negated result.
    ///
    /// The result is only fit for [`Self::sum`], which does not read `flipped`.
    pub(super) fn choose(a: Self, b: Self, c: Self, witness: &mut Witness) -> Self {
        let value = (a.value & b.value) | (!a.value & c.value);
        let [(a_var, a_zero, a_one), (b_var, b_zero, b_one), (c_var, c_zero, c_one)] =
            [a, b, c].map(Self::classes);
        let allocated = (a_var & (b_var | c_var)) | (a_one & b_var & c_var);
        push_selected(witness, (value ^ (b_one | c_one)).into(), allocated.into());
        Self::new(
            value,
            (a_zero & c.constant) | (a_one & b.constant) | (b_zero & c_zero) | (b_one & c_one),
        )
    }

    /// The majority. Three variables allocate it and then `b & c`. Two allocate it alone, negated if the
    /// third bit is a constant one.
    ///
    /// The result is only fit for [`Self::sum`], which does not read `flipped`.
    pub(super) fn majority(a: Self, b: Self, c: Self, witness: &mut Witness) -> Self {
        let two_of = |a: u32, b: u32, c: u32| (a & b) | (a & c) | (b & c);
        let value = two_of(a.value, b.value, c.value);
        let [(a_var, a_zero, a_one), (b_var, b_zero, b_one), (c_var, c_zero, c_one)] =
            [a, b, c].map(Self::classes);
        let values = interleave(value ^ (a_one | b_one | c_one), b.value & c.value);
        push_selected(
            witness,
            values,
            interleave(two_of(a_var, b_var, c_var), a_var & b_var & c_var),
        );
        Self::new(value, two_of(a_zero, b_zero, c_zero) | two_of(a_one, b_one, c_one))
    }

    /// `addmany`: allocates every bit that the sum could have, unless all of the operands are constant.
    pub(super) fn sum(operands: &[&[Self]], witness: &mut Witness) -> Self {
        let (mut total, mut largest, mut constant) = (0u64, 0u64, u32::MAX);
        for operand in operands.iter().copied().flatten() {
            total += u64::from(operand.value);
            largest += u64::from(u32::MAX);
            constant &= operand.constant;
        }
        if constant == u32::MAX {
            return Self::constant(total as u32);
        }
        witness.push_bits(total, largest.ilog2() as usize + 1);
        Self::new(total as u32, 0)
    }
}

/// Pushes the bits of `values` that are set in `mask`, lowest first, a run at a time.
fn push_selected(witness: &mut Witness, mut values: u64, mut mask: u64) {
    while mask != 0 {
        let gap = mask.trailing_zeros();
        let run = (mask >> gap).trailing_ones();
        witness.push_bits(values >> gap, run as usize);
        (values, mask) = (values.unbounded_shr(gap + run), mask.unbounded_shr(gap + run));
    }
}

/// Bit `i` of `even` at position `2i`, and of `odd` at `2i + 1`.
fn interleave(even: u32, odd: u32) -> u64 {
    let spread = |bits: u32| {
        [16, 8, 4, 2, 1].into_iter().fold(u64::from(bits), |bits, width| {
            // Alternating runs of `width` ones and zeros.
            (bits | bits << width) & (u64::MAX / ((1 << width) + 1))
        })
    };
    spread(even) | spread(odd) << 1
}

#[cfg(test)]
mod tests {
    use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
    use bellperson::gadgets::multieq::MultiEq;
    use bellperson::gadgets::uint32::UInt32;
    use bellperson::{Circuit, ConstraintSystem, SynthesisError};
    use blstrs::Scalar;
    use rand::{Rng, SeedableRng};

    use super::*;

    struct Operations([Word; 3]);

    impl Circuit<Scalar> for Operations {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            let [a, b, c] = self.0.map(|word| {
                let bits =
                    (0..32).map(|i| match (word.constant >> i & 1, word.value >> i & 1 == 1) {
                        (1, bit) => Boolean::constant(bit),
                        (_, bit) => AllocatedBit::alloc(&mut *cs, Some(bit)).unwrap().into(),
                    });
                UInt32::from_bits(&bits.collect::<Vec<_>>())
            });
            a.xor(&mut *cs, &b.rotr(7))?.xor(&mut *cs, &c.shr(3))?;
            let choice = UInt32::sha256_ch(&mut *cs, &a, &b, &c)?;
            let majority = UInt32::sha256_maj(&mut *cs, &a, &b, &c)?;
            UInt32::addmany(MultiEq::new(cs), &[choice, majority]).map(drop)
        }
    }

    #[test]
    fn every_mix_of_constants_and_variables_folds_as_the_gadget_does() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            let words = [(); 3].map(|()| {
                let masks = [0, u32::MAX, rng.r#gen(), !(1 << rng.gen_range(0..4))];
                Word::new(rng.r#gen(), masks[rng.gen_range(0..4)])
            });
            let (mut stock, mut native) = (Witness::new(), Witness::new());
            stock.generate(Operations(words)).unwrap();

            let ([a, b, c], out) = (words, &mut native);
            words
                .iter()
                .for_each(|word| push_selected(out, word.value.into(), (!word.constant).into()));
            a.xor(b.rotate(7), out).xor(c.shift(3), out);
            Word::sum(&[&[Word::choose(a, b, c, out), Word::majority(a, b, c, out)]], out);
            assert_eq!(native, stock);
        }
    }
}
