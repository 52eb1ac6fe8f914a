//! Keys that do not fit the card together.

use cuzk_filecoin::{Config, Service};
use cuzk_gpu::Backend;

use crate::unsealed;

#[test]
#[ignore = "needs an NVIDIA GPU with 80 GB, and two minutes"]
fn gpu_a_large_key_gives_way_to_another_once_its_jobs_are_done() {
    let (mut config, keys) = (Config::default(), tempfile::tempdir().unwrap());
    (config.backend, config.state_dir) = (Backend::Gpu(0), crate::state_dir());
    (config.params_dir, config.development_seed) = (keys.path().into(), Some(1));
    let service = &Service::start(config).unwrap();
    let resident =
        || Vec::from_iter(service.status().keys.iter().map(|key| key.circuit.to_string()));
    let [porep, window, winning] = ["porep-32g", "wpost-32g", "winning-32g"].map(unsealed);
    service.prove(winning.clone()).unwrap();
    service.preload(porep.circuit().unwrap()).unwrap();
    assert_eq!(resident(), ["porep-32g", "winning-32g"]);

    // Each proof is verified by the service.
    std::thread::scope(|scope| {
        let sealing = scope.spawn(|| service.prove(porep).unwrap());
        while service.status().current.is_none() && !sealing.is_finished() {
            std::thread::yield_now();
        }
        for request in [window.clone(), window, winning] {
            scope.spawn(move || service.prove(request).unwrap());
        }
    });
    assert_eq!(resident(), ["wpost-32g", "winning-32g"]);
}
