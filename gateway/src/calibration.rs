//! Learns how a provider's count of a request compares with the gateway's estimate.
//!
//! It corrects reservations and estimated answers. Compression never reads it, so that what is sent does
//! not depend on earlier calls. Each caller has its own, and cannot skew another's.

use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_shared::tokens::Tokens;
use quick_cache::sync::Cache;

use crate::forecast::Forecaster;

const MAX_ENTRIES: usize = 10_000;
/// Each call multiplies the weight of earlier calls by this.
const DECAY: f64 = 0.8;
/// The ratio starts as if this many tokens had been estimated exactly, so that a few tiny calls change little.
const PRIOR_TOKENS: f64 = 200.0;
const MIN_RATIO: f64 = 0.5;
const MAX_RATIO: f64 = 3.0;

pub struct Calibration {
    /// For a caller and a target, decaying sums of the tokens estimated and the tokens reported.
    sums: Cache<Fingerprint, (f64, f64)>,
    pub unforeseen: Forecaster,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { sums: Cache::new(MAX_ENTRIES), unforeseen: Forecaster::default() }
    }
}

impl Calibration {
    pub fn learn(&self, caller: Fingerprint, target: &str, estimated: Tokens, reported: Tokens) {
        let key = caller.with(&target);
        let sums = self.sums.get(&key).unwrap_or_default();
        self.sums.insert(key, (sums.0 * DECAY + estimated.0 as f64, sums.1 * DECAY + reported.0 as f64));
    }

    /// Returns what `target` is likely to report for a request that was estimated at `estimate`.
    pub fn correct(&self, caller: Fingerprint, target: &str, estimate: Tokens) -> Tokens {
        let (estimated, reported) = self.sums.get(&caller.with(&target)).unwrap_or_default();
        let ratio = ((reported + PRIOR_TOKENS) / (estimated + PRIOR_TOKENS)).clamp(MIN_RATIO, MAX_RATIO);
        Tokens((estimate.0 as f64 * ratio).round() as u64)
    }
}
