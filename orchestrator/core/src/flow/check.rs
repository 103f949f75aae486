//! Checks a flow before anything runs, and freezes it with every flow, agent and tool that it uses.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::Value;

use super::graph::{MAX_ERRORS, find_node};
use super::library::freeze;
use super::template::VariableUse;
use super::{FlowGraph, InputSchemas, Library, MAX_DEPTH, NamedFlow, Node, NodeKind, Template};
use super::{accept_inputs, misplaced, timer_due, topology, validator};
use crate::error::{AtKey, CheckError, FieldError};
use crate::run::{FlowDefinition, FrozenLibrary, Grant, RunId, RunSpec, ToolInfo, Work};

/// The fields of a chat request that a model node or an agent sets itself.
pub const RESERVED_SETTINGS: [&str; 8] =
    ["model", "messages", "tools", "tool_choice", "stream", "n", "max_tokens", "max_completion_tokens"];
const MAX_CYCLE_NODES_SHOWN: usize = 20;

/// The tools, flows and agents that a flow may name, and the grant that it is checked under.
#[derive(Clone, Copy)]
pub struct CheckContext<'a> {
    pub tools: &'a [ToolInfo],
    pub flows: &'a Library,
    pub grant: &'a Grant,
}

#[derive(Debug)]
pub struct CheckedWork {
    pub name: String,
    pub nodes: usize,
    pub work: Work,
}

impl CheckedWork {
    /// Checks `inputs`, and returns the spec of a run that has no parent.
    pub fn spec(&self, id: &RunId, inputs: Value, grant: Grant, caller: &str) -> Result<RunSpec, CheckError> {
        let inputs = accept_inputs(&self.work, inputs)?;
        Ok(RunSpec::root(id, &self.name, self.work.clone(), inputs, grant, caller))
    }
}

pub fn check(source: &Source, context: &CheckContext) -> Result<CheckedWork, Vec<ConfigError>> {
    let (flow, mut checker) = (freeze(source).map_err(|error| vec![error])?, Checker::new(context));
    checker.check_flow(source, &flow);
    let (name, nodes, library) = (name_of(&flow).to_owned(), flow.nodes.len(), checker.finish()?);
    Ok(CheckedWork { name, nodes, work: Work::Flow { flow, library } })
}

fn name_of(flow: &FlowDefinition) -> &str {
    flow.name.as_deref().unwrap_or("flow")
}

pub(super) struct Checker<'a> {
    pub context: CheckContext<'a>,
    pub tools: HashMap<&'a str, &'a ToolInfo>,
    /// Everything that the checked flows and agents have named so far.
    pub frozen: FrozenLibrary,
    /// For each agent that has been met, whether its check has finished.
    pub agents: HashMap<String, bool>,
    /// How deep runs nest from each flow that has been checked, itself included.
    heights: HashMap<*const Source, usize>,
    /// The flows being checked, outermost first, with their names.
    path: Vec<(&'a Source, &'a str)>,
    pub errors: Vec<ConfigError>,
}

impl<'a> Checker<'a> {
    pub fn new(context: &CheckContext<'a>) -> Self {
        let tools = context.tools.iter().map(|tool| (tool.name.as_str(), tool)).collect();
        let frozen = FrozenLibrary { format: 1, ..FrozenLibrary::default() };
        let (agents, heights, path, errors) = Default::default();
        Self { context: *context, tools, frozen, agents, heights, path, errors }
    }

    pub fn finish(mut self) -> Result<Arc<FrozenLibrary>, Vec<ConfigError>> {
        self.errors.truncate(MAX_ERRORS);
        if self.errors.is_empty() { Ok(Arc::new(self.frozen)) } else { Err(self.errors) }
    }

    fn check_flow(&mut self, source: &'a Source, flow: &'a FlowDefinition) {
        self.heights.insert(source, 1);
        let graph = match FlowGraph::compile(flow) {
            Ok(graph) => graph,
            Err(errors) => return self.report(source, errors),
        };
        self.report(source, InputSchemas::of(flow).errors());
        self.report(source, misplaced::in_flow(source.tree()));
        self.report(source, check_references(&graph, flow));
        self.path.push((source, name_of(flow)));
        for node in &graph.nodes {
            if self.errors.len() >= MAX_ERRORS {
                break;
            }
            if let Err(error) = self.check_node(source, node) {
                self.errors.push(error.under(&format!("nodes.{}", node.name)).locate(source));
            }
        }
        self.path.pop();
    }

