//! Decides which steps a removal takes, and which stay.

use orkas_shared::tokens::Tokens;

use super::{Compaction, pins, steps};
use crate::context::history::Block;
use crate::context::retention;
use crate::context::step::Step;
use crate::protocol::history::Role;

/// What becomes of one step.
#[derive(Clone, PartialEq, Eq)]
pub enum Verdict {
    Goes,
    /// It stays with these actions whole, where `None` is its own words. All else that is not pinned is shortened.
    Stays(Vec<Option<usize>>),
    /// An earlier compaction left it, and it stays as it is.
    Settled,
    /// It is among the newest.
    Untouched,
}

impl Verdict {
    /// Whether any of the step stays whole that a later compaction may take.
    pub fn keeps_more_than_it_must(&self) -> bool {
        matches!(self, Self::Untouched) || matches!(self, Self::Stays(whole) if !whole.is_empty())
    }
}

impl Compaction<'_, '_> {
    /// One for each block.
    pub(super) fn verdicts(&self, questions: &[Option<usize>]) -> Vec<Verdict> {
        let mut verdicts = self.required(questions);
        self.spare_settled(&mut verdicts, questions);
        self.retain(&mut verdicts, questions);
        verdicts
    }

    /// The first block of the newest `keep_turns` steps, which `drop` never takes.
    pub(super) fn window_start(&self) -> usize {
        let turns = if self.is_desperate { 1 } else { self.fold.settings.keep_turns.max(1) };
        let newest = steps(&self.archive.blocks).rev().filter(|(_, step)| step.is_agents()).take(turns);
        newest.last().map_or(0, |(block, _)| block)
    }

    /// Says which steps stay because they must. Steps that the provider ties together all stay if one does.
    fn required(&self, questions: &[Option<usize>]) -> Vec<Verdict> {
        let (blocks, window) = (&self.archive.blocks, self.window_start());
        let mut verdicts = vec![Verdict::Goes; blocks.len()];
        for (block, step) in steps(blocks) {
            if block >= window || self.is_recent(step) {
                verdicts[block] = Verdict::Untouched;
            } else if step.must_stay() || questions[block].is_some() {
                verdicts[block] = Verdict::Stays(Vec::new());
            }
        }
        let mut start = 0;
        for end in (1..=blocks.len()).filter(|&end| !self.is_tied(end)) {
            let group = &mut verdicts[std::mem::replace(&mut start, end)..end];
            if group.iter().any(|verdict| *verdict != Verdict::Goes) {
                group
                    .iter_mut()
                    .filter(|it| **it == Verdict::Goes)
                    .for_each(|it| *it = Verdict::Stays(Vec::new()));
            }
        }
        verdicts
    }

    /// Leaves the start of the history as the provider has cached it, unless the trail is to be written anew
    /// or enough has lapsed there to pay for the edit.
    fn spare_settled(&self, verdicts: &mut [Verdict], questions: &[Option<usize>]) {
        let all = || steps(&self.archive.blocks);
        let settled = || all().take_while(|(_, step)| step.slots[0].index < self.archive.settled);
        let lapsed: Tokens =
            settled().map(|(at, step)| step.tokens() - pins::least_tokens(step, questions[at])).sum();
        let gone =
            all().filter(|(block, _)| verdicts[*block] == Verdict::Goes).map(|(_, step)| step.tokens()).sum();
        if !self.is_desperate
            && lapsed <= self.sizes.room() / 32
            && self.trail_room(gone).can_append(&self.archive)
        {
            settled().for_each(|(block, _)| verdicts[block] = Verdict::Settled);
        }
    }

    /// Whether the step in `block` may not be parted from the one before it.
    pub(super) fn is_tied(&self, block: usize) -> bool {
        !self.is_desperate
            && matches!(self.archive.blocks.get(block), Some(Block::Step(step)) if step.facts.is_tied)
    }

    /// Spends what the target leaves on keeping the most useful of the other steps whole.
    fn retain(&self, verdicts: &mut [Verdict], questions: &[Option<usize>]) {
        let (mut kept, mut gone) = (self.fold.conversation.frame() + self.summary_room(), Tokens::ZERO);
        for (block, step) in steps(&self.archive.blocks) {
            match verdicts[block] {
                Verdict::Goes => gone += step.tokens(),
                Verdict::Stays(_) => kept += pins::shortened_tokens(step, questions[block]),
                Verdict::Settled | Verdict::Untouched => kept += step.tokens(),
            }
        }
        let trail = self.trail_room(gone);
        let allowance = self.sizes.target
            - kept
            - (self.archive.trail_tokens() + trail.new).min(trail.usual.max(self.archive.trail_base));
        let overhead = |block: usize, step: &Step| match verdicts[block] {
            Verdict::Settled | Verdict::Untouched => None,
            _ if self.is_desperate || step.facts.role == Role::System => None,
            Verdict::Stays(_) => Some(Tokens::ZERO),
            Verdict::Goes if self.is_tied(block) || self.is_tied(block + 1) => None,
            Verdict::Goes => Some(pins::shortened_tokens(step, None)),
        };
        for choice in retention::choose(&self.archive.blocks, self.archive.steps, allowance, overhead) {
            match &mut verdicts[choice.block] {
                Verdict::Stays(whole) => whole.push(choice.action),
                verdict => *verdict = Verdict::Stays(vec![choice.action]),
            }
        }
    }

    /// The block of the step that thought, if the steps after the trail would otherwise open a turn without thinking.
    pub(super) fn turn_opener(&self, verdicts: &[Verdict]) -> Option<usize> {
        let blocks = &self.archive.blocks;
        let is_trail = |at: &usize| match &blocks[*at] {
            Block::Note(_) => true,
            Block::Step(step) => verdicts[*at] == Verdict::Goes && step.facts.role != Role::System,
        };
        let end = (0..blocks.len()).rfind(is_trail)?;
        steps(&blocks[end + 1..])
            .find(|(_, step)| step.is_agents())
            .filter(|(_, step)| step.facts.needs_thinking)?;
        let opener = steps(&blocks[..=end]).rfind(|(_, step)| step.is_agents() && !step.facts.needs_thinking);
        opener.map(|(block, _)| block)
    }
}
