//! The queries of a Groth16 key, and which variables each has points for.

use std::borrow::Cow;

use cuzk_synth::{Bits, Densities};

use crate::math::curve::GroupId;

/// A list of points in a key, over which a proof takes one MSM. They are in the order of a key file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    /// For the quotient.
    H,
    /// For the variables' share of C.
    L,
    /// For the variables' share of A.
    A,
    /// For the variables' share of B, in G1.
    BG1,
    /// For the variables' share of B, in G2.
    BG2,
}

/// How H's points represent the quotient polynomial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// A point for each coefficient, as the ceremony wrote them. The top coefficient is zero and has none.
    Monomial,
    /// A point for each value on the domain. Such a key is *derived*: its L also holds the quotient's terms that
    /// are linear in the witness.
    Lagrange,
}

impl Basis {
    /// The points of H, for a domain of this size.
    pub(super) fn points(self, domain: usize) -> usize {
        match self {
            Self::Monomial => domain - 1,
            Self::Lagrange => domain,
        }
    }
}

impl Query {
    pub(crate) const ALL: [Self; 5] = [Self::H, Self::L, Self::A, Self::BG1, Self::BG2];

    /// bellperson's name for its section of a key file.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::H => "h",
            Self::L => "l",
            Self::A => "a",
            Self::BG1 => "b_g1",
            Self::BG2 => "b_g2",
        }
    }

    /// What its length counts, for a message about a key that does not fit a circuit.
    pub(super) fn counted(self) -> &'static str {
        match self {
            Self::H => "H points",
            Self::L => "L points",
            Self::A => "A points",
            Self::BG1 => "B points in G1",
            Self::BG2 => "B points in G2",
        }
    }

    pub(crate) fn group(self) -> GroupId {
        match self {
            Self::H | Self::L | Self::A | Self::BG1 => GroupId::G1,
            Self::BG2 => GroupId::G2,
        }
    }

    /// The variables that it has points for. H has none: its points belong to the quotient.
    pub(super) fn columns(self, basis: Basis) -> Option<Columns> {
        match (self, basis) {
            (Self::H, _) => None,
            (Self::L, Basis::Monomial) => Some(Columns::Aux),
            (Self::L, Basis::Lagrange) => Some(Columns::Every),
            (Self::A, _) => Some(Columns::InA),
            (Self::BG1 | Self::BG2, _) => Some(Columns::InB),
        }
    }

    /// Whether deriving has replaced its points. Only such points may be infinite.
    pub(super) fn is_derived(self, basis: Basis) -> bool {
        basis == Basis::Lagrange && matches!(self, Self::H | Self::L)
    }

    /// Of sections that save the same traffic, those with lower ranks stay on a card first. H is last, since its own
    /// MSM hides most of its transfer.
    pub(super) fn residency_rank(self) -> u8 {
        match self {
            Self::L => 0,
            Self::A => 1,
            Self::BG2 => 2,
            Self::BG1 => 3,
            Self::H => 4,
        }
    }
}

/// A set of a circuit's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Columns {
    /// Every aux variable, and no input.
    Aux,
    /// Every input and aux variable.
    Every,
    /// Every input, and the aux variables that A uses.
    InA,
    /// The variables that B uses.
    InB,
}

/// Whether each of a circuit's variables is in a set.
pub(crate) struct ColumnBits<'a> {
    pub(crate) inputs: Cow<'a, Bits>,
    pub(crate) aux: Cow<'a, Bits>,
}

impl Columns {
    pub(crate) const ALL: [Self; 4] = [Self::Aux, Self::Every, Self::InA, Self::InB];

    pub(crate) fn bits(self, densities: &Densities) -> ColumnBits<'_> {
        let inputs = |bit| Cow::Owned(Bits::repeat(bit, densities.b_inputs.len()));
        let every_aux = || Cow::Owned(Bits::repeat(true, densities.b_aux.len()));
        let (inputs, aux) = match self {
            Self::Aux => (inputs(false), every_aux()),
            Self::Every => (inputs(true), every_aux()),
            Self::InA => (inputs(true), Cow::Borrowed(&densities.a_aux)),
            Self::InB => (Cow::Borrowed(&densities.b_inputs), Cow::Borrowed(&densities.b_aux)),
        };
        ColumnBits { inputs, aux }
    }
}

impl ColumnBits<'_> {
    /// The number of variables in the set.
    pub(super) fn count(&self) -> usize {
        self.inputs.count_ones() + self.aux.count_ones()
    }

    /// For the inputs and then the aux variables, whether each is in the set.
    pub(super) fn iter(&self) -> impl Iterator<Item = bool> {
        let both = [&self.inputs, &self.aux].into_iter();
        both.flat_map(|bits| (0..bits.len()).map(|index| bits.get(index)))
    }
}
