//! Finds what must stay: the person's words with the questions that they answer, and what is in force.

use foldhash::HashSet;
use orkas_shared::tokens::Tokens;

use super::steps;
use crate::context::history::ArchiveBlock;
use crate::context::shorten::Form;
use crate::context::speaker::{Pin, Speaker};
use crate::context::step::{PieceInfo, Step};

/// A message of the person's that is no longer than this may make no sense without the reply before it.
pub const MAX_SHORT_ANSWER_BYTES: usize = 400;
/// The replies before this many of the person's latest messages keep more of their text.
const LATEST_ANSWERS: usize = 2;
/// The bytes that a reply keeps when its answer is neither short nor recent, is one of these, or is both.
const REPLY_BYTES: [usize; 3] = [300, 600, 1800];
const QUESTION_BYTES: usize = 240;
const MIN_REPLY_BYTES: usize = 60;

/// Marks each pin that a later one has replaced.
pub fn release_replaced(blocks: &mut [ArchiveBlock]) {
    let mut later = HashSet::default();
    for block in blocks.iter_mut().rev() {
        let ArchiveBlock::Step(step) = block else { continue };
        let key = |pin: &Pin| match *pin {
            Pin::Always => None,
            Pin::UntilReplaced(key) | Pin::Releases(key) => Some(key),
        };
        let keys: Vec<_> = step.pins().filter_map(key).collect();
        step.released.extend(keys.iter().filter(|key| later.contains(*key)));
        later.extend(keys);
    }
}

/// For each block, how many bytes of its reply stay because the person answered it. Once newer replies have
/// taken the `spare` tokens, an older one keeps little more than its question.
/// With `None`, the request would be refused, so a reply that asks nothing keeps nothing.
pub fn questions(blocks: &[ArchiveBlock], spare: Option<Tokens>) -> Vec<Option<usize>> {
    let (mut questions, mut answer, mut answers) = (vec![None; blocks.len()], None, 0);
    let (min_bytes, mut spare) = spare.map_or((0, Tokens::ZERO), |spare| (MIN_REPLY_BYTES, spare));
    for (position, block) in blocks.iter().enumerate().rev() {
        let ArchiveBlock::Step(step) = block else {
            answer = None;
            continue;
        };
        answer = step.persons_bytes().or(answer);
        let Some(bytes) = answer.take_if(|_| step.is_agents()) else { continue };
        let pieces = &step.info.pieces;
        // What a step that called something asked is quoted in the trail instead.
        if pieces.iter().any(|piece| piece.action.is_some()) && !step.must_stay() {
            continue;
        }
        let is_short = bytes <= MAX_SHORT_ANSWER_BYTES;
        let min = if is_short && pieces.iter().any(|piece| piece.asks) { QUESTION_BYTES } else { min_bytes };
        let wanted = REPLY_BYTES[usize::from(is_short) + usize::from(answers < LATEST_ANSWERS)];
        let extra = shortened_tokens(step, Some(wanted)) - shortened_tokens(step, Some(min));
        let kept = if extra <= spare || answers == 0 { wanted } else { min };
        spare -= extra;
        (questions[position], answers) = (Some(kept), answers + 1);
    }
    questions
}

/// The form of `piece` in a step that stays only for what is pinned in it, or for its `question`.
pub fn min_form(step: &Step, piece: &PieceInfo, question: Option<usize>) -> Option<Form> {
    match question {
        _ if step.is_pinned(piece) => None,
        Some(bytes) if piece.speaker == Speaker::Agent => Some(Form::Question(bytes)),
        _ => Some(Form::short(piece)),
    }
}

/// An estimate of the fewest tokens that a step can take. It is zero if the step can be removed.
pub fn min_tokens(step: &Step, question: Option<usize>) -> Tokens {
    if step.must_stay() || question.is_some() { shortened_tokens(step, question) } else { Tokens::ZERO }
}

/// An estimate of the tokens that a step takes once all that is not pinned in it is shortened.
pub fn shortened_tokens(step: &Step, question: Option<usize>) -> Tokens {
    let saved = |piece: &PieceInfo| {
        let form = min_form(step, piece, question).filter(|_| piece.is_editable).unwrap_or_default();
        step.piece_tokens(piece)
            - piece.tokens * form.bytes().min(piece.bytes) as u64 / piece.bytes.max(1) as u64
    };
    let has_thinking = step.slots.iter().all(|slot| !slot.strip.thinking);
    let thinking = if has_thinking { step.info.thinking } else { Tokens::ZERO };
    step.tokens() - thinking - step.info.pieces.iter().map(saved).sum()
}

/// Returns the tokens that answered replies may keep beyond their questions: up to a quarter of the budget,
/// and less where the pinned text already fills most of it.
pub fn room_for_replies(blocks: &[ArchiveBlock], frame: Tokens, budget: Tokens) -> Tokens {
    let min = frame + floor(blocks, Tokens::ZERO);
    if min > budget * 3 / 4 { budget / 4 } else { (budget / 4).min(budget * 2 / 3 - min) }
}

/// The tokens of all that must stay.
pub fn floor(blocks: &[ArchiveBlock], for_replies: Tokens) -> Tokens {
    let questions = questions(blocks, Some(for_replies));
    steps(blocks).map(|(block, step)| min_tokens(step, questions[block])).sum()
}
