//! Decides how much a call holds for input that cannot be foreseen, from what its kind has cost before.
//!
//! It learns for each caller and target apart. The largest cost ever seen counts, never an average, and
//! a floor stays under it, so that cheap calls cannot teach the gateway to run many costly ones at once.

use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::protocol::unforeseen::UnforeseenInput;
use orkas_shared::tokens::Tokens;
use quick_cache::sync::Cache;

const MAX_ENTRIES: usize = 50_000;
const ASSUMED_WINDOW: Tokens = Tokens(256_000);
/// A call holds this many times the largest cost seen.
const MARGIN: u64 = 2;
/// What one web search can add.
const MIN_HOLD: Tokens = Tokens(32_000);
const MIN_WINDOW_DIVISOR: u64 = 8;
/// Providers shrink images, so one costs little however large it is.
const MIN_HOLD_PER_IMAGE: Tokens = Tokens(8_000);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// Input that has been seen before, and must fit the budgets like the request's own.
    pub known: Tokens,
    /// Input that is held, but that a call which runs alone need not have room for.
    pub possible: Tokens,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    calls: u32,
    largest: Tokens,
}

pub struct Forecaster(Cache<Fingerprint, Seen>);

impl Default for Forecaster {
    fn default() -> Self {
        Self(Cache::new(MAX_ENTRIES))
    }
}

impl Forecaster {
    /// `scope` identifies the caller and the target. `added` is the input reported beyond the gateway's count.
    pub fn learn(&self, scope: Fingerprint, input: UnforeseenInput, added: Tokens) {
        let of_kind = (kind_key(scope, input), Tokens(added.0.div_ceil(media_count(input))));
        for (key, cost) in media_key(scope, input).map(|key| (key, added)).into_iter().chain([of_kind]) {
            let Seen { calls, largest } = self.0.get(&key).unwrap_or_default();
            self.0.insert(key, Seen { calls: calls.saturating_add(1), largest: largest.max(cost) });
        }
    }

    pub fn forecast(&self, scope: Fingerprint, input: UnforeseenInput, window: Option<Tokens>) -> Forecast {
        let (window, known) = (window.unwrap_or(ASSUMED_WINDOW), Tokens::ZERO);
        match media_key(scope, input).and_then(|key| self.0.get(&key)) {
            // A file never changes under its id.
            Some(Seen { largest, .. }) if !input.has_links => {
                return Forecast { known: largest, possible: known };
            }
            Some(Seen { largest, .. }) => {
                return Forecast { known, possible: (largest * MARGIN).min(window) };
            }
            None => {}
        }
        let Some(Seen { calls, largest }) = self.0.get(&kind_key(scope, input)) else {
            return Forecast { known, possible: window };
        };
        let floor = if input.files == 0 && is_only_media(input) {
            MIN_HOLD_PER_IMAGE * media_count(input)
        } else {
            // One call is little evidence, so the floor comes down in steps.
            let divisor = if calls == 1 { MIN_WINDOW_DIVISOR / 2 } else { MIN_WINDOW_DIVISOR };
            (window / divisor).max(MIN_HOLD)
        };
        // A hosted tool's loop reads the prompt again at each step, and so can cost more than a window.
        let ceiling = if input.tools == 0 { window } else { window.max(largest) };
        Forecast { known, possible: (largest * media_count(input) * MARGIN).max(floor).min(ceiling) }
    }
}

fn is_only_media(input: UnforeseenInput) -> bool {
    input.tools == 0 && !input.has_history
}

/// A kind's cost is kept for each file or image, unless tools or history may account for it.
fn media_count(input: UnforeseenInput) -> u64 {
    if is_only_media(input) { (u64::from(input.images) + u64::from(input.files)).max(1) } else { 1 }
}

fn kind_key(scope: Fingerprint, input: UnforeseenInput) -> Fingerprint {
    let media = if is_only_media(input) {
        (input.images.min(1), input.files.min(1))
    } else {
        (input.images, input.files)
    };
    scope.with(&(media, input.tools, input.has_history))
}

/// Identifies a call's very files and images, if they are all that is unforeseen in it.
fn media_key(scope: Fingerprint, input: UnforeseenInput) -> Option<Fingerprint> {
    is_only_media(input).then(|| scope.with(&("media", input.media)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_holds_the_window_until_its_kind_is_seen_and_never_less_than_the_floor() {
        let none = UnforeseenInput::default();
        let search = UnforeseenInput { tools: 1, ..none };
        let files = |files, media| UnforeseenInput { files, media, ..none };
        let images = |images, media| UnforeseenInput { images, media, has_links: true, ..none };
        for (seen, costs, asked, known, possible) in [
            (search, &[][..], search, 0, 400_000),
            (search, &[0], search, 0, 100_000),
            (search, &[0; 50], search, 0, 50_000),
            (search, &[90_000, 0, 0, 0], search, 0, 180_000),
            (search, &[700_000], search, 0, 700_000),
            (search, &[0, 0], UnforeseenInput { tools: 2, ..none }, 0, 400_000),
            (images(1, 1), &[500, 500], files(1, 2), 0, 400_000),
            (files(1, 1), &[3000], files(1, 1), 3000, 0),
            (files(1, 1), &[3000, 3000], files(1, 2), 0, 50_000),
            (files(1, 1), &[3000, 3000], files(20, 2), 0, 120_000),
            (images(1, 1), &[500], images(1, 1), 0, 1000),
            (images(1, 1), &[500], images(3, 2), 0, 24_000),
        ] {
            let (forecaster, ann, window) =
                (Forecaster::default(), Fingerprint::default(), Some(Tokens(400_000)));
            costs.iter().for_each(|cost| forecaster.learn(ann, seen, Tokens(*cost)));
            let expected = Forecast { known: Tokens(known), possible: Tokens(possible) };
            assert_eq!(forecaster.forecast(ann, asked, window), expected, "{costs:?} {asked:?}");
            assert_eq!(forecaster.forecast(ann.with(&"bob"), asked, window).possible, Tokens(400_000));
        }
    }
}
