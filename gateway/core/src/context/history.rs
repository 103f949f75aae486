//! The history to send, as the fold carries it: what the last compaction left, and the messages since.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::layout::Sent;
use super::savings::Removed;
use super::schedule::Schedule;
use super::step::{Slot, Step};
use super::stretch::Stretch;
use super::trail::{Note, Record};

#[derive(Clone)]
pub enum Block {
    Step(Step),
    Note(Note),
}

impl Block {
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        let (own, lines) = match self {
            Self::Step(step) => (Some(&*step.facts.record), &[][..]),
            Self::Note(note) => (None, &note.lines[..]),
        };
        own.into_iter().chain(lines.iter().map(|line| &*line.record))
    }
}

/// The messages up to the last compaction. Every checkpoint until the next one shares it.
#[derive(Clone, Default)]
pub struct Archive {
    pub blocks: Vec<Block>,
    /// The blocks as messages.
    pub sent: Vec<Sent>,
    /// The room held for a model's summary, which the fold itself never reads.
    pub summary: Tokens,
    pub stretches: Vec<Stretch>,
    /// How many removed steps have lost their line for good.
    pub forgotten: usize,
    /// The size of the trail when it was last written anew.
    pub trail_base: Tokens,
    /// The steps before this message are as short as they get, so they can stay in the provider's cache.
    pub settled: usize,
    /// How many steps the agent has taken.
    pub steps: usize,
    pub has_task: bool,
    /// A document or a search result has gone, so the provider would refuse or misread a citation.
    pub has_lost_a_source: bool,
    /// About how much memory it holds.
    pub bytes: usize,
}

impl Archive {
    pub fn trail_tokens(&self) -> Tokens {
        let tokens = |block: &Block| if let Block::Note(note) = block { note.tokens() } else { Tokens::ZERO };
        self.blocks.iter().map(tokens).sum()
    }
}

#[derive(Clone)]
pub struct History {
    pub archive: Arc<Archive>,
    pub tail: Vec<Slot>,
    /// How many of the conversation's messages are in.
    pub length: usize,
    /// The whole request.
    pub tokens: Tokens,
    /// The start of the request that the one before it also had.
    pub cached: Tokens,
    pub removed: Removed,
    pub schedule: Schedule,
}

impl History {
    pub fn new(frame: Tokens, schedule: Schedule) -> Self {
        let (archive, tail, removed) = Default::default();
        Self { archive, tail, length: 0, tokens: frame, cached: Tokens::ZERO, removed, schedule }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.archive.bytes + self.tail.iter().map(Slot::bytes).sum::<usize>()
    }
}
