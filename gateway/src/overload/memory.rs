//! Counts the memory that bodies hold, from their first byte until their last slice is dropped.

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::pool::PoolShare;
use super::{MEMORY, METRICS, scope};

/// A body of up to this size is not counted: the limit on requests in flight covers it.
const SMALL_BODY_BYTES: usize = 16 << 10;

/// One reply at a time may grow while memory is full. Otherwise half-read replies could wait for each other for ever.
static OVERDRAFT: Semaphore = Semaphore::const_new(1);

/// The memory of one body, counted against the current request's tenant until this is dropped.
pub struct BodyMemory {
    lease: PoolShare,
    overdraft: Option<SemaphorePermit<'static>>,
}

impl Default for BodyMemory {
    fn default() -> Self {
        Self { lease: MEMORY.lease(scope::tenant()), overdraft: None }
    }
}

impl BodyMemory {
    /// Counts a rewritten body. It is never refused, since it exists already, but it leaves less room for new ones.
    pub fn count_copy(copy: Bytes) -> Bytes {
        let mut memory = Self::default();
        memory.grow_to(copy.len());
        memory.attach(copy)
    }

    /// Counts a reply's `copy`. While memory is full, `original` may have the overdraft, so the copy keeps it alive.
    pub fn replace(original: Bytes, copy: Bytes) -> Bytes {
        if MEMORY.used() <= MEMORY.limit() {
            return Self::count_copy(copy);
        }
        Bytes::from_owner(Guarded { body: Self::count_copy(copy), _guard: original })
    }

    pub fn has_room_for(&self, length: usize) -> bool {
        length <= SMALL_BODY_BYTES || self.lease.can_grow_to(length)
    }

    pub fn grow_to(&mut self, length: usize) {
        if length > SMALL_BODY_BYTES.max(self.lease.amount()) {
            METRICS.buffered.add((length - self.lease.amount()) as i64);
            self.lease.grow_to(length);
        }
    }

    /// Counts a reply as `length` bytes. Returns false if it must wait for room.
    pub fn try_resize_reply(&mut self, length: usize) -> bool {
        if length < self.lease.amount() {
            self.release();
        }
        if self.overdraft.is_none() && !self.has_room_for(length) {
            let Ok(overdraft) = OVERDRAFT.try_acquire() else { return false };
            self.overdraft = Some(overdraft);
        }
        self.grow_to(length);
        true
    }

    /// Returns `body`, which stays counted for as long as any slice of it lives.
    pub fn attach(self, body: Bytes) -> Bytes {
        if self.lease.amount() == 0 { body } else { Bytes::from_owner(Guarded { body, _guard: self }) }
    }

    fn release(&mut self) {
        if self.lease.amount() > 0 {
            METRICS.buffered.sub(self.lease.amount() as i64);
            self.lease.release();
            self.overdraft = None;
        }
    }
}

impl Drop for BodyMemory {
    fn drop(&mut self) {
        self.release();
    }
}

struct Guarded<G> {
    body: Bytes,
    _guard: G,
}

impl<G> AsRef<[u8]> for Guarded<G> {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
