//! Metrics and log lines for reloads.

use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts};

#[derive(Clone)]
pub struct ReloadMetrics {
    reloads: IntCounterVec,
    successful: IntGaugeVec,
    restart_needed: IntGauge,
}

impl ReloadMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let reloads = Opts::new("orkas_reloads_total", "Reloads of the configuration or the certificate.");
        let successful = Opts::new("orkas_last_reload_successful", "0 while a refused file is in place.");
        let restart = "Changed settings that take effect only at the next start.";
        Ok(Self {
            reloads: IntCounterVec::new(reloads, &["file", "outcome"])?,
            successful: IntGaugeVec::new(successful, &["file"])?,
            restart_needed: IntGauge::new("orkas_settings_awaiting_restart", restart)?,
        })
    }

    pub fn loaded_at_start(&self, file: &str) {
        self.successful.with_label_values(&[file]).set(1);
        for outcome in ["applied", "refused"] {
            self.reloads.with_label_values(&[file, outcome]).reset();
        }
    }

    pub fn reloaded(&self, file: &str, result: Result<(), String>) {
        match &result {
            Ok(()) => tracing::info!(file, "reloaded"),
            Err(cause) => tracing::error!(file, cause, "not reloaded; the last good one stays in force"),
        }
        self.successful.with_label_values(&[file]).set(result.is_ok().into());
        self.reloads.with_label_values(&[file, if result.is_ok() { "applied" } else { "refused" }]).inc();
    }

    pub fn awaiting_restart(&self, settings: &[&str]) {
        if !settings.is_empty() {
            tracing::warn!(settings = settings.join(", "), "these settings change only with a restart");
        }
        self.restart_needed.set(settings.len() as i64);
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 3] {
        let Self { reloads, successful, restart_needed } = self.clone();
        [Box::new(reloads), Box::new(successful), Box::new(restart_needed)]
    }
}
