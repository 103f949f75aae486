//! Keeps the digits of a number that is written in a template. minijinja would read it as the nearest float.

use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;
use serde_json::Number;

use super::numbers::{self, Fractions};
use super::scan::Token::{Mark, Word};
use super::scan::first_token;
use crate::number::{exact_float, is_integer};

/// The name under which templates reach [`reader`].
pub const FUNCTION: &str = "__number";

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(-\s*)?[0-9][0-9_]*(\.[0-9][0-9_]*)?([eE][-+]?[0-9]+)?").unwrap());

/// Returns a function that reads a number's text as the numbers in the template's variables are read.
pub fn reader(fractions: Fractions) -> Value {
    Value::from_function(move |text: String| {
        text.parse::<Number>().map(|number| numbers::from_json(&number, fractions)).unwrap_or_default()
    })
}

/// Writes each fraction that no float holds as `__number('DIGITS')`.
pub fn keep_digits(mut rest: &str) -> String {
    let mut code = String::with_capacity(rest.len());
    // A `-` is a number's sign only where an operand is expected.
    let mut awaits_operand = true;
    while let Some((token, length)) = first_token(rest) {
        // Digits after a dot are an index, as in `rows.0.1`.
        let may_be_number = (awaits_operand || token != Mark('-')) && !code.ends_with('.');
        if may_be_number && let Some((number, length)) = long_fraction(rest) {
            code.push_str(&format!(" {FUNCTION}('{number}')"));
            (rest, awaits_operand) = (&rest[length..], false);
            continue;
        }
        awaits_operand = match token {
            Mark(mark) if mark.is_whitespace() => awaits_operand,
            Mark(mark) => !matches!(mark, ')' | ']' | '}'),
            Word("and" | "or" | "not" | "if" | "else" | "in") => !code.ends_with('.'),
            _ => false,
        };
        code.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    code
}

/// Returns the long fraction that `code` starts with, and its length there.
fn long_fraction(code: &str) -> Option<(Number, usize)> {
    let written = NUMBER.find(code)?.as_str();
    let number: Number = written.replace(|c: char| c == '_' || c.is_whitespace(), "").parse().ok()?;
    (!is_integer(&number) && exact_float(&number).is_none()).then_some((number, written.len()))
}
