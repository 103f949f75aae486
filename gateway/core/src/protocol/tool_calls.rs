//! The tools that a request offers, in any API.

use crate::json::{Document, Json};

pub fn are_offered(request: &Document) -> bool {
    ["tools", "functions"].into_iter().any(|list| request.get(list).items().next().is_some())
}

/// False if it uses something that the provider keeps, or has the provider act in other systems.
pub fn is_safe_to_repeat(request: &Document) -> bool {
    let ties = ["previous_response_id", "conversation", "container"];
    let acts = |tool: Json<'_>| {
        let [kind, container] = tool.pick(["type", "container"]);
        kind.is("mcp") || container.is_string()
    };
    ties.into_iter().all(|name| request.get(name).is_null())
        && !request.get("background").is_true()
        && request.get("mcp_servers").items().next().is_none()
        && !request.get("tools").items().any(acts)
}
