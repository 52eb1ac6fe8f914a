//! `setup` and `fetch` from a gateway on loopback, and keys that go bad afterwards.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use cuzk_filecoin::Config;
use cuzk_filecoin::internal::{key_path, read_digest, remember_digest};
use parking_lot::Mutex;
use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::json;

use crate::doctor::{own_keys, without_privilege};
use crate::harness::{Home, ON_CPU, outcome};
use crate::keys::small;

/// A host without keys, and a gateway that has the 2 KiB WindowPoSt's.
struct Site {
    home: Home,
    gateway: String,
    /// What the gateway has been asked for.
    requests: Arc<Mutex<Vec<String>>>,
    /// The gateway's `.params` file.
    source: PathBuf,
}

impl Site {
    fn new(config: &str) -> Self {
        let mut home = Home::new(config);
        let source = own_keys(&mut home);
        home.params = home.path("fetched");
        let entry = |cid| {
            let digest = read_digest(&source.with_extension(cid), &Config::default()).unwrap();
            json!({"cid": cid, "digest": digest, "sector_size": 2048})
        };
        let name = source.file_stem().unwrap().display();
        let manifest = json!({
            format!("{name}.params"): entry("params"),
            format!("{name}.vk"): entry("vk"),
            "for-curio.vk": entry("vk"),
            "../outside.vk": entry("vk"),
        });
        fs::write(home.path("manifest"), manifest.to_string()).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gateway = format!("http://{}", listener.local_addr().unwrap());
        let (requests, served) = (Arc::<Mutex<Vec<_>>>::default(), source.clone());
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let cid = head[0].split(' ').nth(1).unwrap()[1..].to_owned();
                let body = fs::read(served.with_extension(&cid)).unwrap();
                seen.lock().push(cid);
                stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat()).unwrap();
            }
        });
        Self { home, gateway, requests, source }
    }

    /// `fetch` or `setup`, as a user who is not root.
    fn command(&self, verb: &str) -> Command {
        let mut command = self.home.command(&[ON_CPU, &[verb, "--size", "2KiB", "wpost"]].concat());
        command.arg("--manifest").arg(self.home.path("manifest"));
        let mut command = without_privilege(command);
        command.env("IPFS_GATEWAY", &self.gateway).env("NO_PROXY", "*");
        command
    }

    #[track_caller]
    fn run(&self, verb: &str) -> String {
        let (passed, text) = outcome(&mut self.command(verb));
        assert!(passed, "{text}");
        text
    }
}

#[test]
fn setup_leaves_a_proved_host_that_preloads_its_keys_and_is_harmless_beside_the_daemon() {
    let site = Site::new("");
    let daemon = site.home.start(ON_CPU);
    daemon.await_log("run `cuzk-daemon setup`");
    drop(daemon);
    let text = site.run("setup");
    let steps = [
        "needs 11.0 MiB",
        "fetched and checked",
        "the stock verifier accepts",
        "enable --now",
        "[Cuzk]",
    ];
    assert!(steps.map(|step| text.find(step).expect(&text)).is_sorted(), "{text}");
    assert_eq!(*site.requests.lock(), ["vk", "params", "vk"]);
    assert!(
        site.home.params.join("for-curio.vk").exists() && !site.home.path("outside.vk").exists()
    );

    let daemon = site.home.start(ON_CPU);
    daemon.await_log("ready");
    assert_eq!(daemon.status().loaded_srs[0].circuit_id, "wpost-2k");
    let mut again = site.command("setup");
    let (passed, text) = outcome(again.args(["-l", &daemon.address.to_string()]));
    assert!(
        passed && text.contains("is there already") && text.contains("systemctl reload"),
        "{text}"
    );
    assert!(
        text.contains("wpost-2k on device cpu: proved") && !text.contains("stock verifier"),
        "{text}"
    );
    assert_eq!(site.requests.lock().len(), 3);
}

#[test]
fn setup_fetches_nothing_for_a_host_that_cannot_prove() {
    let site = Site::new("");
    let mut command = site.home.command(&["--device", "cpu", "setup", "--size", "32GiB"]);
    let (passed, text) = outcome(command.env("IPFS_GATEWAY", &site.gateway));
    assert!(!passed && text.contains("wpost-32g needs a card"), "{text}");
    assert!(site.requests.lock().is_empty());
}

#[test]
fn fetch_waits_for_curios_lock_and_takes_right_keys_from_a_folder_that_it_cannot_write_to() {
    let site = Site::new("");
    let (dir, lock) = (&site.home.params, site.home.params.join("fetch.lock"));
    fs::create_dir(dir).unwrap();
    // The second lock is another user's, for all that `fetch` can tell.
    for mode in [0o644, 0o444] {
        let curios = File::create(&lock).unwrap();
        curios.set_permissions(Permissions::from_mode(mode)).unwrap();
        fcntl_lock(&curios, FlockOperation::LockExclusive).unwrap();
        let mut fetch = site.command("fetch").stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(fetch.stderr.take().unwrap()).lines();
        assert!(log.next().unwrap().unwrap().contains("waiting for the program that holds"));
        fs::remove_file(&lock).unwrap();
        drop(curios);
        assert!(fetch.wait().unwrap().success() && !lock.exists());
    }
    let name = site.source.file_name().unwrap();
    assert!(fs::read(dir.join(name)).unwrap() == fs::read(&site.source).unwrap());

    fs::set_permissions(dir, Permissions::from_mode(0o555)).unwrap();
    let text = site.run("fetch");
    fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
    assert_eq!(text.matches("is there already").count(), 2, "{text}");
}

#[test]
fn a_key_that_has_changed_with_its_times_unchanged_is_blamed_and_not_the_device() {
    let mut home = Home::new("");
    let (key, mut config) = (own_keys(&mut home), Config::default());
    config.state_dir = home.path("");
    let (digest, mut bytes) = (read_digest(&key, &config).unwrap(), fs::read(&key).unwrap());
    // The first two points of H change places. Each is on the curve, so only a proof shows it.
    let h = 868 + 96 * u32::from_be_bytes(bytes[864..868].try_into().unwrap()) as usize + 4;
    bytes[h..h + 192].rotate_left(96);
    fs::write(&key, bytes).unwrap();
    remember_digest(&key, &digest, &config);

    let daemon = home.start(ON_CPU);
    daemon.assert_fails(small(1), ".params has changed on its disk");
    daemon.assert_fails(small(2), ".params has changed on its disk");
    assert_eq!(daemon.metric("cuzk_device_faults_total{device=\"cpu\"}"), 0.0);
    assert_eq!(daemon.log().matches("checking the key's digest").count(), 1);
}

#[test]
fn a_link_to_a_disk_that_is_not_mounted_is_named() {
    let mut home = Home::new("");
    let key = own_keys(&mut home);
    let snap = key_path(&home.params, "snap-2k".parse().unwrap()).unwrap();
    let absent = format!("is a link to {}, which is not there", home.path("unmounted").display());
    for link in [snap, home.path("derived")] {
        symlink(home.path("unmounted"), &link).unwrap();
        let (passed, text) = outcome(&mut home.command(&[ON_CPU, &["doctor"]].concat()));
        assert!(!passed && text.contains(&format!("{} {absent}", link.display())), "{text}");
        fs::remove_file(link).unwrap();
    }
    fs::remove_file(&key).unwrap();
    symlink(home.path("unmounted"), &key).unwrap();
    home.start(ON_CPU).assert_fails(small(1), &absent);
}
