//! Cuts the newest step and the results that the model has not seen yet, only when they do not fit.

use orkas_shared::tokens::Tokens;

use super::{Compaction, pins, steps};
use crate::context::Stage;
use crate::context::shorten::{Form, max_share};
use crate::context::speaker::Speaker;
use crate::context::step::{PieceInfo, Step};
use crate::protocol::history::Role;

/// The room that the newest step must leave for the trail.
const MIN_TRAIL_TOKENS: Tokens = Tokens(200);
/// A result is never cut below this size. If that does not fit, the request is too large for another reason.
const MIN_RESULT_TOKENS: Tokens = Tokens(100);

impl Compaction<'_, '_> {
    /// Shortens the agent's own text first, since the model wrote it, and cuts results only if they cannot fit.
    pub(super) fn fit_newest(&mut self) {
        let (Some(newest), sizes) = (self.newest(), self.sizes) else { return };
        let allowed = sizes.max - sizes.floor - MIN_TRAIL_TOKENS.min(sizes.room() / 16);
        if self.unpinned_from(newest) > if sizes.interval > 1 { allowed } else { sizes.room() * 3 / 4 } {
            self.shorten_own_text(newest);
        }
        let tokens = self.unpinned_from(newest);
        if tokens > allowed {
            self.cut_results(newest, tokens - allowed.min(sizes.room() * 3 / 4));
        }
    }

    /// The tokens from `block` on that the floor does not count.
    pub(super) fn unpinned_from(&self, block: usize) -> Tokens {
        steps(&self.archive.blocks[block..])
            .map(|(_, step)| step.tokens() - pins::min_tokens(step, None))
            .sum()
    }

    fn shorten_own_text(&mut self, block: usize) {
        let conversation = self.fold.conversation;
        let last = steps(&self.archive.blocks).next_back().and_then(|(_, step)| step.slots.last());
        // The model must continue its own last message, so that message stays whole.
        if last.is_some_and(|slot| self.fold.role(slot.index) == Some(Role::Assistant)) {
            return;
        }
        let (bytes, is_answered) =
            ((self.sizes.room().0 as usize / 4).max(400), self.questions()[block].is_some());
        let form = |step: &Step, piece: &PieceInfo| {
            let slot = &step.slots[piece.slot];
            // The newest message that still holds its thinking must go back as it came.
            let is_signed = conversation.annotations(slot.index).is_signed && !slot.strip.thinking;
            match piece.speaker {
                _ if is_signed || step.is_pinned(piece) => None,
                Speaker::Agent if is_answered => Some(Form::Question(bytes)),
                Speaker::Agent | Speaker::Call => Some(Form::Short(bytes)),
                _ => None,
            }
        };
        self.edit(block, Stage::Condense, |step| step.shorten(conversation, form));
    }

    /// Cuts the longest results from block `first` on to one size, so that they lose `excess` tokens between them.
    fn cut_results(&mut self, first: usize, excess: Tokens) {
        let (conversation, mut sizes) = (self.fold.conversation, Vec::new());
        for (_, step) in steps(&self.archive.blocks[first..]) {
            for (piece, parsed) in step.info.pieces.iter().zip(step.parse(conversation).pieces) {
                if parsed.may_be_cut() && piece.is_editable {
                    let sent = step.form(piece).bytes().min(piece.bytes) as u64;
                    let tokens = conversation.counting().count(&parsed.text).0;
                    sizes.push(tokens * sent / piece.bytes.max(1) as u64);
                }
            }
        }
        let total = sizes.iter().sum::<u64>().saturating_sub(excess.0);
        let cap = Tokens(max_share(sizes, total)).max(MIN_RESULT_TOKENS);
        for block in first..self.archive.blocks.len() {
            self.edit(block, Stage::Condense, |step| {
                if !step.info.is_opening {
                    let parsed = step.parse(conversation);
                    step.slots.iter_mut().for_each(|slot| slot.cap_results(conversation, &parsed, cap));
                }
            });
        }
    }
}
