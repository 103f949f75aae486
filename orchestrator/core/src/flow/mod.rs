//! Checks flows, agents and goals. A flow that passes [`check`] compiles into a [`FlowGraph`].

mod agents;
mod check;
mod check_agent;
mod check_goal;
mod graph;
mod inputs;
mod json_schema;
mod kind;
mod library;
mod memory;
mod misplaced;
mod named_scopes;
mod needs_scope;
mod planner;
mod template;
mod text;
mod topology;

pub use agents::AgentRegistry;
pub use check::{CheckContext, CheckedWork, check};
pub use check_agent::check_agent;
pub use check_goal::goal_spec;
pub use graph::{FlowGraph, Node, OnFailure};
pub use inputs::{InputSchemas, accept_inputs};
pub use json_schema::{SchemaError, conforms, validator};
pub use kind::{ModelNode, NodeKind, timer_due};
pub use library::{Library, NamedFlow};
pub use misplaced::refuse_tags;
pub use named_scopes::named_scopes;
pub use planner::Planner;
pub use template::{NodeResult, Template, TemplateError, TemplateScope};
pub use text::{parse, to_yaml};

pub const MAX_NODES: usize = 20_000;
pub const MAX_MAP_ITEMS: usize = 10_000;
/// How deep runs may nest, counting the root run.
pub const MAX_DEPTH: u32 = 8;

/// Returns the JSON Schema of a flow file.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(crate::run::FlowDefinition).to_value()
}

#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
