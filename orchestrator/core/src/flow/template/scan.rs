//! Finds the nodes and inputs that a template names. minijinja's own analysis misses slices and `["NAME"]`.

use std::collections::BTreeSet;
use std::ops::Range;

use orkas_shared::config::did_you_mean;

use super::TemplateError;

/// minijinja recurses once for each operator in a row, and for each `elif`.
const MAX_TOKENS_IN_TAG: usize = 300;
const MAX_ELIFS: usize = 100;
const NODE_FIELDS: [&str; 3] = ["output", "status", "error"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VariableUse {
    Node(String),
    Input(String),
    Item,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Word(&'a str),
    Quoted(&'a str),
    Mark(char),
}

use Token::{Mark, Quoted, Word};

/// Returns the code inside `text`, if `text` is exactly one `{{ }}`.
pub fn whole_expression(text: &str) -> Option<&str> {
    let inside = text.trim().strip_prefix("{{")?;
    let (_, after) = tag(inside, "}}");
    let inside = inside.strip_suffix("}}").filter(|_| after.is_empty())?;
    let inside = inside.strip_prefix(['-', '+']).unwrap_or(inside);
    Some(inside.strip_suffix(['-', '+']).unwrap_or(inside))
}

/// One `{{ }}` or `{% %}`.
pub struct Tag<'a> {
    pub is_statement: bool,
    /// The range of its code, without the braces and their `-` or `+`.
    pub code: Range<usize>,
    tokens: Vec<Token<'a>>,
}

/// Returns the tags outside comments and `{% raw %}`.
pub fn tags(source: &str) -> impl Iterator<Item = Tag<'_>> {
    let mut rest = source;
    std::iter::from_fn(move || {
        loop {
            let (_, after) = rest.split_once('{')?;
            let (closing, inside) = match after.split_at_checked(1) {
                Some(("{", inside)) => ("}}", inside),
                Some(("%", inside)) => ("%}", inside),
                Some(("#", inside)) => {
                    rest = inside.split_once("#}").unwrap_or_default().1;
                    continue;
                }
                _ => {
                    rest = after;
                    continue;
                }
            };
            let (tokens, after) = tag(inside, closing);
            let code = inside[..inside.len() - after.len()].strip_prefix(['-', '+']);
            let start = source.len() - inside.len() + usize::from(code.is_some());
            let code = &source[start..source.len() - after.len()];
            let code = code.strip_suffix(closing).unwrap_or(code);
            let code = start..start + code.strip_suffix(['-', '+']).unwrap_or(code).len();
            let is_statement = closing == "%}";
            rest = if is_statement && keyword(&tokens) == Some("raw") { after_raw(after) } else { after };
            return Some(Tag { is_statement, code, tokens });
        }
    })
}

fn keyword<'a>(tokens: &[Token<'a>]) -> Option<&'a str> {
    tokens.iter().find_map(|token| if let Word(word) = token { Some(*word) } else { None })
}

/// Returns whether the code only names a value, as `nodes.a.output['price']` does.
pub fn is_path(code: &str) -> bool {
    let mut rest = code.trim();
    while let Some((Word(_) | Quoted(_) | Mark('.' | '[' | ']'), length)) = first_token(rest) {
        rest = &rest[length..];
    }
    rest.is_empty()
}

/// Returns whether a text that is no template has a tag that reads one of a flow's variables.
pub fn reads_a_variable(text: &str) -> bool {
    let is_variable = |token: &Token| matches!(token, Word(word) if super::VARIABLES.contains(word));
    tags(text).any(|tag| tag.tokens.iter().any(is_variable))
}

pub fn uses(source: &str) -> Result<BTreeSet<VariableUse>, TemplateError> {
    let (mut found, mut elifs) = (BTreeSet::new(), 0);
    for Tag { tokens, .. } in tags(source) {
        elifs += usize::from(keyword(&tokens) == Some("elif"));
        if tokens.len() > MAX_TOKENS_IN_TAG || elifs > MAX_ELIFS {
            return Err(TemplateError(format!(
                "a template has at most {MAX_TOKENS_IN_TAG} words and signs in one tag, and {MAX_ELIFS} `elif`s"
            )));
        }
        read(&tokens, &mut found)?;
    }
    Ok(found)
}

