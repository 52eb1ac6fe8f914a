//! A request as the engine's job: its check, its partitions, and how its proof reaches the caller.

mod fleet;
mod intake;
mod proof;
mod report;
mod submission;
mod threads;
mod ticket;

pub use fleet::{Fleet, Order};
pub(crate) use fleet::{FleetJob, FrontParts};
pub(crate) use intake::ProvedPartition;
pub(crate) use proof::{Goal, ProofJob};
pub use report::{PartitionTimes, Proved, Times};
pub(crate) use submission::submit;
pub use submission::{Refused, Reply};
pub(crate) use threads::Threads;
pub use ticket::Ticket;
