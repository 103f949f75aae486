//! Parses a query into terms, speakers and a period, each weighted by its rarity in the scope.

use std::collections::{HashMap, HashSet};

use jiff::civil::Date;
use orkas_core::run::Scope;

use super::english;
use super::period::Period;
use super::words::{is_unspaced, kind_term, speaker_term, stem, words};
use crate::memory::store::{ItemKey, PostingList, Words};
use crate::memory::{Kind, Result};

/// Only the words at the two ends of a longer query are used.
const MAX_QUERY_WORDS: usize = 64;
/// A more common term selects only its newest items. Ranking still counts it in the others.
const MAX_POSTING_KEYS: usize = 50_000;
/// A name in a text is usually a greeting, and one Chinese character is seldom a whole word.
const WEAK_TERM_WEIGHT: f32 = 0.3;

#[derive(Default)]
pub struct ParsedQuery {
    /// Stems, each with its weight.
    pub terms: Vec<(String, f32)>,
    /// The speaker terms of the people whom the query names.
    pub speakers: Vec<String>,
    /// The period that the query names, and its weight.
    pub period: Option<(Period, f32)>,
    pub asks_for_a_time: bool,
    /// How many items the scope has.
    pub items: u64,
}

impl ParsedQuery {
    /// Also returns the items that share a term with the query, each with the total weight of those terms.
    pub async fn parse(
        index: &dyn Words,
        scope: &Scope,
        query: &str,
        kinds: &[Kind],
        today: Date,
    ) -> Result<(Self, HashMap<ItemKey, f32>)> {
        let all = words(query);
        let singles = singles(&all);
        let period = Period::find(&singles, today);
        let date_words = period.as_ref().map_or(&[][..], |(_, range)| &singles[range.clone()]);
        let distinct = distinct(&all);

        let names: Vec<String> = distinct.iter().map(|word| speaker_term(word)).collect();
        let speakers = index.known(scope, &names).await?;
        let is_speaker = |word: &str| speakers.contains(&speaker_term(word));
        let mut content_words: Vec<&str> =
            distinct.iter().copied().filter(|word| !english::is_stop_word(word)).collect();
        if content_words.is_empty() {
            content_words = distinct;
        }
        let mut stems: Vec<(String, f32)> = Vec::new();
        for word in content_words {
            let is_weak = is_speaker(word) || date_words.contains(&word) || is_one_character(word);
            let stem = stem(word);
            if stems.iter().all(|(known, _)| *known != stem) {
                stems.push((stem, if is_weak { WEAK_TERM_WEIGHT } else { 1.0 }));
            }
        }

        let date_terms = period.as_ref().map(|(period, _)| period.terms()).unwrap_or_default();
        let only: Vec<String> = if kinds.contains(&Kind::Turn) {
            Vec::new()
        } else {
            kinds.iter().copied().map(kind_term).collect()
        };
        let wanted: Vec<String> =
            stems.iter().map(|(stem, _)| stem).chain(&date_terms).chain(&only).cloned().collect();
        let found = index.postings(scope, &wanted, MAX_POSTING_KEYS).await?;
        let (of_stems, rest) = found.lists.split_at_checked(stems.len()).unwrap_or_default();
        let (of_dates, of_kinds) = rest.split_at_checked(date_terms.len()).unwrap_or_default();

        let mut matches = HashMap::new();
        for ((_, weight), posting) in stems.iter_mut().zip(of_stems) {
            *weight *= rarity(posting.count, found.items);
            credit(&mut matches, posting, *weight);
        }
        let period_weight = rarity(of_dates.iter().map(|posting| posting.count).sum(), found.items);
        of_dates.iter().for_each(|posting| credit(&mut matches, posting, period_weight));
        if !only.is_empty() {
            let allowed: HashSet<&ItemKey> = of_kinds.iter().flat_map(|posting| &posting.keys).collect();
            matches.retain(|key, _| allowed.contains(key));
        }
        let parsed = Self {
            terms: stems,
            speakers,
            period: period.map(|(period, _)| (period, period_weight)),
            asks_for_a_time: english::asks_for_a_time(&singles),
            items: found.items,
        };
        Ok((parsed, matches))
    }
}

fn credit(matches: &mut HashMap<ItemKey, f32>, posting: &PostingList, weight: f32) {
    matches.reserve(posting.keys.len());
    for key in &posting.keys {
        *matches.entry(*key).or_default() += weight;
    }
}

/// BM25's inverse document frequency.
pub fn rarity(count: u64, items: u64) -> f32 {
    ((items.saturating_sub(count) as f32 + 0.5) / (count as f32 + 0.5)).ln_1p()
}

/// Returns the words in order, without the character bigrams.
pub fn singles(words: &[String]) -> Vec<&str> {
    words
        .iter()
        .map(String::as_str)
        .filter(|word| is_one_character(word) || !word.starts_with(is_unspaced))
        .collect()
}

fn is_one_character(word: &str) -> bool {
    word.strip_prefix(is_unspaced) == Some("")
}

fn distinct(words: &[String]) -> Vec<&str> {
    let mut seen = HashSet::new();
    let mut distinct: Vec<&str> =
        words.iter().map(String::as_str).filter(|word| seen.insert(*word)).collect();
    if distinct.len() > MAX_QUERY_WORDS {
        distinct.retain(|word| !english::is_stop_word(word) && !is_one_character(word));
    }
    if distinct.len() > MAX_QUERY_WORDS {
        distinct.drain(MAX_QUERY_WORDS / 2..distinct.len() - MAX_QUERY_WORDS / 2);
    }
    distinct
}
