//! Consolidates the next stretch of one session. Everything made of it is stored in the one change that
//! ends its lease, so after a crash it is done again from the start, and never by halves.

use orkas_core::run::Scope;

use super::digest::{Digest, cut, is_dialogue};
use super::metrics::Outcome;
use super::model::Model;
use super::{prompt, roll_up, rules, weigh};
use crate::memory::store::{Filter, Lease, Order};
use crate::memory::{Item, Kind, Memory, Query, Result, blocking};

const MOST_TURNS: u32 = 40;
/// Fits a small model's window beside the known facts and the answer.
const MOST_LETTERS: usize = 12_000;
const MOST_CLAIMS: usize = 400;
/// Of the newest facts, and again of the most related.
const FACTS_SHOWN: usize = 20;
const QUERY_LETTERS: usize = 1000;

pub async fn consolidate(memory: &Memory, lease: &Lease, model: Option<Model<'_>>) -> Result<Outcome> {
    let scope = &lease.scope;
    let (turns, end) = next_turns(memory, lease, model.is_some()).await?;
    let (mut shown, mut written, mut outcome) = (Vec::new(), None, Outcome::Rules);
    let dialogue: Vec<&Item> = turns.iter().filter(|turn| is_dialogue(turn)).collect();
    if let Some(model) = model.as_ref().filter(|_| !dialogue.is_empty()) {
        shown = related_facts(memory, scope, &dialogue).await?;
        let asked = prompt::for_digest(&dialogue, &shown);
        written = model.ask(asked, |answer| prompt::read_digest(answer, &dialogue, &shown)).await;
        outcome = if written.is_some() { Outcome::Model } else { Outcome::Fallback };
    }
    let Digest { mut claims, summary } = match written {
        Some(digest) => digest,
        None => blocking(move || Ok(rules::digest(&turns))).await?,
    };
    claims.truncate(MOST_CLAIMS);
    let summaries = match summary {
        Some(summary) => roll_up::with_those_above(memory, scope, model.as_ref(), summary).await?,
        None => Vec::new(),
    };
    // Read last, so that a correction made while the model wrote is seen.
    let mut change = weigh::against_known(memory, scope, claims, shown).await?;
    change.add.extend(summaries);
    change.finish = Some((lease.clone(), end));
    memory.apply(scope, change).await.map(|_| outcome)
}

/// With the place after the last of them. Forgotten turns leave gaps, so it cannot be counted from them.
async fn next_turns(memory: &Memory, lease: &Lease, for_model: bool) -> Result<(Vec<Item>, u32)> {
    let mut count = MOST_TURNS.min(lease.places.end.saturating_sub(lease.places.start));
    loop {
        let end = lease.places.start + count;
        let filter = Filter {
            kind: Some(Kind::Turn),
            session: Some(lease.session.clone()),
            places: Some(lease.places.start..end),
            limit: MOST_TURNS as usize,
            ..Filter::default()
        };
        let turns = memory.store.list(&lease.scope, &filter).await?;
        let letters = |turn: &Item| cut(&turn.text, prompt::LONGEST_MESSAGE).chars().count();
        if !for_model
            || turns.iter().filter(|turn| is_dialogue(turn)).map(letters).sum::<usize>() <= MOST_LETTERS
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
        let starts: Vec<_> = turns.iter().map(|turn| cut(&turn.text, QUERY_LETTERS / turns.len())).collect();
        let query = Query { kinds: vec![Kind::Fact], ..Query::new(starts.join("\n"), FACTS_SHOWN) };
        for hit in memory.search(scope, &query).await? {
            if facts.iter().all(|fact| fact.id != hit.item.id) {
                facts.push(hit.item);
            }
        }
    }
    Ok(facts)
}
