//! The driver, NVRTC and the cards are checked against each other.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::emulated::start;
use crate::harness::{Home, outcome};
use crate::keys::small;

/// A home with no cached kernels.
fn bare_home() -> Home {
    let home = Home::new("");
    fs::remove_file(home.path("kernels")).unwrap();
    home
}

fn emulator_dir() -> PathBuf {
    env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap())
        .find(|dir| dir.join("libcuda.so.1").exists())
        .expect("this needs cuda/emulator/run")
}

/// Runs the daemon with only these NVRTCs, each a file's name and a version, and with any emulated `driver`.
fn with_nvrtc(
    home: &Home,
    libraries: &[(&str, [u32; 2])],
    driver: Option<&str>,
    arguments: &[&str],
) -> (bool, String) {
    let dir = tempfile::tempdir().unwrap();
    for (name, [major, minor]) in libraries {
        let mut compiler = Command::new("cc");
        compiler.args([
            "-shared",
            "-fPIC",
            &format!("-DMAJOR={major}"),
            &format!("-DMINOR={minor}"),
        ]);
        compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/old_nvrtc.c"));
        assert!(compiler.arg("-o").arg(dir.path().join(name)).status().unwrap().success());
    }
    let emulator = emulator_dir();
    assert!(!Path::new("/usr/local/cuda").exists(), "this needs a machine without CUDA");
    let mut command = home.command(arguments);
    command.env("LD_LIBRARY_PATH", env::join_paths([dir.path(), &emulator]).unwrap());
    command.env("EMULATED_DRIVER", driver.unwrap_or("13000"));
    outcome(&mut command)
}

const DOCTOR: &[&str] = &["doctor", "--allow-dev-keys"];

#[test]
#[ignore = "needs cuda/emulator/run"]
fn any_error_of_an_emulated_driver_stops_the_start_with_its_code() {
    for code in ["225", "226", "721", "915", "916"] {
        let (started, text) = outcome(Home::new("").command(&[]).env("EMULATED_INIT", code));
        assert!(
            !started && text.contains(&format!("failed to start: CUDA error {code}")),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_nvrtc_that_is_too_old_for_an_emulated_card_is_told_the_version_that_it_needs() {
    let arguments = ["kernels", "--arch", "sm_120"];
    let (passed, text) = with_nvrtc(&bare_home(), &[("libnvrtc.so.12", [12, 4])], None, &arguments);
    let advice = "NVRTC 12.4 is too old for sm_120; install NVRTC from CUDA 12.8 to 13.x";
    assert!(!passed && text.contains(advice), "{text}");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_nvrtc_that_is_too_new_for_the_emulated_driver_is_passed_over_or_fails_doctor() {
    small(1);
    let newer = [("libnvrtc.so.13", [13, 0]), ("libnvrtc.so", [13, 0])];
    let (passed, text) = with_nvrtc(&bare_home(), &newer, Some("12040"), DOCTOR);
    assert!(!passed && text.contains("NVRTC 13.0 is too new for a driver of CUDA 12.4"), "{text}");

    let both = [newer[0], ("libnvrtc.so.12", [12, 4])];
    let (_, text) = with_nvrtc(&bare_home(), &both, Some("12040"), DOCTOR);
    assert!(text.contains("NVRTC 12.4 suits it"), "{text}");

    let (passed, text) = with_nvrtc(&bare_home(), &both, Some("11040"), DOCTOR);
    assert!(
        !passed && text.contains("the driver supports CUDA 11.4, and cuzk needs 12.0"),
        "{text}"
    );
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn each_nvrtc_has_its_own_cached_kernels_and_an_emulated_driver_takes_those_that_it_can_run() {
    small(1);
    let home = bare_home();
    let compile = |name, version| {
        with_nvrtc(&home, &[(name, version)], None, &["kernels", "--arch", "sm_90"]).1
    };
    let loads_kernels =
        || with_nvrtc(&home, &[], Some("12040"), DOCTOR).1.contains("loads the kernels");
    assert!(compile("libnvrtc.so.13", [13, 0]).contains("-cuda13.0.cubin"));
    assert!(!loads_kernels());
    assert!(compile("libnvrtc.so.12", [12, 4]).contains("-cuda12.4.cubin"));
    assert!(loads_kernels());

    // As in the tarball, where they lie beside the binary.
    let binary = home.path("bin/cuzk-daemon");
    fs::create_dir(home.path("bin")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_cuzk-daemon"), &binary).unwrap();
    fs::create_dir_all(home.path("lib/cuzk")).unwrap();
    fs::rename(home.path("kernels"), home.path("lib/cuzk/kernels")).unwrap();
    let (_, text) = outcome(Command::new(binary).args(home.command(DOCTOR).get_args()));
    assert!(text.contains("loads the kernels") && !home.path("kernels").exists(), "{text}");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_busy_or_old_emulated_card_is_named_and_left_out_unless_it_was_asked_for() {
    let cards = [("CARDS", "4"), ("BUSY", "0"), ("OLD", "2")];
    let home = Home::new("");
    let daemon = start(&home, &cards);
    assert_eq!(Vec::from_iter(daemon.status().gpus.iter().map(|card| card.ordinal)), [1, 3]);
    daemon.await_log("card 0: CUDA failed to open the card: CUDA_ERROR_DEVICE_UNAVAILABLE");
    daemon.await_log("card 2: the GPU is unusable: it is an sm_61 card");

    let mut command = home.command(&["--device", "1,2"]);
    command.envs(cards.map(|(name, value)| (format!("EMULATED_{name}"), value)));
    drop(daemon);
    let (started, text) = outcome(&mut command);
    assert!(!started && text.contains("card 2: "), "{text}");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_driver_wins_over_the_toolkits_stub() {
    let home = Home::new("");
    fs::write(home.path("stub.c"), "int cuInit(unsigned flags) { return 34; }").unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "stub.c", "-o", "libcuda.so"]).current_dir(home.path(""));
    assert!(compiler.status().unwrap().success());
    let paths = format!("{}:{}", home.path("").display(), env::var("LD_LIBRARY_PATH").unwrap());
    let daemon = home.run(home.command(&[]).env("LD_LIBRARY_PATH", paths));
    assert_eq!(daemon.status().gpus.len(), 1);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_mig_instance_is_found_by_its_own_uuid_and_by_its_cards() {
    for start_of_uuid in ["MIG-10", "mig-10", "GPU-e0"] {
        let config =
            format!("gpus.devices = ['{start_of_uuid}e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e0e1']");
        let daemon = start(&Home::new(&config), &[("CARDS", "2"), ("MIG", "1")]);
        assert_eq!(Vec::from_iter(daemon.status().gpus.iter().map(|card| card.ordinal)), [1]);
    }
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn kernels_that_an_emulated_driver_refuses_give_its_error_where_there_is_no_nvrtc() {
    let home = Home::new("");
    drop(start(&home, &[]));
    let mut command = home.command(&[]);
    let (started, text) =
        outcome(command.env("LD_LIBRARY_PATH", emulator_dir()).env("EMULATED_LOAD", "209"));
    assert!(!started && text.contains("load the kernels: CUDA error 209"), "{text}");
}
