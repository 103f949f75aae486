//! What a call is billed. It is a guard: however the call ends, the usage last set is what is settled.

use std::sync::Arc;

use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::failover::{AttemptError, CallError};
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::protocol::meter::Meter;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;

use crate::calibration::Calibration;
use crate::quota::Reservation;
use crate::telemetry::Outcome;

pub struct Bill {
    pub reservation: Reservation,
    /// All that the model will read, by the gateway's count.
    pub counted_input: Tokens,
    /// Set if the provider's count is to correct this caller's later estimates.
    pub calibration: Option<(Arc<Calibration>, Fingerprint)>,
}

impl Bill {
    /// The bill of a call that uses no tokens, or none that the gateway can count.
    pub fn without_input(reservation: Reservation) -> Self {
        Self { reservation, counted_input: Tokens::ZERO, calibration: None }
    }

    /// From here on, a hang-up is billed the input.
    pub fn on_attempt_start(&mut self) {
        self.reservation.usage = Usage::of_input(self.counted_input);
    }

    pub fn on_attempt_error(&mut self, error: &AttemptError) {
        // On a timeout the gateway is the one that hangs up, and the provider may be at work.
        if !matches!(&error.error, CallError::Gateway(error) if error.kind == ErrorKind::UpstreamTimeout) {
            self.reservation.usage = Usage::default();
        }
    }

    pub fn on_metered(&mut self, meter: &Meter, target: &str) {
        self.reservation.usage = meter.usage(self.counted_input);
        self.reservation.set_service_tier(meter.service_tier());
        if let Some((tariff, details)) = self.reservation.tariff.as_mut().zip(meter.details()) {
            tariff.details.clone_from(details);
        }
        if let Some((calibration, caller)) =
            self.calibration.as_ref().filter(|_| !meter.bills_beyond_request())
            && let reported @ Tokens(1..) = meter.usage(Tokens::ZERO).input
        {
            calibration.learn(*caller, target, self.counted_input, reported);
        }
    }

    pub fn settle(self, outcome: &mut Outcome) {
        outcome.usage = Some(self.reservation.usage);
        outcome.cost = self.reservation.cost();
    }
}
