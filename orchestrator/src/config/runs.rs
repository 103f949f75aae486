//! The `runs` section, which chooses the engine, where large values are stored, and how long runs are kept.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use orkas_shared::config::{ConfigError, Source};
use reqwest::Url;
use serde::Deserialize;

use crate::location::Location;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunsConfig {
    /// Stores large values and, on Temporal, journals too.
    pub store: Option<Location>,
    pub temporal: Option<TemporalConfig>,
    /// How long a run stays after it has ended. The default is for ever.
    #[serde(with = "humantime_serde")]
    pub keep: Option<Duration>,
    /// The memory that one run's values may take.
    pub max_bytes: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "temporal"), allow(dead_code))]
pub struct TemporalConfig {
    pub url: TemporalUrl,
    pub namespace: Option<String>,
    pub api_key: Option<String>,
    pub tls: Option<TlsConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsConfig {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub server_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(not(feature = "temporal"), allow(dead_code))]
pub struct TemporalUrl(pub Url);

impl TryFrom<String> for TemporalUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        Url::parse(&text)
            .ok()
            .filter(is_plain)
            .map(Self)
            .ok_or("must be http://HOST:PORT or https://HOST:PORT")
    }
}

impl RunsConfig {
    pub fn check(&self, source: &Source) -> Result<(), ConfigError> {
        let invalid = |key, cause| Err(source.error_at(key, cause));
        if self.keep.is_some_and(|keep| keep < Duration::from_secs(1)) {
            return invalid("runs.keep", "must be at least 1s; leave it out to keep runs for ever");
        }
        match &self.temporal {
            Some(TemporalConfig { url, tls: Some(_), .. }) if url.0.scheme() != "https" => {
                invalid("runs.temporal.tls", "needs a `url` that starts with https://")
            }
            Some(TemporalConfig { tls: Some(tls), .. }) if tls.cert.is_some() != tls.key.is_some() => {
                invalid("runs.temporal.tls", "give both `cert` and `key`, or neither")
            }
            // Temporal's client would send no key at all.
            Some(TemporalConfig { api_key: Some(key), .. }) if key.trim().contains(char::is_control) => {
                invalid("runs.temporal.api_key", "has a character that a header cannot carry")
            }
            _ => Ok(()),
        }
    }
}
