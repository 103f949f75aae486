//! Content hashes that key the in-process caches.
//!
//! The hash is keyed with a secret drawn at start-up, and every cache key starts from the caller's
//! own scope, so one client cannot craft a collision with another's. Never store or send one.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

static SECRET: LazyLock<[u8; DEFAULT_SECRET_LENGTH]> = LazyLock::new(|| {
    let mut secret = [0; DEFAULT_SECRET_LENGTH];
    getrandom::fill(&mut secret).expect("the operating system provides randomness");
    secret
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint([u64; 2]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let hash = XxHash3_128::oneshot_with_secret(&*SECRET, bytes).expect("the secret is long enough");
        Self([hash as u64, (hash >> 64) as u64])
    }

    /// Stands for this content followed by `next`.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        let words = [self.0[0], self.0[1], next.0[0], next.0[1]].map(u64::to_le_bytes);
        Self::of(words.as_flattened())
    }

    /// Stands for this content under the settings in `value`.
    #[must_use]
    pub fn with(self, value: &impl Hash) -> Self {
        let mut fed = Collected(Vec::with_capacity(128));
        (self, value).hash(&mut fed);
        Self::of(&fed.0)
    }
}

struct Collected(Vec<u8>);

impl Hasher for Collected {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        Fingerprint::of(&self.0).0[0]
    }
}
