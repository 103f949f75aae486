//! Decides how large a history may grow, and when it is compacted.
//!
//! Each compaction breaks the provider's cache, so it must cut deep and not be needed again for long.

use orkas_shared::tokens::Tokens;

use super::{Bounds, ContextSettings};

/// The fewest requests between compactions, once what must stay has crowded history out of the budget.
const CROWDED_INTERVAL: usize = 12;
/// While a compaction waits for its interval, a request may grow to this many times its ceiling.
const MAX_OVERRUN: u64 = 3;

/// The sizes that one compaction aims for. Each is a size of the whole request.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The prompt, the tools and all that must stay.
    pub floor: Tokens,
    /// The budget, or a larger size when the floor takes most of the budget.
    pub ceiling: Tokens,
    /// What a compaction brings the request down to.
    pub target: Tokens,
    /// The size above which a result that the model has not seen is cut.
    pub max: Tokens,
    pub interval: usize,
}

impl Sizes {
    /// Where the floor leaves under a quarter of the budget, holding to it would compact on every turn.
    /// History then gets room of its own, which grows with the floor because each compaction rewrites that too.
    pub fn new(floor: Tokens, settings: &ContextSettings, Bounds { budget, limit }: Bounds) -> Self {
        let is_crowded = budget - floor < budget / 4;
        let ceiling = limit.min(if is_crowded { floor + budget.max(floor) } else { budget });
        let target = floor + Tokens(((ceiling - floor).0 as f64 * settings.compact_to) as u64);
        let interval = settings.compact_interval.max(if is_crowded { CROWDED_INTERVAL } else { 1 });
        let max = limit.min(if interval > 1 { ceiling * MAX_OVERRUN } else { floor + budget });
        Self { floor, ceiling, target, max, interval }
    }

    pub fn room(self) -> Tokens {
        self.ceiling - self.floor
    }
}

#[derive(Clone, Copy)]
pub struct Schedule {
    /// Above this size, a compaction is due when the person speaks.
    early: Tokens,
    /// Above this size, it is due.
    due: Tokens,
    /// Above this size, it does not wait for its interval.
    urgent: Tokens,
    /// How many more requests it waits for.
    wait: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Due {
    No,
    /// The cache has often expired while the person was away, and a compaction then costs nothing.
    IfPersonSpeaks,
    Yes,
}

impl Schedule {
    /// Returns the schedule of a history that has not been compacted, and may grow to `ceiling`.
    pub fn until(ceiling: Tokens) -> Self {
        Self { early: ceiling, due: ceiling, urgent: ceiling, wait: 0 }
    }

    /// Returns the schedule after a compaction that left `tokens`, of which `lasting` are not the newest step's.
    pub fn after(sizes: Sizes, tokens: Tokens, lasting: Tokens, limit: Tokens) -> Self {
        // When nothing more can be removed, each retry waits for the history to grow by a share, to keep the work linear.
        let retry = tokens + (sizes.room() / 2).max(tokens / 8);
        let limit = if lasting > limit { retry } else { limit };
        let due = limit.min(if lasting > sizes.ceiling { retry } else { sizes.ceiling });
        let urgent = if sizes.interval > 1 { limit.min(sizes.max.max(due)) } else { due };
        let early = tokens + (due - tokens) * 3 / 4;
        Self { early: early.min(due), due, urgent, wait: sizes.interval }
    }

    pub fn count_request(&mut self) {
        self.wait = self.wait.saturating_sub(1);
    }

    pub fn due(&self, tokens: Tokens) -> Due {
        if tokens > self.urgent || (self.wait == 0 && tokens > self.due) {
            Due::Yes
        } else if self.wait == 0 && tokens > self.early {
            Due::IfPersonSpeaks
        } else {
            Due::No
        }
    }
}
