//! Who may connect.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cuzk_rpc::Client;
use cuzk_rpc::proto::GetStatusRequest;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::harness::{Daemon, Home, ON_CPU};
use crate::keys::keyed;

fn answers(daemon: &Daemon) -> bool {
    daemon.call(async |client| client.get_status(GetStatusRequest {}).await).is_ok()
}

#[test]
fn a_unix_socket_has_its_mode_is_kept_from_a_second_daemon_and_is_reused_after_a_crash() {
    let (fixture, mut home) = (keyed("wpost-2k", "cpu"), Home::new("daemon.socket_mode = '600'"));
    let socket = home.path("run/cuzk.sock");
    home.listen = format!("unix://{}", socket.display());
    let first = home.start(ON_CPU);
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    home.assert_start_fails(ON_CPU, "another daemon is using it");
    first.assert_proves(fixture, 192);
    drop(first);

    let third = home.start(ON_CPU);
    assert!(answers(&third));
    third.terminate();
    assert!(third.exit_code() == Some(0) && !socket.exists());

    // Another program's socket has no lock.
    let _other = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    home.assert_start_fails(ON_CPU, "cannot listen on");
    assert!(socket.exists());
}

#[test]
fn only_the_allowed_networks_connect() {
    assert!(answers(&Daemon::with("daemon.allow = ['192.0.2.0/24', '127.0.0.1']")));
    let daemon = Daemon::with("daemon.allow = ['192.0.2.0/24']");
    assert!(!answers(&daemon));
    daemon.await_log("not in daemon.allow peer=127.0.0.1");
}

pub fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
pub fn signed_by(issuer: &CertifiedIssuer<'_, KeyPair>) -> (String, String) {
    let (key, params) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["localhost".into()]).unwrap());
    (params.signed_by(&key, issuer).unwrap().pem(), key.serialize_pem())
}

#[test]
fn with_mutual_tls_only_a_client_with_a_certificate_of_the_authority_connects() {
    let (ours, home) = (authority("ours"), Home::new(""));
    let ((certificate, key), mut config) = (signed_by(&ours), String::new());
    for (name, content) in [("certificate", certificate), ("key", key), ("client_ca", ours.pem())] {
        fs::write(home.path(name), content).unwrap();
        config += &format!("tls.{name} = {:?}\n", home.path(name));
    }
    fs::write(home.path("cuzk.toml"), config).unwrap();
    let daemon = home.start(ON_CPU);
    let answers_with = |identity: Option<(String, String)>| {
        let mut tls = ClientTlsConfig::new()
            .domain_name("localhost")
            .ca_certificate(Certificate::from_pem(ours.pem()));
        if let Some((certificate, key)) = identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        let endpoint = Channel::from_shared(format!("https://{}", daemon.address))
            .unwrap()
            .tls_config(tls)
            .unwrap();
        let call = async {
            Client::new(endpoint.connect().await.ok()?).get_status(GetStatusRequest {}).await.ok()
        };
        daemon.runtime.block_on(call).is_some()
    };
    assert!(
        !answers(&daemon)
            && !answers_with(None)
            && !answers_with(Some(signed_by(&authority("other"))))
    );
    assert!(answers_with(Some(signed_by(&ours))));

    fs::write(home.path("key"), "not a key").unwrap();
    home.assert_start_fails(ON_CPU, "cannot use the TLS certificates and key");
}
