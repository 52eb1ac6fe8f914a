//! The bench's commands as a user runs them, on the smallest circuit.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn run_on(device: &str, dir: &Path, line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-bench"));
    command.current_dir(dir).args(["--device", device]).args(line.split(' ')).output().unwrap()
}

fn run(dir: &Path, line: &str) -> Output {
    run_on("cpu", dir, &format!("--state-dir state {line}"))
}

fn json_of(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn report(dir: &Path, line: &str) -> Value {
    json_of(run(dir, &format!("{line} --json")))
}

fn assert_fails(dir: &Path, line: &str, cause: &str) {
    let output = run(dir, line);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && output.stdout.is_empty() && message.contains(cause),
        "{message}"
    );
}

#[test]
fn demo_caches_its_keys_and_prints_the_verdict_and_the_stages() {
    let dir = tempfile::tempdir().unwrap();
    let text = String::from_utf8(run(dir.path(), "demo -t wpost").stdout).unwrap();
    assert!(text.contains("H MSM") && text.ends_with("accepted\n"), "{text}");
    assert_eq!(fs::read_dir(dir.path().join("state/development-keys")).unwrap().count(), 2);

    let batch = report(dir.path(), "batch -t wpost --dev-keys --unsealed -c 3 -j 2");
    assert_eq!((&batch["proofs"], &batch["stock_verifier"]), (&3.into(), &"accepted".into()));
}

#[test]
fn keygen_gen_and_single_work_through_files() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let keys = report(dir, "keygen -t wpost --out keys");
    assert_fails(dir, "keygen -t wpost --out keys --seed 2", "never overwritten");
    assert_fails(dir, "keygen -t wpost", "--out");
    report(dir, "gen -t wpost --sectors 1 --out request.json");

    let single = "single --input request.json --params keys --out proof";
    assert_fails(dir, single, "--allow-dev-keys");
    assert_eq!(report(dir, &format!("{single} --allow-dev-keys"))["circuit"], "wpost-2k");
    assert_eq!(fs::read(dir.join("proof")).unwrap().len(), 192);

    let other = report(dir, "keygen -t wpost --out other --seed 2");
    let [own_vk, other_vk] = [keys, other].map(|keys| dir.join(keys["vk"].as_str().unwrap()));
    fs::rename(other_vk, own_vk).unwrap();
    assert_fails(dir, &format!("{single} --allow-dev-keys"), "REJECTS");
    assert_fails(
        dir,
        "single --input proof",
        "cannot use proof: invalid request: the file is a finished proof",
    );
}

#[test]
fn batch_takes_a_list_of_vanilla_proofs_with_the_flags_of_curios_bench() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    report(dir, "gen -t wpost --registered-proof 5 --out ours.json");
    let ours: Value = serde_json::from_slice(&fs::read(dir.join("ours.json")).unwrap()).unwrap();
    fs::write(dir.join("list.json"), ours["vanilla_proofs"].to_string()).unwrap();
    let line = "batch --dev-keys -c 1 -t wpost --vanilla list.json --registered-proof 5 --miner-id 1000 --partition 0";
    assert_fails(dir, line, "randomness");
    let batch =
        report(dir, &format!("{line} --randomness {}", ours["randomness"].as_str().unwrap()));
    assert_eq!(batch["stock_verifier"], "accepted");
}

#[test]
fn micro_reports_each_size() {
    let dir = tempfile::tempdir().unwrap();
    for (step, key) in
        [("msm", "msm"), ("msm-skewed", "msm_skewed"), ("msm-g2", "msm_g2"), ("ntt", "ntt")]
    {
        let times = report(dir.path(), &format!("micro {step} --log-sizes 0,7 --runs 1"));
        assert!(times[format!("{key}_2_7_seconds")]["median"].as_f64().unwrap() > 0.0);
    }
    assert!(
        report(dir.path(), "micro witness -t winning --unsealed")["witness_bytes"]
            .as_u64()
            .unwrap()
            > 2_000_000
    );
    assert!(
        report(dir.path(), "micro compile -t wpost")["shape"]
            .as_str()
            .unwrap()
            .starts_with("21889 rows")
    );
}

#[test]
fn stress_reports_each_load() {
    let dir = tempfile::tempdir().unwrap();
    let loads =
        "--load wpost-2k,count=2,concurrency=2 --load wpost-2k,count=2,after=200ms,every=300ms";
    let stress = report(dir.path(), &format!("stress --dev-keys {loads}"));
    assert_eq!(
        (&stress["wpost_2k_proofs"], &stress["stock_verifier"]),
        (&2.into(), &"accepted".into())
    );
    assert!(stress["wpost_2k_2_ended_after_seconds"].as_f64().unwrap() > 0.5);
    assert!(stress["wpost_2k_2_latency_seconds"]["p99"].as_f64().unwrap() > 0.0);
    assert!(stress["ram_over_the_run_bytes"][0].as_u64().unwrap() > 1 << 20);
    assert_fails(dir.path(), "stress --load wpost-2k,rate=3", "`rate` is not one of");
}

