//! Tells which conversation a call belongs to, so that all of its turns can go to one deployment.

use twox_hash::XxHash3_64;

use crate::json::Document;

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
