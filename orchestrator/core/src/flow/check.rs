//! Refuses a bad flow before anything runs, and freezes a good one with all that it reaches.

use std::collections::{BTreeMap, HashMap};

use orkas_shared::config::{ConfigError, Source, did_you_mean};
use serde_json::{Value, json};

use super::file::FlowFile;
use super::plan::{MAX_FLAWS, find_node};
use super::template::Mention;
use super::{Flaw, Inputs, Kind, Library, MAX_DEPTH, ModelNode, Node, Plan, Template, graph};
use crate::agent;
use crate::run::{Domain, Grant, Json, RunId, RunSpec, ToolInfo, Work};

/// Fields of a chat request that a model node or an agent sets itself.
pub const OWN_SETTINGS: [&str; 8] =
    ["model", "messages", "tools", "tool_choice", "stream", "n", "max_tokens", "max_completion_tokens"];
const LONGEST_CYCLE_SHOWN: usize = 20;

/// What a flow may name.
#[derive(Clone, Copy)]
pub struct CheckContext<'a> {
    pub tools: &'a [ToolInfo],
    pub flows: &'a Library,
    pub grant: &'a Grant,
}

#[derive(Debug)]
pub struct CheckedWork {
    pub name: String,
    /// The flow's own budget.
    pub tokens: Option<u64>,
    pub nodes: usize,
    pub work: Work,
    pub inputs: Inputs,
}

impl CheckedWork {
    /// Checks `inputs`, and returns the spec of a run that has no parent.
    pub fn spec(&self, id: &RunId, inputs: Value, grant: Grant, caller: &str) -> Result<RunSpec, String> {
        let (work, inputs) = self.with_inputs(inputs)?;
        Ok(RunSpec::root(id, (self.name.clone(), work), inputs, self.tokens, grant, caller))
    }

    /// The work, and `inputs` (an object or null) checked and defaulted.
    pub fn with_inputs(&self, inputs: Value) -> Result<(Work, Json), String> {
        let is_agent = matches!(self.work, Work::Agent { .. });
        let inputs = if is_agent { agent::accept(inputs) } else { self.inputs.accept(inputs) };
        Ok((self.work.clone(), Json::new(inputs?)))
    }
}

pub fn check(source: &Source, world: &CheckContext) -> Result<CheckedWork, Vec<ConfigError>> {
    let mut checker = Checker::new(world);
    let Some(plan) = checker.flow(source) else { return Err(checker.mistakes) };
    let (flow, library) = (source.tree(), checker.freeze()?);
    Ok(CheckedWork {
        name: name_of(source).to_owned(),
        tokens: flow["budget"]["tokens"].as_u64(),
        nodes: plan.nodes.len(),
        work: Work::Flow { flow: Json::new(flow.clone()), library: Json::new(library) },
        inputs: plan.inputs,
    })
}

fn name_of(source: &Source) -> &str {
    source.tree()["name"].as_str().unwrap_or("flow")
}

pub(super) struct Checker<'a> {
    pub world: CheckContext<'a>,
    pub tools: HashMap<&'a str, &'a ToolInfo>,
    pub flows: BTreeMap<String, &'a Value>,
    pub domains: BTreeMap<&'a str, Domain>,
    pub agents: BTreeMap<String, Value>,
    /// The tools that agents offer.
    pub offers: BTreeMap<&'a str, &'a ToolInfo>,
    /// How deep runs nest from each flow that has been checked, itself included.
    heights: HashMap<*const Source, usize>,
    /// The flows being checked, outermost first.
    path: Vec<&'a Source>,
    pub mistakes: Vec<ConfigError>,
}

impl<'a> Checker<'a> {
    pub fn new(world: &CheckContext<'a>) -> Self {
        Self {
            world: *world,
            tools: world.tools.iter().map(|tool| (tool.name.as_str(), tool)).collect(),
            flows: BTreeMap::new(),
            domains: BTreeMap::new(),
            agents: BTreeMap::new(),
            offers: BTreeMap::new(),
            heights: HashMap::new(),
            path: Vec::new(),
            mistakes: Vec::new(),
        }
    }

    /// The library that a run takes along, which `Reached` reads.
    pub fn freeze(self) -> Result<Value, Vec<ConfigError>> {
        let Self { flows, domains, agents, offers, mut mistakes, .. } = self;
        if !mistakes.is_empty() {
            mistakes.truncate(MAX_FLAWS);
            return Err(mistakes);
        }
        Ok(json!({"format": 1, "flows": flows, "domains": domains, "agents": agents, "tools": offers}))
    }

