//! Filecoin's proofs on the cuzk engine: PoRep, SnapDeals, WindowPoSt and WinningPoSt.
//!
//! A [`Service`] stands in for `seal_commit_phase2`:
//!
#![doc = concat!("```no_run\n", include_str!("../examples/commit.rs"), "```")]
//!
//! It has such a call for each of the other kinds too. For any kind, [`Service::prove`] takes a [`Request`] as Curio
//! sends it. Every request is checked, and every partition verified.

#![warn(missing_debug_implementations)]

mod aggregate;
mod circuit;
mod error;
mod formats;
mod gadgets;
mod keys;
mod kinds;
mod merkle;
mod registry;
mod request;
mod service;
mod statement;
mod stock;
mod synthetic;

#[doc(hidden)]
#[cfg(feature = "cli")]
pub mod cli;
#[doc(hidden)]
#[cfg(feature = "verifier")]
pub mod fixtures;

pub use circuit::{CircuitId, Kind, SectorSize};
pub use cuzk_core::Priority;
pub use error::{Error, ErrorCode};
pub use request::Request;
pub use service::{Budget, Card, Config, Devices, Proved, Route, Service, Status, Ticket, Times};
// The crates whose types a caller needs, at the versions that this one uses.
pub use {cuzk_core, cuzk_gpu, filecoin_proofs_api};

/// What the binaries, benchmarks and fuzz targets need of this crate. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::formats::{read_request, write_request};
    pub use crate::keys::{
        Derivation, KeyPart, Published, check_aggregation_key, check_key_file, check_proving_key,
        compiled_circuit, derivation_advice, derived_path, file_digest, key_path, present_circuits,
        published_files, read_verifying_key, remember_digest, write_development_keys,
        write_trapdoor_derivation,
    };
    pub use crate::service::{
        DerivedKeys, FOR_EXPRESS, Fleet, Front, Order, PartitionTimes, Proving, Refused, Reply,
        Streaming, Tuning,
    };
    pub use crate::statement::Statement;
    pub use crate::stock::StockCircuit;
}
