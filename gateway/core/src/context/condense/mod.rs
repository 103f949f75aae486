//! Shortens a tool's result or a call's arguments.

mod json;
mod range;

pub use json::MAX_DEPTH;
pub use range::cut;

use super::trail::diagnostics;
use super::words::clip;
use crate::json::Json;

pub const POINTER: &str = "[The same text stands again below.]";
const CONDENSED_NOTICE: &str =
    "\n[Long values were shortened to save space. Fetch them again if you need them.]";
/// JSON may take this many times the allowance of text, so that it keeps its ids.
const JSON_ALLOWANCE: usize = 6;

/// Shortens a result that the model has seen to about `allowance` bytes.
pub fn old_result(text: &str, allowance: usize) -> String {
    match structured(text) {
        Some(value) => json::within(value, allowance * JSON_ALLOWANCE) + CONDENSED_NOTICE,
        None => range::cut_with(text, allowance, |missing| {
            let found = diagnostics(missing);
            found.map(|lines| format!(" They include: {}", clip(&lines.text, allowance))).unwrap_or_default()
        }),
    }
}

/// Shortens each string in a call's arguments to about `allowance` bytes. Broken JSON is left alone.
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
