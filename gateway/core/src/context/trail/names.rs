//! The names in a step that a model could not guess: ids, paths and identifiers in code.
//!
//! A name weighs more each time that it is mentioned, most when the agent wrote it, and less with age.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::context::words::{ends, hash, head, scan, without_line_number};

/// Of a longer text, names come from the start and the end.
const MAX_BYTES_READ: usize = 48 * 1024;
const BYTES_PER_NEW_NAME: usize = 96;
const MAX_NAME_BYTES: usize = 160;
const MAX_RECORD_BYTES: usize = 280;

/// What a mention in a tool's output weighs, against one by the agent.
const OUTPUT_WEIGHT: f32 = 0.25;
/// A name weighs half as much among this many others in one text.
const OUTPUT_HALF_WEIGHT_NAMES: f32 = 60.0;
const AGENT_HALF_WEIGHT_NAMES: f32 = 200.0;
/// The factor for a name on the line that defines it, or for a value in a record.
const DEFINITION_WEIGHT: f32 = 2.0;
/// What each further mention in the same text adds.
const REPEAT_WEIGHT: f32 = 0.3;
/// The age, in steps, at which a mention weighs half.
const HALF_WEIGHT_AGE: f32 = 30.0;
/// The weight at which a name is as likely to be needed as not.
const EVEN_ODDS_WEIGHT: f32 = 4.0;

const DEFINITIONS: &[&str] = &[
    "def ",
    "class ",
    "async ",
    "fn ",
    "pub ",
    "struct ",
    "enum ",
    "trait ",
    "func ",
    "function ",
    "export ",
    "interface ",
    "type ",
    "const ",
];
/// Lines of installers and stack traces, whose names an agent does not go back for.
const NOISE: &[&str] = &[
    "Downloading ",
    "Collecting ",
    "Requirement already ",
    "Using cached ",
    "Compiling ",
    "go: downloading ",
    "Successfully installed ",
    "at ",
    "PASSED ",
    "=== RUN ",
];

/// A name alone, or a record of a JSON result, in which ids stay beside the fields that describe them.
#[derive(Clone)]
struct NameEntry {
    text: Range<u32>,
    mentions: Range<u32>,
    is_record: bool,
}

#[derive(Clone, Copy)]
struct Mention {
    name: u64,
    weight: f32,
}

#[derive(Clone, Default)]
pub struct Names {
    text: String,
    entries: Vec<NameEntry>,
    mentions: Vec<Mention>,
}

/// Collects the names of one step.
#[derive(Default)]
pub struct NameCollector {
    names: Names,
    /// Where each name stands in `mentions`.
    seen: HashMap<u64, usize>,
}

/// How likely each name is to be needed, by its hash.
#[derive(Default)]
pub struct Weights(HashMap<u64, f32>);

fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// A memory address, or a run of encoded data.
fn is_noise(name: &str) -> bool {
    name.len() > MAX_NAME_BYTES
        || name.starts_with("0x")
        || (name.len() > 44 && !name.contains(['.', '_', '-', '/']))
}

impl NameCollector {
    /// Reads the agent's own words or arguments. The names of the arguments are in the tool's definition.
    pub fn add_agent_text(&mut self, text: &str) {
        let first = self.reserve(text);
        for text in ends(text, MAX_BYTES_READ) {
            scan(text, |name| {
                if !text[name.end..].starts_with("\":") {
                    self.add_name(&text[name], 1.0, first);
                }
            });
        }
        self.scale_weights(first, 1.0, AGENT_HALF_WEIGHT_NAMES);
    }

    pub fn add_tool_output(&mut self, text: &str, is_records: bool) {
        let first = self.reserve(text);
        for line in ends(text, MAX_BYTES_READ).into_iter().flat_map(str::lines) {
            let code = without_line_number(line).trim_ascii();
            let first_byte = code.bytes().next();
            let starts = |starts: &[&str]| {
                starts.iter().any(|it| it.bytes().next() == first_byte && code.starts_with(it))
            };
            let is_library_frame = code.starts_with("File \"") && code.contains("/lib/");
            if is_records && line.len() <= MAX_RECORD_BYTES {
                self.add_record(line);
            } else if !(starts(NOISE) || is_library_frame) {
                let weight = if starts(DEFINITIONS) { DEFINITION_WEIGHT } else { 1.0 };
                scan(code, |name| self.add_name(&code[name], weight, first));
            }
        }
        self.scale_weights(first, OUTPUT_WEIGHT, OUTPUT_HALF_WEIGHT_NAMES);
    }

