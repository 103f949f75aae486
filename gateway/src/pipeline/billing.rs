//! What a call is billed. It is a guard: however the call ends, the usage last set is what is settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError};
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::protocol::meter::Meter;
use orkas_gateway_core::protocol::unforeseen::UnforeseenInput;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;

use crate::calibration::Calibration;
use crate::ownership::Ending;
use crate::quota::Reservation;
use crate::telemetry::Outcome;

/// Faster than any large model writes, so that it covers thinking that a stream does not show.
const MAX_TOKENS_PER_SECOND: f64 = 500.0;
/// How long a provider may take to notice that its stream was cancelled.
const CANCELLATION_TIME: Duration = Duration::from_secs(1);

pub struct Bill {
    pub reservation: Reservation,
    /// All that the model will read, by the gateway's count.
    pub counted_input: Tokens,
    /// Set if the provider's count is to correct this caller's later estimates.
    pub calibration: Option<(Arc<Calibration>, Fingerprint, UnforeseenInput)>,
    /// Whether all of its unforeseen input would come from hosted calls, each of which a stream announces.
    pub announces_extra_input: bool,
    /// Whether the attempt's stream has begun, and has yet to send its first good chunk.
    pub is_in_preamble: bool,
    attempt_began: Instant,
}

impl Bill {
    pub fn new(reservation: Reservation, counted_input: Tokens) -> Self {
        Self {
            reservation,
            counted_input,
            calibration: None,
            announces_extra_input: false,
            is_in_preamble: false,
            attempt_began: Instant::now(),
        }
    }

    /// The bill of a call that uses no tokens, or none that the gateway can count.
    pub fn without_input(reservation: Reservation) -> Self {
        Self::new(reservation, Tokens::ZERO)
    }

    /// Whether the last attempt was charged, so that the next one needs room of its own.
    pub fn needs_renewal(&self) -> bool {
        self.reservation.usage.total() + self.reservation.unconfirmed.total() > Tokens::ZERO
    }

    /// Settles an attempt with an unknown outcome, and reserves the next. Only a call's last attempt has usage.
    pub async fn renew(&mut self, outcome: &mut Outcome) -> Result<(), GatewayError> {
        self.charge_worst_case(Tokens::ZERO);
        self.limit_to_preamble();
        self.add_unconfirmed_to(outcome);
        self.reservation.renew().await
    }

    /// From here on, a hang-up is charged for all that the provider may do.
    pub fn on_attempt_start(&mut self) {
        (self.attempt_began, self.is_in_preamble) = (Instant::now(), false);
        self.charge_worst_case(self.counted_input);
    }

    pub fn on_attempt_error(&mut self, failed: &AttemptError) {
        match &failed.error {
            _ if !failed.is_outcome_unknown => {
                (self.reservation.usage, self.reservation.unconfirmed) = Default::default()
            }
            // The gateway is the one that hangs up, so the provider has read the input.
            CallError::Gateway(error) if error.kind == ErrorKind::UpstreamTimeout => {}
            _ => self.charge_worst_case(Tokens::ZERO),
        }
    }

    /// `used_input` is the part that counts as usage. The rest is unconfirmed.
    fn charge_worst_case(&mut self, used_input: Tokens) {
        // A call that is not counted holds only a token amount, so that a spent budget stops it.
        let worst =
            if self.counted_input > Tokens::ZERO { self.reservation.worst_case() } else { Usage::default() };
        self.reservation.usage = Usage::of_input(used_input);
        self.reservation.unconfirmed = Usage { input: worst.input - used_input, ..worst };
    }

