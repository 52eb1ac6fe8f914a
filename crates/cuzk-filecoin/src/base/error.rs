use std::collections::BTreeSet;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use cuzk_core::Failure;

use crate::CircuitId;

/// Why there is no proof.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is at fault, and sending it again will not help.
    #[error("invalid request: {0}")]
    Input(InputError),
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

/// The class of an [`Error`], for a program to act on. An error keeps its code in every release, whatever becomes of its
/// text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorCode {
    /// The request or a name is wrong. Do not send it again.
    InvalidRequest,
    /// A key or another file is missing, damaged or cannot be written.
    File,
    /// A device or the host's memory is too small for the job, or a device has failed at it.
    Device,
    /// The queue is full. Send the request again later.
    Overloaded,
    /// No device is in service, or the service is stopping. Send the request to another.
    Unavailable,
    /// The job was cancelled.
    Cancelled,
    /// Jobs need the key that was to be evicted.
    InUse,
    /// A fault in cuzk, or in a crate that it uses.
    Internal,
}

/// What is wrong with a request. It reads as its text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputError {
    text: String,
    sectors: BTreeSet<u64>,
}

impl InputError {
    /// Adds a cause, with the sectors that have it.
    pub(crate) fn push(&mut self, cause: &str, sectors: impl IntoIterator<Item = u64>) {
        self.text.extend([if self.text.is_empty() { "" } else { "; " }, cause]);
        self.sectors.extend(sectors);
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.push(&other.text, other.sectors);
    }
}

impl From<String> for InputError {
    fn from(text: String) -> Self {
        Self { text, sectors: BTreeSet::new() }
    }
}

impl From<&str> for InputError {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Deref for InputError {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Error {
    /// The class of this error.
    pub fn code(&self) -> ErrorCode {
        use cuzk_gpu::Error as Prover;
        match self {
            Self::Input(_) | Self::UnknownName { .. } => ErrorCode::InvalidRequest,
            Self::Key { .. } | Self::File { .. } => ErrorCode::File,
            Self::Prover(Prover::KeyFile { .. } | Prover::KeyMismatch { .. }) => ErrorCode::File,
            Self::Prover(_) | Self::Engine(_) => ErrorCode::Device,
            Self::Overloaded(_) => ErrorCode::Overloaded,
            Self::Unavailable(_) => ErrorCode::Unavailable,
            Self::Cancelled => ErrorCode::Cancelled,
            Self::InUse { .. } => ErrorCode::InUse,
            Self::Internal(_) => ErrorCode::Internal,
        }
    }

    /// The sectors whose vanilla proofs made a PoSt fail, in ascending order. A WindowPoSt's error has all of them, so
    /// the caller can leave those out and try again. Any other error has none.
    pub fn faulty_sectors(&self) -> Vec<u64> {
        let Self::Input(input) = self else { return Vec::new() };
        input.sectors.iter().copied().collect()
    }

    pub(crate) fn input(text: String) -> Self {
        Self::Input(text.into())
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn internal(error: impl fmt::Display) -> Self {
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
pub fn quoted(text: impl fmt::Display) -> String {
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
            return Err($crate::Error::input(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Runs code that calls the Filecoin crates, which report much by panicking.
pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(Error::Internal(cuzk_core::panic_message(&*panic))))
}
