//! Reads and checks flows. What passes [`check`] compiles into a [`Plan`], an immutable graph.

mod check;
mod check_agent;
mod check_goal;
mod file;
mod graph;
mod inputs;
mod kind;
mod library;
mod memory;
mod named_scopes;
mod needs_scope;
mod plan;
mod planner;
mod stray;
mod template;
mod text;
mod validate;

pub use check::{CheckContext, CheckedWork, OWN_SETTINGS, check};
pub use check_agent::check_agent;
pub use check_goal::goal_spec;
pub use file::Retry;
pub use inputs::Inputs;
pub use kind::{Kind, ModelNode};
pub use library::{FrozenLibrary, Library};
pub use named_scopes::named_scopes;
pub use plan::{Node, OnFailure, Plan};
pub use planner::Planner;
pub use stray::{plain_prose, refuse_tags, refuse_templates};
pub use template::{NodeFacts, Scope, Template};
pub use text::{parse, to_yaml};
pub use validate::{conforms, validator};

pub const MAX_NODES: usize = 20_000;
pub const MAX_MAP_ITEMS: usize = 10_000;
/// How many runs may stand between the outermost run and a node, its own included.
pub const MAX_DEPTH: u32 = 8;

/// The JSON Schema of a flow file.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(file::FlowFile).to_value()
}

/// A mistake that has no line yet: a key such as `nodes.a.needs[0]`, and a cause.
type Flaw = (String, String);

#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
