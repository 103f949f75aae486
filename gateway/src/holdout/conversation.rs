//! Identifies which conversation a call belongs to, from the call alone, so that every replica agrees.

use http::HeaderMap;
use sha2::{Digest, Sha256};

use orkas_gateway_core::json::{Document, Json};
use orkas_gateway_core::protocol::responses::stored;

/// Where Claude Code, Codex, opencode and others name their session.
const SESSION_HEADERS: [&str; 6] = [
    "x-claude-code-session-id",
    "session-id",
    "session_id",
    "x-session-id",
    "x-session-affinity",
    "x-opencode-session",
];

/// The same for every turn of a conversation. It is stored, so the rule never changes.
///
/// `prompt_cache_key` is not used: applications share one among all conversations with the same prompt.
pub fn hash(
    key: &str,
    task: Option<&str>,
    headers: &HeaderMap,
    document: &Document,
    history: &str,
) -> Option<u128> {
    let mut hasher = Sha256::new();
    let mut add = |bytes: &[u8]| {
        hasher.update((bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };
    add(key.as_bytes());
    let in_headers =
        || SESSION_HEADERS.iter().filter_map(|name| headers.get(*name)).find(|id| !id.is_empty());
    let id =
        task.map(str::as_bytes).or_else(|| Some(in_headers()?.as_bytes())).or_else(|| id_in_body(document));
    match id {
        Some(id) => add(id),
        // The provider holds its first messages.
        None if stored::continues(document) => return None,
        None => first_user_content(document, history).for_each(|part| add(part.raw())),
    }
    hasher.finalize().first_chunk().copied().map(u128::from_le_bytes)
}

fn id_in_body(document: &Document) -> Option<&[u8]> {
    // Claude Code puts its session in the user's id. Other clients put only the user there.
    let user = document.get("metadata").get("user_id");
    let conversation = document.get("conversation");
    let ids = [conversation.get("id"), conversation].into_iter();
    ids.chain(user.source().contains("session").then_some(user)).find(|id| id.is_string()).map(Json::raw)
}

/// The words and images of all that the user sent before the first answer. Clients move cache marks, turn a
/// string into blocks and put the time in their prompt, so none of that counts.
fn first_user_content<'d>(document: &'d Document, history: &str) -> impl Iterator<Item = Json<'d>> {
    let messages = document.items(history).iter().map(|item| document.item(item).pick(["role", "content"]));
    let messages = messages.filter(|[role, _]| !role.is("system") && !role.is("developer"));
    let first = messages.skip_while(|[role, _]| !role.is("user")).take_while(|[role, _]| role.is("user"));
    let whole = Some(document.get(history)).filter(|input| input.is_string());
    first.map(|[_, content]| content).chain(whole).flat_map(|content| {
        let parts = content.items().flat_map(|block| block.pick(["text", "source", "image_url"]));
        parts.filter_map(Json::present).chain(content.is_string().then_some(content))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use orkas_gateway_core::json::ItemHints;

    fn of(key: &str, session: Option<&str>, body: Value) -> Option<u128> {
        let document =
            Document::parse(body.to_string().into(), &["input"], Default::default(), &ItemHints::new(1));
        let headers = session.iter().map(|id| ("session-id".parse().unwrap(), id.parse().unwrap())).collect();
        hash(key, None, &headers, &document.unwrap(), "input")
    }

    #[test]
    fn a_conversation_keeps_its_hash_from_turn_to_turn_and_shares_it_with_no_other() {
        let said = |role: &str, content: Value| json!({"role": role, "content": content});
        let opening = |prompt: &str, task: Value| {
            vec![said("system", prompt.into()), said("user", "Project notes".into()), said("user", task)]
        };
        let first =
            json!({"input": opening("It is noon.", "Fix the till.".into()), "prompt_cache_key": "shop"});
        let marked = json!([{"type": "text", "text": "Fix the till.", "cache_control": {}}]);
        let rest = vec![said("assistant", "Done.".into()), said("user", "Thanks.".into())];
        let later = json!({"input": ([opening("It is late.", marked), rest].concat())});
        let other =
            json!({"input": opening("It is noon.", "Fix the door.".into()), "prompt_cache_key": "shop"});

        let own = of("ann", None, first.clone());
        assert_eq!(of("ann", None, later), own);
        assert_ne!(of("ann", None, other.clone()), own);
        assert_ne!(of("bob", None, first.clone()), own);
        assert_eq!(of("ann", Some("s1"), first.clone()), of("ann", Some("s1"), other));
        assert_ne!(of("ann", Some("s1"), first.clone()), of("ann", Some("s2"), first));
        assert_eq!(of("ann", None, json!({"input": "Go on.", "previous_response_id": "resp_1"})), None);
    }
}
