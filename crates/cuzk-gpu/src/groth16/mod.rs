//! Groth16 on a card. `protocol.rs` has the steps of a batch of proofs, `schedule.rs` orders them, `planner/` fits
//! them into the card's memory, and `card.rs` lets two workers share the card.

mod arrivals;
mod batch;
mod candidates;
mod card;
mod chunks;
mod estimate;
mod h_msm;
mod interlock;
mod kept;
mod plan;
mod planner;
mod protocol;
mod quotient;
mod results;
mod schedule;
mod single_steps;
mod staging;
mod streamer;
mod timer;
mod trial;
mod witness_msms;

pub(crate) use card::Card;
pub use kept::KeptSums;
pub use plan::LARGEST_BATCH;
pub use timer::CardStep;
