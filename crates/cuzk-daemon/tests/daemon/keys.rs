//! The keys that the tests need. They are kept from one run to the next.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use cuzk_filecoin::fixtures::{Fixture, configure_stock_crates};
use cuzk_filecoin::internal::write_development_keys;
use cuzk_filecoin::{CircuitId, Config, Error, Kind, Request, SectorSize};
use filecoin_proofs::SectorShape2KiB;
use filecoin_proofs::parameters::{window_post_public_params, winning_post_public_params};
use filecoin_proofs_api::RegisteredPoStProof::{StackedDrgWindow2KiBV1_2, StackedDrgWinning2KiBV1};
use rand::SeedableRng;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_post::fallback::FallbackPoStCompound;

pub static STATE_DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let state_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("state");
    // SAFETY: nothing in these tests reads the environment except through `std::env`.
    unsafe { configure_stock_crates(&state_dir.join("params"), &state_dir) };
    state_dir
});

pub fn params_dir() -> PathBuf {
    STATE_DIR.join("params")
}

/// A fixture whose circuit has keys in [`params_dir`]. At 2 KiB the PoSts' are the stock generator's.
pub fn keyed(name: &str, device: &str) -> Fixture {
    static TURNS: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];
    let (circuit, dir): (CircuitId, _) = (name.parse().unwrap(), params_dir());
    let _turn = TURNS[circuit.kind as usize].lock();
    std::fs::create_dir_all(&dir).unwrap();
    let stock = match circuit.kind {
        _ if circuit.size != SectorSize::KiB2 => None,
        Kind::WindowPost => {
            window_post_public_params::<SectorShape2KiB>(&StackedDrgWindow2KiBV1_2.as_v1_config())
                .ok()
        }
        Kind::WinningPost => {
            winning_post_public_params::<SectorShape2KiB>(&StackedDrgWinning2KiBV1.as_v1_config())
                .ok()
        }
        _ => None,
    };
    if let Some(params) = stock {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        FallbackPoStCompound::<SectorShape2KiB>::verifying_key(Some(&mut rng), &params).unwrap();
    } else {
        let mut config = Config::default();
        (config.devices, config.state_dir) = (device.parse().unwrap(), STATE_DIR.clone());
        let written =
            write_development_keys(&config.open_prover().unwrap(), circuit, 1, &dir, &STATE_DIR);
        assert!(matches!(written, Ok(_) | Err(Error::Key { .. })), "{written:?}");
    }
    Fixture::new(circuit, 1)
}

/// The smallest proof there is: a 2 KiB WindowPoSt. Each seed gives another.
pub fn small(seed: u64) -> Request {
    Fixture { seed, sealed: false, ..keyed("wpost-2k", "cpu") }.request().unwrap()
}
