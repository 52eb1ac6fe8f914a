//! Logging in to NATS, and what its accounts allow.

use std::fs;

use super::nats::{Nats, start_front};
use crate::access::{authority, signed_by};
use crate::harness::{Home, ON_CPU};
use crate::keys::small;

#[test]
#[ignore = "needs nats-server"]
fn credentials_and_tls_come_from_the_configuration() {
    let (ours, files, _keys) = (authority("ours"), Home::new(""), small(1));
    let (certificate, key) = signed_by(&ours);
    let [certificate, key, ca] = [("certificate", certificate), ("key", key), ("ca", ours.pem())]
        .map(|(name, content)| {
            fs::write(files.path(name), content).unwrap();
            files.path(name).display().to_string()
        });
    let nats = Nats::start(&[
        "--user",
        "u",
        "--pass",
        "p",
        "--tlsverify",
        "--tlscert",
        &certificate,
        "--tlskey",
        &key,
        "--tlscacert",
        &ca,
    ]);
    let config = |password| {
        format!(
            "fleet.ca = '{ca}'\nfleet.certificate = '{certificate}'\nfleet.key = '{key}'\nfleet.user = 'u'\nfleet.password = '{password}'"
        )
    };
    assert_eq!(nats.front(&config("p")).get("/readyz").0, 200);
    nats.front_home(&config("wrong"))
        .assert_start_fails(&[], "cannot join the fleet: authorization violation");
    nats.front_home("").assert_start_fails(&[], "cannot join the fleet");
}

/// A home whose `fleet.url` has `login` before the host.
fn home_with_login(nats: &Nats, login: &str, config: &str) -> Home {
    let home = nats.front_home("");
    let url = nats.url().replace("://", &format!("://{login}@"));
    fs::write(home.path("cuzk.toml"), format!("fleet.url = '{url}'\n{config}")).unwrap();
    home
}

#[test]
#[ignore = "needs nats-server"]
fn a_login_in_the_url_is_used_and_never_shown() {
    let nats = Nats::start(&["--user", "u", "--pass", "se/cret"]);
    let front = start_front(&home_with_login(&nats, "u:se%2Fcret", ""));
    assert_eq!(front.get("/readyz").0, 200);
    assert!(!(front.log() + &front.get("/status").1).contains("cret"));

    for (login, config, cause) in [
        ("u:wrong-secret", "", "authorization violation"),
        ("u:se/cret", "", "%2F"),
        ("u:se%2Fcret", "fleet.token = 'secret'", "another login"),
    ] {
        let output = home_with_login(&nats, login, config).command(&[]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(cause) && !message.contains("cret"), "{message}");
    }

    let with_token = Nats::start(&["--auth", "token"]);
    assert_eq!(start_front(&home_with_login(&with_token, "token", "")).get("/readyz").0, 200);
}

#[test]
#[ignore = "needs nats-server"]
fn a_missing_permission_is_named() {
    let request = small(1);
    let nats = Nats::configured(
        r#"authorization { users: [
            { user: "streams", password: "p", permissions: { publish: { deny: "$JS.API.>" } } }
            { user: "tasks", password: "p", permissions: { publish: { deny: "cuzk.work.>" } } }
        ] }"#,
    );
    home_with_login(&nats, "streams:p", "")
        .assert_start_fails(&[], "Violation for Publish to \"$JS.API.");

    let mut home = home_with_login(&nats, "tasks:p", "fleet.worker_wait = '3s'");
    let front = start_front(&home);
    home.params = crate::keys::params_dir();
    let _worker = home.start(&[ON_CPU, &["worker"]].concat());
    front.assert_fails(request, "Violation for Publish to \"cuzk.work.");
}

#[test]
#[ignore = "needs nats-server"]
fn an_account_that_wants_a_limit_on_each_stream_works() {
    let request = small(1);
    let nats = Nats::configured(
        r#"no_auth_user: "u"
        accounts { A { jetstream { max_file: 50MB, max_bytes_required: true }, users: [{ user: "u", password: "p" }] } }"#,
    );
    let (front, _worker) = (nats.front(""), nats.worker());
    front.assert_ends_proved(&front.submit(&request).unwrap(), &request);
}
