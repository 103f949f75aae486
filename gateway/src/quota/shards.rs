//! A map with many locks, so that two keys rarely wait for each other.

use std::hash::BuildHasher;

use parking_lot::Mutex;

const SHARDS: usize = 64;

pub struct Shards<T> {
    hasher: foldhash::fast::RandomState,
    shards: [Mutex<foldhash::HashMap<String, T>>; SHARDS],
}

impl<T> Default for Shards<T> {
    fn default() -> Self {
        Self { hasher: Default::default(), shards: std::array::from_fn(|_| Mutex::default()) }
    }
}

impl<T: Default> Shards<T> {
    pub fn with<R>(&self, name: &str, work: impl FnOnce(&mut T) -> R) -> R {
        let mut shard = self.shards[self.hasher.hash_one(name) as usize % SHARDS].lock();
        match shard.get_mut(name) {
            Some(record) => work(record),
            None => work(shard.entry(name.to_owned()).or_default()),
        }
    }

    pub fn for_each(&self, mut work: impl FnMut(&str, &mut T)) {
        for shard in &self.shards {
            shard.lock().iter_mut().for_each(|(name, record)| work(name, record));
        }
    }
}
