//! Learns how a provider's count of a request compares with the gateway's estimate.
//!
//! It corrects reservations and estimated answers. Compression never reads it, so that what is sent does
//! not depend on earlier calls. Each caller has its own, and cannot skew another's.

use orkas_shared::tokens::Tokens;
use quick_cache::sync::Cache;

use orkas_gateway_core::fingerprint::Fingerprint;

const REMEMBERED_PAIRS: usize = 10_000;
/// What a call's figures still weigh after one more call.
const FADE: f64 = 0.8;
/// As if this many tokens had been estimated exactly, so that a few tiny calls change little.
const PRIOR: f64 = 200.0;
const LEAST_RATIO: f64 = 0.5;
const MOST_RATIO: f64 = 3.0;

/// For a caller and a target, fading sums of the tokens estimated and the tokens reported.
pub struct Calibration(Cache<Fingerprint, (f64, f64)>);

impl Default for Calibration {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED_PAIRS))
    }
}

impl Calibration {
    pub fn learn(&self, caller: Fingerprint, target: &str, estimated: Tokens, reported: Tokens) {
        let key = caller.with(&target);
        let sums = self.0.get(&key).unwrap_or_default();
        self.0.insert(key, (sums.0 * FADE + estimated.0 as f64, sums.1 * FADE + reported.0 as f64));
    }

    /// What `target` is likely to report for a request that was estimated at `estimate`.
    pub fn correct(&self, caller: Fingerprint, target: &str, estimate: Tokens) -> Tokens {
        let (estimated, reported) = self.0.get(&caller.with(&target)).unwrap_or_default();
        let ratio = ((reported + PRIOR) / (estimated + PRIOR)).clamp(LEAST_RATIO, MOST_RATIO);
        Tokens((estimate.0 as f64 * ratio).round() as u64)
    }
}
