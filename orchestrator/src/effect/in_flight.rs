//! Tells a call that may be having its effect from one that only waits, which a stop can put off.

use tokio::sync::watch;

#[derive(Default)]
pub struct InFlight(watch::Sender<bool>);

impl InFlight {
    pub fn set(&self, is_in_flight: bool) {
        self.0.send_replace(is_in_flight);
    }

    /// Returns once the call is not in flight.
    pub async fn cleared(&self) {
        self.0.subscribe().wait_for(|is_in_flight| !is_in_flight).await.ok();
    }
}