    fn flow(&mut self, source: &'a Source) -> Option<Plan> {
        self.heights.insert(source, 1);
        let file: FlowFile = source.deserialize().map_err(|mistake| self.mistakes.push(mistake)).ok()?;
        let plan = Plan::build(file, source.tree()).map_err(|flaws| self.note(source, flaws)).ok()?;
        self.note(source, plan.inputs.flaws());
        self.note(source, super::stray::in_flow(source.tree()));
        self.note(source, references(&plan));
        self.path.push(source);
        for node in &plan.nodes {
            if self.mistakes.len() >= MAX_FLAWS {
                break;
            }
            if let Err((key, cause)) = self.node(source, node) {
                self.mistakes.push(source.error_at(&format!("nodes.{}{key}", node.name), cause));
            }
        }
        self.path.pop();
        Some(plan)
    }

    fn note(&mut self, source: &Source, flaws: impl IntoIterator<Item = Flaw>) {
        self.mistakes
            .extend(flaws.into_iter().take(MAX_FLAWS).map(|(key, cause)| source.error_at(&key, cause)));
    }

    fn node(&mut self, source: &'a Source, node: &Node) -> Result<(), Flaw> {
        let library = self.world.flows;
        let (key, name, args, found) = match &node.kind {
            Kind::Tool { name, args } => match self.tools.get(name.as_str()) {
                Some(tool) => return self.tool(tool, args),
                None => ("tool", name, args, library.find_skill(name)),
            },
            Kind::Flow { name, args, skill: true } => ("skill", name, args, library.find_skill(name)),
            Kind::Flow { name, args, skill: false } => ("flow", name, args, library.find(name)),
            Kind::Model(model) => return check_model(model),
            Kind::Agent { name, .. } => {
                return self.agent(name).map(drop).map_err(|cause| (".agent".into(), cause));
            }
            Kind::Memory { tool, args } => {
                let key = format!(".{}", tool.name());
                self.world.grant.permits(tool.name(), tool.domain()).map_err(|cause| (key.clone(), cause))?;
                let checked = check_arguments(&format!("`{}`", tool.name()), "key", &tool.describe().1, args);
                return checked.map_err(|(at, cause)| (at.replacen(".args", &key, 1), cause));
            }
            Kind::Timer(timer) => {
                let due = timer.literal().and_then(Value::as_str).map(|text| Kind::timer_due(text, 0));
                return due.transpose().map(drop).map_err(|cause| (".timer".into(), cause));
            }
            Kind::Approval(_) | Kind::Callback | Kind::Value(_) => return Ok(()),
        };
        let child = found.ok_or_else(|| (format!(".{key}"), self.unknown(key, name)))?;
        self.child(source, child).map_err(|cause| (format!(".{key}"), cause))?;
        self.flows.insert(name.clone(), child.tree());
        check_arguments(&format!("{name:?}"), "input", &Inputs::of(child.tree()).parameters(), args)
    }

    fn tool(&mut self, tool: &'a ToolInfo, args: &Template) -> Result<(), Flaw> {
        self.world.grant.permits(&tool.name, tool.domain).map_err(|cause| (".tool".into(), cause))?;
        self.domains.insert(&tool.name, tool.domain);
        check_arguments(&format!("tool {:?}", tool.name), "argument", &tool.parameters, args)
    }

    pub fn child(&mut self, parent: &'a Source, child: &'a Source) -> Result<(), String> {
        if let Some(first) = self.path.iter().position(|open| std::ptr::eq(*open, child)) {
            let names: Vec<_> = self.path[first..].iter().chain([&child]).map(|flow| name_of(flow)).collect();
            return Err(format!("a flow cannot run itself: {}", names.join(" -> ")));
        }
        let (parent, key) = (std::ptr::from_ref(parent), std::ptr::from_ref(child));
        if !self.heights.contains_key(&key) && self.path.len() < MAX_DEPTH as usize {
            self.flow(child);
        }
        let height = self.heights.get(&key).copied().unwrap_or(1);
        if self.path.len() + height > MAX_DEPTH as usize {
            return Err(format!("flows nest more than {MAX_DEPTH} deep here"));
        }
        self.heights.entry(parent).and_modify(|own| *own = (height + 1).max(*own));
        Ok(())
    }

