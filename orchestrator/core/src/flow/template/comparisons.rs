//! Turns a template's ordering comparisons into calls of [`super::order::compare`], on the same lines.
//!
//! minijinja orders unlike values by their kind, so that `none < 10` holds, and it has no hook for operators.

use std::ops::Range;

use super::literals::keep_digits;
use super::order::FUNCTION;
use super::scan::Token::{Mark, Word};
use super::scan::{first_token, tags};
use super::values::AS_TEXT;

/// A chain of comparisons, as positions in the rewritten text.
#[derive(Default)]
struct Chain {
    start: usize,
    signs: Vec<Range<usize>>,
    /// It has `<` or `>`, and not only `==`, `!=` and `in`.
    orders: bool,
}

impl Chain {
    fn after(text: &str) -> Self {
        Self { start: text.len(), ..Self::default() }
    }

    fn close(self, text: &mut String) {
        if !self.orders {
            return;
        }
        for sign in self.signs.into_iter().rev() {
            text.insert_str(sign.end, "',");
            text.insert_str(sign.start, ",'");
        }
        text.insert_str(self.start, &format!(" {FUNCTION}("));
        text.push_str(") ");
    }
}

/// Rewrites every `{{ }}` and `{% %}` of a text, and passes what a `{{ }}` prints through [`AS_TEXT`].
pub fn in_text(source: &str) -> String {
    let (mut text, mut copied) = (String::with_capacity(source.len()), 0);
    for tag in tags(source) {
        let code = &source[tag.code.clone()];
        // A statement's first word is its keyword.
        let keyword = code.trim_start().trim_start_matches(char::is_alphabetic);
        let (keyword, rest) = code.split_at(if tag.is_statement { code.len() - keyword.len() } else { 0 });
        let code = rewrite(&keep_digits(rest), keyword.trim() == "for");
        let code = if tag.is_statement { code } else { format!(" {AS_TEXT}(({code})) ") };
        text.extend([&source[copied..tag.code.start], keyword, &code]);
        copied = tag.code.end;
    }
    text + &source[copied..]
}

/// Rewrites `a < b` as `__compare(a, '<', b)`.
pub fn in_expression(source: &str) -> String {
    rewrite(&keep_digits(source), false)
}

/// In the head of a `for` loop, the first `in` is not a comparison.
fn rewrite(mut rest: &str, mut awaits_loops_in: bool) -> String {
    let (mut text, mut chain, mut outer) = (String::new(), Chain::default(), Vec::new());
    // The next word names an attribute, a filter or a test, even if it is spelled like a keyword.
    let mut names_member = false;
    while let Some((token, mut length)) = first_token(rest) {
        let after = &rest[length..];
        let is_pair = matches!(token, Mark('<' | '>' | '=' | '!')) && after.starts_with('=');
        let is_not_in = token == Word("not")
            && !names_member
            && first_token(after.trim_start()).is_some_and(|(next, _)| next == Word("in"));
        if is_not_in {
            length = rest.len() - after.trim_start().len() + "in".len();
        }
        let spelling;
        (spelling, rest) = rest.split_at(length + usize::from(is_pair));
        let place = text.len()..text.len() + spelling.len();
        let mut ends_chain = false;
        match token {
            Word(_) if names_member => {}
            Mark('<' | '>') => {
                chain.signs.push(place);
                chain.orders = true;
            }
            Word("in") if std::mem::take(&mut awaits_loops_in) => ends_chain = true,
            Word("in") => chain.signs.push(place),
            _ if is_pair || is_not_in => chain.signs.push(place),
            Mark(')' | ']' | '}') => {
                chain.close(&mut text);
                chain = outer.pop().unwrap_or_default();
            }
            Mark('(' | '[' | '{') => {
                outer.push(std::mem::replace(&mut chain, Chain { start: place.end, ..Chain::default() }));
            }
            Mark(',' | ':' | '=') | Word("and" | "or" | "not" | "if" | "else" | "recursive") => {
                ends_chain = true
            }
            _ => {}
        }
        if ends_chain {
            chain.close(&mut text);
            text.push_str(spelling);
            chain = Chain::after(&text);
        } else {
            text.push_str(spelling);
        }
        names_member = match token {
            Mark('.' | '|') => true,
            Word("is") => !names_member,
            // As in `is not in`.
            Word("not") => names_member,
            Mark(mark) => names_member && mark.is_whitespace(),
            _ => false,
        };
    }
    chain.close(&mut text);
    text
}
