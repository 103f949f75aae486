//! Takes old steps out of a history, and leaves the trail in their place.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::decisions::Decision;
use super::{Compaction, pins, steps};
use crate::context::history::ArchiveBlock;
use crate::context::shorten::Form;
use crate::context::speaker::Speaker;
use crate::context::step::{PieceInfo, Step};
use crate::context::stretch::Stretch;
use crate::context::trail::{self, Note};
use crate::context::words::one_line;
use crate::context::{Stage, summarize};
use crate::protocol::history::Role;

/// The trail usually takes about a third of the room for history. Past this size, it gets a tenth of any more.
const SMALL_TRAIL_TOKENS: Tokens = Tokens(3000);
const CLOSING_BYTES: usize = 400;
const MAX_SUMMARY: Tokens = Tokens(1000);
const MIN_SUMMARY: Tokens = Tokens(48);

impl Compaction<'_, '_> {
    pub(super) fn remove(&mut self, stage: Stage) {
        let questions = self.questions();
        let mut decisions = self.decisions(&questions);
        let first_whole =
            steps(&self.archive.blocks).find(|(block, _)| decisions[*block].keeps_unpinned_text());
        self.archive.stable_end = first_whole.map_or(0, |(_, step)| step.slots[0].index);
        let opener = self.turn_opener(&decisions);
        if let Some(decision @ Decision::Remove) = opener.map(|block| &mut decisions[block]) {
            *decision = Decision::Keep(Vec::new());
        }
        let window = self.recent_start(&decisions, opener);
        let (before, credited) = (self.tokens, self.removed.total());
        self.shorten_steps_that_stay(&decisions, &questions, opener, stage);
        let gone = self.replace_with_notes(&decisions, opener);
        if self.archive.has_removed_source {
            self.strip(false, true, stage);
        }
        self.hold_room_for_summary(window);

        let notes = self.archive.trail_tokens();
        let others = self.steps_tokens() + self.archive.summary;
        let sizes = self.sizes;
        // One large result makes the request exceed its budget rather than lose its trail.
        let newest = self.newest().map_or(Tokens::ZERO, |block| self.unpinned_from(block));
        let is_tight = sizes.floor + newest > sizes.ceiling * 3 / 4 || sizes.interval > 1;
        let free =
            (sizes.ceiling - others).max(if is_tight { self.trail_limits(gone).max } else { Tokens::ZERO });
        let mut room =
            trail::TrailLimits { free: free.min(self.fold.bounds.limit - others), ..self.trail_limits(gone) };
        // Acknowledgements between notes take a little of it.
        room.free -= room.free / 32;
        if gone > Tokens::ZERO || notes > room.free {
            trail::write(&mut self.archive, room, self.fold.conversation);
        }
        self.lay_out();
        self.removed.add_if_any(stage, before - self.tokens - (self.removed.total() - credited));
    }

    fn steps_tokens(&self) -> Tokens {
        self.fold.conversation.frame() + steps(&self.archive.blocks).map(|(_, step)| step.tokens()).sum()
    }

    /// Returns the trail's limits when this compaction removes `gone` tokens.
    pub(super) fn trail_limits(&self, gone: Tokens) -> trail::TrailLimits {
        let room = self.sizes.room();
        let usual = (room * 35 / 100).min(SMALL_TRAIL_TOKENS + room / 10);
        let new = (gone / 7).min(usual / 2);
        trail::TrailLimits { new, usual, max: usual.max(room / 2), free: room }
    }

    fn shorten_steps_that_stay(
        &mut self,
        decisions: &[Decision],
        questions: &[Option<usize>],
        opener: Option<usize>,
        stage: Stage,
    ) {
        let conversation = self.fold.conversation;
        // The steps before the last user message are of an earlier turn, which needs no thinking. A note is one.
        let starts_turn = |(block, step): &(usize, &Step)| {
            step.info.role == Role::User
                || (decisions[*block] == Decision::Remove && step.info.role != Role::System)
        };
        let turn =
            opener.or(steps(&self.archive.blocks).rfind(starts_turn).map(|(block, _)| block)).unwrap_or(0);
        for (block, decision) in decisions.iter().enumerate() {
            let Decision::Keep(whole) = decision else { continue };
            let form = |step: &Step, piece: &PieceInfo| {
                let is_whole = whole.contains(&piece.action) || (piece.action.is_none() && !whole.is_empty());
                let is_open = !is_whole && step.form(piece) != Form::Pointer;
                pins::min_form(step, piece, questions[block]).filter(|_| is_open)
            };
            self.edit(block, stage, |step| {
                step.shorten(conversation, form);
                step.strip(conversation, block < turn, false);
            });
        }
    }

