//! Estimates what images, audio and files cost. Their base64 is never counted as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use orkas_shared::tokens::Tokens;

use crate::catalogue::{Counting, ImageTokens};
use crate::json::Json;

/// How much base64 is searched for an image's size: the first is usually enough, but not for a photo with a thumbnail.
const HEADER_LENGTHS: [usize; 2] = [1 << 10, 1 << 17];
const MIN_FILE_TOKENS: Tokens = Tokens(1_000);
const MAX_FILE_TOKENS: Tokens = Tokens(50_000);
/// Each level of nesting scans a value again, so what lies deeper is estimated from its size.
const MAX_DEPTH: usize = 4;

/// `source` is a link, a `data:` URL or bare base64.
pub fn image(source: Json<'_>, detail: Json<'_>, rule: ImageTokens) -> Tokens {
    rule.count(image_size(source).map(|size| (size.width as u64, size.height as u64)), detail.spelling())
}

/// Audio costs ten tokens a second. Its length is estimated at a low bit rate for the format.
pub fn audio(data: Json<'_>, format: Json<'_>) -> Tokens {
    let bytes_per_token = if format.is("wav") || format.is("pcm16") { 3_200 } else { 1_000 };
    Tokens(decoded_length(data).div_ceil(bytes_per_token))
}

/// Estimates a document or a video. `data` is null for one that the provider holds.
pub fn file(data: Json<'_>) -> Tokens {
    if data.raw().starts_with(b"\"data:text") {
        return Tokens(decoded_length(data).div_ceil(4));
    }
    Tokens(decoded_length(data) / 100).clamp(MIN_FILE_TOKENS, MAX_FILE_TOKENS)
}

/// Estimates a value of an unknown kind. Its strings count as text, except those that hold encoded bytes.
pub fn unknown(value: Json<'_>, counting: Counting) -> Tokens {
    unknown_within(value, counting, MAX_DEPTH)
}

fn unknown_within(value: Json<'_>, counting: Counting, levels: usize) -> Tokens {
    if value.is_string() {
        return match value.raw() {
            raw if raw.starts_with(b"\"data:image") => image(value, Json::NULL, counting.openai_images()),
            raw if is_encoded(raw) => file(value),
            _ => counting.encoding.count(&value.text().unwrap_or_default()),
        };
    }
    if levels == 0 {
        return Tokens(value.raw().len() as u64 / 4).min(MAX_FILE_TOKENS);
    }
    let members = value.items().chain(value.fields().map(|(_, member)| member));
    members.map(|member| unknown_within(member, counting, levels - 1)).sum()
}

fn is_encoded(string: &[u8]) -> bool {
    let in_base64_url = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/\\-_:;,.".contains(byte);
    string.get(1..4096).is_some_and(|start| start.iter().all(in_base64_url))
}

fn decoded_length(base64: Json<'_>) -> u64 {
    base64.raw().len() as u64 * 3 / 4
}

fn image_size(source: Json<'_>) -> Option<imagesize::ImageSize> {
    let string = source.raw().strip_prefix(b"\"")?;
    let base64 = &string[string.iter().take(128).position(|&byte| byte == b',').map_or(0, |at| at + 1)..];
    HEADER_LENGTHS.into_iter().find_map(|length| {
        // Some JSON writers put a backslash before each slash.
        let header: Vec<u8> =
            base64.iter().copied().filter(|byte| !matches!(byte, b'\\' | b'"')).take(length).collect();
        imagesize::blob_size(&BASE64_STANDARD.decode(header).ok()?).ok()
    })
}
