//! A flow, compiled: nodes by index, with their edges both ways and their templates parsed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use orkas_shared::config::did_you_mean;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::file::{self, FlowFile, NodeFile, Retry};
use super::memory::NodeMemory;
use super::{Flaw, Inputs, Kind, MAX_NODES, Template};

const DEFAULT_CONCURRENCY: u32 = 8;
/// What one step starts must fit in one of Temporal's payloads.
const MAX_CONCURRENCY: u32 = 5000;
const MAX_NAME_BYTES: usize = 128;
/// Each may cost a search for the nearest name, and nobody reads more.
pub(super) const MAX_FLAWS: usize = 20;

#[derive(Debug)]
pub struct Plan {
    pub inputs: Inputs,
    pub concurrency: usize,
    /// In the order of the file.
    pub nodes: Vec<Node>,
    pub index: HashMap<Arc<str>, usize>,
    pub output: Template,
}

#[derive(Debug)]
pub struct Node {
    pub name: Arc<str>,
    pub needs: Vec<usize>,
    pub dependents: Vec<usize>,
    pub when: Option<Template>,
    pub map: Option<Template>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub on_failure: OnFailure,
    /// The node whose alternate this is.
    pub stands_in_for: Option<usize>,
    pub memory: Option<NodeMemory>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Abort,
    Continue,
    Run(usize),
}

impl Plan {
    /// Compiles a flow that has been checked.
    pub fn of(flow: &Value) -> Result<Self, String> {
        let file = FlowFile::deserialize(flow).map_err(|error| error.to_string())?;
        Self::build(file, flow).map_err(|flaws| {
            flaws.iter().map(|(key, cause)| format!("{key}: {cause}")).collect::<Vec<_>>().join("; ")
        })
    }

    /// `tree` is what `file` was read from, and gives the order of the nodes.
    pub(super) fn build(mut file: FlowFile, tree: &Value) -> Result<Self, Vec<Flaw>> {
        let count = file.nodes.len();
        if !(1..=MAX_NODES).contains(&count) {
            let cause = format!("a flow has from 1 to {MAX_NODES} nodes, and this one has {count}");
            return Err(vec![("nodes".into(), cause)]);
        }
        let names = tree["nodes"].as_object().into_iter().flat_map(Map::keys);
        let written: Vec<(Arc<str>, NodeFile)> =
            names.filter_map(|name| Some((name.as_str().into(), file.nodes.remove(name)?))).collect();
        let index: HashMap<_, _> = written.iter().map(|(name, _)| name.clone()).zip(0..).collect();

        let (mut nodes, mut flaws) = (Vec::with_capacity(count), Vec::new());
        for (name, node) in written {
            match Node::build(name.clone(), node, &index) {
                Ok(node) => nodes.push(node),
                Err((key, cause)) => flaws.push((format!("nodes.{name}{key}"), cause)),
            }
            if flaws.len() == MAX_FLAWS {
                break;
            }
        }
        let output = Template::value(&file.output, "output").map_err(|flaw| flaws.push(flaw));
        let (Ok(output), true) = (output, flaws.is_empty()) else { return Err(flaws) };
        link(&mut nodes).map_err(|flaw| vec![flaw])?;
        let concurrency =
            file.concurrency.map_or(DEFAULT_CONCURRENCY, u32::from).min(MAX_CONCURRENCY) as usize;
        Ok(Self { inputs: Inputs::new(file.inputs), concurrency, nodes, index, output })
    }
}

pub(super) fn find_node(index: &HashMap<Arc<str>, usize>, name: &str) -> Result<usize, String> {
    index.get(name).copied().ok_or_else(|| {
        format!("there is no node {name:?}{}", did_you_mean(name, index.keys().map(|name| &**name)))
    })
}

/// Adds the edges that point back.
fn link(nodes: &mut [Node]) -> Result<(), Flaw> {
    for at in 0..nodes.len() {
        for need in nodes[at].needs.clone() {
            nodes[need].dependents.push(at);
        }
    }
    for at in 0..nodes.len() {
        let OnFailure::Run(other) = nodes[at].on_failure else { continue };
        let (name, alternate) = (&nodes[at].name, &nodes[other]);
        let cause = if alternate.stands_in_for.is_some() {
            "is already another node's alternate".into()
        } else if !alternate.needs.is_empty() || alternate.when.is_some() {
            format!("runs only when {name:?} fails, so it takes no `needs` or `when`")
        } else if let Some(&dependent) = alternate.dependents.first() {
            format!("stands in for {name:?}, so {:?} should need that instead", nodes[dependent].name)
        } else {
            nodes[other].stands_in_for = Some(at);
            continue;
        };
        return Err((format!("nodes.{name}.on_failure"), format!("node {:?} {cause}", alternate.name)));
    }
    Ok(())
}

impl Node {
    /// A flaw's key is relative to the node.
    fn build(name: Arc<str>, node: NodeFile, index: &HashMap<Arc<str>, usize>) -> Result<Self, Flaw> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        if !plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let cause = format!("a node's name is up to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`");
            return Err((String::new(), cause));
        }
        if node.timeout == Some(Duration::ZERO) {
            return Err((".timeout".into(), "a timeout must be longer than zero".into()));
        }
        let needs = (node.needs.iter().enumerate())
            .map(|(at, need)| find_node(index, need).map_err(|cause| (format!(".needs[{at}]"), cause)));
        let mut needs = needs.collect::<Result<Vec<_>, _>>()?;
        needs.sort_unstable();
        needs.dedup();
        let on_failure = match &node.on_failure {
            file::OnFailure::Abort => OnFailure::Abort,
            file::OnFailure::Continue => OnFailure::Continue,
            file::OnFailure::Run(other) => {
                OnFailure::Run(find_node(index, other).map_err(|cause| (".on_failure".into(), cause))?)
            }
        };
        let when = node.when.as_ref().map(|when| match when {
            Value::String(_) | Value::Bool(_) => Template::expression(when, ".when"),
            _ => Err((".when".into(), "expected an expression".into())),
        });
        let map = node.map.as_ref().map(|map| match map {
            Value::String(_) | Value::Array(_) => Template::expression(map, ".map"),
            _ => Err((".map".into(), "expected a list, or an expression that gives one".into())),
        });
        Ok(Self {
            name,
            needs,
            dependents: Vec::new(),
            when: when.transpose()?,
            map: map.transpose()?,
            timeout: node.timeout,
            retry: node.retry,
            on_failure,
            stands_in_for: None,
            memory: NodeMemory::of(&node)?,
            kind: Kind::build(node)?,
        })
    }

    /// What must have ended before this node starts.
    pub(super) fn follows(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().copied().chain(self.stands_in_for)
    }
}
