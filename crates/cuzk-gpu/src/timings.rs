use std::ops::AddAssign;
use std::time::{Duration, Instant};

/// Where one proof's time went. On a card, the computing stages are timed with CUDA events. What a
/// batch of proofs does together counts for each in equal parts.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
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
        self.upload += other.upload;
        self.lock_wait += other.lock_wait;
        self.matrices += other.matrices;
        self.quotient += other.quotient;
        self.h_msm += other.h_msm;
        self.witness_msms += other.witness_msms;
        self.msm_preparation += other.msm_preparation;
        self.bit_sums += other.bit_sums;
        self.tail_msms += other.tail_msms;
        self.b_g2 += other.b_g2;
        self.key_stream += other.key_stream;
        self.assembly += other.assembly;
    }
}

/// Runs `work` and adds its wall time to `total`.
pub(crate) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}