    fn report(&mut self, source: &Source, errors: impl IntoIterator<Item = FieldError>) {
        self.errors.extend(errors.into_iter().take(MAX_ERRORS).map(|error| error.locate(source)));
    }

    fn check_node(&mut self, source: &'a Source, node: &Node) -> Result<(), FieldError> {
        let library = self.context.flows;
        let (kind, name, args, found) = match &node.kind {
            NodeKind::Tool { name, args } => match self.tools.get(name.as_str()) {
                Some(tool) => return self.check_tool(tool, args),
                None => ("tool", name, args, library.find_skill(name)),
            },
            NodeKind::Flow { name, args, skill: true } => ("skill", name, args, library.find_skill(name)),
            NodeKind::Flow { name, args, skill: false } => ("flow", name, args, library.find(name)),
            NodeKind::Model(model) => {
                if let Some(key) = RESERVED_SETTINGS.iter().find(|key| model.settings.contains_key(**key)) {
                    let cause = format!("`{key}` follows from the node's own keys");
                    return Err(FieldError::new(format!(".settings.{key}"), cause));
                }
                return model.schema.as_ref().map(validator).transpose().map(drop).at_key(".schema");
            }
            NodeKind::Agent { name, .. } => return self.check_agent(name).map(drop).at_key(".agent"),
            NodeKind::Memory { tool, args } => {
                let key = format!(".{}", tool.name());
                self.context.grant.permits(tool.name(), tool.domain()).at_key(&key)?;
                return check_arguments(&format!("`{}`", tool.name()), "key", &tool.describe().1, args, &key);
            }
            NodeKind::Timer(timer) => {
                let due = timer.literal().and_then(Value::as_str).map(|text| timer_due(text, 0));
                return due.transpose().map(drop).at_key(".timer");
            }
            NodeKind::Approval(_) | NodeKind::Callback | NodeKind::Value(_) => return Ok(()),
        };
        let (key, unknown_tool) = (format!(".{kind}"), (kind == "tool").then(|| name.clone()));
        let Some(child) = found else {
            return Err(FieldError { key, cause: self.unknown(kind, name), unknown_tool });
        };
        self.check_child(source, name, child).at_key(key)?;
        let parameters = InputSchemas::of(&child.definition).parameters();
        check_arguments(&format!("{name:?}"), "input", &parameters, args, ".args")
    }

    fn check_tool(&mut self, tool: &'a ToolInfo, args: &Template) -> Result<(), FieldError> {
        self.context.grant.permits(&tool.name, tool.domain).at_key(".tool")?;
        self.frozen.domains.insert(tool.name.clone(), tool.domain);
        check_arguments(&format!("tool {:?}", tool.name), "argument", &tool.parameters, args, ".args")
    }

    /// Checks a flow that `parent` runs, and freezes it under `name`.
    pub fn check_child(
        &mut self,
        parent: &Source,
        name: &str,
        child: &'a NamedFlow,
    ) -> Result<(), CheckError> {
        let (parent, key) = (std::ptr::from_ref(parent), std::ptr::from_ref(&child.source));
        if let Some(first) = self.path.iter().position(|(open, _)| std::ptr::eq(*open, key)) {
            let names: Vec<_> = self.path[first..].iter().map(|(_, name)| *name).collect();
            return Err(CheckError(format!(
                "a flow cannot run itself: {} -> {}",
                names.join(" -> "),
                names[0]
            )));
        }
        if !self.heights.contains_key(&key) && self.path.len() < MAX_DEPTH as usize {
            self.check_flow(&child.source, &child.definition);
        }
        let height = self.heights.get(&key).copied().unwrap_or(1);
        if self.path.len() + height > MAX_DEPTH as usize {
            return Err(CheckError(format!("flows nest more than {MAX_DEPTH} deep here")));
        }
        self.heights.entry(parent).and_modify(|own| *own = (height + 1).max(*own));
        self.frozen.flows.insert(name.to_owned(), child.definition.clone());
        Ok(())
    }

    /// Explains that no tool, skill or flow has this name.
    pub fn unknown(&self, kind: &str, reference: &str) -> String {
        let library = self.context.flows;
        let name = reference.split('@').next().unwrap_or_default();
        let versions = library.versions(name);
        if !versions.is_empty() {
            return format!("there is no {kind} {reference:?}; its versions are {}", versions.join(", "));
        }
        if library.find(name).is_some() {
            return format!(
                "flow {name:?} has no `version`, so it is not a skill; run it with `flow: {name}`"
            );
        }
        let tools = self.tools.keys().copied().filter(|_| kind == "tool");
        format!("there is no {kind} {reference:?}{}", did_you_mean(name, tools.chain(library.names())))
    }
}

