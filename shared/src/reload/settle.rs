//! Debounces a polled file, so that a change is acted on only once it has been written completely.

use std::time::{Duration, Instant};

pub const SETTLE_TIME: Duration = Duration::from_secs(1);
const QUIET_IF_TRUNCATED: Duration = Duration::from_secs(10);

pub struct Debouncer<T> {
    /// The content that was last acted on, whether or not it was valid.
    taken: T,
    pending: Option<(T, Instant)>,
}

impl<T: Clone + PartialEq> Debouncer<T> {
    pub fn new(taken: T) -> Self {
        Self { taken, pending: None }
    }

    pub fn taken(&self) -> &T {
        &self.taken
    }

    /// Returns whether to act on `seen`, which is when it is new and has been the same for `quiet`.
    pub fn offer(&mut self, seen: &T, quiet: Duration, now: Instant) -> bool {
        if *seen == self.taken {
            self.pending = None;
            return false;
        }
        let since =
            self.pending.take().filter(|(pending, _)| pending == seen).map_or(now, |(_, since)| since);
        let has_settled = now - since >= quiet;
        if has_settled {
            self.take(seen);
        } else {
            self.pending = Some((seen.clone(), since));
        }
        has_settled
    }

    fn take(&mut self, seen: &T) {
        *self = Self::new(seen.clone());
    }
}

/// A file that looks truncated must stay unchanged for longer, because the start of a YAML file is often valid too.
pub fn quiet_for(old: &str, new: &str) -> Duration {
    if old.starts_with(new) || !new.ends_with(['\n', '}']) { QUIET_IF_TRUNCATED } else { SETTLE_TIME }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds at which a change is accepted, if one text is seen each second.
    fn taken_at(old: &'static str, looks: &[&'static str]) -> Vec<u64> {
        let (mut settling, start) = (Debouncer::new(old), Instant::now());
        let mut is_taken = |(second, seen): &(u64, &&'static str)| {
            settling.offer(seen, quiet_for(settling.taken(), seen), start + Duration::from_secs(*second))
        };
        (0..).zip(looks).filter(&mut is_taken).map(|(second, _)| second).collect()
    }

    #[test]
    fn a_change_is_taken_once_and_only_when_it_stays() {
        assert_eq!(taken_at("a\n", &["a\n", "b\n", "c\n", "c\n", "c\n", "c\n"]), [3]);
        assert!(taken_at("a\n", &["b\n", "a\n", "b\n", "a\n", "a\n"]).is_empty());
    }

    #[test]
    fn a_file_that_looks_cut_short_must_stay_for_longer() {
        for start in ["", "a: 1\n", "a: 2\nb: 5"] {
            assert_eq!(taken_at("a: 1\nb: 500\n", &[start; 12]), [10], "{start:?}");
        }
    }
}
