//! `runs:`, which chooses the engine where large values go, and how long runs are kept.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use crate::location::Location;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunsConfig {
    /// For large values, and on Temporal for journals too.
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
    pub url: Address,
    pub namespace: Option<String>,
    pub api_key: Option<String>,
    pub tls: Option<Tls>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub server_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(not(feature = "temporal"), allow(dead_code))]
pub struct Address(pub Url);

impl TryFrom<String> for Address {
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
    /// The key at fault, and the cause.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        if self.keep.is_some_and(|keep| keep < Duration::from_secs(1)) {
            return Err(("runs.keep", "must be at least 1s; leave it out to keep runs for ever"));
        }
        match &self.temporal {
            Some(TemporalConfig { url, tls: Some(_), .. }) if url.0.scheme() != "https" => {
                Err(("runs.temporal.tls", "needs a `url` that starts with https://"))
            }
            Some(TemporalConfig { tls: Some(tls), .. }) if tls.cert.is_some() != tls.key.is_some() => {
                Err(("runs.temporal.tls", "`cert` and `key` go together"))
            }
            // Temporal's client would send no key at all.
            Some(TemporalConfig { api_key: Some(key), .. }) if key.trim().contains(char::is_control) => {
                Err(("runs.temporal.api_key", "has a character that a header cannot carry"))
            }
            _ => Ok(()),
        }
    }
}
