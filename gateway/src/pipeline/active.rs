//! One call, from its first byte to its last. Every ending drops it, a hang-up too, so they all take one path.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::failover::{AttemptError, CallError};
use orkas_gateway_core::protocol::error_summary::ErrorSummary;
use orkas_gateway_core::protocol::meter::Meter;
use orkas_gateway_core::protocol::provider_error;
use orkas_gateway_core::provider::Target;

use super::billing::Bill;
use crate::telemetry::{CallKind, CallRecord, Metrics, Trace, log};

/// A provider's error is summarized for the log only if it is no longer than this.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// What a step leaves behind to learn how its call went. It cannot change the reply.
pub trait Observer: Send + Sync {
    /// Takes a whole reply, or the next of a stream's events, as the client gets them.
    fn on_reply_bytes(&mut self, _: &[u8]) {}

    fn on_end(self: Box<Self>, record: &CallRecord);
}

pub struct ActiveCall {
    pub record: CallRecord,
    pub trace: Trace,
    config: Arc<Config>,
    /// `None` until the call has its reservation.
    pub bill: Option<Bill>,
    observers: Vec<Box<dyn Observer>>,
    metrics: Arc<Metrics>,
    /// When the body had arrived. The first attempt takes it, to measure the gateway's own time.
    received: Option<Instant>,
}

impl ActiveCall {
    pub fn begin(
        metrics: &Arc<Metrics>,
        config: &Arc<Config>,
        record: CallRecord,
        trace: Trace,
    ) -> Box<Self> {
        metrics.count_start(&record);
        Box::new(Self {
            record,
            trace,
            config: config.clone(),
            bill: None,
            observers: vec![],
            metrics: metrics.clone(),
            received: None,
        })
    }

    /// A second call that takes over the bill, for work that goes on after the reply.
    pub fn continue_in_background(&mut self) -> Box<Self> {
        let mut next =
            Self::begin(&self.metrics, &self.config, self.record.for_background(), Trace::default());
        next.bill = self.bill.take();
        next
    }

    pub fn add_observer(&mut self, observer: impl Observer + 'static) {
        self.observers.push(Box::new(observer));
    }

    pub fn on_request_body(&mut self, body: &[u8]) {
        self.received = Some(Instant::now());
        self.trace.capture(body);
    }

    /// `headers` are those of the request to the provider, which joins the trace.
    pub fn on_attempt_start(&mut self, label: &str, target: &Target, headers: &mut HeaderMap) {
        if let Some(received) = self.received.take() {
            self.metrics.count_overhead(received.elapsed());
        }
        self.record.delivery.add_attempt(label, target);
        self.trace.start_attempt(&self.record, headers);
        if let Some(bill) = &mut self.bill {
            bill.on_attempt_start();
        }
    }

    /// `request` is the client's body, where that is at hand.
    pub fn on_attempt_end(&mut self, error: Option<&AttemptError>, request: Option<&[u8]>) {
        self.metrics.count_attempt(&self.record, error);
        let Some(error) = error else { return };
        if let CallError::Provider(reply) = &error.error {
            self.on_provider_error(reply.body(), request);
        }
        self.record.delivery.interrupted_attempts += u32::from(error.is_outcome_unknown);
        self.trace.fail_attempt(&error.error);
        log::attempt_failed(&self.record, &error.error);
        if let Some(bill) = &mut self.bill {
            bill.on_attempt_error(error);
        }
    }

    pub fn on_provider_error(&mut self, body: &Bytes, request: Option<&[u8]>) {
        let start = self.hide_keys(body.slice(..body.len().min(MAX_ERROR_BYTES)));
        self.record.delivery.provider_error = Some(Box::new(ErrorSummary::of(&start, request)));
    }

    /// `error` without any provider's key that it quotes.
    pub fn hide_keys(&self, error: Bytes) -> Bytes {
        self.config.key_mask.apply(&error).map_or(error, Bytes::from)
    }

    /// As [`Self::hide_keys`], for a stored object that may hold an error. One with none is not searched.
    pub fn hide_keys_in_object(&self, object: Bytes) -> Bytes {
        if provider_error::may_be_in(&object) { self.hide_keys(object) } else { object }
    }

    pub fn hide_keys_in_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(Ok(masked)) = self.config.key_mask.apply(value.as_bytes()).map(HeaderValue::try_from)
            {
                *value = masked;
            }
        }
    }

    pub fn on_stream_start(&mut self) {
        let waited = self.record.began.elapsed();
        if self.record.kind != CallKind::Shadow {
            self.metrics.count_first_token(&self.record, waited);
        }
        self.trace.set_time_to_first_token(waited);
        self.on_reply_bytes(&[]);
    }

    pub fn on_reply_bytes(&mut self, bytes: &[u8]) {
        for observer in &mut self.observers {
            observer.on_reply_bytes(bytes);
        }
    }

    /// Takes what the meter has seen of a reply that has ended.
    pub fn on_metered(&mut self, meter: &Meter) {
        if let Some(bill) = &mut self.bill {
            bill.on_metered(meter, &self.record.delivery.target);
            self.record.outcome.cost = bill.reservation.cost();
        }
    }
}

impl Drop for ActiveCall {
    fn drop(&mut self) {
        if let Some(bill) = self.bill.take() {
            bill.settle(&mut self.record.outcome);
        }
        let elapsed = self.record.began.elapsed();
        self.metrics.count_end(&self.record, elapsed);
        self.trace.describe(&self.record);
        log::call_ended(&self.record, self.trace.id(), elapsed);
        for observer in self.observers.drain(..) {
            observer.on_end(&self.record);
        }
    }
}
