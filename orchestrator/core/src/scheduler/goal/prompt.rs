//! Builds the planner's prompt. Each call stands alone, so repairs and replans do not make the prompt grow.

use serde_json::{Value, json};

use super::draft::{MAX_RETRIES, PlanContext, RejectedDraft};
use crate::run::{Json, ModelCall};

const INSTRUCTIONS: &str = include_str!("instructions.md");
const PLAN_TOOL: &str = "submit_plan";
/// This is enough to show a value's shape. A plan reads the whole value through a template.
const MAX_EXCERPT_BYTES: usize = 2000;

impl PlanContext<'_> {
    /// `replan` is the plan that failed, and the cause of its failure.
    pub fn call(&self, replan: Option<(&Value, &str)>, rejected: Option<&RejectedDraft>) -> ModelCall {
        let tools = lines(self.goal.tools.iter().map(|tool| json!(tool).to_string()));
        let mut parts = vec![format!("The goal:\n{}", self.goal.text)];
        if let Some(inputs) = self.inputs.as_object().filter(|inputs| !inputs.is_empty()) {
            let inputs =
                inputs.iter().map(|(name, value)| format!("{name}: {}", excerpt(&value.to_string())));
            parts.push(format!("The inputs:\n{}", lines(inputs)));
        }
        parts.extend(replan.map(|(plan, replan_cause)| self.progress(plan, replan_cause)));
        parts.extend(rejected.map(|RejectedDraft { draft, error }| {
            format!(
                "You submitted:\n{draft}\n\nIt was refused. Mend this, and submit all of it again:\n{error}"
            )
        }));
        let messages = [("system", format!("{INSTRUCTIONS}{tools}")), ("user", parts.join("\n\n"))];
        ModelCall {
            model: self.goal.model.clone(),
            messages: messages.map(|(role, text)| Json::new(json!({"role": role, "content": text}))).into(),
            tools: vec![Json::new(plan_tool())],
            force: Some(PLAN_TOOL.to_owned()),
            ..ModelCall::default()
        }
    }

    fn progress(&self, plan: &Value, replan_cause: &str) -> String {
        let finished = self.history.finished.iter().map(|done| {
            let (work, output) = (excerpt(&done.node.to_string()), excerpt_of_output(&done.output));
            format!("{}: {work} {}, output: {output}", done.name, json!(done.status))
        });
        let others = self.history.failures.iter().filter(|cause| *cause != replan_cause);
        let failures = others.map(String::as_str).chain([replan_cause]).map(excerpt);
        let unfinished = json!({"nodes": self.history.unfinished(plan), "output": plan["output"]});
        format!(
            "Your plan failed:\n{}\n\n\
             These nodes have finished. They stay, and new nodes can need and read them. Do not do their work again:\n{}\n\n\
             This part did not finish, and is dropped:\n{unfinished}\n\n\
             Submit only the nodes that are still needed, and the output. A call that you try again unchanged keeps \
             its node's name, and items of its `map` that have written are not repeated. A changed call takes a new name.",
            lines(failures),
            lines(finished),
        )
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty()).unwrap_or("(none)".into())
}

/// An output can be far too large to serialize whole.
fn excerpt_of_output(output: &Json) -> String {
    match output.size().bytes {
        bytes if bytes > MAX_EXCERPT_BYTES => {
            format!("{}… ({bytes} bytes in all)", output.text_up_to(MAX_EXCERPT_BYTES))
        }
        _ => excerpt(&output.to_string()),
    }
}

fn excerpt(text: &str) -> String {
    match text.floor_char_boundary(MAX_EXCERPT_BYTES) {
        end if end < text.len() => format!("{}… ({} bytes in all)", &text[..end], text.len()),
        _ => text.to_owned(),
    }
}

fn plan_tool() -> Value {
    let (text, object) = (json!({"type": "string"}), json!({"type": "object"}));
    let retry = json!({"type": "object", "properties": {"max": {"type": "integer", "maximum": MAX_RETRIES}}});
    let node = json!({"type": "object", "properties": {
        "needs": {"type": "array", "items": text}, "tool": text, "args": object, "prompt": text, "schema": object,
        "value": text, "approval": text, "timer": text, "when": text, "map": text, "retry": retry,
    }});
    let nodes = json!({"type": "object", "description": "The nodes, by name.", "additionalProperties": node});
    let parameters = json!({"type": "object", "properties": {"nodes": nodes, "output": text}, "required": ["nodes", "output"]});
    let function = json!({"name": PLAN_TOOL, "description": "Submits the plan.", "parameters": parameters});
    json!({"type": "function", "function": function})
}
