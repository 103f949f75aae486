//! What a call cost, and what it would have cost compressed.
//!
//! The provider's own figures are the starting point. The gateway's counts only say how compression would have
//! changed them, so a call that it leaves alone costs the same on both sides.

use std::ops::AddAssign;

use orkas_shared::tokens::Tokens;
use serde::Serialize;

use orkas_gateway_core::catalogue::{NanoUsd, Price};
use orkas_gateway_core::usage::Usage;

/// A request's size by the gateway's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestSize {
    pub tokens: Tokens,
    /// How many of them repeat the start of the request before.
    pub repeated: Tokens,
}

impl RequestSize {
    fn fresh(self) -> Tokens {
        self.tokens - self.repeated
    }
}

/// What the provider would have reported for `sent`, given that it reported `usage` for `original`.
/// `frame` is the part of both that is outside the history.
pub fn compressed_usage(usage: Usage, original: RequestSize, sent: RequestSize, frame: Tokens) -> Usage {
    if original == sent {
        return usage;
    }
    let frame = frame.min(usage.input);
    let ratio = (usage.input - frame).0 as f64 / (original.tokens - frame).0.max(1) as f64;
    let scaled = |tokens: Tokens| Tokens((tokens.0 as f64 * ratio).round() as u64);
    let input = frame + scaled(sent.tokens - frame);
    // What the cache missed in the log it misses here too, and so does what compression rewrote.
    let missed = usage.input - usage.cached;
    let fresh = missed + scaled(sent.fresh()) - scaled(original.fresh());
    let fresh = fresh.min(input - usage.cached.min(frame));
    // Input that the client left outside its cache marks stays outside them.
    let unmarked = missed - usage.cache_write;
    let cache_write = if usage.cache_write > Tokens::ZERO { fresh - unmarked } else { Tokens::ZERO };
    let hour_share = usage.cache_write_hour.0 as f64 / usage.cache_write.0.max(1) as f64;
    let cache_write_hour = Tokens((cache_write.0 as f64 * hour_share) as u64);
    Usage { input, output: usage.output, cached: input - fresh, cache_write, cache_write_hour }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Costs {
    pub cache_reads: NanoUsd,
    pub new_input: NanoUsd,
    /// Earlier input that was paid for again after a pause longer than the cache's lifetime.
    pub expired_caches: NanoUsd,
    /// Earlier input that was paid for again for any other reason, such as a compaction.
    pub other_cache_misses: NanoUsd,
    pub output: NanoUsd,
}

impl Costs {
    /// `new` is how much of the input no earlier call had sent.
    pub fn of(usage: Usage, mut price: &Price, new: Tokens, has_expired: bool) -> Self {
        while let Some(tier) = price.long_context.as_ref().filter(|tier| usage.input > tier.above) {
            price = &tier.price;
        }
        let cache_reads = price.cost(Usage { cached: usage.cached, ..Usage::of_input(usage.cached) });
        let output = price.cost(Usage { output: usage.output, ..Usage::default() });
        let fresh = usage.input - usage.cached;
        let fresh_cost =
            price.cost(Usage { input: fresh, cached: Tokens::ZERO, output: Tokens::ZERO, ..usage });
        let again = NanoUsd((fresh_cost.0 as f64 * (fresh - new).0 as f64 / fresh.0.max(1) as f64) as u64);
        let (expired_caches, other_cache_misses) =
            if has_expired { (again, NanoUsd(0)) } else { (NanoUsd(0), again) };
        let new_input = NanoUsd(fresh_cost.0.saturating_sub(again.0));
        Self { cache_reads, new_input, expired_caches, other_cache_misses, output }
    }

    pub fn lines(&self) -> [(&'static str, NanoUsd); 5] {
        [
            ("Cache reads", self.cache_reads),
            ("New input", self.new_input),
            ("Expired caches", self.expired_caches),
            ("Other cache misses", self.other_cache_misses),
            ("Output", self.output),
        ]
    }

    pub fn total(&self) -> NanoUsd {
        NanoUsd(self.lines().iter().map(|(_, amount)| amount.0).fold(0, u64::saturating_add))
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, other: Self) {
        let Self { cache_reads, new_input, expired_caches, other_cache_misses, output } = self;
        let own = [cache_reads, new_input, expired_caches, other_cache_misses, output];
        for (own, (_, added)) in own.into_iter().zip(other.lines()) {
            own.0 = own.0.saturating_add(added.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compression_changes_the_logged_usage_by_what_it_removed_and_rewrote() {
        let size = |tokens, repeated| RequestSize { tokens: Tokens(tokens), repeated: Tokens(repeated) };
        let usage = |input, cached| Usage {
            cached: Tokens(cached),
            cache_write: Tokens(input - cached),
            output: Tokens(7),
            ..Usage::of_input(Tokens(input))
        };
        // The provider counts the history twice as high as the gateway does.
        let (frame, original) = (Tokens(1000), size(11_000, 10_500));
        for (case, logged, sent, expected) in [
            ("unchanged", usage(21_000, 20_000), original, usage(21_000, 20_000)),
            ("after a compaction", usage(21_000, 20_000), size(4000, 3500), usage(7000, 6000)),
            ("a compaction", usage(21_000, 20_000), size(3000, 1000), usage(5000, 1000)),
            ("a capped result", usage(21_000, 20_000), size(10_600, 10_500), usage(20_200, 20_000)),
            ("an expired cache", usage(21_000, 0), size(4000, 3500), usage(7000, 0)),
            ("only the prompt cached", usage(21_000, 800), size(4000, 3500), usage(7000, 800)),
        ] {
            assert_eq!(compressed_usage(logged, original, sent, frame), expected, "{case}");
        }
    }
}
