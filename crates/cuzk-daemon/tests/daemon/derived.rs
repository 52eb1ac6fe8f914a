//! `derive`, and a daemon with a derived key that is good or bad.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cuzk_filecoin::Config;
use cuzk_filecoin::internal::{
    compiled_circuit, write_development_keys, write_trapdoor_derivation,
};
use cuzk_gpu::Prover;
use cuzk_gpu::internal::KeySource;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

use crate::emulated::with_fault;
use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::{STATE_DIR, keyed, small};

const CIRCUIT: &str = "wpost-2k";
const SEED: u64 = 3;

fn cpu() -> Prover {
    let mut config = Config::default();
    config.devices = cuzk_filecoin::Devices::Cpu;
    config.open_prover().unwrap()
}

/// A home with a development key of its own, and the file that deriving that key would give.
pub fn home_with_derived_key(config: &str) -> (Home, PathBuf) {
    let mut home = Home::new(config);
    home.params = home.path("params");
    let circuit = CIRCUIT.parse().unwrap();
    write_development_keys(&cpu(), circuit, SEED, &home.params, &STATE_DIR).unwrap();
    let derived =
        write_trapdoor_derivation(&cpu(), circuit, SEED, &home.path("derived"), &STATE_DIR);
    (home, derived.unwrap())
}

