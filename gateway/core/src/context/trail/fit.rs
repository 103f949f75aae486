//! Chooses each line's level of detail, and the names beside it, so that the trail fits its room.

use std::iter::repeat_n;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use orkas_shared::tokens::Tokens;

use super::names::Weights;
use super::record::{MAX_LEVEL, REASON_LEVEL, StepRecord};
use super::{Line, Note};
use crate::context::history::{Archive, ArchiveBlock};
use crate::context::words::{hash, scan};
use crate::protocol::conversation::Conversation;

const FIRST_HEADING_TOKENS: Tokens = Tokens(80);
/// What a note takes beyond its lines.
const NOTE_BYTES: usize = 48;
/// A first guess, which the real count corrects.
const BYTES_PER_TOKEN: f32 = 3.3;
const MAX_TRIES: usize = 4;
/// How many names a line remembers beyond those that it shows, since what matters changes.
const SPARE_NAMES: usize = 16;
/// A name with less value for each byte is left out, even where there is room.
const MIN_NAME_VALUE: f32 = 3e-4;
/// The share of its usual size to which the trail is brought when it is written anew.
const REWRITE_PERCENT: u64 = 50;
/// Shares of the size that the lines aim at. Lines get fuller up to the first, and keep their findings up to the
/// second. Names get the third, or what the lines leave. So a trail of many steps runs over its aim.
const LINES_PERCENT: usize = 70;
const FINDINGS_PERCENT: usize = 130;
const NAMES_PERCENT: usize = 50;
/// This many of the newest lines say why their step was taken, if there is any room for that.
const NEWEST_LINES: usize = 12;

#[derive(Clone, Copy)]
pub struct TrailLimits {
    /// The size that the lines of this compaction's steps should have.
    pub new: Tokens,
    /// The size at which the whole trail is rewritten in a shorter form.
    pub usual: Tokens,
    /// The size that it may reach before any line is dropped.
    pub max: Tokens,
    /// The room left in this request. A line that is hidden only for lack of it comes back later.
    pub free: Tokens,
}

impl TrailLimits {
    /// The size up to which lines are added. A trail that could not be made short may still grow by a third.
    fn limit(self, archive: &Archive) -> Tokens {
        self.usual.max(archive.trail_base * 4 / 3).min(self.max).min(self.free)
    }

    /// Whether new lines can be added to those that stand.
    pub fn can_append(self, archive: &Archive) -> bool {
        archive.trail_tokens() + self.new / 2 <= self.limit(archive)
    }
}

/// Writes the new notes of `archive`, or else all of them.
pub fn write(archive: &mut Archive, room: TrailLimits, conversation: &Conversation<'_>) {
    let (standing, limit, can_append) =
        (archive.trail_tokens(), room.limit(archive), room.can_append(archive));
    let (blocks, steps) = (&mut archive.blocks, archive.steps);
    let mut weights = Weights::default();
    let mut readable = HashSet::default();
    for block in blocks.iter() {
        block.records().for_each(|record| weights.add(&record.names, steps - record.number));
        if let ArchiveBlock::Step(step) = block
            && step.slots.iter().all(|slot| slot.forms.is_empty())
        {
            readable.extend(step.info.record.names.hashes());
        }
    }
    let writer = TrailWriter { weights, readable, dropped_lines: archive.dropped_lines, conversation };
    let has_hidden_lines =
        |note: &&mut Note| note.written.is_some() && note.lines.iter().any(|it| it.level.is_none());
    if can_append && !notes(blocks).any(|note| has_hidden_lines(&note)) {
        let new = room.new.min(limit - standing);
        if writer.write_notes(blocks, new, limit - standing, false) {
            return;
        }
    }

    join_neighbours(blocks);
    notes(blocks).for_each(|note| note.written = None);
    let (max, aim) = (room.max.min(room.free), room.usual.min(room.free) * REWRITE_PERCENT / 100);
    writer.write_notes(blocks, aim.min(standing + room.new), max, true);
    if room.free >= room.max {
        for note in notes(blocks) {
            let before = note.lines.len();
            Arc::make_mut(&mut note.lines).retain(|line| line.level.is_some());
            archive.dropped_lines += before - note.lines.len();
        }
    }
    archive.trail_base = archive.trail_tokens();
}

fn notes(blocks: &mut [ArchiveBlock]) -> impl Iterator<Item = &mut Note> {
    blocks.iter_mut().filter_map(|block| if let ArchiveBlock::Note(note) = block { Some(note) } else { None })
}

