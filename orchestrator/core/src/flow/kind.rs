//! A node's kind, and the keys that go with each kind.

use serde_json::{Map, Value};

use super::{Template, memory};
use crate::error::{CheckError, FieldError};
use crate::run::{MemoryTool, NodeDefinition};

#[derive(Debug)]
pub enum NodeKind {
    /// Calls the tool of this name or, if there is none, the skill.
    Tool {
        name: String,
        args: Template,
    },
    Flow {
        name: String,
        args: Template,
        skill: bool,
    },
    Model(Box<ModelNode>),
    Agent {
        name: String,
        prompt: Template,
    },
    Memory {
        tool: MemoryTool,
        args: Template,
    },
    Approval(Template),
    Timer(Template),
    Callback,
    Value(Template),
}

#[derive(Debug)]
pub struct ModelNode {
    pub model: Template,
    pub system: Option<Template>,
    pub prompt: Template,
    pub schema: Option<Value>,
    pub max_tokens: Option<u64>,
    pub allow_truncated: bool,
    pub settings: Map<String, Value>,
}

impl NodeKind {
    pub(super) fn build(node: &NodeDefinition) -> Result<Self, FieldError> {
        let kind = kind_of(node)?;
        if let Some(built) = memory::kind(node) {
            return built;
        }
        let args = || match &node.args {
            None => Template::value(&Map::new().into(), ".args"),
            Some(args) => match Template::value(args, ".args")? {
                template if args.is_object() || template.is_one_expression() => Ok(template),
                _ => Err(FieldError::new(".args", "expected an object, or one `{{ }}` that gives one")),
            },
        };
        let text = |text: &Option<String>, key| Template::text(text.as_deref().unwrap_or_default(), key);
        let name = |name: &Option<String>| name.clone().unwrap_or_default();
        let needs_prompt = |key, kind| Err(FieldError::new(key, format!("{kind} node needs a `prompt`")));
        Ok(match kind {
            "tool" => Self::Tool { name: name(&node.tool), args: args()? },
            "flow" => Self::Flow { name: name(&node.flow), args: args()?, skill: false },
            "skill" => Self::Flow { name: name(&node.skill), args: args()?, skill: true },
            "model" if node.prompt.is_none() => return needs_prompt(".model", "a model"),
            "model" => Self::Model(Box::new(ModelNode {
                model: text(&node.model, ".model")?,
                system: node.system.as_ref().map(|system| Template::text(system, ".system")).transpose()?,
                prompt: text(&node.prompt, ".prompt")?,
                schema: node.schema.clone().map(Value::Object),
                max_tokens: node.max_tokens.map(u64::from),
                allow_truncated: node.allow_truncated.unwrap_or_default(),
                settings: node.settings.clone().unwrap_or_default(),
            })),
            "agent" if node.prompt.is_none() => return needs_prompt(".agent", "an agent"),
            "agent" => Self::Agent { name: name(&node.agent), prompt: text(&node.prompt, ".prompt")? },
            "approval" => Self::Approval(text(&node.approval, ".approval")?),
            "timer" => Self::Timer(text(&node.timer, ".timer")?),
            "callback" => Self::Callback,
            _ => Self::Value(Template::value(node.value.as_ref().unwrap_or_default(), ".value")?),
        })
    }

    pub(super) fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Tool { args, .. } | Self::Flow { args, .. } | Self::Memory { args, .. } => vec![args],
            Self::Model(node) => [&node.model, &node.prompt].into_iter().chain(&node.system).collect(),
            Self::Approval(template) | Self::Timer(template) | Self::Value(template) => vec![template],
            Self::Agent { prompt, .. } => vec![prompt],
            Self::Callback => Vec::new(),
        }
    }
}

/// Returns when a timer that is set to `text` at `now` is due.
pub fn timer_due(text: &str, now: u64) -> Result<u64, CheckError> {
    if let Ok(wait) = humantime::parse_duration(text.trim()) {
        return Ok(now.saturating_add(wait.as_millis().min(u32::MAX as u128 * 1000) as u64));
    }
    let cause = "a timer takes a duration such as `2h`, or a time such as `2030-01-31T09:00:00Z`";
    let at: jiff::Timestamp = text.trim().parse().map_err(|_| CheckError(cause.into()))?;
    Ok(at.as_millisecond().max(0) as u64)
}

/// Returns the node's kind. Fails unless it has exactly one, and every other key goes with that.
fn kind_of(node: &NodeDefinition) -> Result<&'static str, FieldError> {
    let kinds = [
        ("tool", node.tool.is_some()),
        ("model", node.model.is_some()),
        ("agent", node.agent.is_some()),
        ("approval", node.approval.is_some()),
        ("timer", node.timer.is_some()),
        ("callback", node.callback == Some(true)),
        ("flow", node.flow.is_some()),
        ("skill", node.skill.is_some()),
        ("value", node.value.is_some()),
        ("recall", node.recall.is_some()),
        ("remember", node.remember.is_some()),
        ("propose", node.propose.is_some()),
        ("scratchpad", node.scratchpad.is_some()),
    ];
    let mut given = kinds.iter().filter(|(_, given)| *given).map(|(kind, _)| *kind);
    let Some(kind) = given.next() else {
        let kinds = kinds.map(|(kind, _)| kind).join(", ");
        return Err(FieldError::new("", format!("a node needs one of {kinds}")));
    };
    if let Some(other) = given.next() {
        let cause = format!("a node does one thing, and this one has `{kind}` too");
        return Err(FieldError::new(format!(".{other}"), cause));
    }
    let (model, can_fail) = (kind == "model", !matches!(kind, "timer" | "value"));
    let keys = [
        ("args", node.args.is_some(), matches!(kind, "tool" | "flow" | "skill")),
        ("prompt", node.prompt.is_some(), model || kind == "agent"),
        ("system", node.system.is_some(), model),
        ("schema", node.schema.is_some(), model),
        ("max_tokens", node.max_tokens.is_some(), model),
        ("allow_truncated", node.allow_truncated.is_some(), model),
        ("settings", node.settings.is_some(), model),
        ("memory", node.memory.is_some(), can_fail && !matches!(kind, "tool" | "approval" | "callback")),
        ("timeout", node.timeout.is_some(), can_fail),
        ("retry", node.retry.is_some(), can_fail),
    ];
    match keys.iter().find(|(_, given, fits)| *given && !fits) {
        Some((key, ..)) => {
            Err(FieldError::new(format!(".{key}"), format!("`{key}` does not go with `{kind}`")))
        }
        None => Ok(kind),
    }
}
