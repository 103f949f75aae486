//! The facts, events and summary that rules or a model extract from turns, before they are merged with stored ones.

use std::collections::HashSet;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::memory::{Item, Kind, search};

const MAX_SPEAKER_CHARS: usize = 40;
const MAX_TOPIC_CHARS: usize = 120;

#[derive(Debug, Default)]
pub struct Extraction {
    /// Facts and events, in the order in which they were said.
    pub claims: Vec<Claim>,
    pub summary: Option<Item>,
}

#[derive(Debug)]
pub struct Claim {
    pub item: Item,
    pub relation: ClaimRelation,
}

/// How a claim relates to stored facts, apart from sharing a topic or a text with one.
#[derive(Debug, PartialEq)]
pub enum ClaimRelation {
    None,
    /// It contradicts the fact with this id.
    Replaces(String),
    /// It says only that the fact with this text has stopped being true.
    Denies(String),
}

pub fn fact(text: &str, about: &str, topic: &str, turns: &[&Item]) -> Item {
    let (about, topic) = (truncate_chars(about, MAX_SPEAKER_CHARS), topic.to_lowercase());
    let subject = format!("{}: ", about.to_lowercase());
    let topic = format!("{subject}{}", topic.trim_start_matches(&subject));
    Item {
        name: Some(about.to_owned()),
        topic: Some(truncate_chars(&topic, MAX_TOPIC_CHARS).to_owned()),
        ..item_from_turns(turns, Kind::Fact, text)
    }
}

/// The text starts with the date, because "yesterday" means nothing when it is recalled later.
pub fn event(text: &str, kind: &str, day: Date, turns: &[&Item]) -> Item {
    let item = item_from_turns(turns, Kind::Event, &format!("{day}: {text}"));
    Item { at: start_of(day).unwrap_or(item.at), topic: Some(kind.to_owned()), ..item }
}

pub fn summary(text: &str, turns: &[&Item]) -> Item {
    Item { topic: Some(level(1)), ..item_from_turns(turns, Kind::Summary, text) }
}

/// Returns a summary's topic. Level 1 summarizes messages, and each higher level summarizes the level below.
pub fn level(number: u32) -> String {
    format!("level {number}")
}

fn item_from_turns(turns: &[&Item], kind: Kind, text: &str) -> Item {
    let sources: Vec<String> = turns.iter().map(|turn| turn.id.clone()).collect();
    Item {
        id: Item::derive_id(kind.as_str(), &[sources.first().map_or("", String::as_str), text]),
        kind,
        text: text.to_owned(),
        at: turns.iter().map(|turn| turn.at).max().unwrap_or_default(),
        session: turns.first().and_then(|turn| turn.session.clone()),
        sources,
        ..Item::default()
    }
}

pub fn speaker(turn: &Item) -> &str {
    let unnamed = if turn.role.as_deref() == Some("assistant") { "Assistant" } else { "User" };
    truncate_chars(turn.name.as_deref().unwrap_or(unnamed), MAX_SPEAKER_CHARS)
}

/// Tool results and instructions are not dialogue, so no facts are extracted from them.
pub fn is_dialogue(turn: &Item) -> bool {
    !matches!(turn.role.as_deref(), Some("system" | "developer" | "tool" | "function"))
}

fn start_of(day: Date) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(day.into()).ok()
}

/// Returns the stems of the text's words, without stop words.
pub fn words(text: &str) -> HashSet<String> {
    search::content_stems(text).into_iter().collect()
}

pub fn truncate_chars(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}
