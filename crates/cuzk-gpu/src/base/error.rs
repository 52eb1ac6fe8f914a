use std::io;
use std::path::PathBuf;

/// Why the prover could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The circuit failed, or its witness does not fit it.
    #[error(transparent)]
    Synth(#[from] cuzk_synth::Error),
    /// A key file cannot be used.
    #[error("key file {path} {problem}")]
    KeyFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: KeyProblem,
    },
    /// The key was made for another circuit.
    #[error("the key is for another circuit: it has {key} {what}, and the circuit needs {circuit}")]
    KeyMismatch {
        /// What was counted.
        what: &'static str,
        /// The key's count.
        key: usize,
        /// The circuit's count.
        circuit: usize,
    },
    /// The proof of a satisfied circuit does not verify.
    #[error(
        "the proof does not verify: the key is for another circuit of the same size, or the device is faulty"
    )]
    Unverified,
    /// The arguments of an MSM or a transform have the wrong lengths.
    #[error("{0}")]
    Length(String),
    /// A key cannot be made, because a variable appears in no constraint.
    #[error("aux variable {0} is in no constraint")]
    Unconstrained(usize),
    /// A key or circuit was loaded by one prover and given to another.
    #[error("the key or circuit was loaded by another prover")]
    ForeignHandle,
    /// There is no usable card, although one was asked for or is installed.
    #[error("the GPU is unusable: {0}")]
    Unusable(String),
    /// NVRTC is missing, or failed.
    #[error("cannot compile the kernels: {0}")]
    Compile(String),
    /// A call to the driver failed, or the card's answer cannot be right.
    #[error("CUDA failed to {action}: {code}")]
    Cuda {
        /// What was being done.
        action: &'static str,
        /// The name of the driver's error, or what is wrong with the answer.
        code: String,
    },
    /// A call to the driver failed in a way that leaves the card unusable until the process ends.
    #[error("CUDA failed to {action}, and the card is lost to this process: {code}")]
    Poisoned {
        /// What was being done.
        action: &'static str,
        /// The name of the driver's error.
        code: String,
    },
    /// The card has too little free memory.
    #[error("out of GPU memory: {needed} bytes are needed and {available} are free")]
    CardMemory {
        /// The size of the allocation that failed, or the least that a key or a proof can do with.
        needed: usize,
        /// What was free, within [`Options::vram_limit`](crate::Options::vram_limit).
        available: usize,
    },
    /// The host refused to supply a buffer.
    #[error("out of host memory: cannot get a buffer of {needed} bytes")]
    HostMemory {
        /// The size of the buffer.
        needed: usize,
    },
    /// A buffer is larger than the whole pool.
    #[error("a buffer of {needed} bytes is larger than the pool's limit of {limit}")]
    PoolLimit {
        /// The size of the buffer.
        needed: usize,
        /// [`Options::pool_limit`](crate::Options::pool_limit).
        limit: usize,
    },
    /// A proof would wait for ever for a buffer, since its own caller holds too much of the pool.
    #[error(
        "a buffer of {needed} bytes does not fit the pool's limit of {limit}, since the callers that wait hold {held}"
    )]
    PoolHeld {
        /// The size of the buffer.
        needed: usize,
        /// The bytes that the calling thread has taken and not dropped, with those of threads that wait as it does.
        held: usize,
        /// [`Options::pool_limit`](crate::Options::pool_limit).
        limit: usize,
    },
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// The caller stopped the loading of a key, or a batch of proofs.
    #[error("the work was stopped")]
    Stopped,
    /// A derivation's result failed its check, and was discarded.
    #[error(
        "the derived key failed its check and was discarded; the device or the disk may be faulty"
    )]
    Underived,
    /// Writing failed.
    #[error("cannot write: {0}")]
    Write(io::Error),
}

/// What is wrong with a key file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyProblem {
    /// It does not exist.
    #[error("is missing")]
    Missing,
    /// It has no bytes.
    #[error("is empty")]
    Empty,
    /// It ends before its own counts say it should.
    #[error("is cut short: it has {found} bytes, and its {section} section ends at {needed}")]
    Truncated {
        /// The section that does not fit.
        section: &'static str,
        /// Where that section ends.
        needed: u64,
        /// The file's length.
        found: u64,
    },
    /// It is a derived key that was made from another key or circuit, or in a format that this release lacks.
    #[error("does not belong here: {0}")]
    Foreign(String),
    /// Some of its content is not valid.
    #[error("is damaged: {0}")]
    Damaged(String),
    /// The system could not read it.
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
}

impl KeyProblem {
    pub(crate) fn invalid_verifying_key(cause: io::Error) -> Self {
        Self::Damaged(format!("its verifying key is not valid ({cause})"))
    }
}