fn after_raw(text: &str) -> &str {
    let ends = |tag: &&str| tag.trim_start_matches(['-', '+']).trim_start().starts_with("endraw");
    text.match_indices("{%").map(|(at, _)| &text[at + 2..]).find(ends).unwrap_or_default()
}

fn read(tokens: &[Token], found: &mut BTreeSet<VariableUse>) -> Result<(), TemplateError> {
    for at in (0..tokens.len()).filter(|&at| at == 0 || tokens[at - 1] != Mark('.')) {
        match (tokens[at], member(&tokens[at + 1..])) {
            (Word("inputs"), Some((name, _))) => drop(found.insert(VariableUse::Input(name.into()))),
            (Word("nodes"), Some((name, after))) => {
                if let Some((field, _)) = member(after).filter(|(field, _)| !NODE_FIELDS.contains(field)) {
                    let near = did_you_mean(field, NODE_FIELDS);
                    return Err(TemplateError(format!(
                        "a node has `output`, `status` and `error`, but no {field:?}{near}"
                    )));
                }
                if let [Mark('-'), Word(more), ..] = after {
                    return Err(TemplateError(format!(
                        "a name with `-` goes in brackets, as in `nodes['{name}-{more}']`"
                    )));
                }
                found.insert(VariableUse::Node(name.into()));
            }
            (Word("nodes"), None) => {
                return Err(TemplateError("name the node, as in `nodes.NAME` or `nodes['NAME']`".into()));
            }
            (Word(filter), _) if at > 0 && tokens[at - 1] == Mark('|') && !super::is_filter(filter) => {
                return Err(TemplateError(format!("there is no filter {filter:?}")));
            }
            (Word("is"), _) => {
                if let [Word("not"), Word(test), ..] | [Word(test), ..] = &tokens[at + 1..]
                    && !super::is_test(test)
                {
                    return Err(TemplateError(format!("there is no test {test:?}")));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns the name in a leading `.name` or `["name"]`, and what follows it.
fn member<'a, 't>(tokens: &'t [Token<'a>]) -> Option<(&'a str, &'t [Token<'a>])> {
    match tokens {
        [Mark('.'), Word(name), after @ ..] | [Mark('['), Quoted(name), Mark(']'), after @ ..] => {
            Some((name, after))
        }
        _ => None,
    }
}

/// Returns the tokens up to `closing`, and the text after it.
fn tag<'a>(mut rest: &'a str, closing: &str) -> (Vec<Token<'a>>, &'a str) {
    let (mut tokens, mut open_braces) = (Vec::new(), 0_usize);
    loop {
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix(closing).filter(|_| open_braces == 0) {
            return (tokens, after);
        }
        let Some((token, length)) = first_token(rest) else { return (tokens, rest) };
        open_braces =
            (open_braces + usize::from(token == Mark('{'))).saturating_sub(usize::from(token == Mark('}')));
        tokens.push(token);
        rest = &rest[length..];
    }
}

/// Returns the first token and its length in bytes. White space counts as a mark.
pub fn first_token(text: &str) -> Option<(Token<'_>, usize)> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let first = text.chars().next()?;
    Some(if in_word(first) {
        let length = text.find(|c| !in_word(c)).unwrap_or(text.len());
        (Word(&text[..length]), length)
    } else if matches!(first, '"' | '\'') {
        let mut escaped = false;
        let end = text[1..].find(|c| {
            !std::mem::replace(&mut escaped, false) && {
                escaped = c == '\\';
                c == first
            }
        });
        end.map_or((Mark(first), text.len()), |end| (Quoted(&text[1..=end]), end + 2))
    } else {
        (Mark(first), first.len_utf8())
    })
}
