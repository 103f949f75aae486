//! Scores candidates: BM25 over each one and its neighbours, plus vector similarity, times a prior.

use std::collections::HashMap;

use super::english;
use super::period::day_of;
use super::query::{ParsedQuery, rarity};
use crate::memory::Kind;
use crate::memory::store::{Candidate, ItemKey};

/// Turns up to this far from a match count as its neighbours.
pub const NEIGHBOUR_DISTANCE: u32 = 2;
/// The weight of a neighbouring turn's words, by distance. An answer often lacks its question's words.
const NEIGHBOUR_WEIGHTS: [(i32, f32); 4] = [(-2, 0.2), (-1, 0.2), (1, 0.2), (2, 0.1)];
const ANSWER_BONUS: f32 = 0.3;
/// The weight of a neighbouring turn's vector similarity, by distance.
const NEIGHBOUR_VECTOR_WEIGHTS: [(i32, f32); 2] = [(-1, 0.3), (1, 0.15)];
const SESSION_WEIGHT: f32 = 0.3;
/// The nearest vector scores as much as this many words that only one item has.
const VECTOR_WEIGHT: f32 = 1.0;
/// The weight of a prefix match, such as "photo" for "photography", which the stemmer keeps apart.
const PREFIX_WEIGHT: f32 = 0.4;

const BM25_K1: f32 = 1.2;
const BM25_B: f32 = 0.5;
const AVERAGE_WORDS: f32 = 30.0;

/// The features of a candidate that matter for this query.
struct Features {
    /// The frequency of each of the query's terms, normalized by length.
    frequencies: Vec<f32>,
    words: f32,
    is_by_named_speaker: bool,
    mentions_time: bool,
    is_first_person: bool,
}

/// `nearest` has cosines, highest first. The scores are in the order of `candidates`.
pub fn scores(parsed: &ParsedQuery, candidates: &[Candidate], nearest: &[(ItemKey, f32)]) -> Vec<f32> {
    let all_features: Vec<Features> =
        candidates.iter().map(|candidate| read(parsed, &candidate.terms)).collect();
    let turns: HashMap<(&str, u32), usize> =
        candidates.iter().enumerate().filter_map(|(index, turn)| Some((position(turn, 0)?, index))).collect();
    let sessions = session_scores(parsed, candidates, &all_features);
    let similarities = rescale(nearest);
    let similarity = |index: usize| similarities.get(&candidates[index].key).copied().unwrap_or_default();

    let score = |(index, candidate): (usize, &Candidate)| {
        let neighbour =
            |(distance, weight)| Some((*turns.get(&position(candidate, distance)?)?, distance, weight));
        let mut frequencies = all_features[index].frequencies.clone();
        for (other, distance, weight) in NEIGHBOUR_WEIGHTS.into_iter().filter_map(neighbour) {
            let is_answered = distance == -1 && candidates[other].item.text.contains(['?', '？']);
            let weight = if is_answered { weight + ANSWER_BONUS } else { weight };
            add(&mut frequencies, &all_features[other].frequencies, weight);
        }
        let mut relevance = bm25(parsed, &frequencies);
        if relevance > 0.0 {
            let session = candidate.item.session.as_deref().and_then(|session| sessions.get(session));
            relevance += SESSION_WEIGHT * session.copied().unwrap_or(relevance);
        }
        let around = NEIGHBOUR_VECTOR_WEIGHTS.into_iter().filter_map(neighbour);
        let vector_score =
            similarity(index) + around.map(|(other, _, weight)| weight * similarity(other)).sum::<f32>();
        relevance += VECTOR_WEIGHT * rarity(1, parsed.items) * vector_score;
        if let Some((period, weight)) = parsed.period {
            let closeness = period.closeness(day_of(candidate.item.at));
            relevance = (relevance + weight * closeness) * (1.0 + closeness);
        }
        relevance * prior(parsed, candidate, &all_features[index])
    };
    candidates.iter().enumerate().map(score).collect()
}

