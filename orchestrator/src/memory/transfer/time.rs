//! Parses a time as people and programs write it. A time with no zone is in UTC.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

/// As seconds this is the year 5138, and as milliseconds 1973.
const MIN_UNIX_MILLIS: f64 = 1e11;
/// A smaller number, such as 2026 or 20260301, is not a Unix time.
const MIN_UNIX_SECONDS: f64 = 1e8;
const DAYS: [&str; 5] = ["%Y/%m/%d", "%d %B %Y", "%B %d, %Y", "%d %b %Y", "%b %d, %Y"];
const HOURS: [&str; 2] = ["%H:%M:%S", "%H:%M"];

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not an unambiguous time; write it as 2026-03-01 or 2026-03-01T10:00:00Z")]
pub struct TimeError {
    text: String,
}

pub fn read_time(text: &str) -> Result<Timestamp, TimeError> {
    let text = text.trim();
    let unix_time = || {
        let count = text.parse::<f64>().ok().filter(|count| *count >= MIN_UNIX_SECONDS)?;
        Timestamp::from_millisecond(if count < MIN_UNIX_MILLIS { count * 1e3 } else { count } as i64).ok()
    };
    let zoneless = || {
        let text = text.trim_end_matches(" UTC");
        let spelled = DAYS.iter().flat_map(|day| {
            let timed = HOURS.map(|hour| DateTime::strptime(format!("{day} {hour}"), text).ok());
            timed.into_iter().chain([Date::strptime(day, text).ok().map(DateTime::from)]).flatten()
        });
        // Without this check, `01/02/03` would be read as a date in the year 1.
        let time = text.parse().into_iter().chain(spelled).find(|time: &DateTime| time.year() >= 1000)?;
        TimeZone::UTC.to_timestamp(time).ok()
    };
    let rfc2822 = || Some(jiff::fmt::rfc2822::parse(text).ok()?.timestamp());
    let time = text.parse().ok().or_else(unix_time).or_else(zoneless).or_else(rfc2822);
    time.ok_or_else(|| TimeError { text: text.chars().take(40).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_plain_spelling_gives_the_same_time() {
        for text in [
            "2026-03-01T01:00:00+01:00",
            "2026-03-01 00:00",
            "2026-03-01 00:00:00 UTC",
            "2026/03/01",
            "1 March 2026",
            "Mar 1, 2026 00:00",
            "Sun, 01 Mar 2026 00:00:00 GMT",
            "1772323200",
            "1772323200000",
        ] {
            assert_eq!(read_time(text).unwrap().to_string(), "2026-03-01T00:00:00Z", "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in ["01/02/2026", "01/02/03", "2026", "1e300", "soon", ""] {
            assert!(read_time(text).is_err(), "{text}");
        }
    }
}