fn join_neighbours(blocks: &mut Vec<ArchiveBlock>) {
    for block in std::mem::take(blocks) {
        match (blocks.last_mut(), block) {
            (Some(ArchiveBlock::Note(note)), ArchiveBlock::Note(next)) => note.merge(next),
            (_, block) => blocks.push(block),
        }
    }
}

struct TrailWriter<'f, 'a> {
    weights: Weights,
    /// The names that the model can read in the steps that stay.
    readable: HashSet<u64>,
    dropped_lines: usize,
    conversation: &'f Conversation<'a>,
}

impl TrailWriter<'_, '_> {
    /// Writes the notes that are not yet written in about `aim` tokens, and at most `max`. Unless lines
    /// `may_drop`, it returns false where they do not all fit.
    fn write_notes(&self, blocks: &mut [ArchiveBlock], aim: Tokens, max: Tokens, may_drop: bool) -> bool {
        let (mut shown, mut paths, mut new) = (self.readable.clone(), HashSet::default(), Vec::new());
        let mut overhead = Tokens::ZERO;
        for (position, note) in notes(blocks).enumerate() {
            if (position == 0) != note.unlisted.is_some() {
                (note.unlisted, note.written) = ((position == 0).then_some(self.dropped_lines), None);
            }
            if note.written.is_some() {
                scan_names(&note.text(), &mut shown);
                paths.extend(
                    note.lines.iter().flat_map(|line| &line.record.actions).filter_map(|it| it.path()),
                );
                continue;
            }
            overhead += if position == 0 { FIRST_HEADING_TOKENS } else { Tokens::ZERO };
            overhead += Tokens(note.closing.as_ref().map_or(0, |closing| closing.len() as u64 / 3));
            for line in Arc::make_mut(&mut note.lines) {
                let is_known =
                    line.record.actions.iter().map(|it| it.path().is_some_and(|path| !paths.insert(path)));
                line.known_paths = is_known.take(64).enumerate().map(|(at, is)| u64::from(is) << at).sum();
            }
            new.push(note);
        }

        let surplus = self.conversation.counting().scaled(Tokens(100)).0 as f32 / 100.0;
        let mut bytes_per_token = BYTES_PER_TOKEN / surplus;
        for _ in 0..MAX_TRIES {
            let bytes = |tokens: Tokens| ((tokens - overhead).0 as f32 * bytes_per_token) as usize;
            let lines_in_note: Vec<_> = new.iter().map(|note| note.lines.len()).collect();
            let mut lines: Vec<_> = new.iter_mut().flat_map(|note| Arc::make_mut(&mut note.lines)).collect();
            let Some(used) = choose_levels(&mut lines, lines_in_note, bytes(aim), bytes(max), may_drop)
            else {
                return false;
            };
            let for_names = (bytes(aim).saturating_sub(used)).max(bytes(aim) * NAMES_PERCENT / 100);
            self.choose_names(&mut lines, shown.clone(), for_names.min(bytes(max).saturating_sub(used)));
            let hidden = lines.iter().filter(|line| line.level.is_none()).count();
            if let Some(count) = new.first_mut().and_then(|note| note.unlisted.as_mut()) {
                *count = self.dropped_lines + hidden;
            }
            new.iter_mut().for_each(|note| note.written = Some(self.conversation.note(&note.text())));
            let tokens: Tokens = new.iter().map(|note| note.tokens()).sum();
            if tokens <= max {
                break;
            }
            bytes_per_token *= 0.9 * max.0 as f32 / tokens.0 as f32;
        }
        for line in new.iter_mut().flat_map(|note| Arc::make_mut(&mut note.lines)) {
            self.forget_unlikely_names(line);
        }
        true
    }

    /// Chooses names by their value for each byte. Each is shown once, beside the newest step that has it.
    fn choose_names(&self, lines: &mut [&mut Line], mut shown: HashSet<u64>, mut bytes: usize) {
        let mut text = String::new();
        for line in lines.iter_mut() {
            line.names.clear();
            line.write(&mut text);
        }
        scan_names(&text, &mut shown);
        let mut ranked = Vec::new();
        for (at, line) in lines.iter().enumerate().rev().filter(|(_, line)| line.level.is_some()) {
            let names = &line.record.names;
            let values = (0..names.count()).map(|name| (names.value(name, &self.weights, &shown), at, name));
            ranked.extend(values.filter(|(value, ..)| *value >= MIN_NAME_VALUE));
        }
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
        for (value, at, name) in ranked {
            let line = &mut *lines[at];
            let names = &line.record.names;
            let cost = names.entry(name).0.len() + if line.names.is_empty() { 10 } else { 1 };
            if cost <= bytes && names.value(name, &self.weights, &shown) >= value / 3.0 {
                bytes -= cost;
                shown.extend(names.hashes_of(name));
                line.names.push(name);
            } else if bytes < 32 {
                break;
            }
        }
        lines.iter_mut().for_each(|line| line.names.sort_unstable());
    }

