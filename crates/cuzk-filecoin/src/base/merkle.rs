//! Merkle paths as the Filecoin crates serialise them, for any tree shape and hash.
//!
//! The stock types hide some fields and accept any 32 bytes as a node, only to panic on them later.

use blstrs::Scalar;
use serde::{Deserialize, Serialize};

use crate::base::error::require;
use crate::{Error, SectorSize};

/// A field element that is serialised as 32 little-endian bytes, and refused if it is not canonical.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "[u8; 32]", into = "[u8; 32]")]
pub(crate) struct Node(pub(crate) Scalar);

impl Node {
    /// Reads the request's field called `name`.
    pub(crate) fn from_field(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        require!(bytes.len() == 32, "{name} has {} bytes instead of 32", bytes.len());
        let bytes: [u8; 32] = std::array::from_fn(|index| bytes[index]);
        bytes
            .try_into()
            .map_err(|_| Error::input(format!("{name} is not a canonical field element")))
    }
}

impl TryFrom<[u8; 32]> for Node {
    type Error = &'static str;

    fn try_from(bytes: [u8; 32]) -> Result<Self, Self::Error> {
        Option::from(Scalar::from_bytes_le(&bytes))
            .map(Self)
            .ok_or("a node is not a canonical field element")
    }
}

impl From<Node> for [u8; 32] {
    fn from(node: Node) -> Self {
        node.0.to_bytes_le()
    }
}

/// One level of a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    #[serde(rename = "hashes")]
    pub(crate) siblings: Vec<Node>,
    /// Where the path's own node stands among them.
    pub(crate) index: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Wire", into = "Wire")]
pub(crate) struct Path {
    pub(crate) leaf: Node,
    pub(crate) root: Node,
    /// From the leaf up.
    pub(crate) steps: Vec<Step>,
    /// How many of the last steps belong to each of the sub and top trees that the encoding has.
    upper: Vec<usize>,
}

/// The hash and the arities of a tree.
#[derive(Clone, Debug)]
pub(crate) struct TreeShape {
    pub(crate) hash: Hash,
    /// From the leaves up.
    pub(crate) arities: Vec<usize>,
    /// How many of the last levels are encoded apart, as a sub and a top tree.
    upper_levels: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    Sha256,
    Poseidon,
}

impl TreeShape {
    /// Tree D.
    pub(crate) fn data(size: SectorSize) -> Self {
        Self {
            hash: Hash::Sha256,
            arities: vec![2; size.nodes().ilog2() as usize],
            upper_levels: 0,
        }
    }

    /// Trees C and R.
    pub(crate) fn replica(size: SectorSize) -> Self {
        let mut arities = vec![8; size.nodes().ilog(8) as usize];
        arities.extend((size == SectorSize::GiB64).then_some(2));
        let upper_levels =
            usize::from(size >= SectorSize::GiB32) + usize::from(size == SectorSize::GiB64);
        Self { hash: Hash::Poseidon, arities, upper_levels }
    }

    pub(crate) fn path(&self, leaf: Scalar, root: Scalar, steps: Vec<Step>) -> Path {
        Path { leaf: Node(leaf), root: Node(root), steps, upper: vec![1; self.upper_levels] }
    }

    /// Whether `path` has this tree's levels, with every index in range.
    pub(crate) fn fits(&self, path: &Path) -> bool {
        let step_fits = |(step, &arity): (&Step, &usize)| {
            step.siblings.len() + 1 == arity && step.index < arity
        };
        path.upper == vec![1; self.upper_levels]
            && path.steps.len() == self.arities.len()
            && path.steps.iter().zip(&self.arities).all(step_fits)
    }
}

impl Path {
    /// The leaf's index, for a path that fits its tree.
    pub(crate) fn index(&self) -> u64 {
        let digits =
            self.steps.iter().map(|step| (step.siblings.len() as u64 + 1, step.index as u64));
        digits.rfold(0, |above, (arity, index)| above * arity + index)
    }
}

#[derive(Serialize, Deserialize)]
struct Wire {
    data: WireData,
}

#[derive(Serialize, Deserialize)]
enum WireData {
    Single { root: Node, leaf: Node, path: Steps },
    Sub { base_proof: Steps, sub_proof: Steps, root: Node, leaf: Node },
    Top { base_proof: Steps, sub_proof: Steps, top_proof: Steps, root: Node, leaf: Node },
}

#[derive(Serialize, Deserialize)]
struct Steps {
    path: Vec<Step>,
}

impl From<Wire> for Path {
    fn from(wire: Wire) -> Self {
        let (root, leaf, base, above) = match wire.data {
            WireData::Single { root, leaf, path } => (root, leaf, path, vec![]),
            WireData::Sub { base_proof, sub_proof, root, leaf } => {
                (root, leaf, base_proof, vec![sub_proof])
            }
            WireData::Top { base_proof, sub_proof, top_proof, root, leaf } => {
                (root, leaf, base_proof, vec![sub_proof, top_proof])
            }
        };
        let upper = above.iter().map(|tree| tree.path.len()).collect();
        let steps =
            base.path.into_iter().chain(above.into_iter().flat_map(|tree| tree.path)).collect();
        Self { leaf, root, steps, upper }
    }
}

impl From<Path> for Wire {
    fn from(Path { leaf, root, mut steps, upper }: Path) -> Self {
        let mut last =
            |count: usize| Steps { path: steps.split_off(steps.len().saturating_sub(count)) };
        let data = match upper[..] {
            [] => WireData::Single { root, leaf, path: last(usize::MAX) },
            [sub] => {
                WireData::Sub { sub_proof: last(sub), base_proof: last(usize::MAX), root, leaf }
            }
            [sub, top, ..] => WireData::Top {
                top_proof: last(top),
                sub_proof: last(sub),
                base_proof: last(usize::MAX),
                root,
                leaf,
            },
        };
        Self { data }
    }
}
