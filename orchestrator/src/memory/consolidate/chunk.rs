//! Consolidates the next chunk of one session. The results are stored in the same transaction that ends the lease, so
//! after a crash the chunk is redone from its start.

use orkas_core::run::Scope;

use super::digest::{Extraction, is_dialogue, truncate_chars};
use super::metrics::ConsolidationOutcome;
use super::model::ConsolidationModel;
use super::{prompt, reconcile, roll_up, rules};
use crate::memory::store::{Filter, Lease, Order};
use crate::memory::{Item, Kind, Memory, Query, Result, blocking};

const MAX_TURNS: u32 = 40;
/// This fits in a small model's window, together with the known facts and the reply.
const MAX_CHUNK_CHARS: usize = 12_000;
const MAX_CLAIMS: usize = 400;
/// The model sees this many of the newest facts, and as many of the most related ones.
const FACTS_SHOWN: usize = 20;
const MAX_QUERY_CHARS: usize = 1000;

pub async fn consolidate(
    memory: &Memory,
    lease: &Lease,
    model: Option<ConsolidationModel<'_>>,
) -> Result<ConsolidationOutcome> {
    let scope = &lease.scope;
    let (turns, end) = next_turns(memory, lease, model.is_some()).await?;
    let (mut shown, mut written, mut outcome) = (Vec::new(), None, ConsolidationOutcome::Rules);
    let dialogue: Vec<&Item> = turns.iter().filter(|turn| is_dialogue(turn)).collect();
    if let Some(model) = model.as_ref().filter(|_| !dialogue.is_empty()) {
        shown = related_facts(memory, scope, &dialogue).await?;
        let asked = prompt::for_digest(&dialogue, &shown);
        written = model.call(asked, |answer| prompt::read_digest(answer, &dialogue, &shown)).await;
        outcome =
            if written.is_some() { ConsolidationOutcome::Model } else { ConsolidationOutcome::Fallback };
    }
    let Extraction { mut claims, summary } = match written {
        Some(digest) => digest,
        None => blocking(move || Ok(rules::digest(&turns))).await?,
    };
    claims.truncate(MAX_CLAIMS);
    let summaries = match summary {
        Some(summary) => roll_up::with_higher_levels(memory, scope, model.as_ref(), summary).await?,
        None => Vec::new(),
    };
    // Stored facts are read last, so that a correction made during the model call is seen.
    let mut change = reconcile::with_stored(memory, scope, claims, shown).await?;
    change.add.extend(summaries);
    change.finish = Some((lease.clone(), end));
    memory.apply(scope, change).await.map(|_| outcome)
}

/// Also returns the position after the last turn, which cannot be counted because forgotten turns leave gaps.
async fn next_turns(memory: &Memory, lease: &Lease, for_model: bool) -> Result<(Vec<Item>, u32)> {
    let mut count = MAX_TURNS.min(lease.positions.end.saturating_sub(lease.positions.start));
    loop {
        let end = lease.positions.start + count;
        let filter = Filter {
            kind: Some(Kind::Turn),
            session: Some(lease.session.clone()),
            positions: Some(lease.positions.start..end),
            limit: MAX_TURNS as usize,
            ..Filter::default()
        };
        let turns = memory.store.list(&lease.scope, &filter).await?;
        let chars = |turn: &Item| truncate_chars(&turn.text, prompt::MAX_MESSAGE_CHARS).chars().count();
        if !for_model
            || turns.iter().filter(|turn| is_dialogue(turn)).map(chars).sum::<usize>() <= MAX_CHUNK_CHARS
        {
            return Ok((turns, end));
        }
        count /= 2;
    }
}

async fn related_facts(memory: &Memory, scope: &Scope, turns: &[&Item]) -> Result<Vec<Item>> {
    let newest =
        Filter { kind: Some(Kind::Fact), order: Order::Newest, limit: FACTS_SHOWN, ..Filter::default() };
    let mut facts = memory.store.list(scope, &newest).await?;
    if facts.len() == FACTS_SHOWN {
        let starts: Vec<_> =
            turns.iter().map(|turn| truncate_chars(&turn.text, MAX_QUERY_CHARS / turns.len())).collect();
        let query = Query { kinds: vec![Kind::Fact], ..Query::new(starts.join("\n"), FACTS_SHOWN) };
        for hit in memory.search(scope, &query).await? {
            if facts.iter().all(|fact| fact.id != hit.item.id) {
                facts.push(hit.item);
            }
        }
    }
    Ok(facts)
}
