//! Compiles a flow into a graph: nodes by index, with edges in both directions and parsed templates.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use orkas_shared::config::did_you_mean;
use serde_json::Value;

use super::memory::NodeMemory;
use super::{MAX_NODES, NodeKind, Template};
use crate::error::{AtKey, CheckError, FieldError};
use crate::run::{FailurePolicy, FlowDefinition, NodeDefinition, Retry};

const DEFAULT_CONCURRENCY: u32 = 8;
/// The commands of one step must fit in one of Temporal's payloads.
const MAX_CONCURRENCY: u32 = 5000;
const MAX_NAME_BYTES: usize = 128;
/// Each error may cost a search for the nearest name, and nobody reads more than this many.
pub(super) const MAX_ERRORS: usize = 20;

#[derive(Debug)]
pub struct FlowGraph {
    pub concurrency: usize,
    /// The nodes, in the order of the file.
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
    /// The node whose `on_failure` runs this one.
    pub alternate_of: Option<usize>,
    pub memory: Option<NodeMemory>,
    pub kind: NodeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Abort,
    Continue,
    Run(usize),
}

impl FlowGraph {
    pub fn compile(flow: &FlowDefinition) -> Result<Self, Vec<FieldError>> {
        let count = flow.nodes.len();
        if !(1..=MAX_NODES).contains(&count) {
            let cause = format!("a flow has from 1 to {MAX_NODES} nodes, and this one has {count}");
            return Err(vec![FieldError::new("nodes", cause)]);
        }
        let names: Vec<Arc<str>> = flow.nodes.keys().map(|name| name.as_str().into()).collect();
        let index: HashMap<_, _> = names.iter().cloned().zip(0..).collect();
        let (mut nodes, mut errors) = (Vec::with_capacity(count), Vec::new());
        for (name, node) in names.iter().zip(flow.nodes.values()) {
            match Node::build(name.clone(), node, &index) {
                Ok(node) => nodes.push(node),
                Err(error) => errors.push(error.under(&format!("nodes.{name}"))),
            }
            if errors.len() == MAX_ERRORS {
                break;
            }
        }
        let output = Template::value(&flow.output, "output").map_err(|error| errors.push(error));
        let (Ok(output), true) = (output, errors.is_empty()) else { return Err(errors) };
        link(&mut nodes).map_err(|error| vec![error])?;
        let concurrency = flow.concurrency.map_or(DEFAULT_CONCURRENCY, u32::from).min(MAX_CONCURRENCY);
        Ok(Self { concurrency: concurrency as usize, nodes, index, output })
    }
}

pub(super) fn find_node(index: &HashMap<Arc<str>, usize>, name: &str) -> Result<usize, CheckError> {
    let hint = || did_you_mean(name, index.keys().map(|name| &**name));
    index.get(name).copied().ok_or_else(|| CheckError(format!("there is no node {name:?}{}", hint())))
}

/// Fills in each node's `dependents` and `alternate_of`.
fn link(nodes: &mut [Node]) -> Result<(), FieldError> {
    for at in 0..nodes.len() {
        for need in nodes[at].needs.clone() {
            nodes[need].dependents.push(at);
        }
    }
    for at in 0..nodes.len() {
        let OnFailure::Run(other) = nodes[at].on_failure else { continue };
        let (name, alternate) = (&nodes[at].name, &nodes[other]);
        let cause = if alternate.alternate_of.is_some() {
            "is already another node's alternate".into()
        } else if !alternate.needs.is_empty() || alternate.when.is_some() {
            format!("runs only when {name:?} fails, so it takes no `needs` or `when`")
        } else if let Some(&dependent) = alternate.dependents.first() {
            format!("stands in for {name:?}, so {:?} should need that instead", nodes[dependent].name)
        } else {
            nodes[other].alternate_of = Some(at);
            continue;
        };
        let cause = format!("node {:?} {cause}", alternate.name);
        return Err(FieldError::new(format!("nodes.{name}.on_failure"), cause));
    }
    Ok(())
}

impl Node {
    /// An error's key is relative to the node.
    fn build(
        name: Arc<str>,
        node: &NodeDefinition,
        index: &HashMap<Arc<str>, usize>,
    ) -> Result<Self, FieldError> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let cause = format!("a node's name is up to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`");
            return Err(FieldError::new("", cause));
        }
        if node.timeout == Some(Duration::ZERO) {
            return Err(FieldError::new(".timeout", "a timeout must be longer than zero"));
        }
        let needs = (node.needs.iter().enumerate())
            .map(|(at, need)| find_node(index, need).at_key(format!(".needs[{at}]")));
        let mut needs = needs.collect::<Result<Vec<_>, _>>()?;
        needs.sort_unstable();
        needs.dedup();
        let on_failure = match &node.on_failure {
            FailurePolicy::Abort => OnFailure::Abort,
            FailurePolicy::Continue => OnFailure::Continue,
            FailurePolicy::Run(other) => OnFailure::Run(find_node(index, other).at_key(".on_failure")?),
        };
        let when = node.when.as_ref().map(|when| match when {
            Value::String(_) | Value::Bool(_) => Template::expression(when, ".when"),
            _ => Err(FieldError::new(".when", "expected an expression")),
        });
        let map = node.map.as_ref().map(|map| match map {
            Value::String(_) | Value::Array(_) => Template::expression(map, ".map"),
            _ => Err(FieldError::new(".map", "expected a list, or an expression that gives one")),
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
            alternate_of: None,
            memory: NodeMemory::of(node)?,
            kind: NodeKind::build(node)?,
        })
    }

    /// Returns the nodes that must end before this one starts.
    pub(super) fn follows(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().copied().chain(self.alternate_of)
    }
}
