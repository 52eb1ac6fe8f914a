//! The four kinds without a daemon. The daemon's tests prove each of them from sealed sectors.

mod aggregation;
mod bad_input;
mod batches;
mod circuits;
mod embedding;
mod files;
mod hollow;
mod limits;
mod mutations;
mod reads;
mod stand_in;
mod stock_signatures;
mod witnesses;

use std::path::PathBuf;
use std::sync::Once;

use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::{Fixture, configure_stock_crates};
use parking_lot::Mutex;

/// A test holds this while it has a service or a front, so that their threads and log lines are its own.
static SERVICE_TURN: Mutex<()> = Mutex::new(());

fn state_dir() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("state")
}

/// Where the stock verifier looks for keys. The daemon's tests keep the real circuits' keys in another directory.
fn stand_in_keys_dir() -> PathBuf {
    state_dir().join("stand-in-keys")
}

fn fixture(circuit: &str) -> Fixture {
    static CONFIGURED: Once = Once::new();
    // SAFETY: nothing in these tests reads the environment except through `std::env`.
    CONFIGURED.call_once(|| unsafe { configure_stock_crates(&stand_in_keys_dir(), &state_dir()) });
    Fixture::new(circuit.parse().unwrap(), 1)
}

fn unsealed(circuit: &str) -> Request {
    Fixture { sealed: false, ..fixture(circuit) }.request().unwrap()
}
