//! Checks an agent against the available tools, skills and grant, and freezes it with everything that it uses.

use std::collections::HashSet;
use std::time::Duration;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::{Value, json};

use super::agents::{NAME_RULE, members_key};
use super::check::Checker;
use super::{CheckContext, CheckedWork};
use crate::error::{AtKey, CheckError, FieldError};
use crate::run::{Agent, BuiltinTool, Frozen, ToolInfo, Work, is_function_name};

const MIN_DEFAULT_WATCHDOG: Duration = Duration::from_secs(300);

/// Checks an agent that is to be a run's whole work.
pub fn check_agent(name: &str, context: &CheckContext) -> Result<CheckedWork, Vec<ConfigError>> {
    let mut checker = Checker::new(context);
    checker
        .check_agent(name)
        .map_err(|error| vec![Source::of_tree("agent", Value::Null).error_at("", error)])?;
    let work = Work::Agent { agent: name.to_owned(), library: checker.finish()? };
    Ok(CheckedWork { name: name.to_owned(), nodes: 0, work })
}

impl<'a> Checker<'a> {
    /// Fails if the agent cannot be named here. Errors inside it are reported at its own definition.
    pub(super) fn check_agent(&mut self, name: &str) -> Result<&'a Agent, CheckError> {
        let (agent, config) = self.context.flows.agents.find(name)?;
        // With only the limit on depth, an agent that starts itself could make billions of runs.
        if self.agents.get(name) == Some(&false) && agent.budget.is_none() {
            let cause = format!("this leads back to agent {name:?}, which needs a `budget` to bound that");
            return Err(CheckError(cause));
        }
        if !self.agents.contains_key(name) {
            self.agents.insert(name.to_owned(), false);
            match self.resolve(agent, config) {
                Ok(frozen) => _ = self.frozen.agents.insert(name.to_owned(), frozen),
                Err(error) => self.errors.push(error.under(&format!("agents.{name}")).locate(config)),
            }
            self.agents.insert(name.to_owned(), true);
        }
        Ok(agent)
    }

    /// Returns the agent with its tool patterns expanded and its default watchdog filled in.
    fn resolve(&mut self, agent: &Agent, config: &'a Source) -> Result<Frozen<Agent>, FieldError> {
        let mut resolved = Agent { tools: Vec::new(), ..agent.clone() };
        let (mut offered, mut slowest) = (HashSet::new(), agent.model_timeout);
        for (at, pattern) in agent.tools.iter().enumerate() {
            let tools = self.matching(pattern, format!(".tools[{at}]"))?;
            for tool in tools.into_iter().filter(|tool| offered.insert(tool.name.as_str())) {
                self.frozen.domains.insert(tool.name.clone(), tool.domain);
                self.frozen
                    .tools
                    .insert(tool.name.clone(), ToolInfo { timeout: Duration::ZERO, ..tool.clone() });
                resolved.tools.push(tool.name.clone());
                slowest = slowest.max(tool.timeout);
            }
        }
        for (at, (name, reference)) in agent.skills().enumerate() {
            let error = |cause: String| FieldError::new(format!(".skills[{at}]"), cause);
            let skill = self.context.flows.find_skill(reference);
            let skill = skill.ok_or_else(|| error(self.unknown("skill", reference)))?;
            if !is_function_name(name) {
                return Err(error(NAME_RULE.to_owned()));
            }
            if !offered.insert(name) {
                return Err(error(format!("the agent already has a tool or skill called {name:?}")));
            }
            self.check_child(config, reference, skill).at_key(format!(".skills[{at}]"))?;
        }
        for (at, worker) in agent.workers.iter().enumerate() {
            self.check_agent(worker).at_key(format!(".workers[{at}]"))?;
        }
        for name in agent.members() {
            self.check_member(name, agent).at_key(members_key(agent))?;
        }
        if let Some(name) = agent.builtin_tools(false).map(BuiltinTool::name).find(|it| offered.contains(it))
        {
            let cause = format!("{name:?} is also one of this agent's built-in tools");
            return Err(FieldError::new(".tools", cause));
        }
        let is_known = |name: &str| {
            offered.contains(name) || agent.tools.iter().any(|pattern| self.may_match(pattern, name))
        };
        if let Some(name) = agent.approve.iter().find(|name| !is_known(name)) {
            let hint = did_you_mean(name, offered.iter().copied());
            return Err(FieldError::new(
                ".approve",
                format!("the agent has no tool or skill {name:?}{hint}"),
            ));
        }
        resolved.watchdog.get_or_insert(slowest.saturating_mul(2).max(MIN_DEFAULT_WATCHDOG));
        let document = json!(resolved);
        Ok(Frozen::new(resolved, document))
    }

    fn check_member(&mut self, name: &String, team: &Agent) -> Result<(), CheckError> {
        if self.context.flows.agents.find(name)?.0.is_team() {
            return Err(CheckError(format!("{name:?} is a team itself; make it a member's worker")));
        }
        let member = self.check_agent(name)?;
        let has_tool = |tool: &&str| {
            member.tools.iter().any(|pattern| self.may_match(pattern, tool))
                || member.skills().any(|(skill, _)| skill == *tool)
        };
        let (steps, clash) =
            (member.max_steps, BuiltinTool::FOR_PEERS.map(BuiltinTool::name).into_iter().find(has_tool));
        Err(CheckError(match (&team.debate, clash) {
            (None, Some(tool)) => format!("{name:?} has a tool {tool:?}, and peers have one built in"),
            (Some(debate), _) if debate.speakers.contains(name) && steps < debate.rounds => {
                format!("each round takes a step or more, and {name:?} has `max_steps: {steps}`")
            }
            _ => return Ok(()),
        }))
    }

    /// A tool that is named in full must be granted. A prefix matches only the tools that are.
    fn matching(&self, pattern: &str, key: String) -> Result<Vec<&'a ToolInfo>, FieldError> {
        let permits = |tool: &ToolInfo| self.context.grant.permits(&tool.name, tool.domain);
        let mut tools: Vec<_> =
            self.context.tools.iter().filter(|tool| self.may_match(pattern, &tool.name)).collect();
        match tools[..] {
            [] if self.context.flows.find_skill(pattern).is_some() => {
                return Err(FieldError::new(key, format!("{pattern:?} is a skill; list it under `skills`")));
            }
            [] => {
                let hint = did_you_mean(pattern, self.tools.keys().copied());
                let cause = format!("there is no tool {pattern:?}{hint}");
                return Err(FieldError { key, cause, unknown_tool: Some(pattern.to_owned()) });
            }
            [tool] if tool.name == pattern => permits(tool).at_key(key)?,
            _ => tools.retain(|tool| permits(tool).is_ok()),
        }
        Ok(tools)
    }

    fn may_match(&self, pattern: &str, tool: &str) -> bool {
        let fits = pattern.strip_suffix('*').map_or(pattern == tool, |prefix| tool.starts_with(prefix));
        fits && self.tools.contains_key(tool)
    }
}
