//! Chat messages as clients send them, and the turns that they become.

use jiff::Timestamp;
use orkas_core::run::text_of;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Item, Kind, MemoryInputError};

/// Other fields of a chat message, such as `tool_calls`, are ignored.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[schema(as = MemoryMessage)]
pub struct Message {
    /// An id that is unique within the scope. The default is derived from the session and the messages up to this one.
    pub id: Option<String>,
    pub role: String,
    pub name: Option<String>,
    /// Text, or a list of parts of which only the text parts are kept.
    #[serde(default)]
    pub content: Value,
    /// The default is the time of the previous message, or now.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
}

impl Message {
    /// Returns `None` if the content is neither text nor a list of parts.
    pub(super) fn text(&self) -> Option<String> {
        matches!(self.content, Value::Null | Value::String(_) | Value::Array(_))
            .then(|| text_of(&self.content))
    }
}

/// Skips messages with no text. An unnamed session is named after its first turn, so that importing a longer copy of it
/// extends the shorter one.
pub fn turns(
    session: Option<&str>,
    messages: Vec<Message>,
    now: Timestamp,
) -> Result<Vec<Item>, MemoryInputError> {
    let mut turns: Vec<Item> = Vec::with_capacity(messages.len());
    let mut at = messages.iter().find_map(|message| message.at).unwrap_or(now);
    for (index, message) in messages.into_iter().enumerate() {
        let text = message.text().ok_or(MemoryInputError::MessageContent { index })?;
        at = message.at.unwrap_or(at);
        if text.trim().is_empty() {
            continue;
        }
        let name = message.name.filter(|name| !name.is_empty());
        let id = message.id.unwrap_or_else(|| {
            let before = turns.last().map_or(session.unwrap_or_default(), |turn| &turn.id);
            let said_at = message.at.map(|at| at.to_string()).unwrap_or_default();
            let name = name.as_deref().unwrap_or_default();
            Item::derive_id("turn", &[before, &message.role, name, &said_at, &text])
        });
        let first = turns.first().map_or(&id, |turn| &turn.id);
        turns.push(Item {
            session: Some(session.map_or_else(|| Item::derive_id("session", &[first]), str::to_owned)),
            sources: vec![id.clone()],
            id,
            kind: Kind::Turn,
            text,
            at,
            role: Some(message.role),
            name,
            ..Item::default()
        });
    }
    Ok(turns)
}
