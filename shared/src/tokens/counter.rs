//! Adds up the tokens of a text's pieces, remembering recent ones. An entry holds its whole piece,
//! so a collision costs time and never changes a count.

use super::layout::{locate, mix};
use super::merge::Merger;
use super::vocabulary::Vocabulary;

const SHORT_ENTRIES: usize = 1 << 15;
const LONG_ENTRIES: usize = 1 << 10;
const MAX_SHORT_PIECE_BYTES: usize = 15;
const MAX_LONG_PIECE_BYTES: usize = 94;

/// A short entry is the piece's bytes, then four bits for its length and four for its count.
const LENGTH_SHIFT: u32 = 120;
const COUNT_SHIFT: u32 = 124;

/// For each length, the bits of a short entry that hold the piece.
const PIECE_BITS: [u128; MAX_SHORT_PIECE_BYTES + 1] = {
    let (mut masks, mut length) = ([0; MAX_SHORT_PIECE_BYTES + 1], 0);
    while length <= MAX_SHORT_PIECE_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[derive(Clone, Copy)]
struct LongEntry {
    bytes: [u8; MAX_LONG_PIECE_BYTES],
    length: u8,
    count: u8,
}

/// A counter takes about 600 KB, and serves one encoding on one thread.
pub struct Counter {
    vocabulary: &'static Vocabulary,
    merger: Merger,
    /// A two-way set-associative cache, with the newer entry first.
    short: Box<[[u128; 2]; SHORT_ENTRIES / 2]>,
    long: Vec<LongEntry>,
}

impl Counter {
    pub fn new(vocabulary: &'static Vocabulary) -> Self {
        Self {
            vocabulary,
            merger: Merger::default(),
            short: vec![[0; 2]; SHORT_ENTRIES / 2].try_into().expect("the lengths agree"),
            long: vec![LongEntry { bytes: [0; MAX_LONG_PIECE_BYTES], length: 0, count: 0 }; LONG_ENTRIES],
        }
    }

    /// Counts the tokens in the first `length` bytes of `text`. The bytes after them let a short piece be read in one
    /// load.
    #[inline(always)]
    pub fn piece(&mut self, text: &[u8], length: usize) -> usize {
        if length > MAX_SHORT_PIECE_BYTES {
            return self.long_piece(&text[..length]);
        }
        let bytes = text.first_chunk().copied().unwrap_or_else(|| padded(text));
        let key = u128::from_le_bytes(bytes) & PIECE_BITS[length] | (length as u128) << LENGTH_SHIFT;
        let set = mix(key as u64 ^ ((key >> 64) as u64).rotate_left(5)) as usize % (SHORT_ENTRIES / 2);
        let holds_key = |entry: u128| entry & ((1 << COUNT_SHIFT) - 1) == key;
        // The entry is chosen by index, because a branch here is often mispredicted.
        let entry = self.short[set][usize::from(holds_key(self.short[set][1]))];
        if holds_key(entry) {
            (entry >> COUNT_SHIFT) as usize
        } else {
            self.learn_short(&text[..length], key, set)
        }
    }

    #[cold]
    fn learn_short(&mut self, piece: &[u8], key: u128, set: usize) -> usize {
        let count = self.merger.count(self.vocabulary, piece);
        self.short[set] = [key | (count as u128) << COUNT_SHIFT, self.short[set][0]];
        count
    }

    #[inline(never)]
    fn long_piece(&mut self, piece: &[u8]) -> usize {
        if piece.len() > MAX_LONG_PIECE_BYTES {
            return self.merger.count(self.vocabulary, piece);
        }
        let entry = &mut self.long[locate(piece, LONG_ENTRIES).0];
        if entry.bytes[..usize::from(entry.length)] != *piece {
            let count = self.merger.count(self.vocabulary, piece);
            *entry = LongEntry { bytes: padded(piece), length: piece.len() as u8, count: count as u8 };
        }
        usize::from(entry.count)
    }
}

fn padded<const N: usize>(piece: &[u8]) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[..piece.len()].copy_from_slice(piece);
    bytes
}
