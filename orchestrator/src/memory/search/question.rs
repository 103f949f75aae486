//! What a query asks for, and how much each part of it says in this scope.

use std::collections::{HashMap, HashSet};

use jiff::civil::Date;
use orkas_core::run::Scope;

use super::english;
use super::period::Period;
use super::words::{is_unspaced, kind_term, speaker_term, stem, words};
use crate::memory::store::{Key, Posting, Words};
use crate::memory::{Kind, Result};

/// Of a longer query, the words at its two ends count.
const MOST_WORDS: usize = 64;
/// A term in more items than this leads only to the newest of them. Ranking still sees it in the others.
const LONGEST_POSTING: usize = 50_000;
/// A name in the text mostly greets that person, and one character of Chinese is seldom the word.
const WEAK_TERM: f32 = 0.3;

#[derive(Default)]
pub struct Question {
    /// Stems, each with its weight.
    pub terms: Vec<(String, f32)>,
    /// The speaker terms of the people whom it names.
    pub speakers: Vec<String>,
    /// With its weight.
    pub period: Option<(Period, f32)>,
    pub asks_for_a_time: bool,
    /// How many items the scope has.
    pub items: u64,
}

impl Question {
    /// Also gives the items that share anything with it, each with the weight of what it shares.
    pub async fn ask(
        index: &dyn Words,
        scope: &Scope,
        query: &str,
        kinds: &[Kind],
        today: Date,
    ) -> Result<(Self, HashMap<Key, f32>)> {
        let all = words(query);
        let singles = singles(&all);
        let period = Period::find(&singles, today);
        let date_words = period.as_ref().map_or(&[][..], |(_, range)| &singles[range.clone()]);
        let distinct = distinct(&all);

        let names: Vec<String> = distinct.iter().map(|word| speaker_term(word)).collect();
        let speakers = index.known(scope, &names).await?;
        let is_speaker = |word: &str| speakers.contains(&speaker_term(word));
        let mut telling: Vec<&str> =
            distinct.iter().copied().filter(|word| !english::is_filler(word)).collect();
        if telling.is_empty() {
            telling = distinct;
        }
        let mut stems: Vec<(String, f32)> = Vec::new();
        for word in telling {
            let is_weak = is_speaker(word) || date_words.contains(&word) || is_one_character(word);
            let stem = stem(word);
            if stems.iter().all(|(known, _)| *known != stem) {
                stems.push((stem, if is_weak { WEAK_TERM } else { 1.0 }));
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
        let found = index.postings(scope, &wanted, LONGEST_POSTING).await?;
        let (of_stems, rest) = found.lists.split_at_checked(stems.len()).unwrap_or_default();
        let (of_dates, of_kinds) = rest.split_at_checked(date_terms.len()).unwrap_or_default();

        let mut leads = HashMap::new();
        for ((_, weight), posting) in stems.iter_mut().zip(of_stems) {
            *weight *= rarity(posting.count, found.items);
            credit(&mut leads, posting, *weight);
        }
        let period_weight = rarity(of_dates.iter().map(|posting| posting.count).sum(), found.items);
        of_dates.iter().for_each(|posting| credit(&mut leads, posting, period_weight));
        if !only.is_empty() {
            let allowed: HashSet<&Key> = of_kinds.iter().flat_map(|posting| &posting.keys).collect();
            leads.retain(|key, _| allowed.contains(key));
        }
        let question = Self {
            terms: stems,
            speakers,
            period: period.map(|(period, _)| (period, period_weight)),
            asks_for_a_time: english::asks_for_a_time(&singles),
            items: found.items,
        };
        Ok((question, leads))
    }
}

fn credit(leads: &mut HashMap<Key, f32>, posting: &Posting, weight: f32) {
    leads.reserve(posting.keys.len());
    for key in &posting.keys {
        *leads.entry(*key).or_default() += weight;
    }
}

/// BM25's inverse document frequency.
pub fn rarity(count: u64, items: u64) -> f32 {
    ((items.saturating_sub(count) as f32 + 0.5) / (count as f32 + 0.5)).ln_1p()
}

/// The words in the order of the text, without the pairs of characters.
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
    if distinct.len() > MOST_WORDS {
        distinct.retain(|word| !english::is_filler(word) && !is_one_character(word));
    }
    if distinct.len() > MOST_WORDS {
        distinct.drain(MOST_WORDS / 2..distinct.len() - MOST_WORDS / 2);
    }
    distinct
}
