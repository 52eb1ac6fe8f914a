//! The calls for embedders, against bellperson's.

use bellperson::{Circuit, ConstraintSystem, SynthesisError, groth16};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_gpu::{Blinding, Error, Prover};
use ff::{Field, PrimeField};
use group::{Curve, Group};

/// `factor` times the square of 3 is the input.
#[derive(Clone, Copy)]
pub struct Claim {
    pub factor: u64,
    pub input: u64,
}

impl Circuit<Scalar> for Claim {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = cs.alloc(|| "root", || Ok(Scalar::from(3)))?;
        let input = cs.alloc_input(|| "input", || Ok(Scalar::from(self.input)))?;
        cs.enforce(|| "one", |lc| lc + root, |lc| lc + CS::one(), |lc| lc + root);
        cs.enforce(
            || "claim",
            |lc| lc + (Scalar::from(self.factor), root),
            |lc| lc + root,
            |lc| lc + input,
        );
        Ok(())
    }
}

pub fn proofs_equal_bellpersons_and_mistakes_are_named(prover: &Prover) {
    let (claim, [r, s]) = (Claim { factor: 1, input: 9 }, [3, 5].map(Scalar::from));
    let parameters =
        groth16::generate_random_parameters::<Bls12, _, _>(claim, &mut crate::rng()).unwrap();
    let (key, verifier) =
        (prover.import_key(&parameters).unwrap(), groth16::prepare_verifying_key(&parameters.vk));
    let expected = groth16::create_proof(claim, &parameters, r, s).unwrap();
    assert_eq!(prover.create_proof(claim, &key, &Blinding::new(r, s)).unwrap(), expected);

    let proofs = prover.create_random_proof_batch(vec![claim; 3], &key).unwrap();
    assert!(proofs.len() == 3 && proofs[0] != proofs[1]);
    assert!(
        proofs
            .iter()
            .all(|proof| groth16::verify_proof(&verifier, proof, &[Scalar::from(9)]).unwrap())
    );

    let unsatisfied =
        prover.create_random_proof_batch(vec![claim, Claim { input: 10, ..claim }], &key);
    assert!(matches!(unsatisfied, Err(Error::Synth(cuzk_synth::Error::Unsatisfied { row: 1 }))));
    assert!(matches!(
        prover.create_random_proof(Claim { factor: 2, input: 18 }, &key),
        Err(Error::Unverified)
    ));
    let longer = crate::circuits::Squarings { start: 2, count: 9 };
    assert!(matches!(prover.create_random_proof(longer, &key), Err(Error::KeyMismatch { .. })));
}

pub fn msms_and_transforms_take_natural_order_and_check_their_lengths(prover: &Prover) {
    let scalars = [2, 3, 5, 7].map(Scalar::from);
    let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
    assert_eq!(
        prover.msm_g1(&scalars.map(|k| (g1 * k).to_affine()), &scalars).unwrap(),
        g1 * Scalar::from(87)
    );
    assert_eq!(
        prover.msm_g2(&scalars.map(|k| (g2 * k).to_affine()), &scalars).unwrap(),
        g2 * Scalar::from(87)
    );
    assert_eq!(prover.msm_g1(&[], &[]).unwrap(), G1Projective::identity());
    assert!(matches!(prover.msm_g1(&[], &scalars), Err(Error::Length(_))));

    let (mut values, root) = (scalars, Scalar::ROOT_OF_UNITY.pow_vartime([1 << (Scalar::S - 2)]));
    prover.ntt(&mut values).unwrap();
    assert_eq!(
        values[1],
        scalars.iter().rfold(Scalar::ZERO, |sum, coefficient| sum * root + coefficient)
    );
    prover.inverse_ntt(&mut values).unwrap();
    assert_eq!(values, scalars);
    assert!(
        [0, 3]
            .into_iter()
            .all(|len| matches!(prover.inverse_ntt(&mut values[..len]), Err(Error::Length(_))))
    );
}
