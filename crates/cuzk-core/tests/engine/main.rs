//! The engine with its threads, on devices that wrap the CPU prover.

mod batches;
mod faults;
mod flow;
mod passes;
mod rig;
mod urgency;
