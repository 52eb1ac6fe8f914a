//! Which servers a client connects to, and how it logs in.

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use super::{FleetConfig, Result};

/// The servers in `config`'s URL. An error never quotes the URL, which may hold a password.
pub(super) fn servers(config: &FleetConfig) -> Result<Vec<ServerAddr>> {
    let parse = |url: &str| {
        url.trim().parse().map_err(|error| {
            format!("{error}; in a password, write `/`, `?`, `#` and `,` as %2F, %3F, %23 and %2C")
        })
    };
    Ok(config.url.split(',').map(parse).collect::<Result<_, _>>()?)
}

#[derive(PartialEq)]
enum Secret {
    Password { user: String, password: String },
    Token(String),
}

/// What stands before the `@` of a URL. As in NATS's own clients, a user without a password is a token.
fn secret_in(server: &ServerAddr) -> Result<Option<Secret>> {
    let decode = |text| percent_decode_str(text).decode_utf8().map(String::from);
    Ok(match (server.username(), server.password()) {
        (Some(user), Some(password)) => {
            Some(Secret::Password { user: decode(user)?, password: decode(password)? })
        }
        (Some(token), None) => Some(Secret::Token(decode(token)?)),
        (None, _) => None,
    })
}

/// The login and the TLS settings that `config` and the URLs of its `servers` give.
pub(super) async fn options(
    config: &FleetConfig,
    servers: &[ServerAddr],
) -> Result<ConnectOptions> {
    let mut secrets = Vec::new();
    if let Some((user, password)) = config.user.clone() {
        secrets.push(Secret::Password { user, password });
    }
    if let Some(token) = config.token.clone() {
        secrets.push(Secret::Token(token));
    }
    for server in servers {
        match secret_in(server)? {
            Some(secret) if secrets.is_empty() => secrets.push(secret),
            Some(secret) if !secrets.contains(&secret) => {
                return Err("a URL has another login than the rest of the configuration".into());
            }
            _ => {}
        }
    }

    let mut options = ConnectOptions::new();
    for secret in secrets {
        options = match secret {
            Secret::Password { user, password } => options.user_and_password(user, password),
            Secret::Token(token) => options.token(token),
        };
    }
    if let Some(path) = &config.credentials {
        options = options
            .credentials_file(path)
            .await
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    if let Some(ca) = config.ca.clone() {
        options = options.add_root_certificates(ca).require_tls(true);
    }
    if let Some((certificate, key)) = config.identity.clone() {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}
