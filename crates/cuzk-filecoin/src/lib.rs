//! Filecoin's proofs on the cuzk engine: PoRep, SnapDeals, WindowPoSt and WinningPoSt.
//!
//! A [`Service`] takes a [`Request`] as Curio sends it, checks it, proves its partitions and verifies
//! each of them:
//!
//! ```no_run
//! use cuzk_filecoin::{Config, Kind, Request, Service};
//!
//! let service = Service::start(Config::default())?;
//! let mut request = Request::new(Kind::PoRep, 8); // StackedDrg32GiBV1_1
//! (request.miner_id, request.sector_number) = (1000, 1);
//! request.vanilla_proof = std::fs::read("c1.json")?;
//! assert_eq!(service.prove(request)?.proof.len(), 1920);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod aggregate;
mod circuit;
mod error;
mod gadgets;
mod keys;
mod kinds;
mod merkle;
mod registry;
mod request;
mod service;
mod statement;
mod stock;

#[doc(hidden)]
#[cfg(feature = "cli")]
pub mod cli;
#[doc(hidden)]
pub mod fixtures;

pub use circuit::{CircuitId, Kind, SectorSize};
pub use cuzk_core::Priority;
pub use error::Error;
pub use request::Request;
pub use service::{Budget, Card, Config, Devices, Proved, Route, Service, Status, Ticket, Times};

/// What the binaries, benchmarks and fuzz targets need of this crate. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::keys::{check_key_file, compiled_circuit, key_path, write_development_keys};
    pub use crate::service::{Fleet, Front, Order, Proving};
    pub use crate::statement::Statement;
    pub use crate::stock::StockCircuit;
}
