//! Byte-pair merging of one piece, in time linear in its length.

use super::vocabulary::Vocabulary;

/// How many new bytes of a long piece are merged at a time.
const STRIDE: usize = 256;
const NO_PAIR: u64 = u64::MAX;

/// Working space, kept between pieces.
#[derive(Default)]
pub struct Merger {
    /// The length of the token that starts at each byte.
    lengths: Vec<u8>,
    /// The length of the token that ends before each byte.
    lengths_before: Vec<u8>,
    /// A tournament tree of pairs, each packed as its rank and then its start. Index 1 holds the next pair to merge.
    pairs: Vec<u64>,
}

impl Merger {
    pub fn count(&mut self, vocabulary: &Vocabulary, piece: &[u8]) -> usize {
        if vocabulary.rank(piece).is_some() {
            1
        } else if piece.len() <= STRIDE {
            self.merge(vocabulary, piece);
            self.starts().count()
        } else {
            self.count_in_windows(vocabulary, piece, STRIDE)
        }
    }

    /// Merges a long piece in overlapping windows. A list of tokens encodes its text exactly when each two neighbours
    /// encode theirs, so a window is correct if it starts on an earlier token and yields that token again. Otherwise it
    /// is retried from further back.
    pub fn count_in_windows(&mut self, vocabulary: &Vocabulary, piece: &[u8], stride: usize) -> usize {
        let mut starts = Positions::new(piece.len());
        let mut merged: &[u8] = &[];
        for done in (0..piece.len()).step_by(stride) {
            let end = piece.len().min(done + stride);
            let (mut from, mut first_end, mut steps) = (done, done, 2);
            loop {
                for _ in 0..steps {
                    (from, first_end) = (starts.take_before(from), from);
                }
                // A run of one character gives the same window over and over.
                if merged != &piece[from..end] {
                    merged = &piece[from..end];
                    self.merge(vocabulary, merged);
                }
                if from == 0 || from + usize::from(self.lengths[0]) == first_end {
                    break;
                }
                steps *= 2;
            }
            self.starts().for_each(|start| starts.insert(from + start));
        }
        starts.count()
    }

    /// Joins the neighbours that make the token of lowest rank, leftmost first, until none make one.
    fn merge(&mut self, vocabulary: &Vocabulary, bytes: &[u8]) {
        let size = bytes.len();
        let pair = |start: usize, end: usize| {
            vocabulary.rank(&bytes[start..end]).map_or(NO_PAIR, |rank| u64::from(rank) << 32 | start as u64)
        };
        for lengths in [&mut self.lengths, &mut self.lengths_before] {
            lengths.clear();
            lengths.resize(size, 1);
        }
        self.pairs.resize(size, NO_PAIR);
        self.pairs.extend((1..size).map(|second| pair(second - 1, second + 1)).chain([NO_PAIR]));
        for node in (1..size).rev() {
            self.pairs[node] = self.pairs[2 * node].min(self.pairs[2 * node + 1]);
        }
        while self.pairs[1] != NO_PAIR {
            let start = self.pairs[1] as u32 as usize;
            let second = self.end_of(start);
            self.lengths[start] += self.lengths[second];
            let end = self.end_of(start);
            self.enter(second, NO_PAIR);
            if end < size {
                self.lengths_before[end] = self.lengths[start];
                self.enter(start, pair(start, self.end_of(end)));
            } else {
                self.enter(start, NO_PAIR);
            }
            if start > 0 {
                let before = start - usize::from(self.lengths_before[start]);
                self.enter(before, pair(before, end));
            }
        }
    }

    fn enter(&mut self, start: usize, mut best: u64) {
        let mut node = self.lengths.len() + start;
        self.pairs[node] = best;
        while node > 1 {
            best = best.min(self.pairs[node ^ 1]);
            node /= 2;
            self.pairs[node] = best;
        }
    }

    fn end_of(&self, start: usize) -> usize {
        start + usize::from(self.lengths[start])
    }

    /// Returns the offsets at which the tokens of the last merge start.
    fn starts(&self) -> impl Iterator<Item = usize> {
        let next = |&start: &usize| Some(self.end_of(start)).filter(|&end| end < self.lengths.len());
        std::iter::successors(Some(0), next)
    }
}

/// A set of byte offsets, at one bit each.
struct Positions(Vec<u64>);

impl Positions {
    fn new(size: usize) -> Self {
        Self(vec![0; size.div_ceil(64)])
    }

    fn insert(&mut self, at: usize) {
        self.0[at / 64] |= 1 << (at % 64);
    }

    /// Removes and returns the last member before `end`; zero if there is none.
    fn take_before(&mut self, end: usize) -> usize {
        let at = (0..end).rfind(|at| self.0[at / 64] & 1 << (at % 64) != 0).unwrap_or(0);
        self.0[at / 64] &= !(1 << (at % 64));
        at
    }

    fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }
}
