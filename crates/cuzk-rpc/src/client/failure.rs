//! Why a client has no proof.

use std::error::Error;

use tonic::{Code, Status};

use crate::Address;
use crate::proto::await_proof_response::Status as Outcome;
use crate::proto::{AwaitProofResponse, ErrorCode};

/// Why a [`ProofClient`](crate::ProofClient) has no proof.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// The class, for a program to act on.
    pub code: ErrorCode,
    /// The cause, for people.
    pub message: String,
    /// The sectors whose vanilla proofs made a PoSt fail, ascending. A WindowPoSt has those of all its partitions.
    pub faulty_sectors: Vec<u64>,
}

impl Failure {
    pub(super) fn invalid(cause: String) -> Self {
        let message = format!("invalid request: {cause}");
        Self { code: ErrorCode::InvalidRequest, message, faulty_sectors: Vec::new() }
    }

    /// The failure of a call that has no result.
    pub(super) fn of_status(status: Status, address: &Address) -> Self {
        // tonic's own errors have a source, and a daemon's have none.
        let root = std::iter::successors(status.source(), |&error| error.source()).last();
        let code = match status.code() {
            _ if root.is_some() => ErrorCode::Unavailable,
            Code::InvalidArgument | Code::OutOfRange => ErrorCode::InvalidRequest,
            Code::Unavailable
            | Code::ResourceExhausted
            | Code::DeadlineExceeded
            | Code::Cancelled => ErrorCode::Unavailable,
            _ => ErrorCode::Internal,
        };
        let message = match root {
            Some(root) => format!("the daemon at {address} cannot be reached: {root}"),
            None => {
                format!("the daemon at {address} says {:?}: {}", status.code(), status.message())
            }
        };
        Self { code, message, faulty_sectors: Vec::new() }
    }

    /// One failure for the failed partitions of a WindowPoSt, unless there are none. Faulty sectors come before any other
    /// cause, since the caller has to leave those out whatever else it does.
    pub(super) fn of_partitions(failures: Vec<Self>) -> Option<Self> {
        let (faulty, others): (Vec<_>, Vec<_>) =
            failures.into_iter().partition(|failure| !failure.faulty_sectors.is_empty());
        let joined = faulty.into_iter().reduce(|mut all, next| {
            all.message.extend(["; ", next.message.trim_start_matches("invalid request: ")]);
            all.faulty_sectors.extend(next.faulty_sectors);
            all
        });
        joined.or(others.into_iter().next())
    }
}

/// The proof in a job's result.
pub(super) fn proof_of(result: AwaitProofResponse) -> Result<Vec<u8>, Failure> {
    let (status, code) = (result.status(), result.error_code());
    let message = match status {
        Outcome::Completed => return Ok(result.proof),
        Outcome::Failed => result.error_message,
        other => format!("the job's status is {}", other.as_str_name()),
    };
    Err(Failure { code, message, faulty_sectors: result.faulty_sectors })
}
