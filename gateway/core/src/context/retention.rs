//! Chooses which old calls stay whole: those whose text the agent is likeliest to quote next.
//!
//! An agent that edits a file must repeat its lines exactly. So recent calls count most, and among older ones
//! the reads and edits of files that it is still working on. A read counts only for lines that no later read has.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use orkas_shared::tokens::Tokens;

use super::history::ArchiveBlock;
use super::shorten::Form;
use super::step::{PieceInfo, Step};
use super::trail::{Effect, Status, ToolUse};

/// The age, in steps, at which a value has halved.
const HALF_AGE: f32 = 6.0;
const FILE_HALF_AGE: f32 = 20.0;
/// What a token is worth in each kind of text. Work on a file adds up to 1 to the value of its text.
const FILE_VALUE: f32 = 0.5;
const SEARCH_VALUE: f32 = 0.5;
const OTHER_VALUE: f32 = 0.3;
const REPLY_VALUE: f32 = 0.2;
/// What the agent wrote to a file is worth this much more than what it read there.
const EDIT_FACTOR: f32 = 1.3;

/// A call with its results, or else the words of a step that called nothing.
#[derive(Clone, Copy)]
pub struct KeptAction {
    pub block: usize,
    pub action: Option<usize>,
}

struct RankedAction {
    choice: KeptAction,
    /// What each of its tokens is worth.
    value: f32,
    tokens: Tokens,
}

fn fade(age: usize, half: f32) -> f32 {
    1.0 / (1.0 + age as f32 / half)
}

/// Returns the best actions within `allowance`. `overhead` gives the cost of keeping the rest of a block's step,
/// or `None` if that step cannot be chosen.
pub fn choose(
    blocks: &[ArchiveBlock],
    steps: usize,
    mut allowance: Tokens,
    overhead: impl Fn(usize, &Step) -> Option<Tokens>,
) -> Vec<KeptAction> {
    if allowance == Tokens::ZERO {
        return Vec::new();
    }
    let activity = file_activity(blocks, steps);
    let (mut ranked, mut later_lines, mut overheads) = (Vec::new(), HashSet::default(), HashMap::default());
    for (block, step) in blocks.iter().enumerate().rev() {
        let ArchiveBlock::Step(step) = step else { continue };
        let (record, cost) = (&step.info.record, overhead(block, step));
        overheads.extend(cost.map(|cost| (block, cost)));
        let age = steps - record.number;
        // The step's own words are a choice only where it called nothing.
        let mut pieces: Vec<_> = step.info.pieces.iter().collect();
        pieces.sort_by_key(|piece| Reverse(piece.action));
        let has_calls = pieces.first().is_some_and(|piece| piece.action.is_some());
        for pieces in pieces.chunk_by(|one, next| one.action == next.action) {
            let action = pieces[0].action;
            let (mut tokens, mut lines, mut new_lines) = (Tokens::ZERO, 1, 1);
            let is_whole = |piece: &&PieceInfo| matches!(step.form(piece), Form::Whole | Form::Cut(_));
            let is_whole = pieces.iter().all(is_whole) && action.is_some() == has_calls;
            for piece in pieces {
                tokens += if step.is_pinned(piece) { Tokens::ZERO } else { step.piece_tokens(piece) };
                lines += piece.lines.len();
                new_lines += piece.lines.iter().filter(|line| is_whole && later_lines.insert(**line)).count();
            }
            if cost.is_some() && is_whole && tokens > Tokens::ZERO {
                let value = match action {
                    Some(action) => value(&record.actions[action], age, &activity),
                    None => REPLY_VALUE * fade(age, HALF_AGE),
                };
                let size = (tokens + cost.unwrap_or_default()).0 as f32;
                let useful_share = new_lines as f32 / lines as f32 * tokens.0 as f32 / size;
                // An agent quotes little more from a long text than from a short one.
                let value = value * useful_share / size.sqrt().sqrt().sqrt();
                ranked.push(RankedAction { choice: KeptAction { block, action }, value, tokens });
            }
        }
    }
    ranked.sort_by(|one, other| other.value.total_cmp(&one.value));
    let (mut chosen, mut min) = (Vec::new(), 0.0);
    for RankedAction { choice, tokens, value } in ranked {
        let overhead = overheads.entry(choice.block).or_default();
        if value < min {
            break;
        } else if tokens + *overhead <= allowance {
            allowance -= tokens + std::mem::take(overhead);
            chosen.push(choice);
        } else if min == 0.0 {
            // Keeping small, low-value actions would split the trail, and break the cache when they are removed later.
            min = value * 0.7;
        }
    }
    chosen
}

/// How much the agent has lately read and edited each file.
fn file_activity(blocks: &[ArchiveBlock], steps: usize) -> HashMap<u64, f32> {
    let mut activity = HashMap::default();
    for record in blocks.iter().flat_map(ArchiveBlock::records) {
        for ToolUse { call, .. } in &record.actions {
            let gain = match call.effect {
                Effect::Changes => 1.0,
                Effect::Reads => 0.8,
                Effect::Searches | Effect::Other => 0.1,
            };
            for file in &call.files {
                *activity.entry(*file).or_default() += gain * fade(steps - record.number, HALF_AGE);
            }
        }
    }
    activity
}

fn value(action: &ToolUse, age: usize, activity: &HashMap<u64, f32>) -> f32 {
    let busiest =
        action.call.files.iter().filter_map(|file| activity.get(file)).fold(0.0, |max, it| it.max(max));
    let of_file = (FILE_VALUE + busiest / (busiest + 1.0)) * fade(age, FILE_HALF_AGE);
    match action.call.effect {
        Effect::Reads if action.status() == Status::Done => of_file,
        Effect::Changes if action.status() == Status::Done => EDIT_FACTOR * of_file,
        Effect::Searches => SEARCH_VALUE * fade(age, HALF_AGE),
        _ => OTHER_VALUE * fade(age, HALF_AGE),
    }
}
