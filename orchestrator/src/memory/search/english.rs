//! What search knows of English beyond the stemmer. Other languages lose nothing by it.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// Stop words, including those that frame a question without being its subject.
const STOP_WORDS: &str = "a about above after again all also am an and any are as at be because been before being
    between both but by can could d did didn do does doesn doing don during each for from had has have having he
    her here hers herself him himself his how i if in into is isn it its itself just ll m me might more most my
    myself of on once only or other our ours out over re s shall she should so some such t than that the their
    theirs them themselves then there these they this those through to too until up us ve very was wasn we were
    what when where which while who whom whose why will with would you your yours
    describe described kind kinds likely many mention mentioned much said say sort tell told type types";

/// Each base form, then the forms that a stemmer cannot trace back to it.
const IRREGULAR: &str = "become became, begin began begun, break broke broken, bring brought, build built,
    buy bought, catch caught, child children, choose chose chosen, come came, draw drew drawn, drink drank drunk,
    drive drove driven, eat ate eaten, fall fell fallen, feel felt, fight fought, find found, fly flew flown,
    foot feet, forget forgot forgotten, get got gotten, give gave given, go goes went gone, grow grew grown,
    hear heard, hold held, keep kept, know knew known, learn learnt, lose lost, make made, man men, meet met,
    pay paid, person people, ride rode ridden, run ran, see saw seen, sell sold, send sent, sing sang sung,
    sleep slept, speak spoke spoken, spend spent, steal stole stolen, swim swam, take took taken, teach taught,
    think thought, throw threw thrown, tooth teeth, wear wore worn, wife wives, win won, woman women,
    write wrote written";

pub fn is_stop_word(word: &str) -> bool {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
    SET.contains(word)
}

pub fn base_form(word: &str) -> &str {
    static BASES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let verbs = IRREGULAR.split(',').filter_map(|forms| forms.trim().split_once(' '));
        verbs.flat_map(|(base, forms)| forms.split(' ').map(move |form| (form, base))).collect()
    });
    BASES.get(word).unwrap_or(&word)
}

/// Whether a stem refers to a time.
#[rustfmt::skip]
pub fn mentions_time(stem: &str) -> bool {
    matches!(stem,
        "yesterday" | "today" | "tonight" | "tomorrow" | "ago" | "last" | "next" | "sinc" | "recent"
        | "week" | "weekend" | "month" | "year"
        | "monday" | "tuesday" | "wednesday" | "thursday" | "friday" | "saturday" | "sunday")
}

pub fn is_first_person(stem: &str) -> bool {
    matches!(stem, "i" | "my" | "me" | "we" | "our")
}

pub fn asks_for_a_time(words: &[&str]) -> bool {
    matches!(
        words,
        ["when", ..] | ["how", "long", ..] | ["what" | "which", "day" | "date" | "month" | "year", ..]
    )
}
