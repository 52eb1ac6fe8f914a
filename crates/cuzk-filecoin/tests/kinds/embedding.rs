//! Services as parts of another program.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fs, thread};

use cuzk_filecoin::{Config, Devices, ErrorCode, Service};
use rayon::prelude::*;
use tempfile::TempDir;

use crate::{SERVICE_TURN, state_dir, unsealed};

fn config(devices: Devices, keys: &TempDir, seed: u64) -> Config {
    let mut config = Config::default();
    (config.devices, config.state_dir, config.params_dir) =
        (devices, state_dir(), keys.path().into());
    (config.allow_dev_keys, config.development_seed) = (true, Some(seed));
    config
}

fn await_no_threads() {
    let (start, name) =
        (Instant::now(), |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")));
    while let Some(left) = fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .flat_map(name)
        .find(|name| name.starts_with("cuzk-"))
    {
        assert!(start.elapsed() < Duration::from_secs(60), "{left} is still running");
        thread::sleep(Duration::from_millis(10));
    }
}

/// They have different keys for one circuit, and each verifies its proofs against its own.
fn two_services_prove_and_go(devices: &Devices, circuit: &str) {
    let _turn = SERVICE_TURN.lock();
    let (keys, request) = ([(); 2].map(|()| TempDir::new().unwrap()), unsealed(circuit));
    let [first, second] =
        [0, 1].map(|own| Service::start(config(devices.clone(), &keys[own], own as u64)).unwrap());
    let tickets = [&first, &second].map(|service| service.submit(request.clone()).unwrap());
    tickets.into_iter().for_each(|ticket| assert_eq!(ticket.wait().unwrap().proof.len(), 192));
    let under_way = second.submit(request).unwrap();
    drop(first);
    under_way.wait().unwrap();
    assert_eq!(second.status().engine.devices[0].faults, 0);
    drop(second);
    await_no_threads();
}

#[test]
fn two_services_leave_each_other_alone_and_no_thread_behind() {
    two_services_prove_and_go(&Devices::Cpu, "wpost-2k");
}

/// All of rayon's global threads wait in the service while it compiles the circuit and makes the key.
#[test]
fn proofs_from_rayons_threads_finish() {
    let _turn = SERVICE_TURN.lock();
    let dir = TempDir::new().unwrap();
    let mut config = config(Devices::Cpu, &dir, 0);
    config.state_dir = dir.path().into();
    let service = Service::start(config).unwrap();
    let request = unsealed("wpost-2k");
    let proves = |_| service.prove(request.clone()).is_ok();
    assert!((0..2 * rayon::current_num_threads().min(16)).into_par_iter().all(proves));
}

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

#[test]
fn a_ticket_can_be_polled_timed_out_and_awaited() {
    let _turn = SERVICE_TURN.lock();
    let keys = TempDir::new().unwrap();
    let service = Service::start(config(Devices::Cpu, &keys, 0)).unwrap();
    let [timed, awaited, cancelled] =
        [(); 3].map(|()| service.submit(unsealed("wpost-2k")).unwrap());
    // Making the key takes seconds.
    assert!(!timed.has_ended() && !timed.ends_within(Duration::from_millis(1)));
    let (signal, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Signal(signal)));
    let context = &mut Context::from_waker(&waker);
    let mut awaited = pin!(awaited);
    assert!(awaited.as_mut().poll(context).is_pending());

    service.cancel(cancelled.id());
    assert_eq!(cancelled.wait().unwrap_err().code(), ErrorCode::Cancelled);
    assert!(timed.ends_within(Duration::MAX) && timed.has_ended());
    assert_eq!(timed.wait().unwrap().proof.len(), 192);
    woken.recv().unwrap();
    assert!(matches!(awaited.poll(context), Poll::Ready(Ok(_))));
}

#[test]
#[ignore = "needs an NVIDIA GPU to itself"]
fn alone_an_idle_service_times_its_card_for_the_next_start() {
    let _turn = SERVICE_TURN.lock();
    let (keys, state) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut config = config("0".parse().unwrap(), &keys, 0);
    config.shipped_kernels = Some(config.kernel_dir());
    config.state_dir = state.path().into();
    let is_timed = || !config.open_prover().unwrap().manager().wants_timing();
    assert!(!is_timed());
    let _service = Service::start(config.clone()).unwrap();
    assert!((0..30).any(|_| {
        thread::sleep(Duration::from_secs(3));
        is_timed()
    }));
}

#[test]
#[ignore = "needs an NVIDIA GPU to itself"]
fn alone_dropped_services_return_their_vram_and_pinned_memory() {
    let devices: Devices = "0".parse().unwrap();
    // It keeps CUDA's context open, which would otherwise take everything with it.
    let watcher = config(devices.clone(), &TempDir::new().unwrap(), 0).open_prover().unwrap();
    // The pool's buffers are advised to be huge pages, and nothing else here is.
    let pool_mappings = || fs::read_to_string("/proc/self/smaps").unwrap().matches(" hg ").count();
    let after = [(); 2].map(|()| {
        two_services_prove_and_go(&devices, "snap-2k");
        (watcher.free_card_bytes().unwrap(), pool_mappings())
    });
    let total = watcher.card().unwrap().total_bytes;
    assert_eq!((after[1], after[1].1), (after[0], 0));
    assert!(total - after[1].0 < cuzk_gpu::internal::CONTEXT_BYTES, "{after:?} of {total}");
    let buffer = watcher.pool().take(1 << 20).unwrap();
    assert_eq!((buffer.len(), pool_mappings()), (1 << 20, 1));
}
