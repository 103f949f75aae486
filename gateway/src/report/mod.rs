//! What happened to one request. It becomes the reply's headers and, when dropped, the metrics, the
//! log line, the spans and the settled bill, so a hang-up at any point is accounted for like any other ending.

mod handles;
mod metrics;
mod savings;
mod trace;

use std::sync::Arc;
use std::time::Instant;

use http::response::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use orkas_shared::headers;
use orkas_shared::tokens::Tokens;

pub use metrics::Metrics;
pub use orkas_shared::telemetry::BoundedLabel;
pub use trace::Trace;

use crate::gateway::Gateway;
use crate::holdout::Member;
use crate::memory::{Exchange, Recall};
use crate::quota::Reservation;
use crate::rollout::{Closing, Trial};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::context::Stage;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError};
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::key::Key;
use orkas_gateway_core::protocol::meter::Meter;
use orkas_gateway_core::provider::Target;
use orkas_gateway_core::route::Route;
use orkas_gateway_core::usage::Usage;

/// What nginx logs for a client that hung up.
const ABANDONED: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

pub struct Report {
    pub api: &'static str,
    pub key: Option<Arc<Key>>,
    pub task: Option<String>,
    pub model: String,
    pub route: Option<Arc<Route>>,
    pub hold: Option<Reservation>,
    /// The caller, if the reported input is to correct its later estimates.
    pub calibrates: Option<Fingerprint>,
    /// The targets that could not express the request, each with its reason.
    pub skipped: String,
    /// The hints that the last attempt's translation left out.
    pub omitted: String,
    /// What the provider adds to the input from its own store.
    pub stored_input: Tokens,
    pub trace: Trace,
    /// Only on a route with a shadow or a canary.
    pub trial: Option<Box<Trial>>,
    pub holdout: Option<Member>,
    /// This and `exchange` are only for a call with `x-orkas-memory`.
    pub recall: Option<Recall>,
    pub exchange: Option<Box<Exchange>>,
    gateway: Arc<Gateway>,
    id: String,
    began: Instant,
    is_in_flight: bool,
    /// When the body was whole, until the first attempt.
    received: Option<Instant>,
    status: StatusCode,
    refusal: Option<GatewayError>,
    /// Before and after compression.
    tokens: Option<(Tokens, Tokens)>,
    stages: String,
    /// The last one tried.
    target: String,
    deployment: String,
    fell_back: bool,
    attempts: u32,
    /// Known once the answer is whole, which for a stream is after its headers.
    cost: Option<NanoUsd>,
}

impl Report {
    /// The `api` of a summarizer's call.
    pub const SUMMARY: &str = "summary";

    pub fn begin(gateway: Arc<Gateway>) -> Self {
        gateway.metrics.in_flight.inc();
        let mut report = Self::aside(gateway);
        report.is_in_flight = true;
        report
    }

