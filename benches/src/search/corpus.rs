//! Seeded text whose word frequencies follow Zipf's law: the nth word is 1/n as frequent as the first.

use fastrand::Rng;
use serde_json::{Value, json};

const VOCABULARY: f64 = 50_000.0;
const COMMON_WORDS: &str = "the i and to a you it that of is my in for so we with have this was on";
const SPEAKERS: [&str; 2] = ["Ann", "Bob"];

pub struct Corpus {
    common_words: Vec<&'static str>,
}

impl Corpus {
    pub fn new() -> Self {
        Self { common_words: COMMON_WORDS.split(' ').collect() }
    }

    /// Messages are dated a thousand to a day.
    pub fn message(&self, number: usize) -> Value {
        let day = number / 1000;
        let at = format!("{}-{:02}-{:02}T12:00:00Z", 2020 + day / 336, day / 28 % 12 + 1, day % 28 + 1);
        let content = self.words(number).join(" ");
        json!({"id": number.to_string(), "role": "user", "name": SPEAKERS[number % 2], "content": content, "at": at})
    }

    /// Builds a question from a message's speaker and four of its words.
    pub fn question(&self, number: usize) -> String {
        let words = self.words(number).into_iter().filter(|word| !self.common_words.contains(&word.as_str()));
        format!(
            "What did {} say about {}?",
            SPEAKERS[number % 2],
            words.take(4).collect::<Vec<_>>().join(" ")
        )
    }

    fn words(&self, number: usize) -> Vec<String> {
        let mut random = Rng::with_seed(number as u64);
        (0..random.usize(10..40)).map(|_| self.word(VOCABULARY.powf(random.f64()) as usize - 1)).collect()
    }

    fn word(&self, rank: usize) -> String {
        if let Some(word) = self.common_words.get(rank) {
            return (*word).to_owned();
        }
        let mut random = Rng::with_seed(rank as u64);
        (0..random.usize(5..9)).map(|_| random.lowercase()).collect()
    }
}
