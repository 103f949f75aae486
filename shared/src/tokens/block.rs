//! Splits 64 bytes of ASCII at once, using bit masks instead of a branch for each byte. It finds the same pieces as
//! `pieces`, which handles whatever this module cannot decide.

use wide::i8x16;

use super::Encoding;

/// Returns a mask in which bit `n` is set if a piece ends `n` bytes into `text`, which must start at a piece. The mask
/// may stop early or be empty, but it skips no end.
#[inline(always)]
pub fn piece_ends(text: &[u8], encoding: Encoding) -> u64 {
    let Some(block) = text.first_chunk().filter(|block| block[..4].is_ascii()).map(Block::new) else {
        return 0;
    };
    let (upper, lower, digit) =
        (block.within(b'A', b'Z'), block.within(b'a', b'z'), block.within(b'0', b'9'));
    let (space, newline) = (block.equal(b' '), block.equal(b'\n') | block.equal(b'\r'));
    let (letter, white) = (upper | lower, space | block.within(b'\t', b'\r'));
    let symbol = !(letter | digit | white);
    let before_letter = block.equal(b'\'') & letter >> 1;
    let (case_changes, may_trail, contractions) = match encoding {
        Encoding::O200k => (upper & lower << 1, newline | block.equal(b'/'), before_letter & letter << 1),
        Encoding::Cl100k => (0, newline, before_letter),
    };

    let trailers = spread(newline & symbol << 1, may_trail);
    let symbols = firsts(symbol & !trailers) & !(space << 1);
    let blank = white & !newline;
    let words = firsts(letter) & !((blank | symbols) << 1) | case_changes;
    let last_blanks = blank & !(white >> 1);
    let indents = spread(last_blanks.reverse_bits(), blank.reverse_bits()).reverse_bits();
    let gaps = firsts(white & !trailers) | firsts(indents) | last_blanks;
    let starts = symbols | words | gaps | threes(digit);

    // An apostrophe cannot be decided without the next byte, nor white space without its whole run.
    let unknown = block.not_ascii() | 1 << 63;
    let undecided = unknown | unknown >> 1 | contractions;
    let settled = !white & ((1 << undecided.trailing_zeros()) - 1);
    starts & !1 & u64::MAX.unbounded_shr(settled.leading_zeros())
}

/// Keeps the first bit of each run.
fn firsts(bits: u64) -> u64 {
    bits & !(bits << 1)
}

/// Extends each of `seeds` to the end of its run in `runs`, by letting a carry ripple through.
fn spread(seeds: u64, runs: u64) -> u64 {
    (runs.wrapping_add(seeds) ^ runs | seeds) & runs
}

/// Keeps every third bit of each run, starting with its first.
fn threes(bits: u64) -> u64 {
    let fourth_or_later = bits & bits << 1 & bits << 2 & bits << 3;
    let (mut found, mut next) = (0, firsts(bits));
    while next != 0 {
        found |= next;
        next = next << 3 & fourth_or_later;
    }
    found
}

struct Block([i8x16; 4]);

impl Block {
    #[inline(always)]
    fn new(bytes: &[u8; 64]) -> Self {
        let lanes = bytes.as_chunks::<16>().0;
        Self(std::array::from_fn(|index| i8x16::from_array(lanes[index].map(u8::cast_signed))))
    }

    #[inline(always)]
    fn equal(&self, byte: u8) -> u64 {
        self.bits(|lane| lane.simd_eq(i8x16::splat(byte.cast_signed())))
    }

    #[inline(always)]
    fn within(&self, first: u8, last: u8) -> u64 {
        let [below, above] = [first - 1, last + 1].map(|byte| i8x16::splat(byte.cast_signed()));
        self.bits(|lane| lane.simd_gt(below) & above.simd_gt(lane))
    }

    #[inline(always)]
    fn not_ascii(&self) -> u64 {
        self.bits(|lane| lane)
    }

    #[inline(always)]
    fn bits(&self, test: impl Fn(i8x16) -> i8x16) -> u64 {
        self.0.iter().rev().fold(0, |bits, &lane| bits << 16 | u64::from(test(lane).to_bitmask()))
    }
}
