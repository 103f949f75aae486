//! Counts the `input` of an embeddings request.

use orkas_shared::tokens::Tokens;

use crate::catalogue::Counting;
use crate::json::Json;

/// `input` is a text or a list of token ids, or a list of either.
pub fn count(input: Json<'_>, counting: Counting) -> Tokens {
    let text = |value: Json<'_>| value.text().map(|text| counting.encoding.count(&text));
    let item = |item: Json<'_>| {
        text(item).unwrap_or_else(|| Tokens(if item.is_array() { item.items().count() as u64 } else { 1 }))
    };
    text(input).unwrap_or_else(|| input.items().map(item).sum())
}
