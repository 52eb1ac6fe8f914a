//! Partitions that a service gives to its device together. The witnesses are Snap's own, and the matrices and the key
//! are the stand-in circuit's.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cuzk_core::Stage;
use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::internal::Statement;
use cuzk_filecoin::{Config, Devices, Service};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::stand_in::write_stand_in;
use crate::{SERVICE_TURN, fixture};

const BATCH_SIZE: usize = 3;

/// The warnings and errors that services and their engines have logged.
static WARNINGS: AtomicUsize = AtomicUsize::new(0);

struct WarningCounter;

impl<S: Subscriber> Layer<S> for WarningCounter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let target = event.metadata().target();
        let is_ours =
            target.starts_with("cuzk_core") || target.starts_with("cuzk_filecoin::service");
        if is_ours && *event.metadata().level() <= Level::WARN {
            eprintln!("{event:?}");
            WARNINGS.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[test]
fn each_partition_of_a_batch_gets_its_own_proof() {
    let _turn = SERVICE_TURN.lock();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(WarningCounter))
        .unwrap();
    let requests: [_; BATCH_SIZE] = std::array::from_fn(|index| {
        Fixture { seed: index as u64, sealed: false, ..fixture("snap-2k") }.request().unwrap()
    });
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    write_stand_in(&Statement::new(&requests[0]).unwrap(), dir.path());

    let mut config = Config::default();
    config.devices = Devices::Cpu;
    config.params_dir = dir.path().into();
    config.state_dir = dir.path().into();
    config.allow_dev_keys = true;
    config.max_batch_size = NonZeroUsize::new(BATCH_SIZE);
    config.scheduler.max_batch_wait = Duration::from_secs(120);
    let service = Service::start(config).unwrap();
    let tickets = requests.each_ref().map(|request| service.submit(request.clone()).unwrap());
    let proofs = tickets.map(|ticket| ticket.wait().unwrap().proof);

    // The partitions went to the device at one moment, and none was tried again.
    let proving = service.timeline().into_iter().filter(|span| span.stage == Stage::Prove);
    let starts = Vec::from_iter(proving.map(|span| span.start));
    assert_eq!(starts, [starts[0]; BATCH_SIZE]);
    // A batch that fails is proved again singly, within the same spans, and only a warning shows that.
    assert_eq!(WARNINGS.load(Ordering::Relaxed), 0);

    for (request_index, request) in requests.iter().enumerate() {
        for (proof_index, proof) in proofs.iter().enumerate() {
            assert_eq!(stock_verify(request, proof).unwrap(), proof_index == request_index);
        }
    }
}
