//! Shortens a tool's result or a call's arguments.

mod json;
mod range;

pub use json::MAX_DEPTH;
pub use range::cut;

use super::trail::telling_lines;
use super::words::clip;
use crate::json::Json;

pub const POINTER: &str = "[The same text stands again below.]";
const CONDENSED: &str = "\n[Long values were shortened to save space. Fetch them again if you need them.]";
/// JSON may take this many times the room of text, to keep its ids.
const JSON_ALLOWANCE: usize = 6;

/// A result that the model has seen, in about `allowance` bytes.
pub fn old_result(text: &str, allowance: usize) -> String {
    match structured(text) {
        Some(value) => json::within(value, allowance * JSON_ALLOWANCE) + CONDENSED,
        None => range::cut_with(text, allowance, |missing| {
            let found = telling_lines(missing);
            found.map(|lines| format!(" They include: {}", clip(&lines.text, allowance))).unwrap_or_default()
        }),
    }
}

/// Arguments of the same shape, with each string in about `allowance` bytes. Broken JSON is left alone.
pub fn arguments(text: &str, allowance: usize) -> String {
    match structured(text) {
        Some(value) => json::same_shape(value, allowance),
        None if looks_like_json(text) => text.into(),
        None => range::abridge(text, allowance),
    }
}

fn looks_like_json(text: &str) -> bool {
    text.trim_ascii_start().starts_with(['{', '['])
}

pub fn structured(text: &str) -> Option<Json<'_>> {
    looks_like_json(text).then(|| Json::parse(text.as_bytes()).ok()).flatten()
}
