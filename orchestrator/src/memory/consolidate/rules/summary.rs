//! A summary made of the sentences that cover most of what was talked about.

use std::collections::{HashMap, HashSet};

use super::sentences;
use crate::memory::Item;
use crate::memory::consolidate::digest::{self, is_dialogue, speaker, truncate_chars, words};

const LINES_OF_TURNS: usize = 4;
const LINES_OF_SUMMARIES: usize = 8;
const MAX_LINE_CHARS: usize = 400;
/// Fewer turns than this are as short as their summary would be.
const MIN_TURNS: usize = 3;

/// The summary's sources are the messages that it quotes.
pub fn of_turns(turns: &[Item]) -> Option<Item> {
    let dialogue: Vec<&Item> = turns.iter().filter(|turn| is_dialogue(turn)).collect();
    let said = dialogue.iter().flat_map(|turn| sentences(&turn.text).map(move |sentence| (*turn, sentence)));
    let (speakers, said): (Vec<&Item>, Vec<&str>) =
        said.filter(|(_, sentence)| !sentence.ends_with(['?', '？'])).unzip();
    let chosen = choose(&said, LINES_OF_TURNS);
    let lines: Vec<_> = chosen.iter().map(|&at| format!("{}: {}", speaker(speakers[at]), said[at])).collect();
    let mut quoted: Vec<&Item> = chosen.iter().map(|&at| speakers[at]).collect();
    quoted.dedup_by_key(|turn| &turn.id);
    (dialogue.len() >= MIN_TURNS && !lines.is_empty()).then(|| digest::summary(&lines.join("\n"), &quoted))
}

pub fn of_summaries(parts: &[Item]) -> String {
    let lines = parts.iter().flat_map(|part| part.text.lines().take(LINES_OF_SUMMARIES));
    let lines: Vec<&str> = lines.map(|line| truncate_chars(line, MAX_LINE_CHARS)).collect();
    choose(&lines, LINES_OF_SUMMARIES).into_iter().map(|at| lines[at]).collect::<Vec<_>>().join("\n")
}

/// Returns the indexes of the best lines, in order. A word scores more the more lines contain it, and nothing once a
/// chosen line contains it, so each line covers a new subject.
fn choose(lines: &[&str], max_lines: usize) -> Vec<usize> {
    let lines: Vec<HashSet<String>> = lines.iter().map(|line| words(line)).collect();
    let mut counts: HashMap<&str, u32> = HashMap::new();
    for word in lines.iter().flatten() {
        *counts.entry(word).or_default() += 1;
    }
    let mut chosen = Vec::new();
    while chosen.len() < max_lines {
        let worth = |line: &HashSet<String>| -> u32 {
            line.iter().filter_map(|word| counts.get(word.as_str())).map(|count| 1 + count.ilog2()).sum()
        };
        let best = lines.iter().map(worth).zip(0..lines.len()).max().filter(|(worth, _)| *worth > 0);
        let Some((_, at)) = best else { break };
        counts.retain(|word, _| !lines[at].contains(*word));
        chosen.push(at);
    }
    chosen.sort_unstable();
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_covers_each_subject_once() {
        let lines =
            ["Thanks!", "The garden needs tomato stakes.", "Tomato garden stakes!", "The bank loan closed."];
        assert_eq!(choose(&lines, 2), [1, 3]);
    }
}
