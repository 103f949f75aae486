//! Finds the dates that a query mentions. Dates are in UTC.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

pub const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// People talk about an event for some days after it, and about a plan shortly before it.
const DAYS_AFTER: i64 = 7;
const DAYS_BEFORE: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    /// The first day and the last.
    Days(Date, Date),
    /// A month, or one of its days, in any year.
    Yearly { month: i8, day: Option<i8> },
}

pub fn day_of(at: Timestamp) -> Date {
    Offset::UTC.to_datetime(at).date()
}

pub fn terms_of(day: Date) -> [String; 3] {
    [day_term(day), month_term(day), yearly_term(day.month())]
}

fn day_term(day: Date) -> String {
    format!("{}d{}", month_term(day), day.day())
}

fn month_term(day: Date) -> String {
    format!("#{}m{}", day.year().unsigned_abs(), day.month())
}

fn yearly_term(month: i8) -> String {
    format!("#m{month}")
}

impl Period {
    /// Returns the first period in `words`, and the range of words that spell it.
    pub fn find(words: &[&str], today: Date) -> Option<(Self, Range<usize>)> {
        (0..words.len()).find_map(|start| {
            let (period, length) = Self::read(&words[start..], today)?;
            Some((period, start..start + length))
        })
    }

    fn read(words: &[&str], today: Date) -> Option<(Self, usize)> {
        Self::relative(words, today).or_else(|| Self::numeric(words)).or_else(|| Self::spelled(words))
    }

    fn relative(words: &[&str], today: Date) -> Option<(Self, usize)> {
        let ago = |days: i64| today.checked_sub(days.days()).ok();
        let weekday = i64::from(today.weekday().to_monday_zero_offset());
        let last_month = today.first_of_month().yesterday().ok()?;
        let (period, length) = match words {
            ["today", ..] => (Self::Days(today, today), 1),
            ["yesterday", ..] => (Self::Days(ago(1)?, ago(1)?), 1),
            ["今", "天", ..] => (Self::Days(today, today), 2),
            ["昨", "天", ..] => (Self::Days(ago(1)?, ago(1)?), 2),
            ["this", "week", ..] => (Self::Days(ago(weekday)?, today), 2),
            ["last", "week", ..] | ["上", "周", ..] => {
                (Self::Days(ago(weekday + 7)?, ago(weekday + 1)?), 2)
            }
            ["this", "month", ..] => (Self::Days(today.first_of_month(), today), 2),
            ["last", "month", ..] => (Self::Days(last_month.first_of_month(), last_month), 2),
            _ => return None,
        };
        // "The last week of May" is not counted from today.
        (words.get(length) != Some(&"of")).then_some((period, length))
    }

    fn numeric(words: &[&str]) -> Option<(Self, usize)> {
        let word = |index: usize| words.get(index).copied().unwrap_or_default();
        let chinese = |start: usize, year: Option<i16>| {
            let month = word(start).parse().ok().filter(|_| word(start + 1) == "月")?;
            let day = day(word(start + 2)).filter(|_| matches!(word(start + 3), "日" | "号"));
            Some((Self::new(year, month, day)?, start + if day.is_some() { 4 } else { 2 }))
        };
        let Some(year) = year(word(0)) else { return chinese(0, None) };
        let iso = || Some((Self::new(Some(year), word(1).parse().ok()?, Some(day(word(2))?))?, 3));
        let first = Date::new(year, 1, 1).ok()?;
        // A year alone may be a room or a model number, so it also stays a search term.
        chinese(2, Some(year)).or_else(iso).or(Some((Self::Days(first, first.last_of_year()), 0)))
    }