/// The exit code, and all that was printed.
fn output_of(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

pub fn derive_on(home: &Home, device: &str) -> Command {
    home.command(&["--device", device, "--allow-dev-keys", "derive", CIRCUIT])
}

/// Has the daemon prove and verify a request, and returns whether its key is then shown as derived.
pub fn proves_with_derived_key(daemon: &Daemon, seed: u64) -> bool {
    assert_eq!(daemon.prove(&small(seed)).len(), 192);
    let status: Value = serde_json::from_str(&daemon.get("/status").1).unwrap();
    assert_eq!(status["devices"][0]["faults"], 0);
    status["keys"][0]["derived"].as_bool().unwrap()
}

fn start(home: &Home) -> Daemon {
    home.start(&[ON_CPU, &["--http", "127.0.0.1:0"]].concat())
}

#[test]
fn a_derived_key_is_used_and_a_bad_one_is_named_and_set_aside() {
    let (home, path) = home_with_derived_key("");
    assert!(proves_with_derived_key(&start(&home), 1));
    let (code, printed) = output_of(&mut derive_on(&home, "cpu"));
    assert!(code == Some(0) && printed.contains("is derived already"), "{printed}");
    let doctor = || output_of(&mut home.command(&[ON_CPU, &["doctor"]].concat())).1;
    assert!(doctor().contains("wpost-2k.derived is whole"));

    let good = fs::read(&path).unwrap();
    let mut damaged = good.clone();
    damaged[good.len() / 2] ^= 1;
    let mut later = good.clone();
    later[16] = 2;
    let elsewhere = home.path("elsewhere");
    let foreign = write_trapdoor_derivation(
        &cpu(),
        CIRCUIT.parse().unwrap(),
        SEED + 1,
        &elsewhere,
        &STATE_DIR,
    );
    let cases = [
        (damaged, "fails its checksum"),
        (good[..good.len() - 9].to_vec(), "is cut short"),
        (later, "its format is version 2"),
        (fs::read(foreign.unwrap()).unwrap(), "derived from another key"),
    ];
    for (seed, (bytes, cause)) in (2..).zip(cases) {
        fs::write(&path, bytes).unwrap();
        let daemon = start(&home);
        assert!(!proves_with_derived_key(&daemon, seed));
        let log = daemon.log();
        let warning = log.lines().find(|line| line.contains("is set aside")).unwrap();
        assert!(warning.contains("wpost-2k.derived") && warning.contains(cause), "{warning}");
        assert!(doctor().contains(cause));
    }
}

#[test]
fn a_derived_key_is_used_as_soon_as_it_is_there_and_again_once_a_bad_one_is_replaced() {
    let (home, path) = home_with_derived_key("");
    let good = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let daemon = start(&home);
    assert!(!proves_with_derived_key(&daemon, 1));
    let loads = |form: &str| daemon.log().matches(&format!("derived={form}")).count();

    // A copy that has got halfway moves nothing.
    fs::write(&path, &good[..good.len() / 2]).unwrap();
    daemon.await_log("is cut short");
    assert_eq!((loads("false"), loads("true")), (1, 0));
    fs::write(&path, &good).unwrap();
    daemon.await_log("derived=true");
    assert!(proves_with_derived_key(&daemon, 2));
    assert_eq!((loads("false"), loads("true")), (1, 1));
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_that_returns_zeros_is_blamed_and_the_derived_key_stays() {
    let (home, _) = home_with_derived_key("gpus.hang_timeout = '10m'");
    let daemon =
        home.run(&mut with_fault(&home, "zeros", &["--allow-dev-keys", "--http", "127.0.0.1:0"]));
    assert_eq!(daemon.prove(&small(1)).len(), 192);
    let faults =
        [0, 1].map(|card| daemon.metric(&format!("cuzk_device_faults_total{{device=\"{card}\"}}")));
    assert_eq!(faults, [1.0, 0.0]);
    assert!(
        daemon.get("/status").1.contains(r#""derived":true"#)
            && !daemon.log().contains("set aside")
    );
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn derive_takes_the_emulated_card_with_room_and_fails_if_that_computes_nothing() {
    keyed(CIRCUIT, "cpu");
    let home = Home::new("");
    let mut command = with_fault(&home, "full", &["--allow-dev-keys", "derive", CIRCUIT]);
    let (code, printed) = output_of(command.env("EMULATED_DRY", "1"));
    assert!(printed.contains("deriving on card 1"), "{printed}");
    assert!(code == Some(1) && printed.contains("failed its check"), "{printed}");
    assert!(!home.path("derived/wpost-2k.derived").exists());
}

/// The file has this key's header and sound checksums, but another key's points.
#[test]
fn a_derived_key_that_gives_invalid_proofs_never_counts_against_the_device() {
    let (home, path) = home_with_derived_key("");
    let prover = cpu();
    let circuit = CIRCUIT.parse().unwrap();
    let compiled = compiled_circuit(&STATE_DIR, circuit).unwrap();
    let own = KeySource::open(&cuzk_filecoin::internal::key_path(&home.params, circuit).unwrap())
        .unwrap();
    let wrong = prover.manager().derived_development_key(&compiled, SEED + 1).unwrap();
    let wrong = own.with_derived_from(&wrong).unwrap();
    prover
        .manager()
        .write_derived_key(&wrong, &compiled, fs::File::create(&path).unwrap(), &path)
        .unwrap();

    let daemon = start(&home);
    assert!(!proves_with_derived_key(&daemon, 1));
    daemon.await_log("a proof made with it does not verify");
    assert!(!proves_with_derived_key(&daemon, 2));
    assert_eq!(daemon.log().matches("is set aside").count(), 1);
}

#[test]
fn derive_says_what_it_needs_and_why_it_cannot_go_on() {
    let mut home = Home::new("");
    home.params = home.path("nothing");
    home.assert_start_fails(&[ON_CPU, &["derive"]].concat(), "nothing: No such file");
    fs::create_dir(&home.params).unwrap();
    home.assert_start_fails(&[ON_CPU, &["derive"]].concat(), "no PoRep or SnapDeals key in");
    home.assert_start_fails(&[ON_CPU, &["derive", "porep-32g"]].concat(), "would take a CPU weeks");
    home.assert_start_fails(&[ON_CPU, &["derive", CIRCUIT]].concat(), "is missing");

    keyed(CIRCUIT, "cpu");
    let home = Home::new("");
    home.assert_start_fails(&["--device", "cpu", "derive", CIRCUIT], "is not Filecoin's");
    let (code, printed) = output_of(with_full_disk(&mut derive_on(&home, "cpu")));
    assert_eq!(code, Some(1));
    for expected in ["will take 5.0 MiB, and 12.0 MiB while it is made", "sorted-h: File too large"]
    {
        assert!(printed.contains(expected), "{printed}");
    }
}

/// Lets no file grow past 2 MiB.
fn with_full_disk(command: &mut Command) -> &mut Command {
    let limit = || {
        // SAFETY: ignoring a signal runs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(setrlimit(Resource::Fsize, Rlimit { current: Some(2 << 20), maximum: None })?)
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(limit) }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and is too large for the emulator"]
fn on_a_card_derive_survives_a_full_disk_and_a_kill_and_gives_the_trapdoors_file() {
    let (home, from_trapdoor) = home_with_derived_key("");
    let expected = fs::read(&from_trapdoor).unwrap();
    let dir = home.path("other place");
    fs::write(home.path("cuzk.toml"), format!("srs.derived_dir = {dir:?}")).unwrap();
    let path = dir.join("wpost-2k.derived");
    // The kernels' cache is larger than the limit.
    output_of(&mut home.command(&["--device", "0", "doctor"]));
    assert_eq!(output_of(with_full_disk(&mut derive_on(&home, "0"))).0, Some(1));

    let mut killed = derive_on(&home, "0").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| dir.join("wpost-2k.derived.partial/for-c").exists().then_some(()));
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(!path.exists());

    let (code, printed) = output_of(&mut derive_on(&home, "0"));
    assert!(code == Some(0) && printed.contains("going on from an unfinished"), "{printed}");
    assert!(fs::read(&path).unwrap() == expected);
    let daemon = home.start(&["--device", "0", "--allow-dev-keys", "--http", "127.0.0.1:0"]);
    assert!(proves_with_derived_key(&daemon, 1));
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn emulated_a_derived_key_that_is_cut_while_it_streams_is_set_aside() {
    let (home, path) =
        home_with_derived_key("memory.total_budget = '10MiB'\ngpus.vram_limit = '2GiB'");
    let mut command = home.command(&["--allow-dev-keys", "--http", "127.0.0.1:0"]);
    let daemon = home.run(command.env("EMULATED_FREE_BYTES", crate::emulated::FREE_FOR_STREAMING));
    assert!(proves_with_derived_key(&daemon, 1));
    daemon.await_log("the key streams from its file");
    fs::File::options().write(true).open(path).unwrap().set_len(1 << 20).unwrap();
    assert!(!proves_with_derived_key(&daemon, 2));
    daemon.await_log("is set aside");
}
