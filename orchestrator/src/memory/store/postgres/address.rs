//! `memory.postgres`: a connection URL, and the pool that it leads to.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::retry::{PostgresError, describe, other};
use crate::error::FileError;
use crate::memory::{Result, storage};
use deadpool_postgres::{Hook, HookError, Manager, Pool, Runtime};
use percent_encoding::percent_decode_str;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

const URL_FORM: &str = "postgres://USER:PASSWORD@HOST:PORT/DATABASE";
const MAX_CONNECTIONS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const POOL_WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection whose server is silent for this long is closed.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

/// The timeout keeps a frozen replica from holding a scope's lock for ever. Sequential scans are off because every
/// statement has an index, which a plan cached while the tables were small would ignore. No statement is worth JIT.
const SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '30s'; SET enable_seqscan = off; SET jit = off";

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct PostgresAddress {
    config: Config,
    root_certificate: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("must be {URL_FORM}")]
    NotAUrl,
    #[error("must be {URL_FORM}: {}", describe(.0))]
    Parse(#[from] tokio_postgres::Error),
    #[error("sslmode must be disable or verify-full")]
    SslMode,
}

impl TryFrom<String> for PostgresAddress {
    type Error = AddressError;

    fn try_from(url: String) -> Result<Self, AddressError> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err(AddressError::NotAUrl);
        }
        let (mut root_certificate, mut mode, mut others) = (None, SslMode::Disable, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslrootcert", "system")) => mode = SslMode::Require,
                Some(("sslrootcert", file)) => {
                    root_certificate = Some(PathBuf::from(&*percent_decode_str(file).decode_utf8_lossy()));
                }
                Some(("sslmode", "disable")) => {}
                Some(("sslmode", "require" | "verify-ca" | "verify-full")) => mode = SslMode::Require,
                Some(("sslmode", _)) => return Err(AddressError::SslMode),
                _ => others.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&")).parse()?;
        if config.get_hosts().is_empty() {
            return Err(AddressError::NotAUrl);
        }
        config.ssl_mode(if root_certificate.is_some() { SslMode::Require } else { mode });
        config.keepalives_idle(TCP_TIMEOUT).keepalives_interval(TCP_TIMEOUT).tcp_user_timeout(TCP_TIMEOUT);
        if config.get_application_name().is_none() {
            config.application_name("orkas");
        }
        Ok(Self { config, root_certificate })
    }
}

impl PostgresAddress {
    /// The pool connects on first use.
    pub(super) fn pool(&self) -> Result<Pool> {
        let manager = match self.config.get_ssl_mode() {
            SslMode::Disable => Manager::new(self.config.clone(), NoTls),
            _ => Manager::new(self.config.clone(), self.tls()?),
        };
        let pool = Pool::builder(manager).max_size(MAX_CONNECTIONS).runtime(Runtime::Tokio1);
        let pool = pool.post_create(Hook::async_fn(|client, _| {
            Box::pin(async move { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        }));
        pool.create_timeout(Some(CONNECT_TIMEOUT))
            .wait_timeout(Some(POOL_WAIT_TIMEOUT))
            .build()
            .map_err(other)
    }

    fn tls(&self) -> Result<MakeRustlsConnect> {
        let Some(file) = &self.root_certificate else {
            aws_lc_rs::default_provider().install_default().ok();
            let system = MakeRustlsConnect::with_native_certs();
            return Ok(system.map_err(|_| storage(PostgresError::NoRootCertificates))?.0);
        };
        let unreadable = |error| storage(PostgresError::RootCertificate(FileError::at(file)(error)));
        let client = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let client = client.with_safe_default_protocol_versions().map_err(other)?;
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_file_iter(file).map_err(unreadable)? {
            roots.add(certificate.map_err(unreadable)?).map_err(other)?;
        }
        Ok(MakeRustlsConnect::new(client.with_root_certificates(roots).with_no_client_auth()))
    }
}

/// The fields are hidden, because the URL may hold a password.
impl fmt::Debug for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address").finish_non_exhaustive()
    }
}
