//! Writes JSON as one line for each object, so that an id stays beside the fields that describe it.

use crate::context::condense::MAX_DEPTH;
use crate::context::words::head;
use crate::json::Json;

/// A longer value follows its object, on lines of its own.
const MAX_FIELD_BYTES: usize = 120;
const MAX_NAME_BYTES: usize = 40;
/// Each line repeats a name, so the text can be many times as long as its JSON. Records past this are left out.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub fn records(value: Json<'_>) -> String {
    let mut out = String::with_capacity(value.raw().len());
    write_record(&mut out, "", value, 0);
    out
}

fn members(value: Json<'_>) -> impl Iterator<Item = (&str, Json<'_>)> {
    let fields = value.fields().map(|(name, value)| (name.source().trim_matches('"'), value));
    fields.chain(value.items().map(|item| ("", item))).filter(|(_, member)| !member.is_null())
}

fn is_nested(value: Json<'_>) -> bool {
    value.is_object() || value.is_array()
}

/// A few options or tags describe their object, and stay on its line. An item of a list is a record itself.
fn has_own_lines(field: &str, member: Json<'_>) -> bool {
    let describes = || !field.is_empty() && !members(member).any(|(_, inner)| is_nested(inner));
    member.raw().len() > MAX_FIELD_BYTES || (is_nested(member) && !describes())
}

fn write_record(out: &mut String, name: &str, value: Json<'_>, depth: usize) {
    let (start, mut has_more) = (out.len(), false);
    for (field, member) in members(value) {
        if has_own_lines(field, member) {
            has_more = true;
            continue;
        }
        match out.len() == start {
            true if name.is_empty() || member.is(name) => {}
            true => out.extend([name, ": "]),
            false => out.push_str(", "),
        }
        write_field(out, field, member);
    }
    out.push_str(if out.len() == start { "" } else { "\n" });
    if !has_more {
        return;
    }
    for (field, member) in members(value).filter(|(field, member)| has_own_lines(field, *member)) {
        if out.len() > MAX_TEXT_BYTES {
            return;
        }
        let name = if field.is_empty() { name } else { head(field, MAX_NAME_BYTES) };
        if is_nested(member) && depth < MAX_DEPTH {
            write_record(out, name, member, depth + 1);
        } else {
            out.extend([name, "=", &member.text().unwrap_or(member.source().into()), "\n"]);
        }
    }
}

fn write_field(out: &mut String, name: &str, value: Json<'_>) {
    out.extend([name, if name.is_empty() { "" } else { "=" }]);
    if !is_nested(value) {
        return out.push_str(&value.text().unwrap_or(value.source().into()));
    }
    out.push('(');
    for (position, (name, member)) in members(value).enumerate() {
        out.push_str(if position == 0 { "" } else { ", " });
        write_field(out, name, member);
    }
    out.push(')');
}