    /// Follows [`Self::on_metered`] for a stream that was cancelled or died. The model may have been thinking
    /// unseen, or have been ahead of what had arrived.
    pub fn on_stream_interrupted(&mut self, meter: &Meter) {
        let (worst, usage) = (self.reservation.worst_case(), self.reservation.usage);
        let unseen = self.max_written();
        let is_input_reported = meter.usage(Tokens::ZERO).input > Tokens::ZERO;
        let known_input = if is_input_reported { self.reservation.foreseen_input() } else { Tokens::ZERO };
        let input = self.max_input(meter.bills_beyond_request()) - known_input.max(usage.input);
        self.reservation.unconfirmed =
            Usage { output: unseen.min(worst.output - usage.output), ..Usage::of_input(input) };
    }

    /// A stream that ended in its preamble is charged by its time, as one that ended later is.
    fn limit_to_preamble(&mut self) {
        if self.is_in_preamble {
            let (input, output) = (self.max_input(false) - self.reservation.usage.input, self.max_written());
            let unconfirmed = &mut self.reservation.unconfirmed;
            (unconfirmed.input, unconfirmed.output) =
                (unconfirmed.input.min(input), unconfirmed.output.min(output));
        }
    }

    /// The most input that the provider can bill for a stream that was cut short.
    fn max_input(&self, has_hosted_call: bool) -> Tokens {
        if self.announces_extra_input && !has_hosted_call {
            return self.reservation.foreseen_input();
        }
        self.reservation.worst_case().input
    }

    /// A background response is charged for all that it may use, until the provider says what it did.
    pub fn on_background_start(&mut self) {
        self.charge_worst_case(Tokens::ZERO);
    }

    /// One that was cancelled may end with no usage.
    pub fn on_background_end(&mut self, Ending { usage, service_tier, details }: Ending, target: &str) {
        self.reservation.set_service_tier(service_tier);
        if let Some(tariff) = &mut self.reservation.tariff {
            tariff.details = details;
        }
        match usage {
            Some(usage) => {
                (self.reservation.usage, self.reservation.unconfirmed) = (usage, Usage::default());
                self.learn_unforeseen(target, usage.input);
            }
            None => {
                self.reservation.unconfirmed.output =
                    self.reservation.unconfirmed.output.min(self.max_written())
            }
        }
    }

    /// The most that the model can have written in this attempt, if it is cancelled now.
    fn max_written(&self) -> Tokens {
        let time = self.attempt_began.elapsed() + CANCELLATION_TIME;
        Tokens((time.as_secs_f64() * MAX_TOKENS_PER_SECOND) as u64)
    }

    pub fn on_metered(&mut self, meter: &Meter, target: &str) {
        self.reservation.usage = meter.usage(self.counted_input);
        (self.reservation.unconfirmed, self.is_in_preamble) = (Usage::default(), false);
        self.reservation.set_service_tier(meter.service_tier());
        if let Some((tariff, details)) = self.reservation.tariff.as_mut().zip(meter.details()) {
            tariff.details.clone_from(details);
        }
        if let Some((calibration, caller, unforeseen)) = &self.calibration
            && let reported @ Tokens(1..) = meter.usage(Tokens::ZERO).input
        {
            if unforeseen.is_empty() && !meter.bills_beyond_request() {
                calibration.learn(*caller, target, self.counted_input, reported);
            } else if meter.is_complete() {
                self.learn_unforeseen(target, reported);
            }
        }
    }

    fn learn_unforeseen(&self, target: &str, reported: Tokens) {
        if let Some((calibration, caller, unforeseen)) = &self.calibration
            && !unforeseen.is_empty()
            && reported > Tokens::ZERO
        {
            calibration.unforeseen.learn(caller.with(&target), *unforeseen, reported - self.counted_input);
        }
    }

    pub fn settle(mut self, outcome: &mut Outcome) {
        self.limit_to_preamble();
        outcome.usage = Some(self.reservation.usage);
        outcome.cost = self.reservation.cost();
        self.add_unconfirmed_to(outcome);
    }

    fn add_unconfirmed_to(&self, outcome: &mut Outcome) {
        outcome.unconfirmed_tokens += self.reservation.unconfirmed.total();
        outcome.unconfirmed_cost.0 += self.reservation.unconfirmed_cost().unwrap_or_default().0;
    }
}
