//! One typed launcher for each header of `cuda/`, and Pippenger's method made of them. It knows no proof.

mod affine;
mod capacity;
mod digits;
mod keys;
mod launch;
mod lines;
mod lists;
mod methods;
mod msm;
mod nonzero;
mod ntt;
mod pieces;
mod pippenger;
#[cfg(test)]
mod probes;
mod r1cs;
mod ranked;
mod repeats;
mod roots;
mod scan;
mod sort;
mod source;
mod transform;
mod witness;

pub(crate) use capacity::Capacity;
pub(crate) use digits::{Pairing, Scalars};
pub(crate) use keys::{FixedBase, RunSums, decode_points, encode_points};
pub use methods::{CandidateTimes, Methods};
pub(crate) use nonzero::{NonzeroMask, NonzeroMsm, NonzeroScalars, PackedScalars};
pub(crate) use ntt::{Ntt, Vector, Weights, slope_scale};
pub(crate) use pippenger::{Msm, MsmSettings};
pub(crate) use r1cs::CardMatrices;
pub(crate) use repeats::Repeats;
pub(crate) use roots::{Roots, fill_with_roots};
pub(crate) use scan::Counts;
pub use source::{compile_kernels, compile_kernels_for};
pub(crate) use source::{load_kernels, record_of_times};
pub(crate) use transform::PointTile;
pub(crate) use witness::{
    CardWitness, LARGEST_GROUP, RankedMask, WitnessSlice, column_words, first_aux_column,
    upload_columns,
};
