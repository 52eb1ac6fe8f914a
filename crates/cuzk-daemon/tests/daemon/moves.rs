//! A service's keys under a seeded run of changes around it. The scheduler's simulation does the same with fake keys.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cuzk_filecoin::internal::{KeyPlace, Streaming};
use cuzk_filecoin::{Config, Service};
use rand::{Rng, SeedableRng};

use crate::derived::home_with_derived_key;
use crate::harness::{eventually, outcome};
use crate::keys::small;

const FREE: usize = 200_000_000;
const MARGIN: u64 = 1 << 30;

/// What is around the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Weather {
    /// What another program leaves of the card.
    left: usize,
    is_host_short: bool,
    has_derived: bool,
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn once_the_host_is_quiet_a_key_on_an_emulated_card_is_where_a_fresh_start_would_put_it() {
    // The emulator's card is one for a whole process, so this test needs a process of its own.
    if std::env::var_os("EMULATED_FREE_BYTES").is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        let (has_passed, printed) = outcome(again.env("EMULATED_FREE_BYTES", FREE.to_string()));
        return assert!(has_passed && printed.contains("1 passed"), "{printed}");
    }
    let (home, derived) = home_with_derived_key("");
    let good = fs::read(&derived).unwrap();
    let circuit = small(1).circuit().unwrap();
    let available = Arc::new(AtomicU64::new(0));
    let mut config = Config::default();
    (config.params_dir, config.state_dir) = (home.params.clone(), home.path(""));
    (config.allow_dev_keys, config.headroom, config.release_after) = (true, 0, Duration::ZERO);
    (config.safety_margin, config.tuning.available_memory) =
        (Some(MARGIN), Some(available.clone()));

    let rival = config.open_prover().unwrap();
    let bring = |weather: Weather| {
        eventually(|| rival.manager().hold_only(FREE - weather.left).ok());
        available.store(if weather.is_host_short { MARGIN / 4 } else { 2 * MARGIN }, SeqCst);
        match (weather.has_derived, fs::read(&derived).is_ok_and(|bytes| bytes == good)) {
            (true, false) => fs::write(&derived, &good).unwrap(),
            (false, true) => fs::remove_file(&derived).unwrap(),
            _ => {}
        }
    };
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut weathers = Vec::from_iter((0..16).map(|_| Weather {
        left: [FREE, 46_000_000, 36_000_000][rng.gen_range(0..3)],
        is_host_short: rng.gen_bool(0.25),
        has_derived: rng.gen_bool(0.5),
    }));
    weathers.push(Weather { left: 36_000_000, is_host_short: false, has_derived: true });
    let fresh_start = |&weather: &Weather| {
        bring(weather);
        (weather, Service::start(config.clone()).unwrap().rehearse(circuit).unwrap())
    };
    let fresh: HashMap<Weather, KeyPlace> = weathers.iter().map(fresh_start).collect();
    for streaming in [None, Some(Streaming::Pinned), Some(Streaming::File)] {
        assert!(fresh.values().any(|place| place.streaming == streaming), "{fresh:?}");
    }

    bring(weathers[0]);
    let service = Service::start(config.clone()).unwrap();
    service.preload(&[circuit]).unwrap();
    for weather in weathers {
        if !weather.has_derived && rng.gen_bool(0.5) {
            // A derived key that fails is as good as none.
            fs::write(&derived, &good[..good.len() / 2]).unwrap();
        }
        bring(weather);
        println!("{weather:?}: {:?}", fresh[&weather]);
        eventually(|| {
            let status = service.status();
            let reserved = status.engine.memory.keys;
            // The fresh start had no damaged file.
            let place = KeyPlace { is_set_aside: false, ..status.places[0].clone() };
            (place == fresh[&weather] && place.pinned_bytes <= reserved).then_some(())
        });
    }
    // What is said to be pinned is not read from the disk.
    let disk_bytes = || service.status().cards[0].traffic.disk_bytes;
    let before = disk_bytes();
    service.prove(small(1)).unwrap();
    assert_eq!((disk_bytes(), service.status().engine.devices[0].faults), (before, 0));
}
