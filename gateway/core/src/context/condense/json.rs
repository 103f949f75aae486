//! Condenses JSON. Field names, ids, numbers and errors are kept, and long strings and lists are cut.

use std::fmt::Write;

use crate::context::words::clip;
use crate::json::{Json, quote};

/// Each level is scanned once more than its parent, so depth is bounded.
pub const MAX_DEPTH: usize = 10;
const MIN_ROWS: usize = 3;

#[derive(Clone, Copy)]
struct JsonLimits {
    string_bytes: usize,
    items: usize,
    /// Whether lists of objects with the same fields become tables.
    makes_tables: bool,
}

/// Condenses `value` to about `allowance` bytes. Strings are cut before rows are dropped.
pub fn within(value: Json<'_>, allowance: usize) -> String {
    let (mut out, mut limits) =
        (String::new(), JsonLimits { string_bytes: 80, items: 64, makes_tables: true });
    for _ in 0..4 {
        out.clear();
        write(&mut out, value, limits, 0);
        if out.len() <= allowance {
            return out;
        }
        let items = limits.items.min(longest_list(value, 0));
        limits.items = (items * allowance * 9 / (out.len() * 10)).max(MIN_ROWS);
        limits.string_bytes = 48;
    }
    clip(&out, allowance)
}

pub fn same_shape(value: Json<'_>, string_bytes: usize) -> String {
    let mut out = String::new();
    write(
        &mut out,
        value,
        JsonLimits { string_bytes, items: string_bytes.max(MIN_ROWS), makes_tables: false },
        0,
    );
    out
}

fn longest_list(value: Json<'_>, depth: usize) -> usize {
    if depth == 3 {
        return 0;
    }
    let inner = value.fields().map(|(_, field)| longest_list(field, depth + 1)).max();
    inner.unwrap_or_else(|| value.items().count()).max(value.fields().count() / 4)
}

fn write(out: &mut String, value: Json<'_>, limits: JsonLimits, depth: usize) {
    if depth == MAX_DEPTH && (value.is_object() || value.is_array()) {
        out.push_str(if value.raw().len() <= limits.string_bytes { value.source() } else { "\"[…]\"" });
    } else if value.is_object() {
        write_object(out, value, limits, depth + 1);
    } else if value.is_array() {
        write_list(out, value, limits, depth + 1);
    } else if let Some(text) = (value.raw().len() > limits.string_bytes + 32).then(|| value.text()).flatten()
    {
        let is_one_word = text.len() < 256 && !text.contains([' ', '\n']) && text.is_ascii();
        let text = if is_one_word { text } else { super::range::abridge(&text, limits.string_bytes).into() };
        out.push_str(&quote(&text));
    } else {
        out.push_str(value.source());
    }
}

fn write_object(out: &mut String, object: Json<'_>, limits: JsonLimits, depth: usize) {
    let mut cut = 0;
    out.push('{');
    for (position, (name, value)) in object.fields().enumerate() {
        let is_error = names_error(name);
        if position >= (limits.items * 4).max(32) && !is_error {
            cut += 1;
            continue;
        }
        out.extend([if position == 0 { "" } else { "," }, name.source(), ":"]);
        let string_bytes = limits.string_bytes.max(if is_error { 400 } else { 0 });
        write(out, value, JsonLimits { string_bytes, ..limits }, depth);
    }
    if cut > 0 {
        let _ = write!(out, ",\"[…]\":\"{cut} more fields\"");
    }
    out.push('}');
}

fn write_list(out: &mut String, list: Json<'_>, limits: JsonLimits, depth: usize) {
    // Past the limit, only items that report a failure stay.
    let (mut kept, mut cut) = (Vec::new(), 0);
    for item in list.items() {
        if kept.len() < limits.items || (kept.len() < limits.items * 2 && reports_failure(item)) {
            kept.push(item);
        } else {
            cut += 1;
        }
    }
    let is_table = limits.makes_tables
        && kept.len() >= MIN_ROWS
        && kept.iter().all(|item| item.is_object() && names(*item).eq(names(kept[0])));
    if is_table {
        let columns: Vec<_> = names(kept[0]).map(Json::source).collect();
        out.extend(["{\"columns\":[", &columns.join(","), "],\"rows\":"]);
    }
    write_all(out, kept.into_iter(), |out, item| match is_table {
        true => write_all(out, item.fields(), |out, (_, cell)| write(out, cell, limits, depth)),
        false => write(out, item, limits, depth),
    });
    if cut > 0 {
        out.pop();
        let _ = write!(out, ",\"[… {cut} more]\"]");
    }
    out.push_str(if is_table { "}" } else { "" });
}

fn write_all<T>(out: &mut String, items: impl Iterator<Item = T>, mut write: impl FnMut(&mut String, T)) {
    out.push('[');
    for (position, item) in items.enumerate() {
        out.push_str(if position == 0 { "" } else { "," });
        write(out, item);
    }
    out.push(']');
}

fn names(object: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    object.fields().map(|(name, _)| name)
}

fn names_error(name: Json<'_>) -> bool {
    let name = &name.raw()[1..];
    [&b"error"[..], b"exception", b"stderr", b"fail"]
        .iter()
        .any(|stem| name.get(..stem.len()).is_some_and(|start| start.eq_ignore_ascii_case(stem)))
}

fn reports_failure(item: Json<'_>) -> bool {
    let is_empty = |value: Json<'_>| matches!(value.raw(), b"null" | b"false" | b"0" | b"\"\"" | b"[]");
    item.fields().any(|(name, value)| (names_error(name) && !is_empty(value)) || names_error(value))
}
