//! The stages of a proof, and their times.

use std::ops::{AddAssign, Index, IndexMut};
use std::time::{Duration, Instant};

/// Where one proof's time went. On a card, the computing stages are timed with CUDA events. What a
/// batch of proofs does together counts for each in equal parts.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// Cutting the witnesses into chunks and choosing a plan, on a card.
    pub planning: Duration,
    /// Copying the witness, and any assignment, to the card.
    pub upload: Duration,
    /// Waiting for the other worker's kernels.
    pub lock_wait: Duration,
    /// Evaluating A and B, on the compiled route.
    pub matrices: Duration,
    /// The six transforms that give H.
    pub quotient: Duration,
    /// The MSM over H.
    pub h_msm: Duration,
    /// The MSMs over the witness: L, A, and B in both groups.
    pub witness_msms: Duration,
    /// The part of `witness_msms` that matches points with variables. This and the next three are known on a
    /// card only.
    pub msm_preparation: Duration,
    /// The part that sums the points of G1 whose variable is one.
    pub bit_sums: Duration,
    /// The part for the other variables in G1.
    pub tail_msms: Duration,
    /// The part in G2.
    pub b_g2: Duration,
    /// Waiting for the pieces of a key that streams, and decoding them.
    pub key_stream: Duration,
    /// Fetching the sums and making the proof of them.
    pub assembly: Duration,
}

impl Timings {
    /// The time for which the proof had the device to itself.
    pub fn compute(&self) -> Duration {
        self.matrices + self.quotient + self.h_msm + self.witness_msms + self.key_stream
    }
}

impl AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        Stage::ALL.iter().for_each(|&stage| self[stage] += other[stage]);
    }
}

/// Declares each stage with its field of [`Timings`] and its name.
macro_rules! stages {
    ($($stage:ident: $field:ident, $name:literal;)*) => {
        /// A stage of a proof, by which [`Timings`] can be indexed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Stage {
            $(#[doc = $name] $stage,)*
        }

        impl Stage {
            /// Every stage, in the order in which a card goes through them.
            pub const ALL: &[Self] = &[$(Self::$stage),*];

            /// Its name in reports and timelines.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$stage => $name,)*
                }
            }
        }

        #[doc(hidden)]
        impl Index<Stage> for Timings {
            type Output = Duration;

            fn index(&self, stage: Stage) -> &Duration {
                match stage {
                    $(Stage::$stage => &self.$field,)*
                }
            }
        }

        #[doc(hidden)]
        impl IndexMut<Stage> for Timings {
            fn index_mut(&mut self, stage: Stage) -> &mut Duration {
                match stage {
                    $(Stage::$stage => &mut self.$field,)*
                }
            }
        }
    };
}

stages! {
    Planning: planning, "planning";
    Upload: upload, "upload";
    LockWait: lock_wait, "lock wait";
    KeyStream: key_stream, "key stream";
    MsmPreparation: msm_preparation, "MSM preparation";
    BitSums: bit_sums, "bit sums";
    TailMsms: tail_msms, "tail MSMs";
    BG2: b_g2, "B-G2";
    WitnessMsms: witness_msms, "witness MSMs";
    Matrices: matrices, "matrices";
    Quotient: quotient, "quotient";
    HMsm: h_msm, "H MSM";
    Assembly: assembly, "assembly";
}

impl Stage {
    /// Whether its time counts in [`Stage::WitnessMsms`] too.
    pub fn is_part_of_witness_msms(self) -> bool {
        matches!(self, Self::MsmPreparation | Self::BitSums | Self::TailMsms | Self::BG2)
    }
}

/// Runs `work` and adds its wall time to `total`.
pub(crate) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}
