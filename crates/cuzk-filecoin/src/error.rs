use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use cuzk_core::Failure;

use crate::CircuitId;

/// Why there is no proof.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is at fault, and sending it again will not help.
    #[error("invalid request: {0}")]
    Input(String),
    /// A name of a kind, size, circuit or route is not known.
    #[error("`{}` is not one of {expected}", quoted(name))]
    UnknownName {
        /// What was given.
        name: String,
        /// What would do.
        expected: String,
    },
    /// A key file is readable, but cannot be used.
    #[error("key file {path} {problem}")]
    Key {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A file cannot be read or written.
    #[error("{path}: {cause}")]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The device failed, or could not load a key.
    #[error(transparent)]
    Prover(#[from] cuzk_gpu::Error),
    /// The job does not fit the memory budget or any card, or the device kept returning invalid proofs.
    #[error("{0}")]
    Engine(String),
    /// The queue is full. The request may be sent again later.
    #[error("{0}")]
    Overloaded(String),
    /// No device is in service, or the service is stopping. A new service could prove the request.
    #[error("{0}")]
    Unavailable(String),
    /// The job was cancelled.
    #[error("the job was cancelled")]
    Cancelled,
    /// A key cannot be evicted now.
    #[error("the key of {circuit} is in use by {jobs} jobs")]
    InUse {
        /// Its circuit.
        circuit: CircuitId,
        /// How many jobs need it.
        jobs: usize,
    },
    /// A fault in cuzk, or in a crate that it uses.
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn internal(error: impl std::fmt::Display) -> Self {
        Self::Internal(format!("{error:#}"))
    }

    pub(crate) fn from_failure(failure: Failure<Self>) -> Self {
        match failure {
            Failure::Job(error) => error,
            Failure::Cancelled => Self::Cancelled,
            Failure::Overloaded { .. } => Self::Overloaded(failure.to_string()),
            Failure::NoDevice | Failure::Stopped => Self::Unavailable(failure.to_string()),
            Failure::Panicked(message) => Self::Internal(message),
            other => Self::Engine(other.to_string()),
        }
    }
}

/// Of a longer text from a user, this many bytes are shown from each end.
const QUOTED_ENDS: usize = 120;

/// A text that may hold a user's input, as one short line. A parser's message has the cause at its end.
pub(crate) fn quoted(text: impl std::fmt::Display) -> String {
    let text = text.to_string();
    let head = text.floor_char_boundary(QUOTED_ENDS);
    let tail = text.ceil_char_boundary(text.len().saturating_sub(QUOTED_ENDS));
    let short = if head < tail { format!("{}…{}", &text[..head], &text[tail..]) } else { text };
    let escaped =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    short.chars().map(escaped).collect()
}

/// Returns an input error with this message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Input(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Runs code that calls the Filecoin crates, which report much by panicking.
pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(Error::Internal(cuzk_core::panic_message(&*panic))))
}