    /// Bounds the memory that a line holds, and the work of each later compaction.
    fn forget_unlikely_names(&self, line: &mut Line) {
        let (names, none) = (&line.record.names, HashSet::default());
        if names.count() <= line.names.len() + SPARE_NAMES {
            return;
        }
        let others = (0..names.count()).filter(|name| line.names.binary_search(name).is_err());
        let mut others: Vec<_> = others.map(|name| (names.value(name, &self.weights, &none), name)).collect();
        others.select_nth_unstable_by(SPARE_NAMES, |one, other| {
            other.0.total_cmp(&one.0).then(one.1.cmp(&other.1))
        });
        let mut kept: Vec<_> =
            others[..SPARE_NAMES].iter().map(|(_, name)| *name).chain(line.names.iter().copied()).collect();
        kept.sort_unstable();
        line.names.iter_mut().for_each(|name| *name = kept.partition_point(|other| other < name));
        let (number, summary) = (line.record.number, line.record.summary.clone());
        line.record = Arc::new(StepRecord { number, summary, names: names.only(&kept) });
    }
}

fn scan_names(text: &str, names: &mut HashSet<u64>) {
    scan(text, |name| {
        names.insert(hash(&text[name]));
    });
}

/// Shortens lines, oldest first, until they leave room for names within `aim` bytes. Drops lines only if their
/// shortest forms exceed `max`. Returns the bytes that they take.
fn choose_levels(
    lines: &mut [&mut Line],
    mut lines_in_note: Vec<usize>,
    aim: usize,
    max: usize,
    may_drop: bool,
) -> Option<usize> {
    let mut text = String::new();
    let mut set_level = |line: &mut Line, level| {
        text.clear();
        line.level = Some(level);
        line.record.write(&mut text, level, line.known_paths);
        text.len()
    };
    let mut sizes: Vec<_> = lines.iter_mut().map(|line| set_level(line, 0)).collect();
    let note_of: Vec<_> =
        lines_in_note.iter().enumerate().flat_map(|(note, count)| repeat_n(note, *count)).collect();
    let notes = lines_in_note.iter().filter(|count| **count > 0).count();
    let mut used = sizes.iter().sum::<usize>() + notes * NOTE_BYTES;
    let last_of: HashMap<_, _> =
        lines.iter().enumerate().map(|(at, line)| (line.record.digest, at)).collect();
    let is_repeated: Vec<_> = (0..lines.len()).map(|at| last_of[&lines[at].record.digest] != at).collect();
    if used > max {
        if !may_drop {
            return None;
        }
        // Repeats of a later step go first, then the oldest steps that neither failed nor changed anything.
        let mut order: Vec<_> = (0..lines.len()).collect();
        order.sort_by_key(|&at| (!is_repeated[at], lines[at].record.is_notable()));
        for at in order {
            if used > max * 9 / 10 {
                lines[at].level = None;
                lines_in_note[note_of[at]] -= 1;
                used -= sizes[at] + if lines_in_note[note_of[at]] == 0 { NOTE_BYTES } else { 0 };
            }
        }
        return Some(used);
    }
    // Raises the newest `count` lines to `level`, newest first, while all take at most `bytes`.
    let mut raise = |level: usize, count: usize, bytes: usize| {
        for at in (0..lines.len()).rev().filter(|&at| !is_repeated[at]).take(count) {
            let Some(before) = lines[at].level.filter(|own| *own < level) else { continue };
            let longer = set_level(lines[at], level);
            if used - sizes[at] + longer > bytes {
                lines[at].level = Some(before);
                return false;
            }
            (used, sizes[at]) = (used - sizes[at] + longer, longer);
        }
        true
    };
    let for_lines = aim * LINES_PERCENT / 100;
    raise(REASON_LEVEL, NEWEST_LINES, for_lines.max(max * 7 / 8));
    raise(1, usize::MAX, (aim * FINDINGS_PERCENT / 100).min(max * 7 / 8));
    let _ = (REASON_LEVEL..=MAX_LEVEL).all(|level| raise(level, usize::MAX, for_lines));
    Some(used)
}
