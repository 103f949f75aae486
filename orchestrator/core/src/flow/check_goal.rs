//! Turns a goal into a run's spec, which fixes every tool and skill that its plans may call.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::{Map, Value, json};

use super::inputs::input_object;
use super::{CheckContext, InputSchemas, Planner, check};
use crate::error::CheckError;
use crate::run::{
    Domain, FlowDefinition, FrozenLibrary, Goal, Grant, Json, RunBudget, RunId, RunSpec, ToolInfo, Work,
};

const DEFAULT_MODEL: &str = "planner";
const DEFAULT_TRIES: u32 = 2;
const MAX_GOAL_BYTES: usize = 64 << 10;

/// The run has the grant of `context`, narrowed to the planner's tools.
pub fn goal_spec(
    id: &RunId,
    (text, planner): (String, Planner),
    inputs: Value,
    context: &CheckContext,
    caller: &str,
) -> Result<RunSpec, CheckError> {
    planner.check().map_err(|error| CheckError(error.to_string()))?;
    if text.trim().is_empty() || text.len() > MAX_GOAL_BYTES {
        return Err(CheckError(format!("a goal is some text, of at most {} KiB", MAX_GOAL_BYTES >> 10)));
    }
    let (inputs, mut grant) = (Json::new(input_object(inputs)?.into()), context.grant.clone());
    if let Some(named) = &planner.tools {
        grant = grant.narrowed(&Grant { tools: Some(named.iter().cloned().collect()), ..grant.clone() });
    }
    let context = CheckContext { grant: &grant, ..*context };
    let tools = offered_tools(&context, planner.tools.as_deref())?;
    let goal = Goal {
        text,
        model: planner.model.unwrap_or_else(|| DEFAULT_MODEL.to_owned()),
        library: freeze_tools(&context, tools.iter().map(|tool| tool.name.as_str()))?,
        tools,
        mode: planner.mode.unwrap_or_default(),
        max_repairs: planner.max_repairs.unwrap_or(DEFAULT_TRIES),
        max_replans: planner.max_replans.unwrap_or(DEFAULT_TRIES),
    };
    let budget = RunBudget::new(id.clone(), planner.tokens.map(u64::from));
    Ok(RunSpec { budget, ..RunSpec::root(id, "goal", Work::Goal(Arc::new(goal)), inputs, grant, caller) })
}

/// Returns the tools and skills that the grant allows. Fails if one of `named` is not among them.
fn offered_tools(context: &CheckContext, named: Option<&[String]>) -> Result<Vec<ToolInfo>, CheckError> {
    let skill =
        |name| Some((name, skill_as_tool(context, name, &context.flows.find_skill(name)?.definition)));
    // A tool hides a skill of the same name, as in a flow.
    let tools = context.tools.iter().map(|tool| (tool.name.as_str(), Ok(tool.clone())));
    let permitted = |tool: ToolInfo| match context.grant.permits(&tool.name, tool.domain) {
        Ok(()) => Ok(tool),
        Err(error) => Err(CheckError(error.to_string())),
    };
    let all = context.flows.names().filter_map(skill).chain(tools);
    let all: BTreeMap<_, _> = all.map(|(name, tool)| (name, tool.and_then(permitted))).collect();
    for name in named.unwrap_or_default() {
        let unknown = || format!("there is no tool {name:?}{}", did_you_mean(name, all.keys().copied()));
        all.get(name.as_str()).ok_or_else(|| CheckError(unknown()))?.clone()?;
    }
    Ok(all.into_values().flatten().collect())
}

fn skill_as_tool(context: &CheckContext, name: &str, skill: &FlowDefinition) -> Result<ToolInfo, CheckError> {
    let library =
        freeze_tools(context, [name]).map_err(|error| CheckError(format!("skill {name:?}: {error}")))?;
    // A skill can also write without a tool, such as to memory.
    let read_only = Grant { domains: [Domain::ReadOnly].into(), ..context.grant.clone() };
    let writes = freeze_tools(&CheckContext { grant: &read_only, ..*context }, [name]).is_err();
    let least = if writes { Domain::BusinessWrite } else { Domain::ReadOnly };
    Ok(ToolInfo {
        name: name.to_owned(),
        description: skill.description.clone().unwrap_or_default(),
        parameters: Json::new(InputSchemas::of(skill).parameters()),
        timeout: Default::default(),
        domain: library.domains.values().copied().fold(least, Domain::max),
    })
}

/// Checks a flow that calls each of `names`, and returns the library that its run would hold.
fn freeze_tools<'a>(
    context: &CheckContext,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Arc<FrozenLibrary>, CheckError> {
    let calls = names.into_iter().map(|name| json!({"tool": name, "args": "{{ inputs.args }}"}));
    let nodes = calls.chain([json!({"value": 0})]).enumerate().map(|(at, node)| (format!("n{at}"), node));
    let flow = json!({"inputs": {"args": {}}, "nodes": nodes.collect::<Map<_, _>>()});
    let causes = |errors: Vec<ConfigError>| errors.into_iter().map(|error| error.cause).collect::<Vec<_>>();
    let checked = check(&Source::of_tree("goal", flow), context);
    Ok(checked.map_err(|errors| CheckError(causes(errors).join("; ")))?.work.library().clone())
}
