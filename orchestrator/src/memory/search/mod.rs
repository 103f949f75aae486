//! Finds items by their words, neighbours, speakers, dates and vectors. The indexes give candidate keys. Those items
//! are read with the turns around them, and ranked with statistics from their own scope alone.

mod embedder;
mod english;
mod indexer;
mod period;
mod query;
mod rank;
mod words;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use embedder::Embedder;
pub use indexer::IndexStatus;
pub use period::{MONTHS, day_of};
use query::ParsedQuery;
pub use query::rarity;
pub use words::{content_stems, terms_of};

use orkas_core::run::Scope;

use super::decay::freshness;
use super::store::{Candidate, ItemKey, ItemStore};
use super::{Item, Kind, Result, blocking, check_range};

const MAX_RESULTS: usize = 1000;
/// Only this much of the start and of the end of a long query is used.
const QUERY_END_BYTES: usize = 4096;
/// Each index gives this many more candidates than the number of results asked for.
const EXTRA_CANDIDATES: usize = 100;
const MAX_CANDIDATES: usize = 5000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryQuery)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// Plain words, never syntax.
    pub query: String,
    /// The most results to give.
    #[serde(default = "default_k")]
    pub k: usize,
    /// The default is every kind.
    #[serde(default)]
    pub kinds: Vec<Kind>,
}

fn default_k() -> usize {
    10
}

impl Query {
    pub fn new(text: impl Into<String>, k: usize) -> Self {
        Self { query: text.into(), k, kinds: Vec::new() }
    }

    fn text(&self) -> String {
        let text = self.query.trim();
        if text.len() <= 2 * QUERY_END_BYTES {
            return text.to_owned();
        }
        let (head, tail) = (QUERY_END_BYTES, text.len() - QUERY_END_BYTES);
        format!("{} {}", &text[..text.floor_char_boundary(head)], &text[text.ceil_char_boundary(tail)..])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hit {
    /// Its `sources` list the best match first.
    #[serde(flatten)]
    pub item: Item,
    pub score: f32,
}

pub async fn search(
    store: &dyn ItemStore,
    embedder: Option<&Embedder>,
    scope: &Scope,
    query: &Query,
    now: Timestamp,
) -> Result<Vec<Hit>> {
    let (text, k) = (query.text(), query.k);
    check_range("k", k, MAX_RESULTS)?;
    let by_vector = async {
        match embedder {
            Some(embedder) if !text.is_empty() => embedder.nearest(scope, &text, EXTRA_CANDIDATES + k).await,
            _ => Ok(Vec::new()),
        }
    };
    let by_words = ParsedQuery::parse(store, scope, &text, &query.kinds, day_of(now));
    let ((parsed, matches), nearest) = tokio::try_join!(by_words, by_vector)?;

    let candidates = load_candidates(store, scope, matches, &nearest, EXTRA_CANDIDATES + k).await?;
    let kinds = query.kinds.clone();
    blocking(move || {
        let scores = rank::scores(&parsed, &candidates, &nearest);
        let decayed = candidates.into_iter().zip(scores).map(|(found, score)| {
            let score = score * freshness(&found.item, now);
            (found, score)
        });
        Ok(best(decayed.collect(), &kinds, k))
    })
    .await
}

/// Loads the best matches, and loads more while most have the same text, as with a repeated prompt.
async fn load_candidates(
    store: &dyn ItemStore,
    scope: &Scope,
    matches: HashMap<ItemKey, f32>,
    nearest: &[(ItemKey, f32)],
    wanted: usize,
) -> Result<Vec<Candidate>> {
    let (mut matches, mut taken) = (Vec::from_iter(matches), wanted);
    loop {
        if matches.len() > taken {
            // The newest item wins a tie.
            matches.select_nth_unstable_by(taken, |a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        }
        let strongest: HashSet<ItemKey> = matches.iter().take(taken).map(|(key, _)| *key).collect();
        let keys: Vec<ItemKey> =
            strongest.iter().chain(nearest.iter().map(|(key, _)| key)).copied().collect();
        let candidates = store.around(scope, &keys, rank::NEIGHBOUR_DISTANCE).await?;
        let matched = candidates.iter().filter(|candidate| strongest.contains(&candidate.key));
        let texts: HashSet<&str> = matched.map(|candidate| &*candidate.item.text).collect();
        if texts.len() >= wanted / 2 || taken >= matches.len().min(MAX_CANDIDATES) {
            return Ok(candidates);
        }
        taken = (taken * 4).min(MAX_CANDIDATES);
    }
}

/// Items with the same text are merged into one hit with all their sources.
fn best(mut scored: Vec<(Candidate, f32)>, kinds: &[Kind], k: usize) -> Vec<Hit> {
    scored.retain(|(_, score)| *score > 0.0);
    scored.sort_by(|(a, of_a), (b, of_b)| {
        of_b.total_cmp(of_a).then((b.item.at, b.key).cmp(&(a.item.at, a.key)))
    });
    let ranks: HashMap<&str, usize> = scored.iter().map(|(found, _)| &*found.item.id).zip(0..).collect();
    let mut hits: Vec<Hit> = Vec::new();
    for (Candidate { item, .. }, score) in &scored {
        if !kinds.is_empty() && !kinds.contains(&item.kind) {
            continue;
        }
        if let Some(same) = hits.iter_mut().find(|hit| hit.item.text == item.text) {
            same.item.sources.extend_from_slice(&item.sources);
        } else if hits.len() < k {
            hits.push(Hit { item: item.clone(), score: *score });
        }
    }
    for Hit { item, .. } in &mut hits {
        let mut seen = HashSet::new();
        item.sources.retain(|source| seen.insert(source.clone()));
        item.sources.sort_by_key(|source| ranks.get(&**source).copied().unwrap_or(usize::MAX));
    }
    hits
}
