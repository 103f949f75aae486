//! Splits JSON or JSON Lines into values, and looks inside a value without decoding all of it.

use std::collections::BTreeMap;
use std::io::BufRead;

use jiff::Timestamp;
use orkas_gateway_core::json::without_byte_order_mark;
use orkas_shared::tokens::Tokens;
use serde_json::value::RawValue;

use super::LogError;

/// Takes a value and the line on which it starts.
type Visitor<'v> = &'v mut dyn FnMut(Result<(usize, &str), LogError>);

/// JSON Lines is read a line at a time, since a log may be far larger than the conversation in it.
pub fn read(mut input: impl BufRead, each: Visitor<'_>) {
    let (mut bytes, mut is_first) = (Vec::new(), true);
    for line in 1.. {
        bytes.clear();
        match input.read_until(b'\n', &mut bytes) {
            Ok(0) => return,
            Ok(_) => {}
            Err(error) => return each(Err(LogError { line, cause: error.to_string() })),
        }
        bytes.drain(..bytes.len() - without_byte_order_mark(&bytes).len());
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        if std::mem::take(&mut is_first) && !is_json(&bytes) {
            return match input.read_to_end(&mut bytes) {
                Ok(_) => read_whole(&bytes, line, each),
                Err(error) => each(Err(LogError { line, cause: error.to_string() })),
            };
        }
        split(bytes.trim_ascii_end(), line, each);
    }
}

/// A file whose first line is no value: either its values span lines, or that line is damaged.
fn read_whole(bytes: &[u8], first_line: usize, each: Visitor<'_>) {
    let lines = || bytes.split(|byte| *byte == b'\n');
    let first_value = serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>().next();
    let has_records = || lines().skip(1).any(|line| line.starts_with(b"{") && is_json(line));
    if first_value.is_some_and(|value| value.is_err()) && has_records() {
        lines().zip(first_line..).for_each(|(bytes, line)| split(bytes, line, each));
    } else {
        split(bytes.trim_ascii_end(), first_line, each);
    }
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(bytes).is_ok()
}

/// Visits the values in `bytes` up to the first that is damaged.
fn split(bytes: &[u8], first_line: usize, each: Visitor<'_>) {
    let line_ends = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
    let text = match str::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => {
            let line = first_line + line_ends(&bytes[..error.valid_up_to()]);
            let cause = if error.error_len().is_none() { "it is cut short" } else { "it is not UTF-8" };
            return each(Err(LogError { line, cause: cause.to_owned() }));
        }
    };
    let (mut line, mut counted) = (first_line, 0);
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = match value {
            Ok(value) => value.get(),
            Err(error) => {
                let cause = match error.is_eof() {
                    true => "it is cut short".to_owned(),
                    false => format!("it is not valid JSON at column {}", error.column()),
                };
                return each(Err(LogError { line: first_line + error.line().saturating_sub(1), cause }));
            }
        };
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        line += line_ends(&bytes[counted..start]);
        counted = start;
        each(Ok((line, value)));
    }
}

/// An object's fields, as JSON text. A field of another type than is asked for reads as missing.
#[derive(Default)]
pub struct RawObject<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> RawObject<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok().map(Self)
    }

    /// `None` for null too.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.get()).filter(|value| *value != "null")
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Whether the field is there, and is null.
    pub fn is_null(&self, name: &str) -> bool {
        self.0.contains_key(name) && !self.has(name)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    pub fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.get(name)?).ok()
    }

    /// A string as it was written, between its quotes. Unlike [`Self::text`], it may hold half a character.
    pub fn escaped(&self, name: &str) -> Option<&'a str> {
        self.get(name)?.strip_prefix('"')?.strip_suffix('"')
    }

    pub fn is(&self, name: &str, texts: &[&str]) -> bool {
        self.text(name).is_some_and(|text| texts.contains(&text.as_str()))
    }

    pub fn number(&self, name: &str) -> u64 {
        self.get(name).and_then(|number| number.trim_matches('"').parse::<f64>().ok()).unwrap_or_default()
            as u64
    }

    pub fn tokens(&self, name: &str) -> Tokens {
        Tokens(self.number(name))
    }

    pub fn time(&self, name: &str) -> Option<Timestamp> {
        self.text(name)?.parse().ok()
    }

    pub fn object(&self, name: &str) -> Self {
        self.get(name).and_then(Self::parse).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Option<Vec<&'a str>> {
        list(self.get(name)?)
    }

    /// The objects in a list.
    pub fn objects(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.list(name).unwrap_or_default().into_iter().filter_map(Self::parse)
    }

    /// All fields but `names` as JSON, each followed by a comma.
    pub fn without(&self, names: &[&str]) -> String {
        let kept = self.0.iter().filter(|(name, _)| !names.contains(&name.as_str()));
        kept.map(|(name, value)| format!("{}:{value},", serde_json::Value::from(name.as_str()))).collect()
    }
}

pub fn list(json: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}
