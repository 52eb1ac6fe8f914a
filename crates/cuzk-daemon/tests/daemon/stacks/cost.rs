//! What each front end adds to a PoRep of 32 GiB, against a daemon that only answers.

use std::fs;
use std::process::Child;
use std::time::{Duration, Instant};

use super::constructed;
use super::miner::{Miner, commit2};
use super::processor::{Processor, c2_task};
use super::scripted::Scripted;

const RUNS: usize = 5;

/// Prints the times from the first byte of a call to its proof, and the process's own CPU time, which other load on the
/// host changes less. It bounds the peak of the process's memory.
fn report(name: &str, bytes: usize, mut times: [Duration; RUNS], process: &Child) {
    let [status, stat] = ["status", "stat"]
        .map(|file| fs::read_to_string(format!("/proc/{}/{file}", process.id())).unwrap());
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let mib = peak.unwrap().trim().parse::<usize>().unwrap() >> 10;
    // These are its user and system times, in hundredths of a second.
    let ticks = stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap());
    let cpu = Duration::from_millis(10 * ticks.sum::<u64>()) / RUNS as u32;
    times.sort();
    println!("{name}: a call of {bytes} bytes takes {times:.2?}, {cpu:?} of CPU and {mib} MiB");
    assert!(mib < 1024);
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

#[test]
#[ignore = "measures, so run it alone and with --release"]
fn long_each_front_end_adds_little_to_a_porep_of_32_gib() {
    let (request, daemon, miner) = (constructed("porep-32g"), Scripted::start(), Miner::start());

    let (worker, call) = (miner.worker(&daemon.address, &[]), commit2(&request));
    let times = [(); RUNS].map(|()| {
        let call = call.clone();
        timed(|| {
            miner.call(&worker, "sealing", call).unwrap();
            assert!(miner.await_return().1[2].is_null());
        })
    });
    report("lotus-worker", call.len(), times, &worker.process);

    let mut processor = Processor::start("c2", &daemon.address);
    let line = format!("{{\"id\":1,\"task\":{}}}\n", c2_task(&request));
    let times = [(); RUNS].map(|()| {
        timed(|| {
            processor.write(&line);
            assert!(processor.reply()["err_msg"].is_null());
        })
    });
    report("damocles c2", line.len(), times, &processor.process);
    assert_eq!(daemon.script.lock().requests.len(), 2 * RUNS);
}
