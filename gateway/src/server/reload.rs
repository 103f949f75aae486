//! Reloads the configuration and the certificate: validate, then swap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use orkas_gateway_core::config::StateSettings;
use orkas_gateway_core::config::{Config, ServerSettings, TlsFiles};
use orkas_shared::config::{ConfigError, FileReader};
use orkas_shared::reload::{CHECK_INTERVAL, Debouncer, ReloadMetrics, SETTLE_TIME, Watcher};
use tokio::signal::unix::SignalKind;

use super::capacity::Capacity;
use super::lifecycle::listen_for;
use super::tls::{Certificate, Pem};
use crate::gateway::Gateway;
use crate::loader::{ConfigSource, ServerFlags};

const CONFIG: &str = "config";
const CERTIFICATE: &str = "certificate";

pub struct ConfigFile {
    origin: ConfigSource,
    flags: ServerFlags,
    watcher: Watcher,
}

impl ConfigFile {
    pub fn open(origin: ConfigSource, flags: ServerFlags) -> Result<(Self, Config), ConfigError> {
        let mut files = FileReader::default();
        let config = load(&origin, &flags, &mut files)?;
        Ok((Self { origin, flags, watcher: Watcher::new(files.finish()) }, config))
    }

    fn load_if_changed(&mut self, is_forced: bool) -> Option<Result<Config, String>> {
        let loaded =
            self.watcher.load_if_changed(is_forced, |files| load(&self.origin, &self.flags, files))?;
        Some(loaded.map_err(|error| error.to_string()))
    }
}

fn load(origin: &ConfigSource, flags: &ServerFlags, files: &mut FileReader) -> Result<Config, ConfigError> {
    let mut config = origin.load_with(files)?;
    config.server = flags.over(config.server);
    Ok(config)
}

pub struct CertificateFiles {
    files: TlsFiles,
    pem: Debouncer<Result<Pem, String>>,
    pub certificate: Arc<Certificate>,
}

impl CertificateFiles {
    pub fn open(files: &TlsFiles) -> Result<Self, String> {
        let pem = Pem::read(files)?;
        Ok(Self { files: files.clone(), certificate: Certificate::new(&pem)?, pem: Debouncer::new(Ok(pem)) })
    }

    fn renew(&mut self, is_forced: bool) -> Option<Result<(), String>> {
        let seen = Pem::read(&self.files);
        let quiet = if is_forced { Duration::ZERO } else { SETTLE_TIME };
        self.pem.offer(&seen, quiet, Instant::now()).then(|| self.certificate.replace(&seen?))
    }
}

struct Reloader {
    gateway: Arc<Gateway>,
    capacity: Arc<Capacity>,
    started_with: (ServerSettings, StateSettings),
    config: ConfigFile,
    certificate: Option<CertificateFiles>,
    metrics: ReloadMetrics,
}

pub fn start(
    gateway: &Arc<Gateway>,
    capacity: Arc<Capacity>,
    config: ConfigFile,
    certificate: Option<CertificateFiles>,
) -> Result<(), String> {
    let mut sighup = listen_for(SignalKind::hangup(), gateway)?;
    let (metrics, initial) =
        (ReloadMetrics::new().map_err(|error| error.to_string())?, gateway.config.load());
    gateway.metrics.include(metrics.collectors());
    metrics.loaded_at_start(CONFIG);
    if certificate.is_some() {
        metrics.loaded_at_start(CERTIFICATE);
    }
    let mut reloader = Reloader {
        gateway: gateway.clone(),
        capacity,
        started_with: (initial.server.clone(), initial.state.clone()),
        config,
        certificate,
        metrics,
    };
    gateway.state.background.spawn_detached(async move {
        loop {
            let is_forced = tokio::time::timeout(CHECK_INTERVAL, sighup.recv()).await.is_ok();
            match tokio::task::spawn_blocking(move || reloader.poll(is_forced)).await {
                Ok(returned) => reloader = returned,
                Err(error) => return tracing::error!(cause = %error, "files are no longer watched"),
            }
        }
    });
    Ok(())
}

impl Reloader {
    fn poll(mut self, is_forced: bool) -> Self {
        if let Some(change) = self.config.load_if_changed(is_forced) {
            self.metrics.reloaded(CONFIG, change.and_then(|config| self.apply(config)));
        }
        if let Some(renewal) = self.certificate.as_mut().and_then(|files| files.renew(is_forced)) {
            self.metrics.reloaded(CERTIFICATE, renewal);
        }
        self
    }

    fn apply(&self, config: Config) -> Result<(), String> {
        self.gateway
            .keyring
            .check_reload(&self.gateway.config.load(), &config)
            .map_err(|error| error.to_string())?;
        let waiting = self.awaiting_restart(&config);
        if !waiting.is_empty() {
            // Otherwise a bad setting would show only when the restart fails.
            super::check(&config.server)?;
        }
        self.metrics.awaiting_restart(&waiting);
        self.capacity.apply(&config.server);
        self.gateway.config.store(Arc::new(config));
        Ok(())
    }

    fn awaiting_restart(&self, config: &Config) -> Vec<&'static str> {
        let ((old, state), new) = (&self.started_with, &config.server);
        let changes = [
            ("server.listen", old.listen != new.listen),
            ("server.admin", old.admin != new.admin),
            ("server.threads", old.threads != new.threads),
            ("server.data", old.data != new.data),
            ("server.admin_token", old.admin_token != new.admin_token),
            ("server.allow_anonymous", old.allow_anonymous != new.allow_anonymous),
            ("server.tls", old.tls != new.tls),
            ("state", *state != config.state),
        ];
        changes.into_iter().filter_map(|(name, has_changed)| has_changed.then_some(name)).collect()
    }
}
