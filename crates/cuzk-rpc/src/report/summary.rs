//! A daemon's state in one line, for its supervisor.

use std::sync::atomic::Ordering;

use cuzk_core::Health;
use cuzk_filecoin::Status;

use super::readiness::unreadiness;
use crate::jobs::{Jobs, LOADING_KEYS};

/// Where a server is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has yet to load its keys, and exits if a PoSt's cannot be used.
    Starting,
    /// It has started. It may still lack what it needs to be ready.
    Running,
    /// It exits once its jobs are done.
    Stopping,
}

/// A server's stage, and what an operator wants to know first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Its stage.
    pub stage: Stage,
    /// Such as `ready; jobs: 2; cards in service: 1 of 2`.
    pub text: String,
}

impl Summary {
    pub(crate) fn of(jobs: &Jobs, status: &Status) -> Self {
        let stage = if jobs.draining.load(Ordering::SeqCst) {
            Stage::Stopping
        } else if jobs.key_problem.lock().as_deref() == Some(LOADING_KEYS) {
            Stage::Starting
        } else {
            Stage::Running
        };
        let is_in_service = |health: &&Health| matches!(health, Health::InService);
        let healths = status.engine.devices.iter().map(|device| &device.health);
        let devices = match (jobs.workers(), status.cards.len()) {
            (Some(workers), _) => format!("workers: {}", workers.len()),
            (None, 0) => "on the CPU".into(),
            (None, all) => {
                format!("cards in service: {} of {all}", healths.filter(is_in_service).count())
            }
        };
        let state = unreadiness(jobs).unwrap_or("ready".into());
        Self { stage, text: format!("{state}; jobs: {}; {devices}", status.engine.jobs.len()) }
    }
}
