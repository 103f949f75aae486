//! Cuts the newest step and what follows it, which the model has not seen yet. Only a lack of room calls for it.

use orkas_shared::tokens::Tokens;

use super::{Compaction, pins, steps};
use crate::context::Stage;
use crate::context::shorten::{Form, level};
use crate::context::speaker::Speaker;
use crate::context::step::{PieceFacts, Step};
use crate::protocol::history::Role;

/// What the newest step must leave for the trail.
const MIN_TRAIL: Tokens = Tokens(200);
/// No cut leaves less of a result. If that does not fit, the request is too large for another reason.
const MIN_RESULT: Tokens = Tokens(100);

impl Compaction<'_, '_> {
    /// The agent's own text goes first, since the model wrote it. Results go only if they cannot fit.
    pub(super) fn fit_newest(&mut self) {
        let (Some(newest), sizes) = (self.newest(), self.sizes) else { return };
        let allowed = sizes.most - sizes.floor - MIN_TRAIL.min(sizes.room() / 16);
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
            .map(|(_, step)| step.tokens() - pins::least_tokens(step, None))
            .sum()
    }

    fn shorten_own_text(&mut self, block: usize) {
        let conversation = self.fold.conversation;
        let last = steps(&self.archive.blocks).next_back().and_then(|(_, step)| step.slots.last());
        // The model is to go on from a last message of its own.
        if last.is_some_and(|slot| self.fold.role(slot.index) == Some(Role::Assistant)) {
            return;
        }
        let (bytes, is_answered) =
            ((self.sizes.room().0 as usize / 4).max(400), self.questions()[block].is_some());
        let form = |step: &Step, piece: &PieceFacts| {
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
            for (piece, read) in step.facts.pieces.iter().zip(step.read(conversation).pieces) {
                if read.may_be_cut() && piece.is_editable {
                    let sent = step.form(piece).bytes().min(piece.bytes) as u64;
                    sizes
                        .push(conversation.counting().count(&read.text).0 * sent / piece.bytes.max(1) as u64);
                }
            }
        }
        let total = sizes.iter().sum::<u64>().saturating_sub(excess.0);
        let cap = Tokens(level(sizes, total)).max(MIN_RESULT);
        for block in first..self.archive.blocks.len() {
            self.edit(block, Stage::Condense, |step| {
                if !step.facts.is_opening {
                    let reading = step.read(conversation);
                    step.slots.iter_mut().for_each(|slot| slot.cap_results(conversation, &reading, cap));
                }
            });
        }
    }
}
