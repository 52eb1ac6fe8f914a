//! The prover's techniques, as switches for benchmarks. The default of each is the measured winner.

/// No switch changes a proof.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// What the [`Pool`](crate::Pool) hands out.
    pub memory: HostMemory,
    /// Whether a buffer that is not reused is freed by the thread that drops it, and not by one background thread.
    pub free_inline: bool,
    /// Whether a worker takes the card's lock before it uploads.
    pub upload_inside_lock: bool,
    /// Whether the host waits for each group of an MSM's windows, and not once after a batch's last kernel.
    pub sync_each_batch: bool,
    /// Whether zeros and ones go through Pippenger's method like any other variable.
    pub plain_witness_msms: bool,
    /// Whether buckets start with batched affine additions. By default it depends on the card and the size.
    pub affine_buckets: Option<bool>,
    /// Whether B's MSM in G2 runs on the CPU, outside the card's lock.
    pub b_g2_on_cpu: bool,
    /// The threads for that MSM on the CPU. 0 is one for each core.
    pub gpu_threads: usize,
    /// Whether synthesis gives way to that MSM on the CPU.
    pub throttle_synthesis: bool,
    /// Whether every section of a key streams, as on a small card.
    pub stream_keys: bool,
    /// The fewest chunks that each query is cut into.
    pub fewest_chunks: usize,
    /// Whether the quotient has two vectors on the card even where three fit.
    pub two_vectors: bool,
    /// Whether B's MSM in G1 is taken even for a blinding that multiplies it by zero.
    pub always_b_g1: bool,
    /// The points that a derivation takes through the device at a time, if fewer than suit a card: a power of two.
    pub derivation_tile: Option<usize>,
}

/// Where a proof's large host buffers come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostMemory {
    /// They are pinned once, and reused.
    #[default]
    Pooled,
    /// They are fresh, and not pinned.
    Pageable,
    /// They are fresh, and pinned for one proof.
    Registered,
}