/// Personal news tends to be in the first person, dated, and early in a session. A short turn or a question has little.
fn prior(parsed: &ParsedQuery, candidate: &Candidate, features: &Features) -> f32 {
    let factors = [
        (features.is_by_named_speaker, 2.0),
        (features.mentions_time, if parsed.asks_for_a_time { 1.5 } else { 1.2 }),
        (features.is_first_person, 1.15),
        (candidate.position == Some(0), 1.15),
        (candidate.item.text.trim_end().ends_with(['?', '？']), 0.8),
        // A fact is known to be current, which a turn is not.
        (candidate.item.kind == Kind::Fact, 1.5),
        // A summary mentions many things, so it matches more queries than it answers.
        (candidate.item.kind == Kind::Summary, 0.5),
    ];
    let factor: f32 = factors.into_iter().filter(|(holds, _)| *holds).map(|(_, factor)| factor).product();
    factor * (features.words.min(4.0 * AVERAGE_WORDS) + 1.0).powf(0.1)
}

fn read(parsed: &ParsedQuery, terms: &str) -> Features {
    let mut features = Features {
        frequencies: vec![0.0; parsed.terms.len()],
        words: 0.0,
        is_by_named_speaker: false,
        mentions_time: false,
        is_first_person: false,
    };
    for term in terms.split(' ') {
        if term.starts_with(['@', '#']) {
            features.is_by_named_speaker |= parsed.speakers.iter().any(|speaker| speaker == term);
            continue;
        }
        features.words += 1.0;
        features.mentions_time |= english::mentions_time(term);
        features.is_first_person |= english::is_first_person(term);
        for (frequency, (wanted, _)) in features.frequencies.iter_mut().zip(&parsed.terms) {
            *frequency += match_weight(term, wanted);
        }
    }
    let length = 1.0 - BM25_B + BM25_B * features.words / AVERAGE_WORDS;
    features.frequencies.iter_mut().for_each(|frequency| *frequency /= length);
    features
}

fn match_weight(a: &str, b: &str) -> f32 {
    let (short, long) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    match long.strip_prefix(short) {
        Some("") => 1.0,
        Some(_) if short.len() >= 4 && !long.contains(char::is_numeric) => PREFIX_WEIGHT,
        _ => 0.0,
    }
}

fn position(turn: &Candidate, distance: i32) -> Option<(&str, u32)> {
    Some((turn.item.session.as_deref()?, turn.position?.checked_add_signed(distance)?))
}

/// Scores each session's turns as one text.
fn session_scores<'a>(
    parsed: &ParsedQuery,
    candidates: &'a [Candidate],
    all_features: &[Features],
) -> HashMap<&'a str, f32> {
    let mut sessions: HashMap<&str, Vec<f32>> = HashMap::new();
    for (candidate, features) in candidates.iter().zip(all_features) {
        if let Some((session, _)) = position(candidate, 0) {
            let sum = sessions.entry(session).or_insert_with(|| vec![0.0; parsed.terms.len()]);
            add(sum, &features.frequencies, 1.0);
        }
    }
    sessions.into_iter().map(|(session, frequencies)| (session, bm25(parsed, &frequencies))).collect()
}

/// Rescales cosines from 1 for the nearest to almost 0 for the farthest, because each model has its own range.
fn rescale(nearest: &[(ItemKey, f32)]) -> HashMap<ItemKey, f32> {
    const MARGIN: f32 = 0.001;
    let (Some((_, best)), Some((_, worst))) = (nearest.first(), nearest.last()) else {
        return HashMap::new();
    };
    nearest.iter().map(|(key, cosine)| (*key, (cosine - worst + MARGIN) / (best - worst + MARGIN))).collect()
}

fn add(sum: &mut [f32], more: &[f32], weight: f32) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += weight * more);
}

fn bm25(parsed: &ParsedQuery, frequencies: &[f32]) -> f32 {
    let saturated = |frequency: &f32| frequency * (BM25_K1 + 1.0) / (frequency + BM25_K1);
    parsed.terms.iter().zip(frequencies).map(|((_, weight), frequency)| weight * saturated(frequency)).sum()
}
