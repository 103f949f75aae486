//! From what the planner wrote to a checked flow, or to the mistakes that it is asked to mend.

use orkas_shared::config::{Source, did_you_mean};
use serde_json::{Map, Value, json};

use super::history::History;
use crate::flow::{self, CheckContext, Library};
use crate::run::{Goal, Grant, forced_answer};

pub const MAX_NEW_NODES: usize = 100;
pub const MAX_RETRIES: u64 = 5;
const MOST_REPORTED: usize = 20;

/// An allow-list, so that a new kind of node is not the planner's until it is added here.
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

/// All that bears on the next plan.
pub struct Planning<'a> {
    pub goal: &'a Goal,
    pub inputs: &'a Value,
    pub history: &'a History,
}

impl Planning<'_> {
    /// The whole flow, with the nodes that have finished. Fails with the draft and its mistakes.
    pub fn check(&self, message: &Value) -> Result<Value, (Value, String)> {
        let written = message["refusal"].as_str().filter(|refusal| !refusal.is_empty());
        let written = written.map_or_else(|| forced_answer(message), str::to_owned);
        let draft: Value = serde_json::from_str(&written)
            .map_err(|error| (written.as_str().into(), format!("the plan is not JSON: {error}")))?;
        self.compose(&draft).map_err(|mut mistakes| {
            mistakes.truncate(MOST_REPORTED);
            (draft, mistakes.join("; "))
        })
    }

    fn compose(&self, draft: &Value) -> Result<Value, Vec<String>> {
        let (Some(drafted), Some(output)) = (draft["nodes"].as_object(), draft.get("output")) else {
            return Err(vec!["a plan has `nodes`, an object with a key for each node, and `output`".into()]);
        };
        let finished = self.history.finished.iter();
        let mut nodes: Map<_, _> = finished.map(|done| (done.name.to_string(), done.node.clone())).collect();
        if drafted.keys().filter(|name| !nodes.contains_key(*name)).count() > MAX_NEW_NODES {
            return Err(vec![format!(
                "a plan has at most {MAX_NEW_NODES} nodes; `map` runs one over a list"
            )]);
        }
        let mut mistakes = Vec::new();
        for (name, node) in drafted {
            let node = self.completed(node);
            mistakes.extend(self.admit(name, &node).err().map(|cause| format!("nodes.{name}: {cause}")));
            nodes.entry(name).or_insert(node);
        }
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        let plan = json!({
            "name": "goal", "description": self.goal.text, "inputs": declare(self.inputs),
            "nodes": nodes, "output": output,
        });
        // Only the goal's tools exist here, and each was granted. The run's grant is checked again at each call.
        let grant = Grant::everything();
        let world = CheckContext { tools: &self.goal.tools, flows: &Library::default(), grant: &grant };
        match flow::check(&Source::of_tree("plan", plan.clone()), &world) {
            Ok(_) => Ok(plan),
            Err(mistakes) => Err(mistakes.iter().map(|one| format!("{}: {}", one.key, one.cause)).collect()),
        }
    }

    /// A prompt goes to the goal's model and no other. Models write null for a key that they mean to leave out.
    fn completed(&self, node: &Value) -> Value {
        let mut node = node.clone();
        if let Some(keys) = node.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
            if keys.contains_key("prompt") {
                keys.insert("model".into(), self.goal.model.as_str().into());
            }
        }
        node
    }

    /// The rules that a plan has and a person's flow has not.
    fn admit(&self, name: &str, node: &Value) -> Result<(), String> {
        let mut keys = node.as_object().into_iter().flat_map(Map::keys);
        if let Some(key) = keys.find(|key| !NODE_KEYS.contains(&key.as_str())) {
            return Err(format!("a plan's node has no key {key:?}{}", did_you_mean(key, NODE_KEYS)));
        }
        if node["retry"]["max"].as_u64() > Some(MAX_RETRIES) {
            return Err(format!("`retry.max` is at most {MAX_RETRIES}"));
        }
        if let Some(finished) = self.history.finished(name) {
            let is_restated = same_work(&finished.node, node);
            return is_restated.then_some(()).ok_or("this has finished; give new work a new name".into());
        }
        if let Some(before) = self.history.committed.get(name) {
            let is_retried = same_work(before, node);
            return is_retried
                .then_some(())
                .ok_or("this name made another call before; use a new one".into());
        }
        let mut committed = self.history.committed.iter().filter(|_| self.history.writes(node));
        match committed.find(|(_, before)| same_work(before, node)) {
            Some((other, _)) if self.history.finished(other).is_some() => {
                Err(format!("node {other:?} has made this write already; read its output"))
            }
            Some((other, _)) => {
                Err(format!("node {other:?} tried this write; keep that name to try it again"))
            }
            None => Ok(()),
        }
    }
}

fn same_work(one: &Value, other: &Value) -> bool {
    let work = ["tool", "args", "map", "prompt", "system", "schema", "approval", "timer", "value"];
    work.iter().all(|key| one[key] == other[key])
}

/// By type alone, so that a saved plan takes other values.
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
