//! The prover's techniques, as switches for benchmarks.

/// No switch changes a proof.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// What the [`Pool`](crate::Pool) hands out.
    pub memory: HostMemory,
    /// Whether a worker takes the card's lock before it uploads.
    pub upload_inside_lock: bool,
    /// Whether the host waits for each group of an MSM's windows, and not once after a batch's last kernel.
    pub sync_each_batch: bool,
    /// Whether zeros and ones go through Pippenger's method like any other variable.
    pub plain_witness_msms: bool,
    /// Whether the points of equal wide variables are summed before Pippenger's method takes them. By default it
    /// depends on their number.
    pub sums_repeats: Option<bool>,
    /// Whether buckets are summed by batched affine additions. By default it depends on the card and the size.
    pub affine_buckets: Option<bool>,
    /// Whether transforms make more and shorter passes. By default it depends on the card.
    pub short_passes: Option<bool>,
    /// Whether B's MSM in G2 runs on the CPU, outside the card's lock.
    pub b_g2_on_cpu: bool,
    /// Whether synthesis gives way to that MSM on the CPU.
    pub throttle_synthesis: bool,
    /// Whether every section of a key streams, as on a small card.
    pub stream_keys: bool,
    /// For tests of each kind of plan: what the planner may not choose for itself.
    pub plans: PlanChoices,
    /// Slows the card's link to this many bytes a second.
    pub link_speed: Option<u64>,
    /// Slows the reads of key files, for all cards together, to this many bytes a second.
    pub disk_speed: Option<u64>,
    /// Whether B's MSM in G1 is taken even for a blinding that multiplies it by zero.
    pub always_b_g1: bool,
    /// The points that a derivation takes through the device at a time, if fewer than suit a card: a power of two.
    pub derivation_tile: Option<usize>,
}

/// A plan's choices. Each is taken wherever a batch allows it. `None` leaves the choice to the planner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlanChoices {
    /// The chunks that each query is cut into: a power of two.
    pub chunk_count: Option<usize>,
    /// Whether the resident points of H are cut into such chunks too.
    pub cuts_resident_h: Option<bool>,
    /// How many steps share the windows of the MSM over a derived key's resident points of H.
    pub h_shares: Option<u32>,
    /// How many proofs share a pass over H.
    pub round_len: Option<usize>,
    /// What the quotient has beside its two vectors of rows.
    pub third_vector: Option<ThirdVector>,
    /// When the MSMs over the witnesses run.
    pub witness_pass: Option<WitnessPass>,
    /// Whether the key streams while the transforms run.
    pub prefetches: Option<bool>,
    /// As in [`Tuning::affine_buckets`].
    pub affine_buckets: Option<Option<bool>>,
}

/// What a quotient has beside its two vectors of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThirdVector {
    /// A third vector on the card.
    OnCard,
    /// Nothing: B's rows are evaluated a second time. That needs a derived key and the compiled route.
    Evaluated,
    /// A third vector in host memory, which crosses the link.
    OnHost,
}

/// When a batch's pass over L, A and B runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WitnessPass {
    /// Before the quotients, with all of their memory. Every witness is staged.
    First,
    /// Between the MSMs over H, which hide its transfers. Only the witnesses of one round's quotients are staged.
    Spread,
    /// Before the quotients, with no witness staged. Each quotient uploads its own, into memory that it has anyway.
    Unstaged,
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
