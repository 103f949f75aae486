//! What a node does: its one kind, and the keys that go with it.

use serde_json::{Map, Value};

use super::file::NodeFile;
use super::{Flaw, Template, memory};
use crate::run::MemoryTool;

#[derive(Debug)]
pub enum Kind {
    /// A tool or, failing that, a skill.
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

impl Kind {
    pub(super) fn build(node: NodeFile) -> Result<Self, Flaw> {
        let kind = kind_of(&node)?;
        if let Some(built) = memory::kind(&node) {
            return built;
        }
        let args = || match &node.args {
            None => Template::value(&Map::new().into(), ".args"),
            Some(args) => match Template::value(args, ".args")? {
                template if args.is_object() || template.is_one_expression() => Ok(template),
                _ => Err((".args".into(), "expected an object, or one `{{ }}` that gives one".into())),
            },
        };
        let text = |text: &Option<String>, key| Template::text(text.as_deref().unwrap_or_default(), key);
        let name = |name: &Option<String>| name.clone().unwrap_or_default();
        Ok(match kind {
            "tool" => Self::Tool { name: name(&node.tool), args: args()? },
            "flow" => Self::Flow { name: name(&node.flow), args: args()?, skill: false },
            "skill" => Self::Flow { name: name(&node.skill), args: args()?, skill: true },
            "model" if node.prompt.is_none() => {
                return Err((".model".into(), "a model node needs a `prompt`".into()));
            }
            "model" => Self::Model(Box::new(ModelNode {
                model: text(&node.model, ".model")?,
                system: node.system.as_ref().map(|system| Template::text(system, ".system")).transpose()?,
                prompt: text(&node.prompt, ".prompt")?,
                schema: node.schema.map(Value::Object),
                max_tokens: node.max_tokens.map(u64::from),
                allow_truncated: node.allow_truncated.unwrap_or_default(),
                settings: node.settings.unwrap_or_default(),
            })),
            "agent" if node.prompt.is_none() => {
                return Err((".agent".into(), "an agent node needs a `prompt`".into()));
            }
            "agent" => Self::Agent { name: name(&node.agent), prompt: text(&node.prompt, ".prompt")? },
            "approval" => Self::Approval(text(&node.approval, ".approval")?),
            "timer" => Self::Timer(text(&node.timer, ".timer")?),
            "callback" => Self::Callback,
            _ => Self::Value(Template::value(&node.value.unwrap_or_default(), ".value")?),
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

    /// When a timer that was set to `text` at `now` is due.
    pub fn timer_due(text: &str, now: u64) -> Result<u64, String> {
        let text = text.trim();
        let after = humantime::parse_duration(text)
            .map(|wait| now.saturating_add(wait.as_millis().min(u32::MAX as u128 * 1000) as u64));
        let at = || text.parse::<jiff::Timestamp>().map(|at| at.as_millisecond().max(0) as u64);
        after.or_else(|_| at()).map_err(|_| {
            "a timer takes a duration such as `2h`, or a time such as `2030-01-31T09:00:00Z`".into()
        })
    }
}

/// The node's one kind, if all its keys belong to it.
fn kind_of(node: &NodeFile) -> Result<&'static str, Flaw> {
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
        return Err((
            String::new(),
            format!("a node needs one of {}", kinds.map(|(kind, _)| kind).join(", ")),
        ));
    };
    if let Some(other) = given.next() {
        return Err((format!(".{other}"), format!("a node does one thing, and this one has `{kind}` too")));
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
        Some((key, ..)) => Err((format!(".{key}"), format!("`{key}` does not go with `{kind}`"))),
        None => Ok(kind),
    }
}
