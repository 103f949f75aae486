//! One compaction: reads the new steps, finds what must stay, and runs the stages on the rest.

mod decisions;
mod newest;
mod pins;
mod removal;
mod shortening;

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::Stage;
use super::fold::Fold;
use super::history::{Archive, ArchiveBlock, FoldState};
use super::layout::{self, SentMessage};
use super::savings::Removed;
use super::schedule::{Due, Schedule, Sizes};
use super::speaker::parse_step;
use super::step::Step;
use crate::protocol::history::Role;

/// This many of the newest steps stay whole, if they fit.
const RECENT_STEPS: usize = 3;
/// A quarter of the budget, and a margin for what the gateway counts beyond the steps' text.
const RECENT_PERCENT: u64 = 26;
/// Below this `compact_to`, shortening alone would leave every result a stub, so removal goes first.
const DEEP_CUT: f64 = 0.5;

struct Compaction<'c, 'a> {
    fold: Fold<'c, 'a>,
    archive: Archive,
    removed: Removed,
    sizes: Sizes,
    /// The tokens that answered replies may keep in addition to their questions.
    for_replies: Tokens,
    /// The size of the whole request.
    tokens: Tokens,
    /// The first message that stays whole for being recent.
    recent: usize,
    /// The request would be refused for its size, so anything that is not pinned may be removed.
    is_over_limit: bool,
}

pub fn compact(fold: Fold<'_, '_>, history: &mut FoldState, due: Due) {
    let conversation = fold.conversation;
    let tail = history.tail.iter().map(|slot| SentMessage::of(slot, conversation));
    let before: Vec<_> = history.archive.sent.iter().cloned().chain(tail).collect();
    let mut archive = read_tail(fold, history);
    pins::release_replaced(&mut archive.blocks);
    let for_replies = pins::room_for_replies(&archive.blocks, conversation.frame(), fold.bounds.budget);
    let sizes = Sizes::new(
        conversation.frame() + pins::floor(&archive.blocks, for_replies),
        fold.settings,
        fold.bounds,
    );
    let (removed, tokens) = (history.removed, history.tokens);
    let mut compaction =
        Compaction { fold, archive, removed, sizes, for_replies, tokens, recent: 0, is_over_limit: false };

    // The pinned text may have raised the ceiling since the last compaction.
    let is_needed =
        tokens > sizes.ceiling || (due == Due::IfPersonSpeaks && tokens > sizes.target + sizes.room() / 4);
    if is_needed {
        compaction.run();
        if compaction.tokens > fold.bounds.limit {
            compaction.is_over_limit = true;
            compaction.run();
        }
    }
    compaction.lay_out();
    let newest = compaction.newest().map_or(Tokens::ZERO, |newest| compaction.unpinned_from(newest));
    let Compaction { mut archive, removed, tokens, .. } = compaction;

    let unchanged = before.iter().zip(&archive.sent).take_while(|(old, new)| old == new);
    history.cached = history.cached.min(conversation.frame() + unchanged.map(|(old, _)| old.tokens).sum());
    history.schedule = match is_needed {
        true => Schedule::after(sizes, tokens, tokens - newest, fold.bounds.limit),
        false => Schedule::until(sizes.ceiling),
    };
    let bytes = |block: &ArchiveBlock| match block {
        ArchiveBlock::Step(step) => step.bytes(),
        ArchiveBlock::Note(note) => note.bytes(),
    };
    archive.bytes = archive.blocks.iter().map(bytes).sum::<usize>() + size_of_val(&archive.sent[..]);
    (history.archive, history.removed, history.tokens) = (Arc::new(archive), removed, tokens);
}

/// The archive, with the messages since the last compaction added as steps.
fn read_tail(fold: Fold<'_, '_>, history: &mut FoldState) -> Archive {
    let mut archive = Arc::unwrap_or_clone(std::mem::take(&mut history.archive));
    let mut tail = std::mem::take(&mut history.tail).into_iter();
    while let Some(start) = tail.as_slice().first().map(|slot| slot.index) {
        let role = fold.role(start);
        // A greeting may come before the task, and the task is never an answer to it.
        let may_greet = !archive.has_task && role != Some(Role::System);
        let task = may_greet.then(|| (start..history.length).find(|&at| fold.role(at) != role)).flatten();
        let end = task.filter(|&at| fold.role(at) == Some(Role::User)).unwrap_or(history.length);
        let parsed = parse_step(fold.conversation, start..end);
        let is_task = role == Some(Role::User) && !std::mem::replace(&mut archive.has_task, true);
        let is_opening = is_task || (archive.steps == 0 && matches!(role, Some(Role::System | Role::User)));
        let slots = tail.by_ref().take(parsed.messages.len()).collect();
        let step = Step::new(fold.conversation, &parsed, slots, archive.steps, is_opening);
        archive.blocks.push(ArchiveBlock::Step(step));
        archive.steps += usize::from(role == Some(Role::Assistant));
    }
    archive
}

