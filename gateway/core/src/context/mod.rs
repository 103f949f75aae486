//! Compresses a conversation to a budget. It does no I/O, and knows no API's JSON.
//!
//! What is sent is a function of the conversation and the settings alone. Checkpoints change speed only.

mod clients;
mod compaction;
mod condense;
mod excerpt;
mod fold;
mod history;
mod layout;
mod retention;
pub mod savings;
mod schedule;
mod settings;
mod shorten;
mod speaker;
mod step;
pub mod stretch;
mod summarize;
mod trail;
mod words;

use std::sync::Arc;

use fold::Fold;
use history::FoldState;
use orkas_shared::tokens::Tokens;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use savings::Removed;
use schedule::Schedule;
pub use settings::{ContextSettings, Mode, Stage};
use stretch::SummarySlot;

use crate::fingerprint::Fingerprint;
use crate::protocol::conversation::{Conversation, Entry};

const TYPICAL_CHECKPOINT_BYTES: usize = 32 * 1024;
const EDITABLE_TURNS: usize = 2;

#[derive(Clone, Copy, Debug, Hash)]
pub struct Bounds {
    /// The size above which history is compressed.
    pub budget: Tokens,
    /// The size above which the request would be refused, here or by the provider.
    pub limit: Tokens,
}

#[derive(Clone)]
pub struct Compressed {
    pub entries: Vec<Entry>,
    /// The size of the whole request, with its tools and prompt.
    pub tokens: Tokens,
    /// How many of `tokens` repeat the start of the request before.
    pub cached: Tokens,
    pub stages: Vec<Stage>,
    pub removed: Removed,
    /// The part of `tokens` that is reserved for a model's summary, until [`Compressed::fill`].
    pub summary_slot: Option<SummarySlot>,
}

#[derive(Clone)]
struct MemoryWeighter;

impl Weighter<Fingerprint, Arc<FoldState>> for MemoryWeighter {
    fn weight(&self, _: &Fingerprint, history: &Arc<FoldState>) -> u64 {
        history.bytes() as u64
    }
}

pub struct Compressor {
    /// The fold's state at the end of each request in which it changed something.
    checkpoints: Cache<Fingerprint, Arc<FoldState>, MemoryWeighter>,
}

#[derive(Debug)]
pub struct TooMuchWorkError;

impl Compressor {
    pub fn new(cache_bytes: usize) -> Self {
        let expected = (cache_bytes / TYPICAL_CHECKPOINT_BYTES).max(1);
        Self { checkpoints: Cache::with_weighter(expected, cache_bytes as u64, MemoryWeighter) }
    }

    /// Returns `None` if nothing changed.
    pub fn compress(
        &self,
        conversation: &Conversation<'_>,
        settings: &ContextSettings,
        bounds: Bounds,
    ) -> Option<Compressed> {
        self.try_compress(conversation, settings, bounds, usize::MAX).ok()?
    }

    /// Gives up at once if more than `max_new_bytes` of messages follow the latest checkpoint.
    pub fn try_compress(
        &self,
        conversation: &Conversation<'_>,
        settings: &ContextSettings,
        bounds: Bounds,
        max_new_bytes: usize,
    ) -> Result<Option<Compressed>, TooMuchWorkError> {
        let outlines = conversation.outlines();
        let is_over_cap = |cap| outlines.iter().any(|outline| outline.tokens > cap);
        if conversation.tokens() <= bounds.budget && !settings.result_cap.is_some_and(is_over_cap) {
            return Ok(None);
        }
        if conversation.is_superseded() {
            return Ok(None);
        }
        if conversation.asks_for_summary() || speaker::asks_for_summary(conversation) {
            // What the summary misses is lost for good, so only what would be refused is cut.
            let mut settings = settings.clone();
            (settings.compact_to, settings.compact_interval, settings.result_cap) = (0.9, 1, None);
            let fold =
                Fold { conversation, settings: &settings, bounds: Bounds { budget: bounds.limit, ..bounds } };
            return if conversation.tokens() > bounds.limit {
                self.fold(fold, max_new_bytes)
            } else {
                Ok(None)
            };
        }
        self.fold(Fold { conversation, settings, bounds }, max_new_bytes)
    }

    fn fold(&self, fold: Fold<'_, '_>, max_new_bytes: usize) -> Result<Option<Compressed>, TooMuchWorkError> {
        let Some(last) = fold.conversation.outlines().len().checked_sub(1) else { return Ok(None) };
        let mut history = self.resume(fold);
        if (history.length..=last).map(|at| fold.conversation.source(at).len()).sum::<usize>() > max_new_bytes
        {
            return Err(TooMuchWorkError);
        }
        history.tail.reserve(last + 1 - history.length);
        // Clients edit their newest messages and move cache marks among them, so an earlier checkpoint is saved too.
        let lasting =
            (history.length..last).rev().filter(|&at| fold.ends_request(at)).nth(EDITABLE_TURNS - 1);
        for end in lasting.into_iter().chain([last]) {
            if fold.advance(&mut history, end) {
                self.checkpoints.insert(fold.checkpoint_keys()(end), Arc::new(history.clone()));
            }
        }
        Ok(Compressed::of(&history, fold.conversation, fold.settings))
    }

    /// Returns the state at the latest checkpoint of this conversation, or an empty one.
    fn resume(&self, fold: Fold<'_, '_>) -> FoldState {
        let key = fold.checkpoint_keys();
        let mut ends = (0..fold.conversation.outlines().len()).rev().filter(|&at| fold.ends_request(at));
        let checkpoint = ends.find_map(|at| self.checkpoints.get(&key(at)));
        let empty = || FoldState::new(fold.conversation.frame(), Schedule::until(fold.bounds.budget));
        checkpoint.map_or_else(empty, Arc::unwrap_or_clone)
    }
}

impl Compressed {
    fn of(history: &FoldState, conversation: &Conversation<'_>, settings: &ContextSettings) -> Option<Self> {
        let stages: Vec<_> =
            settings.stages.iter().copied().filter(|&stage| history.removed.by(stage).is_some()).collect();
        let (entries, archive) = (layout::entries(history, conversation), &history.archive);
        let summary_slot =
            archive.sent.iter().position(|sent| sent.entry.is_none()).map(|position| SummarySlot {
                position,
                tokens_before: conversation.frame()
                    + archive.sent[..position].iter().map(|sent| sent.tokens).sum(),
                tokens: archive.summary,
                stretches: archive.stretches.clone(),
            });
        let FoldState { tokens, cached, removed, .. } = *history;
        (!stages.is_empty()).then_some(Self { entries, tokens, cached, stages, removed, summary_slot })
    }

    /// Removes all thinking from `earlier`, or else from the conversation. Returns `None` if there is none.
    pub fn without_thinking(earlier: Option<&Self>, conversation: &Conversation<'_>) -> Option<Self> {
        let mut compressed = earlier.cloned().unwrap_or_else(|| Self {
            entries: (0..conversation.outlines().len()).map(Entry::Kept).collect(),
            tokens: conversation.tokens(),
            cached: Tokens::ZERO,
            stages: vec![Stage::Condense],
            removed: Removed::default(),
            summary_slot: None,
        });
        let mut changed = false;
        for entry in &mut compressed.entries {
            if let Some((written, saved)) = conversation.without_thinking(entry) {
                (*entry, changed) = (Entry::Written(written), true);
                compressed.tokens -= saved;
            }
        }
        changed.then_some(compressed)
    }
}

#[cfg(test)]
mod tests;
