use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::num::AllocatedNum;
use bellperson::gadgets::{multipack, sha256::sha256};
use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_synth::Witness;
use ff::Field;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub fn witness_of(circuit: impl Circuit<Scalar>) -> Witness {
    let mut witness = Witness::new();
    witness.generate(circuit).unwrap();
    witness
}

/// Knowledge of a preimage: nearly all booleans.
#[derive(Clone)]
pub struct Preimage(pub [u8; 4]);

impl Circuit<Scalar> for Preimage {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let bits = multipack::bytes_to_bits(&self.0)
            .into_iter()
            .map(|bit| AllocatedBit::alloc(cs.namespace(|| "bit"), Some(bit)).map(Boolean::from));
        let bits = bits.collect::<Result<Vec<_>, _>>()?;
        let digest = sha256(cs.namespace(|| "hash"), &bits)?;
        multipack::pack_into_inputs(cs.namespace(|| "digest"), &digest)
    }
}

/// Repeated squaring: no booleans.
#[derive(Clone)]
pub struct Squarings {
    pub start: u64,
    pub count: usize,
}

impl Circuit<Scalar> for Squarings {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut x = AllocatedNum::alloc(cs.namespace(|| "start"), || Ok(Scalar::from(self.start)))?;
        for _ in 0..self.count {
            x = x.square(cs.namespace(|| "square"))?;
        }
        x.inputize(cs.namespace(|| "result"))
    }
}

/// Random rows over a mix of zeros, ones and other values, with inputs among the aux variables and
/// with coefficients that are zero or cancel.
#[derive(Clone)]
pub struct Random {
    pub seed: u64,
    pub rows: usize,
}

fn often_special(rng: &mut impl Rng) -> Scalar {
    let other = Scalar::random(&mut *rng);
    *[Scalar::ZERO, Scalar::ONE, Scalar::ONE, -Scalar::ONE, other].choose(rng).unwrap()
}

impl Circuit<Scalar> for Random {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let rng = &mut ChaCha8Rng::seed_from_u64(self.seed);
        let mut known: Vec<(Variable, Scalar)> = vec![(CS::one(), Scalar::ONE)];
        for _ in 0..self.rows {
            let [(a, a_value), (b, b_value)] = [(); 2].map(|()| {
                (0..rng.gen_range(0..4)).fold(
                    (LinearCombination::zero(), Scalar::ZERO),
                    |(lc, sum), _| {
                        let (&(variable, value), coefficient) =
                            (known.choose(rng).unwrap(), often_special(rng));
                        (lc + (coefficient, variable), sum + coefficient * value)
                    },
                )
            });
            let value = often_special(rng);
            let new = match rng.gen_ratio(1, 4) {
                true => cs.alloc_input(|| "input", || Ok(value))?,
                false => cs.alloc(|| "aux", || Ok(value))?,
            };
            cs.enforce(
                || "row",
                |_| a,
                |_| b,
                |lc| lc + new + (a_value * b_value - value, CS::one()),
            );
            known.push((new, value));
        }
        Ok(())
    }
}

/// One circuit with a witness for each seed: products of zeros, ones and other values.
#[derive(Clone)]
pub struct Mixed(pub u64);

impl Circuit<Scalar> for Mixed {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let rng = &mut ChaCha8Rng::seed_from_u64(self.0);
        for row in 0..100 {
            let [a, b] = [(); 2].map(|()| {
                AllocatedNum::alloc(cs.namespace(|| "factor"), || Ok(often_special(rng)))
            });
            let product = a?.mul(cs.namespace(|| "product"), &b?)?;
            if row % 40 == 0 {
                product.inputize(cs.namespace(|| "input"))?;
            }
        }
        Ok(())
    }
}

/// The low `bits` bits of a public number: rows of the form `(1 - x)·x = 0`, and powers of two in B and C.
#[derive(Clone)]
pub struct Unpacking {
    pub value: u64,
    pub bits: usize,
}

impl Circuit<Scalar> for Unpacking {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut sum = LinearCombination::zero();
        for index in 0..self.bits {
            let bit =
                AllocatedBit::alloc(cs.namespace(|| "bit"), Some(self.value >> index & 1 == 1))?;
            sum = sum + (Scalar::from(1 << index), bit.get_variable());
        }
        let number = cs.alloc_input(|| "number", || Ok(Scalar::from(self.value)))?;
        cs.enforce(|| "in B", |lc| lc + CS::one(), |lc| lc + &sum, |lc| lc + number);
        cs.enforce(|| "in C", |lc| lc + number, |lc| lc + CS::one(), |lc| lc + &sum);
        Ok(())
    }
}

/// Circuits of one row, over the value 7.
#[derive(Clone)]
pub enum Degenerate {
    /// `x·1 = x` for an input.
    NoAux,
    /// `x·0 = x - 7`.
    NoB,
    /// `kx·1 = kx`.
    Scaled(u64),
}

impl Circuit<Scalar> for Degenerate {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let seven = Scalar::from(7);
        let x = match self {
            Self::NoAux => cs.alloc_input(|| "x", || Ok(seven))?,
            Self::NoB | Self::Scaled(_) => cs.alloc(|| "x", || Ok(seven))?,
        };
        let term = (Scalar::from(if let Self::Scaled(k) = self { k } else { 1 }), x);
        match self {
            Self::NoB => {
                cs.enforce(|| "row", |lc| lc + x, |lc| lc, |lc| lc + x - (seven, CS::one()))
            }
            _ => cs.enforce(|| "row", |lc| lc + term, |lc| lc + CS::one(), |lc| lc + term),
        }
        Ok(())
    }
}

/// A [`Mixed`] for each seed, one after another.
#[derive(Clone)]
pub struct Blocks(pub Vec<u64>);

impl Circuit<Scalar> for Blocks {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        self.0
            .into_iter()
            .try_for_each(|seed| Mixed(seed).synthesize(&mut cs.namespace(|| "block")))
    }
}
