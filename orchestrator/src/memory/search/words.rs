//! Turns text into terms. The terms are stored, so a change here needs a migration that rebuilds the index.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::{english, period};
use crate::memory::{Item, Kind};

const MAX_WORD_CHARS: usize = 64;

/// Returns an item's stems, followed by its `@speaker`, `#kind` and `#date` terms.
pub fn terms_of(item: &Item) -> String {
    let mut terms: Vec<String> = words(&item.text).iter().map(|word| stem(word)).collect();
    terms.extend(item.name.iter().flat_map(|name| words(name)).map(|word| speaker_term(&word)));
    if item.kind != Kind::Turn {
        terms.push(kind_term(item.kind));
    }
    terms.extend(period::terms_of(period::day_of(item.at)));
    terms.join(" ")
}

/// Returns the stems of the words that are not stop words.
pub fn content_stems(text: &str) -> Vec<String> {
    words(text).iter().filter(|word| !english::is_stop_word(word)).map(|word| stem(word)).collect()
}

pub fn speaker_term(word: &str) -> String {
    format!("@{word}")
}

pub fn kind_term(kind: Kind) -> String {
    format!("#{}", kind.as_str())
}

pub fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(english::base_form(word)).into_owned()
}

/// Returns lower-case words without accents. A script without spaces gives each character and each bigram.
pub fn words(text: &str) -> Vec<String> {
    let folded = fold(text);
    let mut words = Vec::new();
    let is_letter = |c: char| c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c));
    for run in folded.split(|c| !is_letter(c)) {
        let run: Vec<char> = run.chars().collect();
        for part in run.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            if is_unspaced(part[0]) {
                words.extend(part.windows(1).chain(part.windows(2)).map(String::from_iter));
            } else {
                words.push(part.iter().take(MAX_WORD_CHARS).collect());
            }
        }
    }
    words
}

pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let is_ignored = |c: &char| matches!(c, '\u{300}'..='\u{36f}' | '\u{fe00}'..='\u{fe0f}' | '\u{ad}');
    text.nfkd().filter(|c| !is_ignored(c)).nfc().flat_map(char::to_lowercase).collect()
}

/// Matches Thai, Lao, Burmese, Khmer, kana and Han, and also Hangul, whose words include their particles.
pub fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{30ff}'
        | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{323af}')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stems(text: &str) -> Vec<String> {
        words(text).iter().map(|word| stem(word)).collect()
    }

    #[test]
    fn other_spellings_of_a_word_are_one_term() {
        assert_eq!(stems("Café, CAFE\u{301}S; ｃａｆｅ"), ["cafe"; 3]);
        assert_eq!(stems("bought buying buys"), ["buy"; 3]);
    }

    #[test]
    fn chinese_gives_characters_and_pairs_beside_other_words() {
        assert_eq!(words("用iPhone拍照。"), ["用", "iphone", "拍", "照", "拍照"]);
    }
}
