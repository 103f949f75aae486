//! The state of the fold: what the last compaction left, and the messages since.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::layout::SentMessage;
use super::savings::Removed;
use super::schedule::Schedule;
use super::step::{Slot, Step};
use super::stretch::Stretch;
use super::trail::{Note, StepRecord};

#[derive(Clone)]
pub enum ArchiveBlock {
    Step(Step),
    Note(Note),
}

impl ArchiveBlock {
    pub fn as_step(&self) -> Option<&Step> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }

    fn as_note(&self) -> Option<&Note> {
        if let Self::Note(note) = self { Some(note) } else { None }
    }

    pub fn records(&self) -> impl Iterator<Item = &StepRecord> {
        let lines = self.as_note().into_iter().flat_map(|note| note.lines.iter().map(|line| &*line.record));
        self.as_step().map(|step| &*step.info.record).into_iter().chain(lines)
    }
}

/// The messages up to the last compaction. Every checkpoint until the next one shares it.
#[derive(Clone, Default)]
pub struct Archive {
    pub blocks: Vec<ArchiveBlock>,
    /// The blocks as messages.
    pub sent: Vec<SentMessage>,
    /// The room held for a model's summary, which the fold itself never reads.
    pub summary: Tokens,
    pub stretches: Vec<Stretch>,
    /// How many removed steps no longer have a line in the trail.
    pub dropped_lines: usize,
    /// The size of the trail when it was last written anew.
    pub trail_base: Tokens,
    /// The steps before this message cannot be shortened further, so they can stay in the provider's cache.
    pub stable_end: usize,
    /// How many steps the agent has taken.
    pub steps: usize,
    pub has_task: bool,
    /// A document or a search result was removed, so the provider would refuse or misread a citation.
    pub has_removed_source: bool,
    /// An estimate of the memory that it holds.
    pub bytes: usize,
}

impl Archive {
    pub fn trail_tokens(&self) -> Tokens {
        self.blocks.iter().filter_map(ArchiveBlock::as_note).map(Note::tokens).sum()
    }
}

#[derive(Clone)]
pub struct FoldState {
    pub archive: Arc<Archive>,
    pub tail: Vec<Slot>,
    /// How many of the conversation's messages have been added.
    pub length: usize,
    /// The size of the whole request.
    pub tokens: Tokens,
    /// How many tokens at the start of the request repeat the request before it.
    pub cached: Tokens,
    pub removed: Removed,
    pub schedule: Schedule,
}

impl FoldState {
    pub fn new(frame: Tokens, schedule: Schedule) -> Self {
        let (archive, tail, removed) = Default::default();
        Self { archive, tail, length: 0, tokens: frame, cached: Tokens::ZERO, removed, schedule }
    }

    /// Estimates the memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.archive.bytes + self.tail.iter().map(Slot::bytes).sum::<usize>()
    }
}
