//! TLS on the clients' port, with a certificate that can be replaced while it serves.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use orkas_gateway_core::config::TlsFiles;

/// The contents of the certificate file and the key file.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Pem {
    pub fn read(files: &TlsFiles) -> Result<Self, String> {
        // The error leaves out the path, since an operator may have put the key itself there.
        let read = |name, path: &Path| {
            std::fs::read(path).map_err(|error| format!("server.tls.{name}: cannot read this file: {error}"))
        };
        Ok(Self { certificate: read("certificate", &files.certificate)?, key: read("key", &files.key)? })
    }

    fn parse(&self) -> Result<CertifiedKey, String> {
        let chain =
            CertificateDer::pem_slice_iter(without_bom(&self.certificate)).collect::<Result<Vec<_>, _>>();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or("server.tls.certificate: the file must hold whole certificates in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(&self.key))
            .map_err(|_| "server.tls.key: the file must hold a private key in PEM, with no password")?;
        CertifiedKey::from_der(chain, key, &default_provider())
            .map_err(|error| format!("server.tls: the key cannot be used with the certificate: {error}"))
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

#[derive(Debug)]
pub struct Certificate(ArcSwap<CertifiedKey>);

impl Certificate {
    pub fn new(pem: &Pem) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self(ArcSwap::from_pointee(pem.parse()?))))
    }

    pub fn replace(&self, pem: &Pem) -> Result<(), String> {
        pem.parse().map(|renewed| self.0.store(Arc::new(renewed)))
    }

    pub fn acceptor(self: Arc<Self>) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}
