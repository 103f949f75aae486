//! Decides which steps are removed and which are kept.

use orkas_shared::tokens::Tokens;

use super::{Compaction, pins, steps};
use crate::context::history::ArchiveBlock;
use crate::context::retention;
use crate::context::step::Step;
use crate::protocol::history::Role;

/// What becomes of one step.
#[derive(Clone, PartialEq, Eq)]
pub enum Decision {
    Remove,
    /// The listed actions stay whole, where `None` is the agent's own text. Other unpinned text is shortened.
    Keep(Vec<Option<usize>>),
    /// An earlier compaction kept it, and it stays unchanged for the provider's cache.
    Cached,
    /// It is among the newest steps, and stays unchanged.
    Recent,
}

impl Decision {
    /// Whether any of the step stays whole that a later compaction may take.
    pub fn keeps_unpinned_text(&self) -> bool {
        matches!(self, Self::Recent) || matches!(self, Self::Keep(whole) if !whole.is_empty())
    }
}

impl Compaction<'_, '_> {
    /// Returns one decision for each block.
    pub(super) fn decisions(&self, questions: &[Option<usize>]) -> Vec<Decision> {
        let mut decisions = self.required(questions);
        self.keep_cached_prefix(&mut decisions, questions);
        self.retain(&mut decisions, questions);
        decisions
    }

    /// The first block of the newest `keep_turns` steps, which `drop` never takes.
    pub(super) fn window_start(&self) -> usize {
        let turns = if self.is_over_limit { 1 } else { self.fold.settings.keep_turns.max(1) };
        let newest = steps(&self.archive.blocks).rev().filter(|(_, step)| step.is_agents()).take(turns);
        newest.last().map_or(0, |(block, _)| block)
    }

    /// Says which steps stay because they must. Steps that the provider ties together all stay if one does.
    fn required(&self, questions: &[Option<usize>]) -> Vec<Decision> {
        let (blocks, window) = (&self.archive.blocks, self.window_start());
        let mut decisions = vec![Decision::Remove; blocks.len()];
        for (block, step) in steps(blocks) {
            if block >= window || self.is_recent(step) {
                decisions[block] = Decision::Recent;
            } else if step.must_stay() || questions[block].is_some() {
                decisions[block] = Decision::Keep(Vec::new());
            }
        }
        let mut start = 0;
        for end in (1..=blocks.len()).filter(|&end| !self.is_tied(end)) {
            let group = &mut decisions[std::mem::replace(&mut start, end)..end];
            let is_kept = group.iter().any(|decision| *decision != Decision::Remove);
            for decision in group.iter_mut().filter(|it| is_kept && **it == Decision::Remove) {
                *decision = Decision::Keep(Vec::new());
            }
        }
        decisions
    }

    /// Leaves the start of the history as the provider has cached it, unless the trail is to be written anew
    /// or enough pinned text there has been replaced to pay for breaking the cache.
    fn keep_cached_prefix(&self, decisions: &mut [Decision], questions: &[Option<usize>]) {
        let all = || steps(&self.archive.blocks);
        let cached = || all().take_while(|(_, step)| step.slots[0].index < self.archive.stable_end);
        let expired: Tokens =
            cached().map(|(at, step)| step.tokens() - pins::min_tokens(step, questions[at])).sum();
        let removed = all().filter(|(block, _)| decisions[*block] == Decision::Remove);
        let gone = removed.map(|(_, step)| step.tokens()).sum();
        if !self.is_over_limit
            && expired <= self.sizes.room() / 32
            && self.trail_limits(gone).can_append(&self.archive)
        {
            cached().for_each(|(block, _)| decisions[block] = Decision::Cached);
        }
    }

    /// Whether the step in `block` may not be parted from the one before it.
    pub(super) fn is_tied(&self, block: usize) -> bool {
        !self.is_over_limit
            && matches!(self.archive.blocks.get(block), Some(ArchiveBlock::Step(step)) if step.info.is_tied)
    }

    /// Uses the room left under the target to keep the most useful of the other steps whole.
    fn retain(&self, decisions: &mut [Decision], questions: &[Option<usize>]) {
        let (mut kept, mut gone) = (self.fold.conversation.frame() + self.summary_room(), Tokens::ZERO);
        for (block, step) in steps(&self.archive.blocks) {
            match decisions[block] {
                Decision::Remove => gone += step.tokens(),
                Decision::Keep(_) => kept += pins::shortened_tokens(step, questions[block]),
                Decision::Cached | Decision::Recent => kept += step.tokens(),
            }
        }
        let trail = self.trail_limits(gone);
        let allowance = self.sizes.target
            - kept
            - (self.archive.trail_tokens() + trail.new).min(trail.usual.max(self.archive.trail_base));
        let overhead = |block: usize, step: &Step| match decisions[block] {
            Decision::Cached | Decision::Recent => None,
            _ if self.is_over_limit || step.info.role == Role::System => None,
            Decision::Keep(_) => Some(Tokens::ZERO),
            Decision::Remove if self.is_tied(block) || self.is_tied(block + 1) => None,
            Decision::Remove => Some(pins::shortened_tokens(step, None)),
        };
        for choice in retention::choose(&self.archive.blocks, self.archive.steps, allowance, overhead) {
            match &mut decisions[choice.block] {
                Decision::Keep(whole) => whole.push(choice.action),
                decision => *decision = Decision::Keep(vec![choice.action]),
            }
        }
    }

    /// Returns the earlier step with thinking that must be kept, if the last turn would otherwise open without any.
    pub(super) fn turn_opener(&self, decisions: &[Decision]) -> Option<usize> {
        let blocks = &self.archive.blocks;
        let is_trail = |at: &usize| match &blocks[*at] {
            ArchiveBlock::Note(_) => true,
            ArchiveBlock::Step(step) => decisions[*at] == Decision::Remove && step.info.role != Role::System,
        };
        let end = (0..blocks.len()).rfind(is_trail)?;
        steps(&blocks[end + 1..])
            .find(|(_, step)| step.is_agents())
            .filter(|(_, step)| step.info.needs_thinking)?;
        let opener = steps(&blocks[..=end]).rfind(|(_, step)| step.is_agents() && !step.info.needs_thinking);
        opener.map(|(block, _)| block)
    }
}
