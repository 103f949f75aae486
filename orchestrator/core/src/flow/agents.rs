//! The configuration's agents and teams, with the checks that do not depend on tools or on a grant.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::json;

use super::check::RESERVED_SETTINGS;
use super::misplaced::{plain_prose, refuse_tags, refuse_templates};
use crate::error::{AtKey, CheckError, FieldError};
use crate::run::{Agent, is_function_name, recall_limits};

pub const NAME_RULE: &str = "a name that a model sees is 1 to 64 ASCII letters, digits, `_` and `-`";
const MAX_STEPS: u32 = 10_000;
const MIN_PAGE_BYTES: usize = 1024;
const MAX_PAGE_BYTES: usize = 16 << 20;
const MAX_MEMBERS: usize = 32;
const MAX_ROUNDS: u32 = 100;
const MAX_MESSAGES: u32 = 100_000;

/// The only keys that a team may set. The others belong on its members.
const TEAM_KEYS: [&str; 5] = ["description", "budget", "timeout", "peers", "debate"];

#[derive(Default)]
pub struct AgentRegistry(Option<(Source, BTreeMap<String, Agent>)>);

impl AgentRegistry {
    /// `config` is the file that `agents` was read from.
    pub fn new(config: Source, mut agents: BTreeMap<String, Agent>) -> Result<Self, ConfigError> {
        for (name, agent) in &mut agents {
            validate(name, agent).map_err(|error| error.under(&format!("agents.{name}")).locate(&config))?;
        }
        Ok(Self(Some((config, agents))))
    }

    /// Returns the agent and the file that defines it.
    pub fn find(&self, name: &str) -> Result<(&Agent, &Source), CheckError> {
        let found = self.0.as_ref().and_then(|(config, agents)| Some((agents.get(name)?, config)));
        let hint = || did_you_mean(name, self.iter().map(|(name, _)| name));
        found.ok_or_else(|| CheckError(format!("there is no agent {name:?}{}", hint())))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Agent)> {
        self.0.iter().flat_map(|(_, agents)| agents).map(|(name, agent)| (name.as_str(), agent))
    }
}

/// Also removes the `{% raw %}` marks from the agent's prose, since nothing in an agent is a template.
fn validate(name: &str, agent: &mut Agent) -> Result<(), FieldError> {
    require(is_function_name(name), "", NAME_RULE)?;
    if agent.is_team() { validate_team(agent) } else { validate_single(agent) }?;
    require_nonzero(Some(agent.timeout), ".timeout")?;
    agent.instructions = plain_prose(&agent.instructions).at_key(".instructions")?;
    agent.description = plain_prose(&agent.description).at_key(".description")?;
    refuse_tags(&agent.model).at_key(".model")?;
    if let Some(memory) = &agent.memory {
        recall_limits(memory.k, memory.budget).at_key(".memory")?;
        refuse_tags(memory.scope.as_ref().map_or("", |scope| scope.as_str())).at_key(".memory.scope")?;
    }
    refuse_templates(&agent.settings.clone().into()).at_key(".settings")
}

fn validate_single(agent: &Agent) -> Result<(), FieldError> {
    require(!agent.model.trim().is_empty(), "", "an agent needs a `model`")?;
    require(agent.max_steps.get() <= MAX_STEPS, ".max_steps", format!("the maximum is {MAX_STEPS}"))?;
    let is_in_range = (MIN_PAGE_BYTES..=MAX_PAGE_BYTES).contains(&agent.page_bytes);
    require(is_in_range, ".page_bytes", format!("must be from {MIN_PAGE_BYTES} to {MAX_PAGE_BYTES}"))?;
    if let Some(key) = RESERVED_SETTINGS.iter().find(|key| agent.settings.contains_key(**key)) {
        return Err(FieldError::new(".settings", format!("`{key}` follows from the agent's own keys")));
    }
    require_nonzero(Some(agent.model_timeout), ".model_timeout")?;
    require_nonzero(agent.watchdog, ".watchdog")?;
    require_nonzero(agent.escalate.timeout, ".escalate.timeout")
}

fn validate_team(team: &Agent) -> Result<(), FieldError> {
    let (written, defaults) = (json!(team), json!(Agent::default()));
    for (name, value) in written.as_object().into_iter().flatten() {
        let is_allowed = TEAM_KEYS.contains(&name.as_str()) || *value == defaults[name];
        require(is_allowed, "", format!("a team has no `{name}`; its members do"))?;
    }
    require(team.peers.is_none() || team.debate.is_none(), "", "a team has either `peers` or `debate`")?;
    let (key, mut seen) = (members_key(team), HashSet::new());
    require(team.members().count() <= MAX_MEMBERS, key, format!("a team has at most {MAX_MEMBERS} members"))?;
    for member in team.members() {
        require(seen.insert(member), key, format!("{member:?} is in the team twice"))?;
    }
    if let Some(peers) = &team.peers {
        require(peers.members.len() >= 2, key, "a team needs two members or more")?;
        let is_in_range = peers.max_messages.get() <= MAX_MESSAGES;
        require(is_in_range, ".peers.max_messages", format!("the maximum is {MAX_MESSAGES}"))?;
    }
    if let Some(debate) = &team.debate {
        require(debate.speakers.len() >= 2, ".debate.speakers", "a debate needs two speakers or more")?;
        require(debate.rounds.get() <= MAX_ROUNDS, ".debate.rounds", format!("the maximum is {MAX_ROUNDS}"))?;
        require_nonzero(Some(debate.slice), ".debate.slice")?;
    }
    Ok(())
}

pub fn members_key(team: &Agent) -> &'static str {
    if team.peers.is_some() { ".peers.members" } else { ".debate" }
}

fn require(holds: bool, key: &str, cause: impl ToString) -> Result<(), FieldError> {
    if holds { Ok(()) } else { Err(FieldError::new(key, cause)) }
}

fn require_nonzero(time: Option<Duration>, key: &str) -> Result<(), FieldError> {
    require(time != Some(Duration::ZERO), key, "must be longer than zero")
}
