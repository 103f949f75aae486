//! Turns the planner's draft into a checked flow, or into the errors that the planner is asked to fix.

use orkas_shared::config::{Source, did_you_mean};
use serde_json::{Map, Value, json};

use super::history::PlanHistory;
use crate::error::CheckError;
use crate::flow::{self, CheckContext, Library};
use crate::run::{Goal, Grant, Json, RunError, forced_answer};

pub const MAX_NEW_NODES: usize = 100;
pub const MAX_RETRIES: u64 = 5;
const MAX_ERRORS_REPORTED: usize = 20;

/// This is an allow-list, so the planner cannot use a new kind of node until it is added here.
const NODE_KEYS: [&str; 15] = [
    "description",
    "needs",
    "when",
    "map",
    "timeout",
    "retry",
    "tool",
    "args",
    "model",
    "prompt",
    "system",
    "schema",
    "approval",
    "timer",
    "value",
];

/// What the planner wrote, and why it is not a valid plan.
pub struct RejectedDraft {
    pub draft: Json,
    pub error: RunError,
}

/// Everything that the next plan depends on.
pub struct PlanContext<'a> {
    pub goal: &'a Goal,
    pub inputs: &'a Value,
    pub history: &'a PlanHistory,
}

impl PlanContext<'_> {
    /// Returns the document of the whole flow, including the nodes that have already finished.
    pub fn check(&self, message: &Value) -> Result<Value, RejectedDraft> {
        let reject =
            |draft: Value, cause| RejectedDraft { draft: draft.into(), error: RunError::failed(cause) };
        let text = message["refusal"].as_str().filter(|refusal| !refusal.is_empty());
        let text = text.map_or_else(|| forced_answer(message), str::to_owned);
        let draft: Value = serde_json::from_str(&text)
            .map_err(|error| reject(text.as_str().into(), format!("the plan is not JSON: {error}")))?;
        self.compose(&draft).map_err(|CheckError(cause)| reject(draft, cause))
    }

    fn compose(&self, draft: &Value) -> Result<Value, CheckError> {
        let (Some(drafted), Some(output)) = (draft["nodes"].as_object(), draft.get("output")) else {
            return Err(CheckError(
                "a plan has `nodes`, an object with a key for each node, and `output`".into(),
            ));
        };
        let finished = self.history.finished.iter();
        let mut nodes: Map<_, _> = finished.map(|done| (done.name.to_string(), done.node.clone())).collect();
        if drafted.keys().filter(|name| !nodes.contains_key(*name)).count() > MAX_NEW_NODES {
            let cause = format!("a plan has at most {MAX_NEW_NODES} nodes; `map` runs one over a list");
            return Err(CheckError(cause));
        }
        let mut errors = Vec::new();
        for (name, node) in drafted {
            let node = self.normalize(node);
            errors.extend(self.check_node(name, &node).err().map(|error| format!("nodes.{name}: {error}")));
            nodes.entry(name).or_insert(node);
        }
        if !errors.is_empty() {
            errors.truncate(MAX_ERRORS_REPORTED);
            return Err(CheckError(errors.join("; ")));
        }
        let plan = json!({
            "name": "goal", "description": self.goal.text, "inputs": declare(self.inputs),
            "nodes": nodes, "output": output,
        });
        // Only the goal's tools exist here, and each was granted. The run's grant is checked again at each call.
        let grant = Grant::everything();
        let context = CheckContext { tools: &self.goal.tools, flows: &Library::default(), grant: &grant };
        let Err(errors) = flow::check(&Source::of_tree("plan", plan.clone()), &context) else {
            return Ok(plan);
        };
        let causes: Vec<_> = errors.iter().map(|error| format!("{}: {}", error.key, error.cause)).collect();
        Err(CheckError(causes.join("; ")))
    }

    /// Sends every prompt to the goal's model, and drops nulls, which models write for keys that they mean to omit.
    fn normalize(&self, node: &Value) -> Value {
        let mut node = node.clone();
        if let Some(keys) = node.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
            if keys.contains_key("prompt") {
                keys.insert("model".into(), self.goal.model.as_str().into());
            }
        }
        node
    }

    /// Checks the rules that apply to a plan's nodes but not to a flow that a person wrote.
    fn check_node(&self, name: &str, node: &Value) -> Result<(), CheckError> {
        let mut keys = node.as_object().into_iter().flat_map(Map::keys);
        let earlier = self.history.finished(name).map(|it| &it.node).or(self.history.committed.get(name));
        let mut committed = self.history.committed.iter().filter(|_| self.history.writes(node));
        Err(CheckError(if let Some(key) = keys.find(|key| !NODE_KEYS.contains(&key.as_str())) {
            format!("a plan's node has no key {key:?}{}", did_you_mean(key, NODE_KEYS))
        } else if node["retry"]["max"].as_u64() > Some(MAX_RETRIES) {
            format!("`retry.max` is at most {MAX_RETRIES}")
        } else if let Some(earlier) = earlier {
            match self.history.finished(name) {
                _ if same_work(earlier, node) => return Ok(()),
                Some(_) => "this has finished; give new work a new name".into(),
                None => "this name made another call before; use a new one".into(),
            }
        } else if let Some((other, _)) = committed.find(|(_, earlier)| same_work(earlier, node)) {
            match self.history.finished(other) {
                Some(_) => format!("node {other:?} has made this write already; read its output"),
                None => format!("node {other:?} tried this write; keep that name to try it again"),
            }
        } else {
            return Ok(());
        }))
    }
}

fn same_work(one: &Value, other: &Value) -> bool {
    let work = ["tool", "args", "map", "prompt", "system", "schema", "approval", "timer", "value"];
    work.iter().all(|key| one[key] == other[key])
}

/// Declares the inputs by type alone, so that a saved plan accepts other values.
fn declare(inputs: &Value) -> Map<String, Value> {
    let type_of = |value: &Value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let inputs = inputs.as_object().into_iter().flatten();
    inputs.map(|(name, value)| (name.clone(), json!({"type": type_of(value)}))).collect()
}
