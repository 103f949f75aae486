//! Tracks whether a call has been sent, since a shutdown can safely postpone one that has not.
//! It also reserves memory for the call's result, so an engine keeps it until the result is stored.

use std::sync::OnceLock;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// The total size of the results that all runs may be parsing or storing at once.
const MAX_RESERVED_BYTES: usize = 32 << 20;
/// A result up to this size never waits.
const MAX_UNRESERVED_BYTES: usize = 256 << 10;

static RESULT_MEMORY: Semaphore = Semaphore::const_new(MAX_RESERVED_BYTES);

#[derive(Default)]
pub struct InFlight {
    is_in_flight: watch::Sender<bool>,
    reservation: OnceLock<SemaphorePermit<'static>>,
}

impl InFlight {
    pub fn set(&self, is_in_flight: bool) {
        self.is_in_flight.send_replace(is_in_flight);
    }

    /// Returns once the call is not in flight.
    pub async fn cleared(&self) {
        self.is_in_flight.subscribe().wait_for(|is_in_flight| !is_in_flight).await.ok();
    }

    /// Waits until a result of this size fits, or until nothing else is reserved if it is over the limit. A call
    /// reserves once, after its whole reply has arrived, so the holder of a reservation waits only for storage.
    pub async fn reserve_memory(&self, bytes: usize) {
        if bytes > MAX_UNRESERVED_BYTES
            && let Ok(reservation) = RESULT_MEMORY.acquire_many(bytes.min(MAX_RESERVED_BYTES) as u32).await
        {
            self.reservation.set(reservation).ok();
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
        assert!(small.reserve_memory(MAX_UNRESERVED_BYTES).now_or_never().is_some());
        assert!(large.reserve_memory(MAX_UNRESERVED_BYTES + 1).now_or_never().is_none());
        drop(huge);
        large.reserve_memory(MAX_UNRESERVED_BYTES + 1).await;
        assert!(large.reservation.get().is_some());
    }
}
