//! The form of the compiled-in tables. The build script, which writes them, includes this file too.

pub const MAX_TOKEN_BYTES: usize = 128;

/// The kinds of character that the encodings' patterns tell apart.
pub mod class {
    /// May open an `o200k_base` word. Marks and letters with no case are both this and `LOWER`.
    pub const UPPER: u8 = 1;
    pub const LOWER: u8 = 1 << 1;
    pub const LETTER: u8 = 1 << 2;
    pub const NUMBER: u8 = 1 << 3;
    pub const SPACE: u8 = 1 << 4;
    pub const NEWLINE: u8 = 1 << 5;
    /// Not a letter, a number or white space.
    pub const SYMBOL: u8 = 1 << 6;
}

/// A token in an open-addressed table: its tag, its rank, and where its bytes start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(pub u64);

impl Slot {
    pub const EMPTY: Self = Self(0);
    pub const RANK_SHIFT: u32 = 22;
    pub const TAG_SHIFT: u32 = 40;

    pub fn tag(self) -> u64 {
        self.0 >> Self::TAG_SHIFT
    }

    pub fn rank(self) -> u32 {
        ((self.0 % (1 << Self::TAG_SHIFT)) >> Self::RANK_SHIFT) as u32
    }

    pub fn offset(self) -> usize {
        (self.0 % (1 << Self::RANK_SHIFT)) as usize
    }
}

/// Returns the slot at which the search for `token` starts, and its tag, which is 16 bits of hash and its length.
#[inline]
pub fn locate(token: &[u8], slots: usize) -> (usize, u64) {
    let length = token.len() as u64;
    let hash = if let Some(last) = token.last_chunk() {
        let words = token.as_chunks().0.iter().chain([last]);
        words.fold(length, |hash, word| mix(hash ^ u64::from_le_bytes(*word)))
    } else if let (Some(first), Some(last)) = (token.first_chunk(), token.last_chunk()) {
        mix(u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)))
    } else {
        mix(token.iter().fold(length, |word, &byte| word << 8 | u64::from(byte)))
    };
    ((((hash >> 32) * slots as u64) >> 32) as usize, (hash & 0xFFFF) << 8 | length)
}

#[inline]
pub fn mix(word: u64) -> u64 {
    let product = u128::from(word) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}
