//! The one place where errors and refusals become gRPC statuses.

use cuzk_filecoin::{Error, ErrorCode};
use tonic::{Code, Status};

use crate::proto::ErrorCode as Class;
use crate::proto::await_proof_response::Status as Outcome;
use crate::wire::refusal::Reason;

/// The status of a call that an error ends, and whose reply has no place for that.
pub(crate) fn of_error(error: Error) -> Status {
    let code = match error.code() {
        ErrorCode::InvalidRequest => Code::InvalidArgument,
        ErrorCode::Overloaded => Code::ResourceExhausted,
        ErrorCode::Unavailable => Code::Unavailable,
        ErrorCode::Internal => Code::Internal,
        _ => Code::FailedPrecondition,
    };
    Status::new(code, error.to_string())
}

/// The status in the result of a job that an error ends, or `None` if the job has no result and its calls get
/// [`of_error`]. Another daemon could prove such a job, so it is not recorded as failed.
pub(crate) fn of_job(error: &Error) -> Option<Outcome> {
    match error.code() {
        ErrorCode::Unavailable => None,
        ErrorCode::Cancelled => Some(Outcome::Cancelled),
        _ => Some(Outcome::Failed),
    }
}

/// The class in the result of a job that an error ends.
pub(crate) fn class(error: &Error) -> Class {
    match error.code() {
        ErrorCode::InvalidRequest => Class::InvalidRequest,
        ErrorCode::File => Class::File,
        ErrorCode::Device => Class::Device,
        ErrorCode::Overloaded | ErrorCode::Unavailable => Class::Unavailable,
        ErrorCode::Cancelled => Class::Cancelled,
        _ => Class::Internal,
    }
}

/// The status of a call that the server turns away.
pub(crate) fn of_refusal(reason: Reason, message: String) -> Status {
    let code = match reason {
        Reason::QueueFull | Reason::TooManyCalls | Reason::DiskFull => Code::ResourceExhausted,
        Reason::Stopping | Reason::Unreachable => Code::Unavailable,
        Reason::TooLarge => Code::OutOfRange,
        Reason::Stalled => Code::DeadlineExceeded,
        Reason::Interrupted => Code::Cancelled,
    };
    Status::new(code, message)
}