    /// For a call that no client waits for. It neither fills the gateway nor delays its stop.
    pub fn aside(gateway: Arc<Gateway>) -> Self {
        Self {
            api: "other",
            key: None,
            task: None,
            model: String::new(),
            route: None,
            hold: None,
            calibrates: None,
            skipped: String::new(),
            omitted: String::new(),
            stored_input: Tokens::ZERO,
            trial: None,
            holdout: None,
            recall: None,
            exchange: None,
            gateway,
            id: format!("{:016x}", fastrand::u64(..)),
            began: Instant::now(),
            is_in_flight: false,
            received: None,
            trace: Trace::default(),
            status: ABANDONED,
            refusal: None,
            tokens: None,
            stages: String::new(),
            target: String::new(),
            deployment: String::new(),
            fell_back: false,
            attempts: 0,
            cost: None,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn received(&mut self, body: &[u8]) {
        self.received = Some(Instant::now());
        self.trace.capture(body);
    }

    pub fn fitted(&mut self, tokens_in: Tokens, tokens_sent: Tokens, stages: &[Stage]) {
        self.tokens = Some((tokens_in, tokens_sent));
        self.stages = stages.iter().map(|stage| stage.name()).collect::<Vec<_>>().join(",");
    }

    /// From here on, a hang-up is billed the input.
    pub fn attempt_began(&mut self, label: &str, target: &Target) {
        if let Some(received) = self.received.take() {
            self.gateway.metrics.overhead.observe(received.elapsed().as_secs_f64());
        }
        self.trace.attempt_began(self.api, label, target);
        label.clone_into(&mut self.target);
        target.provider.deployment().unwrap_or_default().clone_into(&mut self.deployment);
        self.fell_back = target.position > 0;
        self.attempts += 1;
        if let Some(trial) = &mut self.trial {
            trial.attempt(target.role);
        }
        self.set_usage(Usage::of_input(self.counted_input()));
    }

    pub fn skip(&mut self, label: &str, reason: &str) {
        let note = format!("{label}: {reason}");
        // A target's deployments all give the same one.
        if !self.skipped.ends_with(&note) {
            self.skipped.extend([if self.skipped.is_empty() { "" } else { "; " }, &note]);
        }
    }

    pub fn attempt_ended(&mut self, failure: Option<&AttemptError>) {
        self.gateway.metrics.count_attempt(&self.target, failure);
        let Some(failure) = failure else { return };
        self.trace.attempt_failed(failure);
        // On a timeout the gateway is the one that hangs up, on a provider that may be at work.
        if !matches!(&failure.error, CallError::Gateway(refusal) if refusal.kind == ErrorKind::UpstreamTimeout)
        {
            self.set_usage(Usage::default());
        }
        // A provider's own words may quote the prompt, so only its status is logged.
        let (status, cause) = match &failure.error {
            CallError::Provider(reply) => (Some(reply.status().as_u16()), None),
            CallError::Gateway(refusal) => (None, Some(refusal.message.as_str())),
        };
        tracing::debug!(request_id = self.id, target = self.target, status, cause, "attempt failed");
    }

    pub fn stream_began(&mut self) {
        let waited = self.began.elapsed();
        if self.is_in_flight {
            self.gateway.metrics.count_first_token(self, waited);
        }
        self.trace.stream_began(waited);
        self.hear(&[]);
    }

    /// Takes what goes to the client of an answer.
    pub fn hear(&mut self, bytes: &[u8]) {
        if let Some(trial) = &mut self.trial {
            trial.hear(bytes);
        }
        if let Some(exchange) = &mut self.exchange {
            exchange.hear(bytes);
        }
    }

    pub fn bill(&mut self, meter: &dyn Meter) {
        self.set_usage(meter.usage(self.counted_input()));
        if let Some(caller) = self.calibrates.filter(|_| !meter.bills_beyond_request())
            && let reported @ Tokens(1..) = meter.usage(Tokens::ZERO).input
        {
            self.gateway.calibration.learn(caller, &self.target, self.counted_input(), reported);
        }
        if let Some(hold) = &mut self.hold {
            hold.served_at(meter.service_tier());
        }
        self.cost = self.hold.as_ref().and_then(Reservation::cost);
    }

    pub fn refused(&mut self, refusal: &GatewayError) {
        self.status = refusal.kind.status();
        self.refusal = Some(refusal.clone());
    }

    pub fn abandoned(&mut self) {
        self.status = ABANDONED;
    }

    /// Takes the reply's status, and adds the `x-orkas-*` headers.
    pub fn stamp(&mut self, reply: &mut Parts) {
        self.status = reply.status;
        reply.headers.reserve(7);
        let mut set = |name: &'static str, value: Option<HeaderValue>| {
            value.map(|value| reply.headers.insert(HeaderName::from_static(name), value));
        };
        let text = |text: &str| HeaderValue::from_str(text).ok().filter(|value| !value.is_empty());
        set(headers::REQUEST_ID, text(&self.id));
        set(headers::TARGET, text(&self.target));
        set(headers::DEPLOYMENT, text(&self.deployment));
        set(headers::CANARY, self.canary().map(|_| HeaderValue::from_static("true")));
        set(headers::ATTEMPTS, Some(self.attempts.into()));
        set(headers::TOKENS_IN, self.tokens.map(|(tokens_in, _)| tokens_in.0.into()));
        set(headers::TOKENS_SENT, self.tokens.map(|(_, sent)| sent.0.into()));
        set(headers::COST_USD, self.cost.and_then(|cost| cost.to_string().try_into().ok()));
        set(headers::COMPRESSION, text(&self.stages));
        if let Some(recall) = self.recall {
            set(headers::MEMORY, text(&recall.to_string()));
        }
        if !self.skipped.is_empty() || !self.omitted.is_empty() {
            set(headers::SKIPPED, text(&self.skipped));
            set(headers::OMITTED, text(&self.omitted));
        }
    }

    fn canary(&self) -> Option<bool> {
        self.trial.as_ref()?.is_canary().then_some(true)
    }

    /// All that the model will read, by the gateway's count.
    pub fn counted_input(&self) -> Tokens {
        self.tokens.map_or(Tokens::ZERO, |(_, sent)| sent) + self.stored_input
    }

    pub fn last_tried(&self, label: &str, target: &Target) -> bool {
        self.target == label && self.deployment == target.provider.deployment().unwrap_or_default()
    }

    /// A second report that takes over the reservation, for work that goes on after the reply.
    pub fn hand_over(&mut self, api: &'static str) -> Self {
        let mut heir = Self::begin(self.gateway.clone());
        (heir.api, heir.status, heir.hold) = (api, StatusCode::OK, self.hold.take());
        (heir.key, heir.task, heir.route) = (self.key.clone(), self.task.clone(), self.route.clone());
        (heir.id, heir.model, heir.holdout) = (self.id.clone(), self.model.clone(), self.holdout);
        (heir.target, heir.deployment) = (self.target.clone(), self.deployment.clone());
        heir
    }

    fn set_usage(&mut self, usage: Usage) {
        if let Some(hold) = &mut self.hold {
            hold.usage = usage;
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.cost = self.hold.as_ref().and_then(Reservation::cost);
        let usage = self.hold.take().map(|hold| hold.usage);
        let elapsed = self.began.elapsed();
        self.gateway.metrics.count_request(self, usage, elapsed);
        self.describe_spans(usage);
        if let Some((member, usage)) =
            self.holdout.zip(usage).filter(|(_, usage)| usage.total() > Tokens::ZERO)
        {
            self.gateway.holdouts.count(member, self.api != Self::SUMMARY, usage, self.cost);
        }
        fn given(text: &str) -> Option<&str> {
            Some(text).filter(|text| !text.is_empty())
        }
        tracing::info!(
            request_id = self.id,
            trace_id = self.trace.id(),
            api = self.api,
            status = self.status.as_u16(),
            key = self.key.as_ref().map(|key| key.name.as_str()),
            task = self.task,
            model = given(&self.model),
            target = given(&self.target),
            deployment = given(&self.deployment),
            canary = self.canary(),
            holdout = self.holdout.map(|member| member.is_held_out),
            attempts = self.attempts,
            skipped = given(&self.skipped),
            omitted = given(&self.omitted),
            tokens_in = self.tokens.map(|(tokens_in, _)| tokens_in.0),
            tokens_sent = self.tokens.map(|(_, sent)| sent.0),
            compression = given(&self.stages),
            memory = self.recall.map(tracing::field::display),
            input_tokens = usage.map(|usage| usage.input.0),
            output_tokens = usage.map(|usage| usage.output.0),
            cached_tokens = usage.map(|usage| usage.cached.0),
            cost_usd = self.cost.map(f64::from),
            duration_ms = elapsed.as_micros() as f64 / 1000.0,
            error = self.refusal.as_ref().map(|refusal| refusal.kind.code()),
            cause = self.refusal.as_ref().map(|refusal| refusal.message.as_str()),
            "request"
        );
        if let Some(exchange) = self.exchange.take().filter(|_| self.status.is_success()) {
            exchange.record(&self.gateway, &self.id);
        }
        if let Some(trial) = self.trial.take() {
            trial.end(Closing {
                request_id: &self.id,
                status: Some(self.status).filter(|status| *status != ABANDONED),
                cause: self.refusal.as_ref().map(|refusal| refusal.kind),
                usage: usage.unwrap_or_default(),
                cost: self.cost,
            });
        }
    }
}
