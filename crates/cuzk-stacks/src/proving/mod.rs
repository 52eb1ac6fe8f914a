//! What both front ends do between a miner's call and the daemon.

pub(crate) mod reads;
pub(crate) mod sealing;
pub(crate) mod window;