/// Checks the names of the arguments. Their values are not known until the call.
fn check_arguments(
    callee: &str,
    noun: &str,
    parameters: &Value,
    args: &Template,
    key: &str,
) -> Result<(), FieldError> {
    let Some(given) = args.keys() else { return Ok(()) };
    let known = &parameters["properties"];
    let closed = parameters["additionalProperties"] == false && parameters["patternProperties"].is_null();
    if let Some(name) = given.iter().find(|name| closed && known.get(name).is_none()) {
        let known = known.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let cause = format!("{callee} has no {noun} {name:?}{}", did_you_mean(name, known));
        return Err(FieldError::new(format!("{key}.{name}"), cause));
    }
    let mut required = parameters["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !given.contains(name)) {
        Some(name) => {
            let mut misspelt = given.iter().filter(|given| known.get(given).is_none());
            let misspelt = misspelt.find(|given| !did_you_mean(given, [name]).is_empty());
            let given = misspelt.map(|given| format!(", not {given:?}")).unwrap_or_default();
            Err(FieldError::new(key, format!("{callee} needs the {noun} {name:?}{given}")))
        }
        None => Ok(()),
    }
}

/// Finds cycles, and the inputs and nodes that a template names but cannot read.
fn check_references(graph: &FlowGraph, flow: &FlowDefinition) -> Vec<FieldError> {
    let order = match topology::order(&graph.nodes) {
        Ok(order) => order,
        Err(cycle) => return vec![describe_cycle(graph, &cycle)],
    };
    let of_nodes = graph.nodes.iter().enumerate().flat_map(|(at, node)| {
        let before_items = node.when.iter().chain(&node.map).map(move |template| (Some(at), template, false));
        let mapped = node.map.is_some();
        let work = node.kind.templates().into_iter().chain(node.memory.iter().flat_map(|it| it.templates()));
        before_items.chain(work.map(move |template| (Some(at), template, mapped)))
    });
    let uses = of_nodes.chain([(None, &graph.output, false)]).flat_map(|(reader, template, has_item)| {
        template.uses().iter().map(move |(key, used)| (reader, key, used, has_item))
    });
    let full_key = |reader: Option<usize>, key: &str| match reader {
        Some(at) => format!("nodes.{}{key}", graph.nodes[at].name),
        None => key.to_owned(),
    };
    let (mut errors, mut pairs, mut keys) = (Vec::new(), Vec::new(), Vec::new());
    for (reader, key, used, has_item) in uses {
        let cause = match used {
            VariableUse::Item if !has_item => {
                "`item` and `index` exist only in the work of a node with `map`".into()
            }
            VariableUse::Input(name) if !flow.inputs.contains_key(name) => {
                format!(
                    "the flow has no input {name:?}{}",
                    did_you_mean(name, InputSchemas::of(flow).names())
                )
            }
            VariableUse::Node(name) => match find_node(&graph.index, name) {
                Ok(read) => {
                    pairs.extend(reader.map(|reader| (reader, read)));
                    keys.extend(reader.map(|_| key));
                    continue;
                }
                Err(error) => error.0,
            },
            VariableUse::Item | VariableUse::Input(_) => continue,
        };
        errors.push(FieldError::new(full_key(reader, key), cause));
        if errors.len() == MAX_ERRORS {
            return errors;
        }
    }
    let answers = topology::upstream(&graph.nodes, &order, &pairs);
    let not_upstream = pairs.iter().zip(keys).zip(answers).filter(|(_, upstream)| !upstream);
    errors.extend(not_upstream.take(MAX_ERRORS).map(|((&(reader, read), key), _)| {
        let (name, read) = (&graph.nodes[reader].name, &graph.nodes[read].name);
        let cause = format!("node {read:?} is not upstream of {name:?}; see its `needs`");
        FieldError::new(full_key(Some(reader), key), cause)
    }));
    errors
}

fn describe_cycle(graph: &FlowGraph, cycle: &[usize]) -> FieldError {
    let mut names: Vec<&str> = cycle.iter().map(|&at| &*graph.nodes[at].name).collect();
    let key = format!("nodes.{}.needs", names[0]);
    if names.len() > MAX_CYCLE_NODES_SHOWN {
        names.splice(MAX_CYCLE_NODES_SHOWN - 2..names.len() - 2, ["…"]);
    }
    FieldError::new(key, format!("these nodes wait for each other in a cycle: {}", names.join(" -> ")))
}
