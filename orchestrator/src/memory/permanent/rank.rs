//! Ranks knowledge documents by the words that they share with a query. Rarer words count more.

use std::sync::Arc;

use crate::memory::search;

/// The rest of a longer query is ignored.
const MAX_QUERY_BYTES: usize = 2048;

pub struct DocumentText {
    pub content: String,
    /// The terms are sorted and unique.
    terms: Vec<String>,
}

impl DocumentText {
    pub fn new(content: String) -> Self {
        let mut terms = search::content_stems(&content);
        terms.sort_unstable();
        terms.dedup();
        Self { content, terms }
    }

    pub fn bytes(&self) -> usize {
        self.content.len() + self.terms.iter().map(|term| term.len() + size_of::<String>()).sum::<usize>()
    }

    fn has(&self, term: &String) -> bool {
        self.terms.binary_search(term).is_ok()
    }
}

/// Returns the best `k` of the candidates that match at all.
pub fn best<T>(
    query: &str,
    candidates: Vec<(T, Arc<DocumentText>)>,
    k: usize,
) -> Vec<(T, Arc<DocumentText>)> {
    let (query, mut scores) = (
        DocumentText::new(query[..query.floor_char_boundary(MAX_QUERY_BYTES)].to_owned()),
        vec![0.0_f32; candidates.len()],
    );
    for term in &query.terms {
        let holders: Vec<_> = (0..candidates.len()).filter(|at| candidates[*at].1.has(term)).collect();
        let rarity = search::rarity(holders.len() as u64, candidates.len() as u64);
        holders.into_iter().for_each(|at| scores[at] += rarity);
    }
    let mut found: Vec<_> = scores.into_iter().zip(candidates).filter(|(score, _)| *score > 0.0).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.1.terms.len().cmp(&b.1.1.terms.len())));
    found.into_iter().take(k).map(|(_, candidate)| candidate).collect()
}
