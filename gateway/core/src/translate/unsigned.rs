//! Thinking blocks that the gateway made of another vendor's reasoning. Clients send them back, and
//! Anthropic refuses a block that it did not sign, so they carry a signature that tells them apart.

use memchr::memmem;

use super::write::list;
use crate::json::Json;

const MARK: &str = "orkas-unsigned:";

/// `reader` is the provider that is to get the reasoning back, if any.
pub(super) fn signature(reader: &str) -> String {
    [MARK, reader].concat()
}

/// `body` without such blocks; `None` if it is no request.
pub fn removed_from(body: &[u8]) -> Option<Vec<u8>> {
    let messages = Json::parse(body).ok()?.get("messages");
    let is_ours = |block: &Json<'_>| block.get("signature").text().is_some_and(|it| it.starts_with(MARK));
    let cleaned = |message: Json<'_>| {
        let content = message.get("content");
        if !content.items().any(|block| is_ours(&block)) {
            return Some(message.source().to_owned());
        }
        let kept: Vec<_> =
            content.items().filter(|it| !is_ours(it)).map(|it| it.source().to_owned()).collect();
        (!kept.is_empty()).then(|| format!(r#"{{"role":"assistant","content":{}}}"#, list(&kept)))
    };
    let start = body.element_offset(messages.raw().first()?)?;
    let kept = list(&messages.items().filter_map(cleaned).collect::<Vec<_>>());
    Some([&body[..start], kept.as_bytes(), &body[start + messages.raw().len()..]].concat())
}

/// A quick look, to spare other bodies the full one.
pub fn may_be_in(body: &[u8]) -> bool {
    memmem::find(body, MARK.as_bytes()).is_some()
}
