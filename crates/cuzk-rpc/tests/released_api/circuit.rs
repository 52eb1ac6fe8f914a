//! Small circuits to synthesise and prove.

use bellperson::gadgets::{boolean::AllocatedBit, num::AllocatedNum};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use ff::Field;

/// Squares a secret `rounds` times, each beside a boolean, and says that the result is the public `claim`.
#[derive(Clone, Copy)]
pub struct Chain {
    pub rounds: usize,
    pub secret: Option<Scalar>,
    pub claim: Option<Scalar>,
}

impl Chain {
    pub fn blank(rounds: usize) -> Self {
        Self { rounds, secret: None, claim: None }
    }

    pub fn new(rounds: usize, secret: u64) -> Self {
        let claim = (0..rounds).fold(Scalar::from(secret), |value, _| value.square());
        Self { rounds, secret: Some(secret.into()), claim: Some(claim) }
    }

    /// A chain whose last constraint, row `2 * rounds`, does not hold.
    pub fn false_claim(self) -> Self {
        Self { claim: self.claim.map(|claim| claim + Scalar::ONE), ..self }
    }
}

impl Circuit<Scalar> for Chain {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let known = |value: Option<Scalar>| move || value.ok_or(SynthesisError::AssignmentMissing);
        let mut value = AllocatedNum::alloc(cs.namespace(|| "secret"), known(self.secret))?;
        for round in 0..self.rounds {
            let mut cs = cs.namespace(|| round.to_string());
            AllocatedBit::alloc(cs.namespace(|| "bit"), Some(round % 3 == 0))?;
            value = value.square(cs.namespace(|| "square"))?;
        }
        let claim = cs.alloc_input(|| "claim", known(self.claim))?;
        let value = value.get_variable();
        cs.enforce(|| "equal", |lc| lc + value, |lc| lc + CS::one(), |lc| lc + claim);
        Ok(())
    }
}

/// So many booleans, each in a namespace of its own.
pub struct Booleans(pub usize);

impl Circuit<Scalar> for Booleans {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        (0..self.0).try_for_each(|index| {
            AllocatedBit::alloc(cs.namespace(|| index.to_string()), Some(true)).map(drop)
        })
    }
}
