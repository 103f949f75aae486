//! Keeps the best segments of a text, in their order, and marks each gap.

use super::words::{head, segments};

const MAX_SEGMENT_BYTES: usize = 160;
const RANKS: usize = 8;
const GAP: &str = "[…]";

/// Keeps about `allowance` bytes. `rank` scores a segment below 8, given whether it opens or closes the text.
pub fn excerpt(text: &str, allowance: usize, mut rank: impl FnMut(&str, bool) -> u8) -> String {
    let cost = |length: usize| length + GAP.len() / 2;
    let mut bytes_of_rank = [0; RANKS];
    let end = text.trim_ascii_end().len();
    let ranks: Vec<u8> = segments(text, MAX_SEGMENT_BYTES)
        .enumerate()
        .map(|(position, span)| {
            let rank = rank(&text[span.clone()], position == 0 || span.end >= end);
            bytes_of_rank[usize::from(rank)] += cost(span.len());
            rank
        })
        .collect();

    // Every rank above `lowest` fits. What is left goes to the start and the end of that rank.
    let (mut lowest, mut left) = (RANKS - 1, allowance);
    while lowest > 0 && bytes_of_rank[lowest] <= left {
        left -= bytes_of_rank[lowest];
        lowest -= 1;
    }
    let mut ahead = bytes_of_rank[lowest];
    let (mut kept, mut at, mut in_gap) = (String::with_capacity(allowance.min(text.len()) + 64), 0, false);
    let reserved_for_end = left / 3;
    for (span, rank) in segments(text, MAX_SEGMENT_BYTES).zip(ranks) {
        let mut keep = usize::from(rank) > lowest;
        if usize::from(rank) == lowest {
            let cost = cost(span.len());
            keep = ahead <= left || (cost + reserved_for_end <= left && (!in_gap || lowest > 0));
            left -= if keep { cost } else { 0 };
            ahead -= cost;
        }
        if keep {
            let separator = if text[at..span.start].contains('\n') { '\n' } else { ' ' };
            if !kept.is_empty() && (in_gap || at < span.start) {
                kept.push(separator);
            }
            kept.push_str(&text[span.clone()]);
        } else if !in_gap {
            kept.push_str(if kept.is_empty() { "" } else { " " });
            kept.push_str(GAP);
        }
        (at, in_gap) = (span.end, !keep);
    }
    if kept == GAP { [head(text.trim_ascii_start(), allowance), GAP].concat() } else { kept }
}
