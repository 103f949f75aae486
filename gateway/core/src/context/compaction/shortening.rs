//! The stages that shorten steps where they stand: condensing results, and summarizing reasoning.

use foldhash::{HashMap, HashSet};

use super::{Compaction, pins, steps};
use crate::context::Stage;
use crate::context::shorten::Form;
use crate::context::speaker::Speaker;
use crate::context::step::{PieceInfo, Step};

/// A shorter text is not worth a pointer.
const MIN_REPEAT_BYTES: usize = 400;

impl Compaction<'_, '_> {
    /// Replaces text that is repeated later in the request with a pointer, which loses nothing.
    pub(super) fn point_to_repeats(&mut self) {
        let recent = self.recent;
        self.edit_against_later(|step, piece, is_repeated| {
            let is_exact = !piece.has_header || step.slots[0].index < recent;
            let may_point = !matches!(piece.speaker, Speaker::Call | Speaker::Agent);
            (is_repeated && is_exact && may_point && piece.bytes >= MIN_REPEAT_BYTES).then_some(Form::Pointer)
        });
    }

    /// Restores the text of each pointer whose target was removed, shortened unless it is pinned.
    pub(super) fn restore_dangling_pointers(&mut self) {
        self.edit_against_later(|step, piece, is_repeated| {
            let is_dangling = step.form(piece) == Form::Pointer && !is_repeated;
            is_dangling.then(|| pins::min_form(step, piece, None).unwrap_or_default())
        });
    }

    /// Walks back from the newest piece, and tells `choose` whether each one's text is repeated whole later,
    /// from the same speaker.
    fn edit_against_later(&mut self, choose: impl Fn(&Step, &PieceInfo, bool) -> Option<Form>) {
        let (conversation, mut later) = (self.fold.conversation, HashSet::default());
        let mut edits = Vec::new();
        for (block, step) in steps(&self.archive.blocks).rev() {
            let mut forms = HashMap::default();
            for piece in step.info.pieces.iter().rev().filter(|piece| piece.bytes >= MIN_REPEAT_BYTES) {
                let form = choose(step, piece, later.contains(&(piece.fingerprint, piece.speaker)));
                if form.unwrap_or(step.form(piece)) == Form::Whole {
                    later.insert((piece.fingerprint, piece.speaker));
                }
                forms.extend(form.map(|form| ((piece.slot, piece.part), form)));
            }
            edits.extend((!forms.is_empty()).then_some((block, forms)));
        }
        for (block, forms) in edits {
            let form = |_: &Step, piece: &PieceInfo| forms.get(&(piece.slot, piece.part)).copied();
            self.edit(block, Stage::Condense, |step| step.shorten(conversation, form));
        }
    }

    /// Shortens steps, oldest first, until the request is down to its target. After a removal, which has
    /// chosen what is worth keeping whole, only the window of `keep_turns` is left to shorten.
    pub(super) fn shorten_old_steps(&mut self, stage: Stage, has_removed: bool) {
        let (conversation, questions) = (self.fold.conversation, self.questions());
        let start = if has_removed && self.tokens <= self.sizes.ceiling { self.window_start() } else { 0 };
        let old =
            steps(&self.archive.blocks).filter(|(block, step)| *block >= start && !self.is_recent(step));
        for block in old.map(|(block, _)| block).collect::<Vec<_>>() {
            if self.tokens <= self.sizes.target {
                break;
            }
            let form = |step: &Step, piece: &PieceInfo| {
                let is_affected = (piece.speaker == Speaker::Agent) == (stage == Stage::Summarize);
                let is_open = is_affected && step.form(piece) != Form::Pointer;
                pins::min_form(step, piece, questions[block]).filter(|_| is_open)
            };
            self.edit(block, stage, |step| step.shorten(conversation, form));
        }
    }
}
