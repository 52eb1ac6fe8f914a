//! The flags of every command that calls a daemon with TLS.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cuzk_rpc::ClientTls;

#[derive(Default, clap::Args)]
pub(crate) struct TlsFlags {
    /// For a daemon with TLS: this client's certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    tls_key: Option<PathBuf>,
    /// The authority of the daemon's certificate, which must name the host in ADDR
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_ca: Option<PathBuf>,
}

impl TlsFlags {
    /// The files that the flags name, if they are given.
    pub(crate) fn read(&self) -> Result<Option<ClientTls>> {
        let Self { tls_certificate: Some(own), tls_key: Some(key), tls_ca: Some(ca) } = self else {
            return Ok(None);
        };
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Some(ClientTls { certificate: read(own)?, key: read(key)?, server_ca: read(ca)? }))
    }
}
