use fastrand::Rng;
use tiktoken_rs::{cl100k_base_singleton, o200k_base_singleton};

use super::merge::Merger;
use super::{Encoding, Tokens, block, pieces, vocabulary};

#[track_caller]
fn check(text: &str) {
    for (encoding, reference) in
        [(Encoding::O200k, o200k_base_singleton()), (Encoding::Cl100k, cl100k_base_singleton())]
    {
        let expected = Tokens(reference.count_ordinary(text) as u64);
        assert_eq!(encoding.count(text), expected, "{encoding:?} on {text:?}");
    }
}

/// Joins up to `max_count` of the `|`-separated `fragments` at random.
fn mixture(rng: &mut Rng, fragments: &str, max_count: usize) -> String {
    let fragments: Vec<_> = fragments.split('|').collect();
    (0..rng.usize(1..=max_count)).map(|_| fragments[rng.usize(..fragments.len())]).collect()
}

fn check_mixtures(fragments: &str, max_count: usize, cases: usize) {
    let mut rng = Rng::with_seed(1);
    (0..cases).for_each(|_| check(&mixture(&mut rng, fragments, max_count)));
}

#[test]
fn white_space_counts_as_in_tiktoken() {
    check_mixtures(" | |    |\n|\r|\r\n|\t|\x0b|\x0c|\x1c|\u{85}|\u{a0}|\u{2028}|\u{3000}|a|.|/|1", 12, 2000);
}

#[test]
fn contractions_count_as_in_tiktoken() {
    check_mixtures("'|'|'|’|s|S|ſ|t|T|re|RE|ve|m|ll|lL|l|d|D|I|don|we| |\n|1|中", 10, 2000);
}

#[test]
fn numbers_count_as_in_tiktoken() {
    check_mixtures("0|1|42|999|2024|٣|²|½|Ⅷ|７|.|,| |-|e|x", 12, 1000);
}

#[test]
fn cases_marks_and_scripts_count_as_in_tiktoken() {
    check_mixtures("a|the|A|HTTP|É|é|ǅ|ʰ|中|文|の|\u{301}|ा|क|я|Я|ع|😀|\u{200d}| |!|_|\n|\0|'s", 12, 3000);
}

#[test]
fn ascii_counts_as_in_tiktoken() {
    let fragments = "a|the|Of|X|URL|'|'s|'LL|1|234| | | |   |\t|\n|\n|\r\n|/|//|.|(|\");|_|\0|\x7f|\x0b";
    check_mixtures(fragments, 120, 1000);
    check_mixtures(&format!("{fragments}|é|ſ|中|\u{a0}|\u{301}|٣|—"), 120, 300);
}

#[test]
fn any_characters_count_as_in_tiktoken() {
    let mut rng = Rng::with_seed(2);
    for last in ['\x7f', '\u{7ff}', '\u{ffff}', '\u{1ffff}', char::MAX] {
        (0..300).for_each(|_| check(&(0..rng.usize(..40)).map(|_| rng.char(..=last)).collect::<String>()));
    }
}

#[test]
fn code_and_special_tokens_count_as_in_tiktoken() {
    [include_str!("merge.rs"), include_str!("pieces.rs"), "<|endoftext|>", ""].into_iter().for_each(check);
}

#[test]
fn long_pieces_count_as_in_tiktoken() {
    for fragments in
        ["a|b", "a|c|g|t", "the|ing|e|s|tion", "中|文|的", "=|====|-|--------|*", " |        |\t"]
    {
        check_mixtures(fragments, 800, 8);
    }
    for unit in [" ", "\n", "a", "A", "=", "ab", " \n", "😀"] {
        [15, 16, 94, 95, 128, 129, 256, 257, 1500].into_iter().for_each(|times| check(&unit.repeat(times)));
    }
}

#[test]
fn windows_of_any_size_join_exactly() {
    let (mut rng, mut merger) = (Rng::with_seed(3), Merger::default());
    for fragments in ["a|b", "e|r|s|t|i|n|a", "=|====|-|--------", " |        |\t", "中|文|的"] {
        for _ in 0..300 {
            let piece = mixture(&mut rng, fragments, 60);
            let mut count = |stride| merger.count_in_windows(&vocabulary::O200K, piece.as_bytes(), stride);
            assert_eq!(count(rng.usize(1..9)), count(piece.len()), "{piece:?}");
        }
    }
}

#[test]
fn millions_of_one_character_are_counted() {
    assert_eq!(Encoding::O200k.count(&" ".repeat(128 * 20_000)), Tokens(20_000));
    assert_eq!(Encoding::Cl100k.count(&"a".repeat(8 * 300_000)), Tokens(300_000));
}

#[test]
fn a_block_splits_as_the_patterns_do() {
    let mut rng = Rng::with_seed(4);
    let ascii = "a|s|re|Z|'|'|1|234| | |  |\t|\x0c|\n|\r|/|.|@|[|`|{|:|\0|\x0e|\x08";
    for fragments in [ascii, &format!("{ascii}|ſ|中|\u{a0}|\u{301}|٣"), " | |\n|/|.|a", "1|1|1|1| |a"] {
        for _ in 0..20_000 {
            let text = mixture(&mut rng, fragments, 150);
            for (encoding, piece_end) in [
                (Encoding::O200k, pieces::o200k_end as fn(&str, usize) -> usize),
                (Encoding::Cl100k, pieces::cl100k_end),
            ] {
                let (mut start, mut ends) = (0, block::piece_ends(text.as_bytes(), encoding));
                while ends != 0 {
                    start = piece_end(&text, start);
                    assert_eq!(ends.trailing_zeros() as usize, start, "{encoding:?} on {text:?}");
                    ends &= ends - 1;
                }
            }
        }
    }
}
