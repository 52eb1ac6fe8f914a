//! `doctor` passes a host that can prove, and names what keeps any other from it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use cuzk_filecoin::internal::key_path;
use serde_json::Value;

use crate::harness::{Home, outcome};
use crate::keys::{params_dir, small};

/// Gives `home` a directory of keys with only the 2 KiB WindowPoSt's, and returns the path of its `.params`.
pub fn own_keys(home: &mut Home) -> PathBuf {
    let circuit = small(1).circuit().unwrap();
    home.params = home.path("keys");
    fs::create_dir(&home.params).unwrap();
    let [from, to] = [&params_dir(), &home.params].map(|dir| key_path(dir, circuit).unwrap());
    for extension in ["params", "vk"] {
        fs::copy(from.with_extension(extension), to.with_extension(extension)).unwrap();
    }
    to
}

/// `command`, bound by the files' modes even if the tests run as root.
pub fn without_privilege(command: Command) -> Command {
    if !rustix::process::geteuid().is_root() {
        return command;
    }
    let mut bound = Command::new("setpriv");
    bound.arg("--bounding-set=-dac_override,-dac_read_search");
    bound.arg(command.get_program()).args(command.get_args());
    bound
}

fn doctor(home: &Home, arguments: &[&str]) -> (bool, String) {
    outcome(&mut without_privilege(
        home.command(&[&["doctor", "--device", "cpu"], arguments].concat()),
    ))
}

#[track_caller]
fn assert_fails(home: &Home, arguments: &[&str], causes: &[&str]) {
    let (passed, text) = doctor(home, arguments);
    assert!(!passed && causes.iter().all(|cause| text.contains(cause)), "{text}");
}

#[test]
fn prove_asks_the_stock_verifier_and_says_what_the_host_can_do() {
    let mut home = Home::new("");
    let key = own_keys(&mut home);
    let arguments = ["doctor", "--device", "cpu", "--allow-dev-keys", "--prove", "--json"];
    let report: Value =
        serde_json::from_slice(&home.command(&arguments).output().unwrap().stdout).unwrap();
    assert_eq!((&report["passed"], &report["role"]), (&true.into(), &"daemon".into()), "{report}");
    let figure = |name| {
        report["figures"].as_array().unwrap().iter().find_map(|one| one[name].as_f64()).unwrap()
    };
    assert_eq!(figure("partitions_in_a_deadline"), (1800.0 / figure("sustained_seconds")).floor());
    assert!(
        figure("sustained_seconds") <= figure("proof_seconds")
            && figure("disk_bytes_per_second") > 0.0
    );

    // The same points, with α and β in G1 exchanged.
    let mut other = fs::read(key.with_extension("vk")).unwrap();
    other[..192].rotate_left(96);
    fs::write(key.with_extension("vk"), other).unwrap();
    assert_fails(&home, &["--allow-dev-keys", "--prove"], &["the stock verifier rejects"]);
}

#[test]
fn each_bad_key_file_fails_with_its_own_cause_and_advice() {
    let mut home = Home::new("");
    let key = own_keys(&mut home);
    let whole = fs::read(&key).unwrap();
    let name = key.file_name().unwrap().to_str().unwrap();
    fs::write(&key, "<html>".repeat(15)).unwrap();
    assert_fails(&home, &["--allow-dev-keys"], &[name, "is cut short"]);

    fs::write(&key, &whole[..5_000_000]).unwrap();
    let (_, text) = doctor(&home, &[]);
    assert!(
        text.contains(&format!("it has 5000000 bytes, and that has {}", whole.len())),
        "{text}"
    );
    assert!(!text.contains("--allow-dev-keys"), "{text}");

    fs::write(key_path(&home.params, "porep-2k".parse().unwrap()).unwrap(), "").unwrap();
    fs::write(home.params.join("v28-fil-inner-product-v1.srs"), "").unwrap();
    assert_fails(&home, &["--allow-dev-keys"], &["v1.srs is empty"]);

    fs::set_permissions(&home.params, Permissions::from_mode(0o000)).unwrap();
    let (passed, text) = doctor(&home, &[]);
    fs::set_permissions(&home.params, Permissions::from_mode(0o700)).unwrap();
    assert!(
        !passed && text.contains("keys: Permission denied") && !text.contains("fetch"),
        "{text}"
    );
}

#[test]
fn a_socket_or_a_cache_that_this_user_cannot_write_is_named() {
    let mut home = Home::new("");
    own_keys(&mut home);
    let closed = tempfile::tempdir().unwrap();
    fs::set_permissions(closed.path(), Permissions::from_mode(0o500)).unwrap();
    let socket = format!("unix://{}/run/socket", closed.path().display());
    assert_fails(
        &home,
        &["--allow-dev-keys", "-l", &socket],
        &[&format!("cannot listen on {socket}")],
    );

    // That run has filled a cache, which the daemon's user has to be able to read.
    assert_eq!(
        home.path("circuits/wpost-2k.r1cs").metadata().unwrap().permissions().mode() & 0o044,
        0o044
    );
    fs::set_permissions(home.path("circuits"), Permissions::from_mode(0o500)).unwrap();
    assert_fails(&home, &["--allow-dev-keys"], &["circuits: Permission denied"]);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_emulated_card_has_to_run_a_kernel_and_a_limit_above_its_size_is_noted() {
    let mut home = Home::new("gpus.vram_limit = '24GiB'");
    own_keys(&mut home);
    let mut command = home.command(&["doctor", "--allow-dev-keys"]);
    let (passed, text) = outcome(&mut command);
    assert!(passed && text.contains("24.0 GiB, which is more than the card has"), "{text}");
    let (passed, text) = outcome(command.env("EMULATED_POISONED", "0"));
    assert!(!passed && text.contains("CUDA_ERROR_ILLEGAL_ADDRESS"), "{text}");
}
