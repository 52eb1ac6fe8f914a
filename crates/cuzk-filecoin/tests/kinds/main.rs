//! The four kinds without a daemon. The daemon's tests prove each of them from sealed sectors.

mod bad_input;
mod circuits;
mod embedding;
mod files;
mod limits;
mod mutations;
mod witnesses;

use std::path::PathBuf;
use std::sync::Once;

use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::{Fixture, configure_stock_crates};

fn state_dir() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("state")
}

fn fixture(circuit: &str) -> Fixture {
    static CONFIGURED: Once = Once::new();
    // SAFETY: nothing in these tests reads the environment except through `std::env`.
    CONFIGURED
        .call_once(|| unsafe { configure_stock_crates(&state_dir().join("params"), &state_dir()) });
    Fixture::new(circuit.parse().unwrap(), 1)
}

fn unsealed(circuit: &str) -> Request {
    Fixture { sealed: false, ..fixture(circuit) }.request().unwrap()
}