    pub fn unknown(&self, kind: &str, reference: &str) -> String {
        let library = self.world.flows;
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

/// Only names can be checked this early. Values are checked at the call.
fn check_arguments(callee: &str, noun: &str, parameters: &Value, args: &Template) -> Result<(), Flaw> {
    let Some(given) = args.keys() else { return Ok(()) };
    let known = &parameters["properties"];
    let closed = parameters["additionalProperties"] == false && parameters["patternProperties"].is_null();
    if let Some(name) = given.iter().find(|name| closed && known.get(name).is_none()) {
        let known = known.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let cause = format!("{callee} has no {noun} {name:?}{}", did_you_mean(name, known));
        return Err((format!(".args.{name}"), cause));
    }
    let mut required = parameters["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !given.contains(name)) {
        Some(name) => {
            let mut misspelt = given.iter().filter(|given| known.get(given).is_none());
            let misspelt = misspelt.find(|given| !did_you_mean(given, [name]).is_empty());
            let given = misspelt.map(|given| format!(", not {given:?}")).unwrap_or_default();
            Err((".args".into(), format!("{callee} needs the {noun} {name:?}{given}")))
        }
        None => Ok(()),
    }
}

fn check_model(model: &ModelNode) -> Result<(), Flaw> {
    if let Some(key) = OWN_SETTINGS.iter().find(|key| model.settings.contains_key(**key)) {
        return Err((format!(".settings.{key}"), format!("`{key}` follows from the node's own keys")));
    }
    match model.schema.as_ref().map(super::validator) {
        Some(Err(cause)) => Err((".schema".into(), cause)),
        _ => Ok(()),
    }
}

/// Cycles, and whatever a template names but could not read.
fn references(plan: &Plan) -> Vec<Flaw> {
    let order = match graph::order(&plan.nodes) {
        Ok(order) => order,
        Err(cycle) => return vec![describe_cycle(plan, &cycle)],
    };
    let of_nodes = plan.nodes.iter().enumerate().flat_map(|(at, node)| {
        let before_items = node.when.iter().chain(&node.map).map(move |template| (Some(at), template, false));
        let mapped = node.map.is_some();
        let work = node.kind.templates().into_iter().chain(node.memory.iter().flat_map(|it| it.templates()));
        before_items.chain(work.map(move |template| (Some(at), template, mapped)))
    });
    let mentions = of_nodes.chain([(None, &plan.output, false)]).flat_map(|(reader, template, has_item)| {
        template.mentions().iter().map(move |(key, mention)| (reader, key, mention, has_item))
    });
    let full_key = |reader: Option<usize>, key: &str| match reader {
        Some(at) => format!("nodes.{}{key}", plan.nodes[at].name),
        None => key.to_owned(),
    };
    let (mut flaws, mut pairs, mut keys) = (Vec::new(), Vec::new(), Vec::new());
    for (reader, key, mention, has_item) in mentions {
        let cause = match mention {
            Mention::Item if !has_item => {
                "`item` and `index` exist only in the work of a node with `map`".into()
            }
            Mention::Input(name) if !plan.inputs.has(name) => {
                format!("the flow has no input {name:?}{}", did_you_mean(name, plan.inputs.names()))
            }
            Mention::Node(name) => match find_node(&plan.index, name) {
                Ok(read) => {
                    pairs.extend(reader.map(|reader| (reader, read)));
                    keys.extend(reader.map(|_| key));
                    continue;
                }
                Err(cause) => cause,
            },
            Mention::Item | Mention::Input(_) => continue,
        };
        flaws.push((full_key(reader, key), cause));
        if flaws.len() == MAX_FLAWS {
            return flaws;
        }
    }
    let answers = graph::upstream(&plan.nodes, &order, &pairs);
    let astray = pairs.iter().zip(keys).zip(answers).filter(|(_, upstream)| !upstream);
    flaws.extend(astray.take(MAX_FLAWS).map(|((&(reader, read), key), _)| {
        let (name, read) = (&plan.nodes[reader].name, &plan.nodes[read].name);
        (full_key(Some(reader), key), format!("node {read:?} is not upstream of {name:?}; see its `needs`"))
    }));
    flaws
}

fn describe_cycle(plan: &Plan, cycle: &[usize]) -> Flaw {
    let mut names: Vec<&str> = cycle.iter().map(|&at| &*plan.nodes[at].name).collect();
    let key = format!("nodes.{}.needs", names[0]);
    if names.len() > LONGEST_CYCLE_SHOWN {
        names.splice(LONGEST_CYCLE_SHOWN - 2..names.len() - 2, ["…"]);
    }
    (key, format!("these nodes wait for each other in a cycle: {}", names.join(" -> ")))
}
