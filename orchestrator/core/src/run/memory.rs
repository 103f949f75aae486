//! How a run uses memory. The run's spec and its flow or agent choose the scope, and a model never does.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Action, Domain, Json, RecallRequest, RunError, RunId, Scope};

/// The slot in which an agent fetches its memory note, before its first step.
pub const NOTE_SLOT: &str = "recall";

// The scope and session that a run uses. Its children inherit them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::Args)]
#[schema(as = RunMemory)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryBinding {
    /// The memory scope that the run uses. An agent's or a node's own scope lies under it
    #[arg(long = "memory", value_name = "SCOPE")]
    #[schema(value_type = Option<String>)]
    pub scope: Option<Scope>,
    /// The session of memory that it goes on with. Without one, the run is a session of its own
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
}

impl MemoryBinding {
    pub fn is_unnamed(&self) -> bool {
        *self == Self::default()
    }

    pub fn narrowed(&self, scope: Option<&str>, session: Option<&str>) -> Result<Self, RunError> {
        let parts: Vec<_> = self.scope.iter().map(Scope::as_str).chain(scope).collect();
        let scope = (!parts.is_empty()).then(|| parts.join(":").parse()).transpose();
        Ok(Self {
            scope: scope.map_err(|cause| RunError::refused(format!("memory: {cause}")))?,
            session: session.map(str::to_owned).or_else(|| self.session.clone()),
        })
    }

    /// There is no default scope, since every user of a flow or an agent would share it.
    pub fn call(self, run: &RunId, op: MemoryOp) -> Result<MemoryCall, RunError> {
        let cause = "memory needs a scope; start the run with one (`--memory SCOPE`), or set `memory.scope`";
        let scope = self.scope.ok_or_else(|| RunError::refused(cause))?;
        Ok(MemoryCall { scope, session: self.session.unwrap_or_else(|| run.to_string()), op })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryCall {
    pub scope: Scope,
    pub session: String,
    pub op: MemoryOp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryOp {
    /// Returns the text of a memory note. If `records` is set, the query is also recorded as the user's turn.
    Note {
        recall: RecallRequest,
        records: bool,
    },
    /// Records the assistant's turn.
    #[serde(rename = "answer")]
    Record(String),
    Tool(MemoryTool, Json),
}

impl MemoryOp {
    pub fn action(&self) -> Action {
        let (tool, domain) = match self {
            Self::Note { .. } => ("recall", Domain::ReadOnly),
            Self::Record(_) => ("record", Domain::BusinessWrite),
            Self::Tool(tool, _) => (tool.name(), tool.domain()),
        };
        Action::Tool { tool: tool.to_owned(), domain }
    }
}

/// Each of these is both a tool for agents and a kind of node for flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryTool {
    Recall,
    Remember,
    Propose,
    Scratchpad,
}

impl MemoryTool {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Recall => "recall",
            Self::Remember => "remember",
            Self::Propose => "propose",
            Self::Scratchpad => "scratchpad",
        }
    }

    pub fn domain(self) -> Domain {
        if matches!(self, Self::Recall | Self::Scratchpad) { Domain::ReadOnly } else { Domain::BusinessWrite }
    }

    /// Returns the description for a model, and the JSON Schema of the arguments.
    pub fn describe(self) -> (String, Value) {
        let text = |about: &str| json!({"type": "string", "minLength": 1, "description": about});
        let (description, properties, required) = match self {
            Self::Recall => (
                "Searches your memory of earlier conversations.",
                json!({"query": text("Plain words."), "k": {"type": "integer", "minimum": 1, "maximum": 100}}),
                json!(["query"]),
            ),
            Self::Remember => (
                "Keeps a fact for later conversations.",
                json!({
                    "text": text("One sentence that stands on its own."),
                    "topic": text("What it settles, such as `home`, `employer`, `job` or `diet`. It replaces that person's earlier fact on it."),
                    "about": text("Whom it is about, as recalled facts name them. The default is the user."),
                }),
                json!(["text"]),
            ),
            Self::Propose => (
                "Proposes a lasting rule, profile or piece of knowledge. It has no effect until a person approves it.",
                json!({
                    "name": text("A short name with no spaces. That of an existing document proposes to replace it."),
                    "kind": {"type": "string", "enum": ["rule", "profile", "knowledge"]},
                    "text": text("The whole document."),
                }),
                json!(["name", "kind", "text"]),
            ),
            Self::Scratchpad => (
                "Changes this session's task stack and variables, and gives them. With no arguments, it only reads.",
                json!({
                    "pop": {"type": "boolean", "description": "Takes the task in hand off the stack."},
                    "push": text("Puts a task on the stack."),
                    "set": {"type": "object", "description": "Sets variables. Null removes one."},
                }),
                json!([]),
            ),
        };
        let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        (description.to_owned(), schema)
    }
}

/// Adds `note` to the end of the user's last message, so that all before it stays in the provider's cache.
pub fn add_note(messages: &mut Vec<Json>, note: &str) {
    if note.is_empty() {
        return;
    }
    let Some(message) = messages.iter_mut().rfind(|message| message["role"] == "user") else {
        return messages.push(Json::new(json!({"role": "user", "content": note})));
    };
    message.edit(|message| match &mut message["content"] {
        Value::String(text) => text.extend(["\n\n", note]),
        Value::Array(parts) => parts.push(json!({"type": "text", "text": note})),
        other => *other = note.into(),
    });
}
