//! Extracts an event, with its kind and date, from a sentence that says when something happened or will happen.

use std::sync::LazyLock;

use jiff::civil::{Date, Weekday};
use jiff::{Span, ToSpan};
use regex::{Captures, Regex};

use super::pattern;
use crate::memory::search::MONTHS;

const OTHER: &str = "other";

/// The first pattern that matches decides the kind.
const KINDS: [(&str, &str); 8] = [
    ("move", r"\b(?:mov(?:ed|ing) (?:to|into|from)|relocat)|搬"),
    ("health", r"\b(?:doctor|dentist|hospital|surgery|diagnos|injur|sick\b)|医院|医生|手术"),
    ("meeting", r"\b(?:meeting|meet\b|met\b|interview|appointment|conference|call with)|会议|开会|面试"),
    ("travel", r"\b(?:trip|travel|fl(?:ew|y|ying|ight)\b|vacation|holiday|visit)|出差|旅[行游]"),
    ("purchase", r"\b(?:bought|buy|purchas|ordered|paid|sold)|买|订购"),
    ("work", r"\b(?:job|hired|promot|resign|quit|launch|deploy|releas|shipped|deadline)|入职|辞职|上线"),
    ("celebration", r"\b(?:birthday|wedding|married|anniversary|party|graduat)|生日|婚礼|结婚|毕业"),
    ("decision", r"\b(?:decid|agreed|chose|approved|cancel)|决定"),
];

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const NUMBERS: [&str; 10] = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];

type DateParser = fn(&Captures<'_>, Date) -> Option<Date>;

static KIND: LazyLock<[(&str, Regex); 8]> =
    LazyLock::new(|| KINDS.map(|(kind, regex)| (kind, pattern(regex))));
static FIRST_PERSON: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:I|we|my|our)\b|我"));
static DAYS: LazyLock<Vec<(Regex, DateParser)>> = LazyLock::new(|| {
    let (month, weekday, number) = (MONTHS.join("|"), WEEKDAYS.join("|"), NUMBERS.join("|"));
    let (day, year) = (r"(?<day>[0-9]{1,2})(?:st|nd|rd|th)?", r"(?:,? (?<year>[0-9]{4}))?");
    let table: [(String, DateParser); 8] = [
        (r"\b(?<year>[0-9]{4})-(?<month>[0-9]{2})-(?<day>[0-9]{2})\b".into(), dated),
        (r"(?:(?<year>[0-9]{4})年)?(?<month>[0-9]{1,2})月(?<day>[0-9]{1,2})[日号]".into(), dated),
        (format!(r"\b{day} (?:of )?(?<month>{month}){year}\b"), dated),
        (format!(r"\b(?<month>{month}) {day}{year}\b"), dated),
        (format!(r"\b(?<count>[0-9]{{1,3}}|an?|{number}) (?<unit>day|week|month|year)s? ago\b"), ago),
        (format!(r"\b(?<way>last|next) (?<day>{weekday})\b"), on_weekday),
        (r"\b(?<way>last|next) (?<unit>week|month|year)(?:end)?\b|(?<zh>[上下])个?(?<span>周|星期|月)".into(), adjacent),
        (r"\b(?:the day (?:before|after) )?(?:yesterday|last night|today|tonight|this morning|tomorrow)\b|[前昨今明后]天".into(), near),
    ];
    table.into_iter().map(|(regex, read)| (pattern(&regex), read)).collect()
});

pub fn kinds() -> Vec<&'static str> {
    KINDS.iter().map(|(kind, _)| *kind).chain([OTHER]).collect()
}

/// Returns the kind and date of the event in `sentence`, if any. `said` is the date on which it was said.
pub fn extract_event(sentence: &str, said: Date) -> Option<(&'static str, Date)> {
    let day = DAYS.iter().find_map(|(regex, read)| read(&regex.captures(sentence)?, said))?;
    let kind = KIND.iter().find(|(_, regex)| regex.is_match(sentence)).map(|(kind, _)| *kind);
    Some((kind.or_else(|| FIRST_PERSON.is_match(sentence).then_some(OTHER))?, day))
}

/// A date without a year is taken to be the nearest such date.
fn dated(found: &Captures<'_>, said: Date) -> Option<Date> {
    let (month, day) = (number(&found["month"], &MONTHS)?, found["day"].parse().ok()?);
    let in_year = |year| Date::new(year, month.try_into().ok()?, day).ok();
    match found.name("year") {
        Some(year) => in_year(year.as_str().parse().ok()?),
        None => (said.year() - 1..=said.year() + 1)
            .filter_map(in_year)
            .min_by_key(|day| day.duration_since(said).abs()),
    }
}

fn ago(found: &Captures<'_>, said: Date) -> Option<Date> {
    said.checked_sub(span(number(&found["count"], &NUMBERS).unwrap_or(1), &found["unit"])).ok()
}

fn on_weekday(found: &Captures<'_>, said: Date) -> Option<Date> {
    let weekday = Weekday::from_monday_one_offset(number(&found["day"], &WEEKDAYS)?.try_into().ok()?).ok()?;
    said.nth_weekday(if found["way"].eq_ignore_ascii_case("last") { -1 } else { 1 }, weekday).ok()
}

fn adjacent(found: &Captures<'_>, said: Date) -> Option<Date> {
    let (way, unit) = (found.name("way").or(found.name("zh"))?, found.name("unit").or(found.name("span"))?);
    let count = if matches!(&*way.as_str().to_lowercase(), "last" | "上") { -1 } else { 1 };
    said.checked_add(span(count, unit.as_str())).ok()
}

fn near(found: &Captures<'_>, said: Date) -> Option<Date> {
    let days = match &*found[0].to_lowercase() {
        "the day before yesterday" | "前天" => -2,
        "yesterday" | "last night" | "昨天" => -1,
        "tomorrow" | "明天" => 1,
        "the day after tomorrow" | "后天" => 2,
        _ => 0,
    };
    said.checked_add(days.days()).ok()
}

/// Parses digits, or returns a name's position in `names`, counted from 1.
fn number(word: &str, names: &[&str]) -> Option<i32> {
    word.parse().ok().or_else(|| Some((1..).zip(names).find(|(_, name)| name.eq_ignore_ascii_case(word))?.0))
}

fn span(count: i32, unit: &str) -> Span {
    match &*unit.to_lowercase() {
        "day" => count.days(),
        "month" | "月" => count.months(),
        "year" => count.years(),
        _ => count.weeks(),
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn an_event_has_the_day_that_it_happened_not_the_day_that_it_was_told() {
        let wednesday = date(2026, 1, 7);
        for (sentence, event) in [
            ("I moved to Berlin yesterday.", Some(("move", date(2026, 1, 6)))),
            ("We bought a van two weeks ago", Some(("purchase", date(2025, 12, 24)))),
            ("The wedding was on December 30th", Some(("celebration", date(2025, 12, 30)))),
            ("I see the dentist next Friday", Some(("health", date(2026, 1, 9)))),
            ("I ran a marathon on 3 May 2019", Some(("other", date(2019, 5, 3)))),
            ("下个月要去上海出差", Some(("travel", date(2026, 2, 7)))),
            ("I had a trip on 2026-02-31", None),
            ("Nice weather today", None),
            ("I like to travel", None),
        ] {
            assert_eq!(extract_event(sentence, wednesday), event, "{sentence}");
        }
    }
}
