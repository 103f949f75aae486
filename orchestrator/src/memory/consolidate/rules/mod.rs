//! Consolidation with no model.

mod events;
mod facts;
mod summary;

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use unicode_segmentation::UnicodeSegmentation;

pub use events::kinds as event_kinds;
pub use summary::of_summaries;

use super::digest::{self, Claim, ClaimRelation, Extraction, is_dialogue, speaker};
use crate::memory::Item;
use crate::memory::search::day_of;

/// A longer message is probably a pasted document, which search finds without consolidation.
const MAX_SENTENCES: usize = 200;
const MAX_SENTENCE_BYTES: usize = 500;

/// Matches a question, a guess, a wish or a quotation, none of which asserts a fact.
static UNASSERTED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"[?？"“「`]|\b(?:if|unless|whether|suppose|imagine|pretend|wish|maybe|perhaps|might|said|says|thinks|"#,
        r"thought|not true)\b|如果|假如|要是|也许|可能|[他她]说|吗",
    ))
});

pub fn digest(turns: &[Item]) -> Extraction {
    let mut claims = Vec::new();
    // An unnamed assistant has no personal facts to state.
    let is_person = |turn: &&Item| turn.name.is_some() || turn.role.as_deref() != Some("assistant");
    for turn in turns.iter().filter(|turn| is_dialogue(turn)).filter(is_person) {
        let who = speaker(turn);
        for sentence in sentences(&turn.text).filter(|sentence| !UNASSERTED.is_match(sentence)) {
            claims.extend(facts::extract_facts(&sentence.replace('’', "'"), who).into_iter().map(|fact| {
                Claim {
                    item: digest::fact(&fact.text, who, &fact.topic, &[turn]),
                    relation: fact.denies.map_or(ClaimRelation::None, ClaimRelation::Denies),
                }
            }));
            claims.extend(events::extract_event(sentence, day_of(turn.at)).map(|(kind, day)| Claim {
                item: digest::event(&format!("{who}: {sentence}"), kind, day, &[turn]),
                relation: ClaimRelation::None,
            }));
        }
    }
    Extraction { claims, summary: summary::of_turns(turns) }
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let all = text.unicode_sentences().take(MAX_SENTENCES);
    all.map(str::trim).filter(|sentence| sentence.len() <= MAX_SENTENCE_BYTES)
}

/// Word boundaries follow ASCII rules, which is faster and also finds English words inside Chinese text.
fn pattern(source: &str) -> Regex {
    let source = source.replace(r"\b", r"(?-u:\b)");
    RegexBuilder::new(&source)
        .case_insensitive(true)
        .build()
        .expect("the patterns are fixed, and tests use each")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::consolidate::testing::turn;

    #[test]
    fn only_what_a_person_asserts_is_claimed() {
        let from =
            |role: &str| Item { role: Some(role.into()), name: None, ..turn("x", 1, "I live in Rome.") };
        let turns = [
            turn("a", 1, "What if I moved to Oslo? He said I live in Bonn. I’m living in Paris."),
            from("assistant"),
            from("tool"),
        ];
        let claims = digest(&turns).claims;
        let claimed: Vec<_> =
            claims.iter().map(|claim| (&*claim.item.text, &*claim.item.sources[0])).collect();
        assert_eq!(claimed, [("Ann lives in Paris", "a")]);
    }
}
