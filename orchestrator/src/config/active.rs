//! The part of the configuration that a reload replaces, as one snapshot.

use std::sync::Arc;

use arc_swap::ArcSwap;
use orkas_core::flow::Library;
use orkas_core::run::Grant;
use orkas_core::scheduler::DEFAULT_MAX_BYTES;

use super::{Config, Planner};
use crate::access::Tokens;
use crate::tool::Registry;

/// A request or a call keeps the snapshot that it began with.
pub struct ActiveConfig {
    pub tools: Arc<Registry>,
    pub flows: Arc<Library>,
    pub planner: Planner,
    pub max_run_bytes: usize,
    pub tokens: Tokens,
    /// The grant of callers without a token.
    pub grant: Grant,
}

pub type SharedConfig = Arc<ArcSwap<ActiveConfig>>;

impl Config {
    /// `tools` must have been started from this configuration.
    pub fn activate(&self, tools: Arc<Registry>) -> ActiveConfig {
        ActiveConfig {
            tools,
            flows: self.flows.clone(),
            planner: self.planner.clone(),
            max_run_bytes: self.runs.max_bytes.map_or(DEFAULT_MAX_BYTES, usize::from),
            tokens: self.tokens.clone(),
            grant: self.grant.clone(),
        }
    }
}
