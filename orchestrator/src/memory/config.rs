//! The `memory` key of `orkas.yaml`.

use std::time::Duration;

use orkas_shared::config::{ConfigError, Source};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryConfig {
    /// Keeps long-term memory in PostgreSQL instead of SQLite.
    pub postgres: Option<super::store::postgres::PostgresAddress>,
    pub embedder: Option<EmbedderConfig>,
    pub consolidation: super::consolidate::ConsolidationConfig,
    pub short_term: super::short::ShortTermConfig,
    /// A folder, or `s3://BUCKET/PATH`. The default is `permanent` in the data folder.
    pub permanent: Option<crate::location::Location>,
    /// The data folder, for a service whose runs are kept elsewhere.
    #[serde(skip)]
    pub folder: Option<std::path::PathBuf>,
}

impl MemoryConfig {
    pub fn check(&self, source: &Source) -> Result<(), ConfigError> {
        self.short_term.check(source)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbedderConfig {
    /// The model's name, as the gateway's routes know it.
    pub model: String,
    /// How long a search waits for its query's vector before it goes on with words alone.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(1)
}
