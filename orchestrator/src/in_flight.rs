//! Tells a call that may be having its effect from one that only waits, which a stop can put off.
//! It also holds the room that the call's result takes in memory, so an engine keeps it until that is stored.

use std::sync::OnceLock;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// For the results of all runs that are being parsed or stored.
const ROOM_BYTES: usize = 32 << 20;
/// A result up to this size never waits.
const SMALL_BYTES: usize = 256 << 10;

static ROOM: Semaphore = Semaphore::const_new(ROOM_BYTES);

#[derive(Default)]
pub struct InFlight {
    is_in_flight: watch::Sender<bool>,
    room: OnceLock<SemaphorePermit<'static>>,
}

impl InFlight {
    pub fn set(&self, is_in_flight: bool) {
        self.is_in_flight.send_replace(is_in_flight);
    }

    /// Returns once the call is not in flight.
    pub async fn cleared(&self) {
        self.is_in_flight.subscribe().wait_for(|is_in_flight| !is_in_flight).await.ok();
    }

    /// Waits for room for a result, or for all the room if it is larger. A call asks once, when its whole reply
    /// has come, so whoever has room waits for nothing but storage.
    pub async fn reserve_memory(&self, bytes: usize) {
        if bytes > SMALL_BYTES
            && let Ok(room) = ROOM.acquire_many(bytes.min(ROOM_BYTES) as u32).await
        {
            self.room.set(room).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_large_result_waits_until_an_earlier_one_is_stored_and_a_small_one_does_not() {
        let [huge, large, small] = <[InFlight; 3]>::default();
        huge.reserve_memory(usize::MAX).await;
        assert!(small.reserve_memory(SMALL_BYTES).now_or_never().is_some());
        assert!(large.reserve_memory(SMALL_BYTES + 1).now_or_never().is_none());
        drop(huge);
        large.reserve_memory(SMALL_BYTES + 1).await;
        assert!(large.room.get().is_some());
    }
}