    pub fn finish(self) -> Names {
        self.names
    }

    /// Makes room for the names that `text` is likely to have, and returns the position of its first mention.
    fn reserve(&mut self, text: &str) -> usize {
        let expected = text.len().min(MAX_BYTES_READ) / BYTES_PER_NEW_NAME;
        self.seen.reserve(expected);
        self.names.mentions.reserve(expected);
        self.names.entries.reserve(expected);
        self.names.text.reserve(expected * 16);
        self.names.mentions.len()
    }

    /// `first` is the first mention of the text that is being read.
    fn add_name(&mut self, name: &str, weight: f32, first: usize) {
        let (hash, mentions) = (hash(name), &mut self.names.mentions);
        match self.seen.get(&hash) {
            Some(&at) if at >= first => mentions[at].weight = (mentions[at].weight + REPEAT_WEIGHT).min(3.0),
            Some(_) => {}
            None if is_noise(name) => {}
            None => {
                self.seen.insert(hash, mentions.len());
                mentions.push(Mention { name: hash, weight });
                let start = mentions.len() - 1;
                self.names.push(name, start, false);
            }
        }
    }

    fn add_record(&mut self, line: &str) {
        let (start, mentions) = (self.names.mentions.len(), &mut self.names.mentions);
        scan(line, |name| {
            let is_field = line[name.end..].starts_with(['=', ':']);
            mentions.push(Mention {
                name: hash(&line[name]),
                weight: if is_field { 0.1 } else { DEFINITION_WEIGHT },
            });
        });
        if self.names.mentions.len() > start {
            self.names.push(head(line, MAX_RECORD_BYTES), start, true);
        }
    }

    /// Scales the new mentions by `gain`, and by half again for a text with `half_weight_names` names.
    fn scale_weights(&mut self, first: usize, gain: f32, half_weight_names: f32) {
        let mentions = &mut self.names.mentions[first..];
        let share = gain / (1.0 + mentions.len() as f32 / half_weight_names);
        mentions.iter_mut().for_each(|mention| mention.weight *= share);
    }
}

impl Names {
    /// Adds an entry whose mentions run from `first` to the last one.
    fn push(&mut self, text: &str, first: usize, is_record: bool) {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        let (text, mentions) = (start..self.text.len() as u32, first as u32..self.mentions.len() as u32);
        self.entries.push(NameEntry { text, mentions, is_record });
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// An entry's text, and whether it is a record.
    pub fn entry(&self, position: usize) -> (&str, bool) {
        let entry = &self.entries[position];
        (&self.text[span(&entry.text)], entry.is_record)
    }

    pub fn hashes_of(&self, position: usize) -> impl Iterator<Item = u64> {
        self.mentions[span(&self.entries[position].mentions)].iter().map(|mention| mention.name)
    }

    pub fn hashes(&self) -> impl Iterator<Item = u64> {
        self.mentions.iter().map(|mention| mention.name)
    }

    /// Returns the value of showing an entry, for each of its bytes, given the names that are `shown` already.
    pub fn value(&self, position: usize, weights: &Weights, shown: &HashSet<u64>) -> f32 {
        let new = self.hashes_of(position).filter(|name| !shown.contains(name));
        let likelihood: f32 = new.map(|name| weights.likelihood(name)).sum();
        likelihood / (self.entries[position].text.len() + 4) as f32
    }

    /// Returns only the entries at `positions`, which are in order.
    pub fn only(&self, positions: &[usize]) -> Self {
        let mut names = Self::default();
        for entry in positions.iter().map(|&position| &self.entries[position]) {
            let first = names.mentions.len();
            names.mentions.extend(&self.mentions[span(&entry.mentions)]);
            names.push(&self.text[span(&entry.text)], first, entry.is_record);
        }
        names
    }

    pub fn bytes(&self) -> usize {
        self.text.capacity()
            + self.entries.capacity() * size_of::<NameEntry>()
            + self.mentions.capacity() * size_of::<Mention>()
    }
}

impl Weights {
    /// Counts the names of a step that `age` steps have followed.
    pub fn add(&mut self, names: &Names, age: usize) {
        let fade = 1.0 / (1.0 + age as f32 / HALF_WEIGHT_AGE);
        for mention in &names.mentions {
            *self.0.entry(mention.name).or_default() += mention.weight * fade;
        }
    }

    fn likelihood(&self, name: u64) -> f32 {
        self.0.get(&name).map_or(0.0, |weight| weight / (weight + EVEN_ODDS_WEIGHT))
    }
}
