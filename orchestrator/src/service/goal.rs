//! From a goal to a run's spec. Here is decided, once, all that its plans may ever call.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::{Map, Value, json};

use super::{RunRequest, Service, ServiceError, require};
use crate::access::{Caller, Role};
use crate::config::Planner;
use crate::flow::{self, Inputs, Reached, World};
use crate::run::{Domain, Goal, Grant, Json, RunId, RunSpec, ToolInfo, Work};

const DEFAULT_MODEL: &str = "planner";
const DEFAULT_TRIES: u32 = 2;
const LONGEST_GOAL: usize = 64 << 10;

impl Service {
    pub(super) fn build_goal_spec(
        &self,
        caller: &Caller,
        id: &RunId,
        request: RunRequest,
    ) -> Result<RunSpec, ServiceError> {
        require(caller, Role::Viewer)?;
        let RunRequest { goal: Some(text), flow: Value::Null, yaml: None, agent: None, .. } = request else {
            return Err(ServiceError::Invalid(
                "`planner` goes with `goal`, and neither goes with a flow or an agent".into(),
            ));
        };
        let grant = request.grant.map_or_else(|| caller.grant.clone(), |asked| asked.narrowed(&caller.grant));
        let config = self.config();
        let world = World { tools: &config.tools.describe(), flows: &config.flows, grant: &grant };
        let planner = request.planner.unwrap_or_default().over(&config.planner);
        RunSpec::of_goal(id, (text, planner), request.inputs, &world, caller)
    }
}

impl RunSpec {
    /// The run has the grant of `world`, narrowed to the planner's tools.
    pub fn of_goal(
        id: &RunId,
        (text, planner): (String, Planner),
        inputs: Value,
        world: &World,
        caller: &Caller,
    ) -> Result<Self, ServiceError> {
        planner.check().map_err(|(key, cause)| ServiceError::Invalid(format!("{key}: {cause}")))?;
        if text.trim().is_empty() || text.len() > LONGEST_GOAL {
            return Err(ServiceError::Invalid(format!(
                "a goal is some text, of at most {} KiB",
                LONGEST_GOAL >> 10
            )));
        }
        let inputs = match inputs {
            Value::Null => json!({}),
            Value::Object(_) => inputs,
            _ => return Err(ServiceError::Invalid("the inputs must be an object".into())),
        };
        let mut grant = world.grant.clone();
        if let Some(named) = &planner.tools {
            grant = grant.narrowed(&Grant { tools: Some(named.iter().cloned().collect()), ..grant.clone() });
        }
        let world = World { grant: &grant, ..*world };
        let tools = offer(&world, planner.tools.as_deref()).map_err(ServiceError::Invalid)?;
        let goal = Goal {
            text,
            model: planner.model.unwrap_or_else(|| DEFAULT_MODEL.to_owned()),
            library: reach(&world, tools.iter().map(|tool| tool.name.as_str()))
                .map_err(ServiceError::Invalid)?,
            tools,
            mode: planner.mode.unwrap_or_default(),
            max_repairs: planner.max_repairs.unwrap_or(DEFAULT_TRIES),
            max_replans: planner.max_replans.unwrap_or(DEFAULT_TRIES),
        };
        let work = ("goal".to_owned(), Work::Goal(Arc::new(goal)));
        Ok(Self::outermost(id, work, Json::new(inputs), planner.tokens.map(u64::from), grant, caller))
    }
}

/// The tools and skills that the grant allows. One that was named and cannot be had is an error.
fn offer(world: &World, named: Option<&[String]>) -> Result<Vec<ToolInfo>, String> {
    let skills = world
        .flows
        .names()
        .filter_map(|name| Some((name, skill(world, name, world.flows.find_skill(name)?))));
    // A tool hides a skill of its name, as in a flow.
    let all = skills.chain(world.tools.iter().map(|tool| (tool.name.as_str(), Ok(tool.clone()))));
    let permitted = |tool: ToolInfo| world.grant.permits(&tool.name, tool.domain).map(|()| tool);
    let all: BTreeMap<_, _> = all.map(|(name, tool)| (name, tool.and_then(permitted))).collect();
    for name in named.unwrap_or_default() {
        let unknown = || format!("there is no tool {name:?}{}", did_you_mean(name, all.keys().copied()));
        all.get(name.as_str()).ok_or_else(unknown)?.as_ref()?;
    }
    Ok(all.into_values().flatten().collect())
}

fn skill(world: &World, name: &str, source: &Source) -> Result<ToolInfo, String> {
    let reached = reach(world, [name]).map_err(|cause| format!("skill {name:?}: {cause}"))?;
    let domains = world.tools.iter().filter_map(|tool| Reached(&reached).domain(&tool.name));
    // It can also write without a tool, as to memory.
    let reading = Grant { domains: [Domain::ReadOnly].into(), ..world.grant.clone() };
    let writes = reach(&World { grant: &reading, ..*world }, [name]).is_err();
    Ok(ToolInfo {
        name: name.to_owned(),
        description: source.tree()["description"].as_str().unwrap_or_default().to_owned(),
        parameters: Json::new(Inputs::of(source.tree()).parameters()),
        timeout: Default::default(),
        domain: domains.chain(writes.then_some(Domain::BusinessWrite)).max().unwrap_or(Domain::ReadOnly),
    })
}

/// Checks a flow that calls each of `names`, for the library that its run would take along.
fn reach<'a>(world: &World, names: impl IntoIterator<Item = &'a str>) -> Result<Json, String> {
    let calls = names.into_iter().map(|name| json!({"tool": name, "args": "{{ inputs.args }}"}));
    let nodes = calls.chain([json!({"value": 0})]).enumerate().map(|(at, node)| (format!("n{at}"), node));
    let flow = json!({"inputs": {"args": {}}, "nodes": nodes.collect::<Map<_, _>>()});
    let checked = flow::check(&Source::of_tree("goal", flow), world);
    let causes =
        |mistakes: Vec<ConfigError>| mistakes.into_iter().map(|one| one.cause).collect::<Vec<_>>().join("; ");
    checked.map(|checked| checked.work.library().clone()).map_err(causes)
}
