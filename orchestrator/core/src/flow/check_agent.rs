//! Checks an agent against the tools, skills and grant at hand, and freezes it with all that it reaches.

use std::collections::HashSet;
use std::time::Duration;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::{Value, json};

use super::check::Checker;
use super::{CheckContext, CheckedWork, Flaw, Inputs};
use crate::agent::{Agent, NAME_RULE, Seat, is_name};
use crate::run::{Json, ToolInfo, Work};
use crate::scheduler::builtin_names;

const SHORTEST_DEFAULT_WATCHDOG: Duration = Duration::from_secs(300);

/// For a run of the agent alone.
pub fn check_agent(name: &str, world: &CheckContext) -> Result<CheckedWork, Vec<ConfigError>> {
    let mut checker = Checker::new(world);
    let agent = checker
        .agent(name)
        .map_err(|cause| vec![Source::of_tree("agent", Value::Null).error_at("", cause)])?;
    Ok(CheckedWork {
        name: name.to_owned(),
        tokens: agent.tokens(),
        nodes: 0,
        work: Work::Agent { agent: name.to_owned(), library: Json::new(checker.freeze()?) },
        inputs: Inputs::of(&Value::Null),
    })
}

impl<'a> Checker<'a> {
    /// Fails if there is no such agent. Its own mistakes are noted where it stands.
    pub(super) fn agent(&mut self, name: &str) -> Result<&'a Agent, String> {
        let (agent, config) = self.world.flows.agents.find(name)?;
        let is_within_itself = self.agents.get(name).is_some_and(Value::is_null);
        // The limit on depth alone would leave room for billions of runs.
        if is_within_itself && agent.budget.is_none() {
            return Err(format!("this leads back to agent {name:?}, which needs a `budget` to bound that"));
        }
        if !self.agents.contains_key(name) {
            self.agents.insert(name.to_owned(), Value::Null);
            match self.resolve(agent, config) {
                Ok(frozen) => drop(self.agents.insert(name.to_owned(), json!(frozen))),
                Err((key, cause)) => {
                    self.agents.insert(name.to_owned(), false.into());
                    self.mistakes.push(config.error_at(&format!("agents.{name}{key}"), cause))
                }
            }
        }
        Ok(agent)
    }

    fn resolve(&mut self, agent: &Agent, config: &'a Source) -> Result<Agent, Flaw> {
        let mut frozen = Agent { tools: Vec::new(), ..agent.clone() };
        let (mut offered, mut slowest) = (HashSet::new(), agent.model_timeout);
        for (at, pattern) in agent.tools.iter().enumerate() {
            let tools = self.matching(pattern).map_err(|cause| (format!(".tools[{at}]"), cause))?;
            for tool in tools.into_iter().filter(|tool| offered.insert(tool.name.as_str())) {
                self.domains.insert(&tool.name, tool.domain);
                self.offers.insert(&tool.name, tool);
                frozen.tools.push(tool.name.clone());
                slowest = slowest.max(tool.timeout);
            }
        }
        for (at, (name, reference)) in agent.skills().enumerate() {
            let flaw = |cause| (format!(".skills[{at}]"), cause);
            let skill = self.world.flows.find_skill(reference);
            let skill = skill.ok_or_else(|| flaw(self.unknown("skill", reference)))?;
            if !is_name(name) {
                return Err(flaw(NAME_RULE.to_owned()));
            }
            if !offered.insert(name) {
                return Err(flaw(format!("the agent already has a tool or skill called {name:?}")));
            }
            self.child(config, skill).map_err(flaw)?;
            self.flows.insert(reference.to_owned(), skill.tree());
        }
        for (at, worker) in agent.workers.iter().enumerate() {
            self.agent(worker).map_err(|cause| (format!(".workers[{at}]"), cause))?;
        }
        let (key, members) = agent.members();
        for member in members {
            self.member(member, agent.peers.is_some()).map_err(|cause| (key.into(), cause))?;
        }
        for (debate, speaker) in
            agent.debate.iter().flat_map(|it| it.speakers.iter().map(move |one| (it, one)))
        {
            let steps = self.world.flows.agents.find(speaker).map_or(debate.rounds, |(it, _)| it.max_steps);
            if steps < debate.rounds {
                let cause =
                    format!("each round takes a step or more, and {speaker:?} has `max_steps: {steps}`");
                return Err((".debate".into(), cause));
            }
        }
        if let Some(name) = builtin_names(agent).find(|name| offered.contains(name)) {
            return Err((".tools".into(), format!("{name:?} is also one of this agent's built-in tools")));
        }
        let is_known = |name: &str| {
            offered.contains(name) || agent.tools.iter().any(|pattern| self.may_match(pattern, name))
        };
        if let Some(name) = agent.approve.iter().find(|name| !is_known(name)) {
            let hint = did_you_mean(name, offered.iter().copied());
            return Err((".approve".into(), format!("the agent has no tool or skill {name:?}{hint}")));
        }
        frozen.watchdog.get_or_insert(slowest.saturating_mul(2).max(SHORTEST_DEFAULT_WATCHDOG));
        Ok(frozen)
    }

    fn member(&mut self, name: &str, has_peers: bool) -> Result<(), String> {
        if self.world.flows.agents.find(name)?.0.is_team() {
            return Err(format!("{name:?} is a team itself; make it a member's worker"));
        }
        let member = self.agent(name)?;
        let seated = Agent { seat: has_peers.then(|| Seat { peers: vec![name.into()] }), ..Agent::default() };
        let is_taken = |builtin: &&str| {
            member.tools.iter().any(|pattern| self.may_match(pattern, builtin))
                || member.skills().any(|(skill, _)| skill == *builtin)
        };
        let taken = builtin_names(&seated).find(is_taken);
        taken.map_or(Ok(()), |tool| Err(format!("{name:?} has a tool {tool:?}, and peers have one built in")))
    }

    /// A tool that is named must be granted. A prefix takes those that are.
    fn matching(&self, pattern: &str) -> Result<Vec<&'a ToolInfo>, String> {
        let permits = |tool: &ToolInfo| self.world.grant.permits(&tool.name, tool.domain);
        let mut tools: Vec<_> =
            self.world.tools.iter().filter(|tool| self.may_match(pattern, &tool.name)).collect();
        match tools[..] {
            [] if self.world.flows.find_skill(pattern).is_some() => {
                return Err(format!("{pattern:?} is a skill; list it under `skills`"));
            }
            [] => {
                let hint = did_you_mean(pattern, self.tools.keys().copied());
                return Err(format!("there is no tool {pattern:?}{hint}"));
            }
            [tool] if tool.name == pattern => permits(tool)?,
            _ => tools.retain(|tool| permits(tool).is_ok()),
        }
        Ok(tools)
    }

    fn may_match(&self, pattern: &str, tool: &str) -> bool {
        let fits = pattern.strip_suffix('*').map_or(pattern == tool, |prefix| tool.starts_with(prefix));
        fits && self.tools.contains_key(tool)
    }
}
