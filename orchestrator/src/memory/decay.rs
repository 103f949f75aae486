//! An item that is neither said again nor used sinks in rank. It is never dropped for its age.

use jiff::Timestamp;

use super::Item;

/// The factor never falls below this, so a much better match still wins however old it is.
const MIN_FRESHNESS: f32 = 0.75;
const HALF_LIFE_DAYS: f32 = 90.0;

/// Returns a factor for the item's score, from 1 down to [`MIN_FRESHNESS`]. Each doubling of its uses adds a half-life.
pub fn freshness(item: &Item, now: Timestamp) -> f32 {
    let last = item.used_at.map_or(item.at, |used| used.max(item.at));
    let idle_days = now.duration_since(last).as_secs_f32().max(0.0) / 86_400.0;
    let half_life = HALF_LIFE_DAYS * (1.0 + (1.0 + item.uses as f32).log2());
    MIN_FRESHNESS + (1.0 - MIN_FRESHNESS) * (-idle_days / half_life).exp2()
}