fn steps(blocks: &[ArchiveBlock]) -> impl DoubleEndedIterator<Item = (usize, &Step)> {
    blocks.iter().enumerate().filter_map(|(at, block)| Some((at, block.as_step()?)))
}

impl Compaction<'_, '_> {
    fn run(&mut self) {
        let settings = self.fold.settings;
        let Some(&first) = settings.stages.first() else { return };
        let condenses = settings.stages.contains(&Stage::Condense);
        // Where thinking is bound to all that precedes it, any edit voids it, and removing all of it is allowed.
        if self.fold.conversation.counting().binds_thinking {
            self.strip(true, false, first);
        }
        self.recent = self.find_recent();
        if condenses {
            self.point_to_repeats();
            if self.tokens <= self.sizes.target.max(self.sizes.floor + self.sizes.room() / 2) {
                return;
            }
            self.fit_newest();
        }
        let remover = settings.remover().map(|position| settings.stages[position]);
        let leading = remover.filter(|_| settings.compact_to < DEEP_CUT);
        let others = settings.stages.iter().copied().filter(|stage| Some(*stage) != leading);
        let mut has_removed = false;
        for stage in leading.into_iter().chain(others) {
            if self.tokens <= self.sizes.target {
                break;
            } else if !settings.removes(stage) {
                self.shorten_old_steps(stage, has_removed);
            } else if !std::mem::replace(&mut has_removed, true) {
                self.remove(stage);
            }
        }
        self.restore_dangling_pointers();
    }

    /// The block of the agent's last step.
    fn newest(&self) -> Option<usize> {
        steps(&self.archive.blocks).rfind(|(_, step)| step.is_agents()).map(|(block, _)| block)
    }

    fn questions(&self) -> Vec<Option<usize>> {
        pins::questions(&self.archive.blocks, Some(self.for_replies).filter(|_| !self.is_over_limit))
    }

    fn is_recent(&self, step: &Step) -> bool {
        step.slots[0].index >= self.recent
    }

    /// The newest step is always recent. Those before it are while they take at most a quarter of the budget.
    fn find_recent(&self) -> usize {
        let (mut recent, mut tokens, mut added, mut count) = (0, Tokens::ZERO, Tokens::ZERO, 0);
        for step in self.archive.blocks.iter().rev().map_while(ArchiveBlock::as_step) {
            tokens += step.tokens();
            added += step.tokens() - pins::min_tokens(step, None);
            if !step.is_agents() {
                continue;
            }
            let fits = tokens <= self.fold.bounds.budget * RECENT_PERCENT / 100
                && added <= self.sizes.room() * 7 / 8;
            if count > 0 && (count == RECENT_STEPS || !fits || self.is_over_limit) {
                break;
            }
            (recent, count) = (step.slots[0].index, count + 1);
        }
        recent
    }

    /// Lets `change` edit the step in `block`, and credits `stage` with the tokens that this saves.
    fn edit(&mut self, block: usize, stage: Stage, change: impl FnOnce(&mut Step)) {
        let ArchiveBlock::Step(step) = &mut self.archive.blocks[block] else { return };
        let before = step.tokens();
        change(step);
        self.removed.add_if_any(stage, before - step.tokens());
        self.tokens = self.tokens + step.tokens() - before;
    }

    /// Takes thinking or citations out of every step.
    fn strip(&mut self, thinking: bool, citations: bool, stage: Stage) {
        let conversation = self.fold.conversation;
        for block in (0..self.archive.blocks.len()).filter(|_| conversation.is_annotated()) {
            self.edit(block, stage, |step| step.strip(conversation, thinking, citations));
        }
    }

    /// Brings `sent` and `tokens` up to date.
    fn lay_out(&mut self) {
        self.archive.sent = layout::lay_out(&self.archive, self.fold.conversation);
        self.tokens = self.fold.conversation.frame() + self.archive.sent.iter().map(|sent| sent.tokens).sum();
    }
}
