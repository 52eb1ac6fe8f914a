//! What a daemon takes from a reload, and what it tells its supervisor.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use cuzk_rpc::Client;
use cuzk_rpc::proto::GetStatusRequest;
use rcgen::{CertifiedIssuer, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::access::{authority, signed_by};
use crate::doctor::own_keys;
use crate::harness::{Daemon, Home, ON_CPU, eventually, outcome};
use crate::keys::small;

/// Stands in for systemd's end of `sd_notify`.
struct Supervisor(UnixDatagram);

impl Supervisor {
    fn start(home: &Home) -> (Self, Daemon) {
        let socket = UnixDatagram::bind(home.path("notify")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(180))).unwrap();
        (Self(socket), home.run(home.command(ON_CPU).env("NOTIFY_SOCKET", home.path("notify"))))
    }

    /// All that it hears, up to the first message with `text`.
    #[track_caller]
    fn hear(&self, text: &str) -> String {
        let (mut heard, mut message) = (String::new(), [0; 4096]);
        while !heard.contains(text) {
            let len = self.0.recv(&mut message).unwrap_or_else(|_| panic!("only {heard}"));
            heard += str::from_utf8(&message[..len]).unwrap();
        }
        heard
    }
}

/// Has the daemon read `config`, and returns once it has logged the outcome.
fn reload(daemon: &Daemon, config: &str) {
    let outcomes = || daemon.log().lines().filter(|line| line.contains("reload")).count();
    let before = outcomes();
    fs::write(daemon.home.path("cuzk.toml"), config).unwrap();
    kill_process(Pid::from_child(&daemon.process), Signal::HUP).unwrap();
    eventually(|| (outcomes() > before).then_some(()));
}

fn answers(daemon: &Daemon, channel: &Channel) -> bool {
    daemon.runtime.block_on(Client::new(channel.clone()).get_status(GetStatusRequest {})).is_ok()
}

#[test]
fn a_start_is_complete_once_the_keys_are_loaded_and_a_failure_is_the_last_line() {
    let (request, home) = (small(1), Home::new("srs.preload = ['wpost-2k']").hold());
    let (supervisor, daemon) = Supervisor::start(&home);
    assert!(!supervisor.hear("STATUS=loading keys").contains("READY"));
    home.release();
    supervisor.hear("READY=1\nSTATUS=ready; jobs: 0; on the CPU");
    daemon.prove(&request);
    daemon.terminate();
    assert_eq!(daemon.exit_code(), Some(0));

    fs::write(home.path("cuzk.toml"), "\ndaemon.alow = []").unwrap();
    outcome(home.command(ON_CPU).env("NOTIFY_SOCKET", home.path("notify")));
    supervisor.hear("line 2, at `daemon.alow`: unknown field");
}

#[test]
fn a_reload_shuts_out_a_client_that_is_connected_and_spares_its_job() {
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    let channel = daemon.runtime.block_on(daemon.channel());
    assert!(answers(&daemon, &channel));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| daemon.prove(&request));
        daemon.await_jobs(1);
        reload(&daemon, "daemon.allow = ['192.0.2.0/24']");
        eventually(|| (!answers(&daemon, &channel)).then_some(()));
        daemon.home.release();
        assert_eq!(call.join().unwrap().len(), 192);
    });
    reload(&daemon, "");
    eventually(|| answers(&daemon, &channel).then_some(()));
}

#[test]
fn a_reload_loads_and_frees_keys_sets_the_level_and_names_what_it_cannot_change() {
    let mut home = Home::new("");
    own_keys(&mut home);
    let (supervisor, daemon) = Supervisor::start(&home);
    let await_keys =
        |count| eventually(|| (daemon.status().loaded_srs.len() == count).then_some(()));
    reload(&daemon, "srs.preload = ['wpost-2k']\ngpus.headroom = '1GiB'\ndaemon.max_results = 9");
    supervisor.hear("a restart is needed for daemon.max_results, gpus.headroom\n");
    daemon.await_log("preloaded circuit=wpost-2k");
    await_keys(1);
    assert!(!daemon.log().contains("DEBUG"));

    // Each of these would also shut this test out.
    for (fault, cause) in [
        ("srs.preload = ['wpost2k']", "line 2, at `srs.preload`"),
        ("srs.preload = ['winning-2k']", "winning-2k is to be preloaded, and its key is not in"),
        ("tls = { certificate = '/dev/null', key = '/dev/null', client_ca = '/dev/null' }", "TLS"),
    ] {
        reload(&daemon, &format!("daemon.allow = []\n{fault}"));
        assert!(supervisor.hear(cause).contains("the reload has changed nothing"));
        let (passed, text) = outcome(&mut home.command(&["check"]));
        assert!(!passed && text.contains(cause), "{text}");
        assert_eq!(daemon.status().loaded_srs.len(), 1);
    }

    reload(&daemon, "logging.level = 'info,h2=debug'");
    assert_eq!(outcome(&mut home.command(&["check"])), (true, String::new()));
    await_keys(0);
    daemon.await_log("DEBUG");
}

#[test]
fn a_reload_takes_new_certificates_and_leaves_tls_on() {
    let (home, [old, new]) = (Home::new(""), ["old", "new"].map(authority));
    let install = |issuer: &CertifiedIssuer<'_, KeyPair>| {
        let (certificate, key) = signed_by(issuer);
        let files = [("certificate", certificate), ("key", key), ("client_ca", issuer.pem())];
        String::from_iter(files.map(|(name, content)| {
            fs::write(home.path(name), content).unwrap();
            format!("tls.{name} = {:?}\n", home.path(name))
        }))
    };
    fs::write(home.path("cuzk.toml"), install(&old)).unwrap();
    let daemon = home.start(ON_CPU);
    let [olds, news] = [&old, &new].map(|issuer| {
        let (certificate, key) = signed_by(issuer);
        let tls = ClientTlsConfig::new()
            .domain_name("localhost")
            .ca_certificate(Certificate::from_pem(issuer.pem()))
            .identity(Identity::from_pem(certificate, key));
        let endpoint = Channel::from_shared(format!("https://{}", daemon.address)).unwrap();
        let _runtime = daemon.runtime.enter();
        endpoint.tls_config(tls).unwrap().connect_lazy()
    });
    assert!(answers(&daemon, &olds) && !answers(&daemon, &news));
    reload(&daemon, &install(&new));
    eventually(|| (!answers(&daemon, &olds) && answers(&daemon, &news)).then_some(()));
    assert!(!daemon.log().contains("restart"));

    reload(&daemon, "");
    daemon.await_log("a restart is needed for tls.certificate");
    assert!(answers(&daemon, &news));
}

#[test]
fn only_in_the_journal_does_a_line_start_with_its_priority() {
    let home = Home::new("pipeline.enabled = true\nsrs.preload = []");
    for (is_journal, starts) in [(true, ["<4>2", "<6>2"]), (false, ["2", "2"])] {
        let log = File::create(home.path("log")).unwrap();
        let about = log.metadata().unwrap();
        let stream = format!("{}:{}", about.dev(), about.ino() + u64::from(!is_journal));
        // It ends at once, for lack of a fleet.
        home.command(&["worker"]).env("JOURNAL_STREAM", stream).stderr(log).status().unwrap();
        let log = fs::read_to_string(home.path("log")).unwrap();
        assert!(log.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{log}");
        assert!(log.contains(concat!("starting cuzk ", env!("CUZK_BUILD"))), "{log}");
    }
}
