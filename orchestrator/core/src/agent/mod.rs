//! An agent as it is configured, and what a run of one takes. `scheduler/agent/` runs it.

mod file;
mod memory;
mod task;
mod team;

use std::collections::BTreeMap;

use orkas_shared::config::{ConfigError, Source, did_you_mean};

pub use file::{Agent, Audience, Awaited};
pub use task::accept;
pub use team::{Debate, Peers, Seat};

/// The configuration's `agents`.
#[derive(Default)]
pub struct AgentRegistry(Option<(Source, BTreeMap<String, Agent>)>);

impl AgentRegistry {
    /// `config` is the file that `agents` was read from.
    pub fn new(config: Source, mut agents: BTreeMap<String, Agent>) -> Result<Self, ConfigError> {
        for (name, agent) in &mut agents {
            let flaw = if is_name(name) {
                agent.flaw().or_else(|| agent.refuse_templates().err())
            } else {
                Some(("", NAME_RULE.to_owned()))
            };
            if let Some((key, cause)) = flaw {
                return Err(config.error_at(&format!("agents.{name}{key}"), cause));
            }
        }
        Ok(Self(Some((config, agents))))
    }

    /// The agent, and the file that it stands in.
    pub fn find(&self, name: &str) -> Result<(&Agent, &Source), String> {
        let found = self.0.as_ref().and_then(|(config, agents)| Some((agents.get(name)?, config)));
        found.ok_or_else(|| {
            format!("there is no agent {name:?}{}", did_you_mean(name, self.iter().map(|(name, _)| name)))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Agent)> {
        self.0.iter().flat_map(|(_, agents)| agents).map(|(name, agent)| (name.as_str(), agent))
    }
}

pub const NAME_RULE: &str = "a name that a model sees is 1 to 64 ASCII letters, digits, `_` and `-`";

/// Whether chat completions take it as a function's name.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
}
