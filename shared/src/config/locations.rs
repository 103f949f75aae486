//! Maps each key of a YAML text to its line.

use std::collections::{HashMap, HashSet};

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

pub fn field(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

pub fn item(path: &str, index: usize) -> String {
    format!("{path}[{index}]")
}

#[derive(Default)]
pub struct KeyLocations {
    lines: HashMap<String, usize>,
    unquoted: HashSet<String>,
    /// Numbers with more digits than a float holds.
    long_numbers: HashMap<String, Number>,
}

enum Expected {
    Name,
    ValueOf(String),
    Item(usize),
}

impl KeyLocations {
    pub fn of(text: &str) -> Self {
        let mut locations = Self::default();
        let mut open: Vec<(String, Expected)> = Vec::new();
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let (scalar, opens) = match &event {
                Event::Scalar { value, style, .. } => (Some((value, *style)), None),
                Event::MappingStart { .. } => (None, Some(Expected::Name)),
                Event::SequenceStart { .. } => (None, Some(Expected::Item(0))),
                Event::Alias { .. } => (None, None),
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            let key = open.last_mut().map_or_else(String::new, |(path, expected)| {
                let (key, next) = match std::mem::replace(expected, Expected::Name) {
                    Expected::Name => {
                        let key = field(path, scalar.map_or("", |(name, _)| name));
                        (key.clone(), Expected::ValueOf(key))
                    }
                    Expected::ValueOf(key) => (key, Expected::Name),
                    Expected::Item(index) => (item(path, index), Expected::Item(index + 1)),
                };
                *expected = next;
                key
            });
            if scalar.is_some_and(|(text, style)| {
                matches!(style, ScalarStyle::Plain { .. }) && text.starts_with("${")
            }) {
                locations.unquoted.insert(key.clone());
            }
            if let Some((text, ScalarStyle::Plain { .. })) = scalar
                && text.bytes().filter(u8::is_ascii_digit).count() > f64::DIGITS as usize
                && let Ok(number) = text.parse()
            {
                locations.long_numbers.insert(key.clone(), number);
            }
            locations.lines.entry(key.clone()).or_insert(span.start.line());
            open.extend(opens.map(|expected| (key, expected)));
        }
        locations
    }

    /// Returns the line of `key` or, if an alias hides it, that of its nearest parent.
    pub fn line(&self, mut key: &str) -> Option<usize> {
        loop {
            if let Some(line) = self.lines.get(key) {
                return Some(*line);
            }
            key = &key[..key.rfind(['.', '['])?];
        }
    }

    /// Restores the digits that the YAML parser dropped when it read a number at or below `key` as a float.
    pub fn restore_digits(&self, value: &mut Value, key: &str) {
        match value {
            _ if self.long_numbers.is_empty() => {}
            Value::Array(items) => {
                items
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, inner)| self.restore_digits(inner, &item(key, at)));
            }
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, inner)| self.restore_digits(inner, &field(key, name)));
            }
            Value::Number(number) if number.is_f64() => {
                if let Some(long) = self.long_numbers.get(key).filter(|long| long.as_f64() == number.as_f64())
                {
                    number.clone_from(long);
                }
            }
            _ => {}
        }
    }

    pub fn is_unquoted_variable(&self, key: &str) -> bool {
        self.unquoted.contains(key)
    }
}
