//! Turns a goal into a run's spec, which fixes every tool and skill that its plans may call.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::{Map, Value, json};

use super::{CheckContext, FrozenLibrary, Inputs, Planner, check};
use crate::run::{Domain, Goal, Grant, Json, RunId, RunSpec, ToolInfo, Work};

const DEFAULT_MODEL: &str = "planner";
const DEFAULT_TRIES: u32 = 2;
const MAX_GOAL_BYTES: usize = 64 << 10;

/// The run has the grant of `world`, narrowed to the planner's tools.
pub fn goal_spec(
    id: &RunId,
    (text, planner): (String, Planner),
    inputs: Value,
    world: &CheckContext,
    caller: &str,
) -> Result<RunSpec, String> {
    planner.check().map_err(|(key, cause)| format!("{key}: {cause}"))?;
    if text.trim().is_empty() || text.len() > MAX_GOAL_BYTES {
        return Err(format!("a goal is some text, of at most {} KiB", MAX_GOAL_BYTES >> 10));
    }
    let inputs = match inputs {
        Value::Null => json!({}),
        Value::Object(_) => inputs,
        _ => return Err("the inputs must be an object".into()),
    };
    let mut grant = world.grant.clone();
    if let Some(named) = &planner.tools {
        grant = grant.narrowed(&Grant { tools: Some(named.iter().cloned().collect()), ..grant.clone() });
    }
    let world = CheckContext { grant: &grant, ..*world };
    let tools = offer(&world, planner.tools.as_deref())?;
    let goal = Goal {
        text,
        model: planner.model.unwrap_or_else(|| DEFAULT_MODEL.to_owned()),
        library: reach(&world, tools.iter().map(|tool| tool.name.as_str()))?,
        tools,
        mode: planner.mode.unwrap_or_default(),
        max_repairs: planner.max_repairs.unwrap_or(DEFAULT_TRIES),
        max_replans: planner.max_replans.unwrap_or(DEFAULT_TRIES),
    };
    let work = ("goal".to_owned(), Work::Goal(Arc::new(goal)));
    Ok(RunSpec::root(id, work, Json::new(inputs), planner.tokens.map(u64::from), grant, caller))
}

/// The tools and skills that the grant allows. One that was named and cannot be had is an error.
fn offer(world: &CheckContext, named: Option<&[String]>) -> Result<Vec<ToolInfo>, String> {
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

fn skill(world: &CheckContext, name: &str, source: &Source) -> Result<ToolInfo, String> {
    let reached = reach(world, [name]).map_err(|cause| format!("skill {name:?}: {cause}"))?;
    let domains = world.tools.iter().filter_map(|tool| FrozenLibrary(&reached).domain(&tool.name));
    // It can also write without a tool, as to memory.
    let reading = Grant { domains: [Domain::ReadOnly].into(), ..world.grant.clone() };
    let writes = reach(&CheckContext { grant: &reading, ..*world }, [name]).is_err();
    Ok(ToolInfo {
        name: name.to_owned(),
        description: source.tree()["description"].as_str().unwrap_or_default().to_owned(),
        parameters: Json::new(Inputs::of(source.tree()).parameters()),
        timeout: Default::default(),
        domain: domains.chain(writes.then_some(Domain::BusinessWrite)).max().unwrap_or(Domain::ReadOnly),
    })
}

/// Checks a flow that calls each of `names`, for the library that its run would take along.
fn reach<'a>(world: &CheckContext, names: impl IntoIterator<Item = &'a str>) -> Result<Json, String> {
    let calls = names.into_iter().map(|name| json!({"tool": name, "args": "{{ inputs.args }}"}));
    let nodes = calls.chain([json!({"value": 0})]).enumerate().map(|(at, node)| (format!("n{at}"), node));
    let flow = json!({"inputs": {"args": {}}, "nodes": nodes.collect::<Map<_, _>>()});
    let checked = check(&Source::of_tree("goal", flow), world);
    let causes =
        |mistakes: Vec<ConfigError>| mistakes.into_iter().map(|one| one.cause).collect::<Vec<_>>().join("; ");
    checked.map(|checked| checked.work.library().clone()).map_err(causes)
}
