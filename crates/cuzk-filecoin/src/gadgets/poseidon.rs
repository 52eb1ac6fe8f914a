//! neptune's Poseidon gadget, the one that it calls `Legacy`.
//!
//! It runs the optimised permutation (Grassi et al., 2021, appendix B), in which round keys follow the
//! S-boxes and the partial rounds have sparse matrices.

use std::sync::LazyLock;

use blstrs::Scalar;
use cuzk_synth::Witness;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::poseidon::{Arity, PoseidonConstants};
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

const LARGEST_WIDTH: usize = 12;

static PAIR: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_2));
static OCTET: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_8));
static COLUMN: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_11));
static RANDOMNESS: LazyLock<Poseidon> =
    LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_GEN_RANDOMNESS));

/// The Merkle-tree hash of 2, 8 or 11 values.
pub(crate) fn hash(witness: &mut Witness, values: &[Scalar]) -> Scalar {
    let poseidon = match values.len() {
        2 => &PAIR,
        8 => &OCTET,
        _ => &COLUMN,
    };
    poseidon.hash(witness, values)
}

/// The hash from which SnapDeals draws its randomness.
pub(crate) fn randomness(witness: &mut Witness, left: Scalar, right: Scalar) -> Scalar {
    RANDOMNESS.hash(witness, &[left, right])
}

/// neptune's constants, without their type-level arity.
struct Poseidon {
    tag: Scalar,
    keys: &'static [Scalar],
    half_full_rounds: usize,
    matrix: &'static [Vec<Scalar>],
    /// For the last full round before the partial ones.
    pre_sparse: &'static [Vec<Scalar>],
    /// For each partial round: the first column, and the rest of the first row.
    sparse: Vec<(&'static [Scalar], &'static [Scalar])>,
}

impl Poseidon {
    fn new<A: Arity<Scalar>>(constants: &'static PoseidonConstants<Scalar, A>) -> Self {
        Self {
            tag: constants.domain_tag,
            keys: &constants.compressed_round_constants,
            half_full_rounds: constants.half_full_rounds,
            matrix: &constants.mds_matrices.m,
            pre_sparse: &constants.pre_sparse_matrix,
            sparse: constants
                .sparse_matrixes
                .iter()
                .map(|m| (&m.w_hat[..], &m.v_rest[..]))
                .collect(),
        }
    }

    fn hash(&self, witness: &mut Witness, values: &[Scalar]) -> Scalar {
        let mut state = [self.tag; LARGEST_WIDTH];
        let state = &mut state[..self.matrix.len()];
        state[1..].copy_from_slice(values);
        // The last round has no keys.
        let mut keys = self.keys.iter();
        let mut key = || keys.next().copied().unwrap_or(Scalar::ZERO);

        // In the first round the tag is a constant, and the other inputs are already variables.
        state.iter_mut().for_each(|x| *x += key());
        for (index, x) in state.iter_mut().enumerate() {
            let powers = sbox(x, key());
            if index > 0 {
                witness.push_elements(&powers[1..]);
            }
        }
        let mut allocated_sboxes = |state: &mut [Scalar]| {
            state.iter_mut().for_each(|x| witness.push_elements(&sbox(x, key())));
        };
        for _ in 1..self.half_full_rounds {
            multiply(state, self.matrix);
            allocated_sboxes(state);
        }
        multiply(state, self.pre_sparse);

        for (column, row) in &self.sparse {
            allocated_sboxes(&mut state[..1]);
            let first = state[0];
            state[0] = dot(state, column.iter());
            state[1..].iter_mut().zip(*row).for_each(|(x, entry)| *x += first * entry);
        }

        allocated_sboxes(state);
        for _ in 1..self.half_full_rounds {
            multiply(state, self.matrix);
            allocated_sboxes(state);
        }
        let digest = dot(state, self.matrix.iter().map(|row| &row[1]));
        witness.push_elements(&[digest]);
        digest
    }
}

/// Replaces `x` by `x^5 + key`, and returns `x`, `x^2`, `x^4` and that.
fn sbox(x: &mut Scalar, key: Scalar) -> [Scalar; 4] {
    let (input, square) = (*x, x.square());
    let fourth = square.square();
    *x = fourth * input + key;
    [input, square, fourth, *x]
}

fn dot<'a>(state: &[Scalar], column: impl Iterator<Item = &'a Scalar>) -> Scalar {
    let mut sum = Scalar::ZERO;
    for (x, entry) in state.iter().zip(column) {
        let mut term = *x;
        term *= entry;
        sum += &term;
    }
    sum
}

/// The state, as a row vector, times `matrix`.
fn multiply(state: &mut [Scalar], matrix: &[Vec<Scalar>]) {
    let mut product = [Scalar::ZERO; LARGEST_WIDTH];
    for (column, out) in product[..state.len()].iter_mut().enumerate() {
        *out = dot(state, matrix.iter().map(|row| &row[column]));
    }
    state.copy_from_slice(&product[..state.len()]);
}
