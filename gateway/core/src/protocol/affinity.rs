//! Tells which conversation a call belongs to, so that all of its turns can go to one deployment.

use http::HeaderMap;
use twox_hash::XxHash3_64;

use crate::json::{Document, Json};

/// Where Claude Code and Codex name a conversation. Their sub-agents send the same id.
const SESSION_HEADERS: [&str; 3] = ["x-claude-code-session-id", "session-id", "session_id"];

/// Returns the id that a coding agent gives its conversation.
pub fn client_session(headers: &HeaderMap, document: Option<&Document>) -> Option<String> {
    if let Some(name) = headers.keys().find(|name| SESSION_HEADERS.contains(&name.as_str())) {
        return headers[name].to_str().ok().map(String::from);
    }
    // Claude Code also puts it in the user's id, which is JSON or, in older versions, ends with it.
    let user = document?.get("metadata").get("user_id").text()?;
    match Json::parse(user.as_bytes()) {
        Ok(fields) => fields.get("session_id").text().map(String::from),
        Err(_) => user.strip_prefix("user_")?.rsplit_once("_session_").map(|(_, id)| id.to_owned()),
    }
}

/// The same for every turn of a conversation, on every replica. `history` names the list of its messages.
pub fn conversation_hash(task: Option<&str>, document: &Document, history: Option<&str>) -> u64 {
    if let Some(task) = task {
        return XxHash3_64::oneshot(task.as_bytes());
    }
    if let Some(name) = document.get("prompt_cache_key").text() {
        return XxHash3_64::oneshot(name.as_bytes());
    }
    let Some(history) = history else { return fastrand::u64(..) };
    let mut messages = document.items(history).iter().map(|item| document.item(item));
    let opening = messages.find(|message| message.get("role").is("user"));
    let content = opening.map_or(document.get(history), |message| message.get("content"));
    // Only its words, since clients move cache marks and turn a string into blocks from turn to turn.
    let texts = content.items().map(|block| block.get("text")).chain([content]);
    let texts = texts.filter(|text| text.is_string());
    texts.fold(0, |seed, text| XxHash3_64::oneshot_with_seed(seed, text.raw()))
}