    fn spelled(words: &[&str]) -> Option<(Self, usize)> {
        let word = |index: usize| words.get(index).copied().unwrap_or_default();
        let (month, day, length) = match (day(word(0)), word(1)) {
            (Some(day), "of") => (month(word(2))?, Some(day), 3),
            (Some(day), name) => (month(name)?, Some(day), 2),
            (None, name)
                if matches!(word(0), "in" | "during" | "of") && !word(2).starts_with(char::is_numeric) =>
            {
                return Some((Self::new(None, month(name)?, None)?, 2));
            }
            (None, next) => (month(word(0))?, day(next), 1 + usize::from(day(next).is_some())),
        };
        let year = year(word(length));
        // Alone, "may", "march" and "April" are more often something else.
        day.map(i16::from).or(year)?;
        Some((Self::new(year, month, day)?, length + usize::from(year.is_some())))
    }

    fn new(year: Option<i16>, month: i8, day: Option<i8>) -> Option<Self> {
        const A_LEAP_YEAR: i16 = 2000;
        let first = Date::new(year.unwrap_or(A_LEAP_YEAR), month, day.unwrap_or(1)).ok()?;
        Some(match (year, day) {
            (None, _) => Self::Yearly { month, day },
            (_, None) => Self::Days(first, first.last_of_month()),
            _ => Self::Days(first, first),
        })
    }

    /// Returns date terms such that every item from this period has one of them.
    pub fn terms(self) -> Vec<String> {
        match self {
            Self::Yearly { month, .. } => vec![yearly_term(month)],
            Self::Days(first, last) if days(first, last) <= 7 => {
                first.series(1.day()).take_while(|day| days(last, *day) <= DAYS_AFTER).map(day_term).collect()
            }
            Self::Days(first, last) => {
                first.series(1.month()).take_while(|day| *day <= last).map(month_term).collect()
            }
        }
    }

    /// Returns how likely something said on `day` is to be about this period, from 0 to 1.
    pub fn closeness(self, day: Date) -> f32 {
        match self {
            Self::Yearly { month, day: of_month } => {
                Self::new(Some(day.year()), month, of_month).map_or(0.0, |dated| dated.closeness(day))
            }
            Self::Days(first, last) if (first..=last).contains(&day) => 1.0,
            Self::Days(_, last) if (1..=DAYS_AFTER).contains(&days(last, day)) => 0.6,
            Self::Days(first, _) if (1..=DAYS_BEFORE).contains(&days(day, first)) => 0.3,
            Self::Days(..) => 0.0,
        }
    }
}

fn days(from: Date, to: Date) -> i64 {
    to.duration_since(from).as_hours() / 24
}

fn year(word: &str) -> Option<i16> {
    word.parse().ok().filter(|year| (1900..2100).contains(year))
}

fn month(word: &str) -> Option<i8> {
    (1..).zip(MONTHS).find(|(_, name)| word.len() >= 3 && name.starts_with(word)).map(|(number, _)| number)
}

fn day(word: &str) -> Option<i8> {
    let digits = ["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
    digits.parse().ok().filter(|day| (1..=31).contains(day))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::super::query::singles;
    use super::super::words::words;
    use super::*;

    fn period(query: &str) -> Option<Period> {
        Period::find(&singles(&words(query)), date(2026, 3, 4)).map(|(period, _)| period)
    }

    #[test]
    fn every_spelling_of_a_day_is_that_day() {
        let day = date(2026, 3, 3);
        for query in [
            "on 3 March, 2026",
            "Mar 3rd 2026",
            "the 3rd of march 2026",
            "2026-03-03",
            "2026年3月3日",
            "yesterday",
        ] {
            assert_eq!(period(query), Some(Period::Days(day, day)), "{query}");
        }
    }

    #[test]
    fn longer_periods_have_their_bounds() {
        assert_eq!(period("last week"), Some(Period::Days(date(2026, 2, 23), date(2026, 3, 1))));
        assert_eq!(
            period("the last week of May 2024"),
            Some(Period::Days(date(2024, 5, 1), date(2024, 5, 31)))
        );
        assert_eq!(period("in May"), Some(Period::Yearly { month: 5, day: None }));
    }

    #[test]
    fn a_word_that_only_looks_like_a_month_is_none() {
        assert_eq!(period("May I march with April?"), None);
    }
}