#[test]
fn ab_tells_arms_apart_and_takes_bellperson_as_one() {
    let dir = tempfile::tempdir().unwrap();
    let line =
        "ab -t wpost --dev-keys --unsealed -c 1 --rounds 2 --a overlap=off --b prover=bellperson";
    let ab = report(dir.path(), &format!("{line} --sweep route=assignment"));
    let [a, stock, slow] = [0, 1, 2].map(|index| &ab["arms"][index]);
    assert_eq!([&a["name"], &slow["name"]], ["A overlap=off", "route=assignment"]);
    assert!(stock["device"].as_str().unwrap().starts_with("bellperson") && a["ratio"].is_null());
    let bounds = ["low", "mean", "high"].map(|bound| slow["ratio"][bound].as_f64().unwrap());
    assert!(bounds.is_sorted() && slow["peak_ram_bytes"].as_u64().unwrap() > 1 << 20);
    assert_eq!([&ab["cuzk_proofs"], &ab["stock_verifier"]], ["identical", "accepted"]);

    assert_fails(dir.path(), "ab --a memroy=pooled", "`memroy` is not one of prover, overlap");
    assert_fails(dir.path(), "ab --sweep memory=pooled,pinned", "pooled, pageable, registered");
    assert_fails(dir.path(), "ab -t wpost --unsealed --params none", "arm `A` failed");
}

/// Three Snaps at a time, so that batches form.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_every_switch_gives_the_same_proofs() {
    let (dir, state) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_TARGET_TMPDIR"), "/state"));
    let sweeps = [
        "overlap=off dispatch=proof route=assignment uploads=inside repeats=summed ntt_passes=long",
        "memory=pageable,registered gpu_workers_per_device=1 msm_sync=each witness_msms=plain buckets=affine,xyzz",
        "max_batch_size=1,3 max_batch_wait_ms=100 keys=pinned,file vram_limit=2GiB total_budget=8GiB",
        "b_g2=cpu --b b_g2=cpu throttle=on memory=pageable",
    ];
    // This makes the key, which processes that run at once would each try to write.
    json_of(run_on(
        "0",
        dir.path(),
        &format!("--state-dir {state} demo -t snap --unsealed --json"),
    ));
    std::thread::scope(|scope| {
        for sweep in sweeps {
            let line = format!(
                "--state-dir {state} ab -t snap --dev-keys --unsealed -c 3 --rounds 2 --json --sweep {sweep}"
            );
            let dir = dir.path();
            scope.spawn(move || {
                assert_eq!(json_of(run_on("0", dir, &line))["cuzk_proofs"], "identical", "{sweep}")
            });
        }
    });
}

#[test]
fn a_timeline_has_a_row_for_each_partition_in_each_form() {
    let dir = tempfile::tempdir().unwrap();
    let batch = report(
        dir.path(),
        "batch -t wpost --dev-keys --unsealed -c 1 --timeline run --set memory=pageable",
    );
    assert!(batch["partitions"][0]["h_msm_seconds"].as_f64().unwrap() > 0.0);
    let [trace, page, picture] = ["run.json", "run.html", "run.svg"]
        .map(|name| fs::read_to_string(dir.path().join(name)).unwrap());
    assert!(picture.starts_with("<svg xmlns=") && page.ends_with(&picture));
    let trace: Value = serde_json::from_str(&trace).unwrap();
    let proofs =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "prove");
    assert_eq!(proofs.filter(|event| event["dur"].as_u64().unwrap() > 0).count(), 2);
    assert!(
        page.contains("wpost-2k job 2, partition 0") && page.matches("<title>prove: ").count() == 2
    );
    assert_fails(dir.path(), "micro ntt --timeline run", "--timeline is for");
}

#[test]
fn names_and_files_are_taken_as_the_neighbouring_tools_write_them() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let mut fixture = cuzk_filecoin::fixtures::Fixture::unsealed("wpost-2k".parse().unwrap(), 1);
    fixture.sectors = Some(1);
    let request = fixture.request().unwrap();
    fs::write(dir.join("vanilla"), &request.vanilla_proofs[0]).unwrap();
    let randomness = BASE64_STANDARD.encode(&request.randomness);
    let line =
        "single --dev-keys --log-level info --type window-post --vanilla vanilla --miner-id f01234";
    assert_eq!(
        report(dir, &format!("{line} --randomness {randomness}"))["stock_verifier"],
        "accepted"
    );
    assert_fails(dir, "preload --circuit-id wpost-2k -a unix:///nowhere", "cannot connect");

    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-bench"));
    let output = command.arg("demo").env("FIL_PROOFS_USE_MULTICORE_SDR", "").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        message.starts_with("error: ") && message.contains("FIL_PROOFS_USE_MULTICORE_SDR"),
        "{message}"
    );
}
