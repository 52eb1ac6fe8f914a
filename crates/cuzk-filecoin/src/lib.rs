//! Filecoin's proofs on the cuzk engine: PoRep, SnapDeals, WindowPoSt and WinningPoSt.
//!
//! A [`Service`] stands in for `seal_commit_phase2`:
//!
#![doc = concat!("```no_run\n", include_str!("../examples/commit.rs"), "```")]
//!
//! It has such a call for each of the other kinds too. For any kind, [`Service::prove`] takes a [`Request`] as Curio
//! sends it. Every request is checked, and every partition verified.

#![warn(missing_debug_implementations)]

mod base;
mod config;
mod formats;
mod gadgets;
mod jobs;
mod keys;
mod kinds;
mod residency;
mod service;
mod statement;
mod stock;
mod synthetic;

#[doc(hidden)]
#[cfg(feature = "verifier")]
pub mod fixtures;

pub use base::circuit::{CircuitId, Kind, SectorSize};
pub use base::error::{Error, ErrorCode, InputError};
pub use base::request::Request;
#[doc(hidden)]
#[cfg(feature = "cli")]
pub use config::cli;
pub use config::{Config, Devices, Route};
pub use cuzk_core::Priority;
pub use jobs::{Proved, Ticket, Times};
pub use residency::{Budget, Card};
pub use service::{Service, Status};
// The crates whose types a caller needs, at the versions that this one uses.
pub use {cuzk_core, cuzk_gpu, filecoin_proofs_api};

/// What the binaries, benchmarks and fuzz targets need of this crate. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::base::circuit::EPOCH;
    pub use crate::base::error::quoted;
    pub use crate::base::registry::{post_number, update_number};
    pub use crate::config::{DerivedKeys, Tuning};
    pub use crate::formats::{c1_as_bincode, read_request, write_request};
    pub use crate::jobs::{Fleet, Order, PartitionTimes, Refused, Reply};
    pub use crate::keys::{
        Derivation, KeyPart, Published, check_aggregation_key, check_key_file, check_links,
        check_proving_key, compiled_circuit, derivation_advice, derived_path, key_path,
        present_circuits, published_files, read_digest, read_verifying_key, remember_digest,
        write_development_keys, write_trapdoor_derivation,
    };
    pub use crate::residency::{FOR_EXPRESS, KeyPlace, Streaming};
    pub use crate::service::{Front, Proving};
    pub use crate::statement::Statement;
    pub use crate::stock::StockCircuit;
}
