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

use super::linear::LinearForm;

const LARGEST_WIDTH: usize = 12;
/// The partial rounds in a [`PartialRounds`]. More save reductions, and cost each round half a product.
const ROUNDS_TOGETHER: usize = 6;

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
    matrix: Matrix,
    /// For the last full round before the partial ones.
    pre_sparse: Matrix,
    partial_rounds: Vec<PartialRounds>,
}

/// A form for each element of the new state.
struct Matrix(Vec<LinearForm>);

/// A few partial rounds. Each adds a multiple of its S-box's output to every other element of the state. The witness
/// has none of those elements, so they are brought up to date once, after the last round.
struct PartialRounds {
    /// For each round, the next S-box's input. It is a form in the other elements as they were before the first round,
    /// and then the outputs so far.
    next_inputs: Vec<LinearForm>,
    /// What each of the other elements gains, as a form in the outputs.
    gains: Vec<LinearForm>,
}

impl Poseidon {
    fn new<A: Arity<Scalar>>(constants: &'static PoseidonConstants<Scalar, A>) -> Self {
        let sparse = constants.sparse_matrixes.iter();
        let sparse =
            Vec::from_iter(sparse.map(|own| Sparse { column: &own.w_hat, row: &own.v_rest }));
        Self {
            tag: constants.domain_tag,
            keys: &constants.compressed_round_constants,
            half_full_rounds: constants.half_full_rounds,
            matrix: Matrix::new(&constants.mds_matrices.m),
            pre_sparse: Matrix::new(&constants.pre_sparse_matrix),
            partial_rounds: sparse.chunks(ROUNDS_TOGETHER).map(PartialRounds::new).collect(),
        }
    }

    fn hash(&self, witness: &mut Witness, values: &[Scalar]) -> Scalar {
        let mut state = [self.tag; LARGEST_WIDTH];
        let state = &mut state[..self.matrix.0.len()];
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
            self.matrix.apply(state);
            allocated_sboxes(state);
        }
        self.pre_sparse.apply(state);

        for rounds in &self.partial_rounds {
            rounds.apply(state, &mut allocated_sboxes);
        }

        allocated_sboxes(state);
        for _ in 1..self.half_full_rounds {
            self.matrix.apply(state);
            allocated_sboxes(state);
        }
        let digest = self.matrix.0[1].at(state);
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

impl Matrix {
    /// For the product of the state, as a row vector, and `rows`.
    fn new(rows: &[Vec<Scalar>]) -> Self {
        let column = |index: usize| LinearForm::new(rows.iter().map(|row| row[index]));
        Self((0..rows.len()).map(column).collect())
    }

    fn apply(&self, state: &mut [Scalar]) {
        let mut before = [Scalar::ZERO; LARGEST_WIDTH];
        before[..state.len()].copy_from_slice(state);
        state.iter_mut().zip(&self.0).for_each(|(x, form)| *x = form.at(&before));
    }
}

/// A partial round's matrix, which is otherwise the identity.
struct Sparse<'a> {
    /// The first column.
    column: &'a [Scalar],
    /// The rest of the first row.
    row: &'a [Scalar],
}

impl PartialRounds {
    fn new(rounds: &[Sparse<'_>]) -> Self {
        let next_input = |(index, round): (usize, &Sparse<'_>)| {
            let of_others = &round.column[1..];
            let of_earlier_outputs = rounds[..index]
                .iter()
                .map(|earlier| earlier.row.iter().zip(of_others).map(|(a, b)| a * b).sum());
            let of_others = of_others.iter().copied();
            LinearForm::new(of_others.chain(of_earlier_outputs).chain([round.column[0]]))
        };
        let gain = |other: usize| LinearForm::new(rounds.iter().map(|round| round.row[other]));
        Self {
            next_inputs: rounds.iter().enumerate().map(next_input).collect(),
            gains: (0..rounds[0].row.len()).map(gain).collect(),
        }
    }

    /// `sboxes` replaces each element of a slice by its S-box's output.
    fn apply(&self, state: &mut [Scalar], sboxes: &mut impl FnMut(&mut [Scalar])) {
        let (first, others) = state.split_at_mut(1);
        let mut terms = [Scalar::ZERO; LARGEST_WIDTH + ROUNDS_TOGETHER];
        terms[..others.len()].copy_from_slice(others);
        for (round, next_input) in self.next_inputs.iter().enumerate() {
            sboxes(first);
            terms[others.len() + round] = first[0];
            first[0] = next_input.at(&terms);
        }
        let outputs = &terms[others.len()..];
        others.iter_mut().zip(&self.gains).for_each(|(x, gain)| *x += &gain.at(outputs));
    }
}
