//! Thinking blocks that the gateway made of another vendor's reasoning. Clients send them back, and
//! Anthropic refuses a block that it did not sign, so they carry a signature that tells them apart.

use memchr::memmem;

use crate::json::{Json, list};

const MARK: &str = "orkas-unsigned:";

/// `provider` is the one that is to get the reasoning back, and is empty if none is.
pub(super) fn signature(provider: &str) -> String {
    [MARK, provider].concat()
}

/// Returns the provider that one of the gateway's own signatures names.
pub(super) fn provider_in(signature: Json<'_>) -> Option<&str> {
    signature.spelling().strip_prefix(MARK)
}

/// `body` without such blocks; `None` if it is no request.
pub fn removed_from(body: &[u8]) -> Option<Vec<u8>> {
    let messages = Json::parse(body).ok()?.get("messages");
    let is_ours = |block: &Json<'_>| provider_in(block.get("signature")).is_some();
    let cleaned = |message: Json<'_>| {
        let content = message.get("content");
        if !content.items().any(|block| is_ours(&block)) {
            return Some(message.source().to_owned());
        }
        let kept: Vec<_> =
            content.items().filter(|it| !is_ours(it)).map(|it| it.source().to_owned()).collect();
        (!kept.is_empty()).then(|| format!(r#"{{"role":"assistant","content":{}}}"#, list(&kept)))
    };
    let span = messages.span_in(body)?;
    let kept = list(&messages.items().filter_map(cleaned).collect::<Vec<_>>());
    Some([&body[..span.start], kept.as_bytes(), &body[span.end..]].concat())
}

/// A quick look, to spare other bodies the full one.
pub fn may_be_in(body: &[u8]) -> bool {
    memmem::find(body, MARK.as_bytes()).is_some()
}