    /// Puts notes in place of the steps that go, and returns the tokens of those steps. What follows the `opener`
    /// of the last turn is noted before it, since a note would start a new turn.
    fn replace_with_notes(&mut self, decisions: &[Decision], opener: Option<usize>) -> Tokens {
        let (conversation, closings) = (self.fold.conversation, self.closings(decisions));
        let (mut gone, mut turn) = (Tokens::ZERO, Vec::new());
        let blocks = std::mem::take(&mut self.archive.blocks);
        for (position, (block, closing)) in blocks.into_iter().zip(closings).enumerate() {
            let step = match block {
                ArchiveBlock::Step(step) if decisions[position] == Decision::Remove => step,
                ArchiveBlock::Step(_) if opener.is_some_and(|opener| position >= opener) => {
                    turn.push(block);
                    continue;
                }
                block => {
                    self.archive.blocks.push(block);
                    continue;
                }
            };
            gone += step.tokens();
            let messages = step.slots[0].index..step.slots[0].index + step.slots.len();
            self.archive.has_removed_source |=
                messages.clone().any(|at| conversation.annotations(at).has_source);
            let mut note = Note::new(messages, step.info.record.clone());
            note.closing = closing;
            match self.archive.blocks.last_mut() {
                _ if step.info.role == Role::System => {}
                Some(ArchiveBlock::Note(last)) if last.written.is_none() => last.merge(note),
                _ => self.archive.blocks.push(ArchiveBlock::Note(note)),
            }
        }
        self.archive.blocks.append(&mut turn);
        gone
    }

    /// For each step that goes, the words that it ended with, if the person's short answer replies to them.
    fn closings(&self, decisions: &[Decision]) -> Vec<Option<Arc<str>>> {
        let (mut closings, mut answer) = (vec![None; decisions.len()], None);
        for (block, step) in steps(&self.archive.blocks).rev() {
            answer = step.persons_bytes().or(answer);
            let answer =
                answer.take_if(|_| step.is_agents()).filter(|_| decisions[block] == Decision::Remove);
            if answer.is_some_and(|bytes| bytes <= pins::MAX_SHORT_ANSWER_BYTES) {
                let pieces = &step.info.pieces;
                let last =
                    pieces.iter().rposition(|piece| matches!(piece.speaker, Speaker::Agent | Speaker::Call));
                let words = pieces.iter().rposition(|piece| piece.asks);
                let words = words.or(last.filter(|&last| pieces[last].speaker == Speaker::Agent));
                let text = |at: usize| {
                    summarize::reply(&step.parse(self.fold.conversation).pieces[at].text, CLOSING_BYTES)
                };
                closings[block] = words.map(|at| one_line(&text(at), 2 * CLOSING_BYTES).into());
            }
        }
        closings
    }

    /// Returns the first message of the recent steps, which a summary can precede, unless no step comes before.
    fn recent_start(&self, decisions: &[Decision], opener: Option<usize>) -> Option<usize> {
        let mut start =
            decisions.len() - decisions.iter().rev().take_while(|it| **it == Decision::Recent).count();
        let step = |block: usize| self.archive.blocks.get(block).and_then(ArchiveBlock::as_step);
        let is_bound =
            |block| self.is_tied(block) || step(block).is_some_and(|step| step.info.needs_thinking);
        while start > 0
            && is_bound(start)
            && step(start - 1).is_some()
            && decisions[start - 1] != Decision::Remove
        {
            start -= 1;
        }
        let (_, first) = steps(&self.archive.blocks[opener.unwrap_or(start).min(start)..]).next()?;
        (opener.is_some() || first.info.record.number > 0).then_some(first.slots[0].index)
    }

    pub(super) fn summary_room(&self) -> Tokens {
        let room = MAX_SUMMARY.min((self.sizes.target - self.sizes.floor) / 3);
        if self.fold.settings.removes(Stage::Summarize) && room >= MIN_SUMMARY { room } else { Tokens::ZERO }
    }

    /// A model's summary covers everything before the steps that were left untouched.
    fn hold_room_for_summary(&mut self, window: Option<usize>) {
        let Some(end) = window else { return };
        let free = self.fold.bounds.limit.min(self.sizes.ceiling) - self.steps_tokens();
        self.archive.summary =
            Some(self.summary_room().min(free / 2)).filter(|it| *it >= MIN_SUMMARY).unwrap_or_default();
        let stretches = &mut self.archive.stretches;
        if self.fold.settings.removes(Stage::Summarize)
            && stretches.last().is_none_or(|last| last.messages.end < end)
        {
            stretches.push(Stretch::after(stretches.last(), end, self.fold.conversation));
        }
    }
}
