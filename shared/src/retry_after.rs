//! Reads how long a server asks its client to wait.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

/// Reads `retry-after-ms`, or else `Retry-After` as seconds or as a date.
/// Returns `None` if neither is valid, or if the date has passed.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name, units_per_second: f64| {
        Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? / units_per_second).ok()
    };
    number("retry-after-ms", 1000.0)
        .or_else(|| number("retry-after", 1.0))
        .or_else(|| httpdate::parse_http_date(text("retry-after")?).ok()?.duration_since(now).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_every_spelling() {
        let now = httpdate::parse_http_date("Mon, 05 Jan 2026 10:00:00 GMT").unwrap();
        for (name, value, millis) in [
            ("retry-after", "2", Some(2000)),
            ("retry-after", "0.5", Some(500)),
            ("retry-after-ms", "250", Some(250)),
            ("retry-after", "Mon, 05 Jan 2026 10:00:07 GMT", Some(7000)),
            ("retry-after", "Mon, 05 Jan 2026 09:00:00 GMT", None),
            ("retry-after", "-1", None),
            ("retry-after", "NaN", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), millis.map(Duration::from_millis), "{value}");
        }
    }
}
