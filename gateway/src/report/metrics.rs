//! The Prometheus metrics. No label holds a credential, a task or a prompt.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};

use super::BoundedLabel;
use super::Report;
use super::handles::Handles;
use super::savings::SavingMetrics;
use orkas_gateway_core::failover::{AttemptError, BreakerState, Breakers};
use orkas_gateway_core::usage::Usage;

const SECONDS: [f64; 13] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const OWN_SECONDS: [f64; 12] =
    [0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 15.0];

pub struct Metrics {
    registry: Registry,
    keys: BoundedLabel,
    targets: BoundedLabel,
    pub(super) in_flight: IntGauge,
    requests: IntCounterVec,
    refusals: IntCounterVec,
    duration: HistogramVec,
    first_token: HistogramVec,
    pub(super) overhead: Histogram,
    tokens: IntCounterVec,
    cost: CounterVec,
    attempts: IntCounterVec,
    fallbacks: IntCounterVec,
    breakers: IntGaugeVec,
    pub savings: SavingMetrics,
    request_series: Handles<RequestSeries>,
    attempt_series: Handles<Option<IntCounter>>,
    first_token_series: Handles<Option<Histogram>>,
}

/// What a request that goes well is counted in.
#[derive(Default)]
struct RequestSeries {
    requests: Option<IntCounter>,
    duration: Option<Histogram>,
    cost: Option<Counter>,
    tokens: [Option<IntCounter>; 4],
}

pub(super) fn registered<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let metric = metric.expect("a metric's name and labels are valid");
    registry.register(Box::new(metric.clone())).expect("a metric is registered once");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let duration =
            HistogramOpts::new("orkas_request_duration_seconds", "From a request's head to its last byte.");
        let first_token = HistogramOpts::new(
            "orkas_time_to_first_token_seconds",
            "From a request's head to its stream's first chunk.",
        );
        let overhead =
            HistogramOpts::new("orkas_overhead_seconds", "From a request's last byte to its first attempt.");
        let breakers =
            Opts::new("orkas_breaker_state", "A failing target's breaker: 0 closed, 1 probing, 2 open.");
        Self {
            keys: BoundedLabel::default(),
            targets: BoundedLabel::default(),
            in_flight: registered(
                &registry,
                IntGauge::new("orkas_requests_in_flight", "Requests being served."),
            ),
            requests: counter(
                "orkas_requests_total",
                "Requests, by how they ended.",
                &["key", "api", "route", "status"],
            ),
            duration: registered(
                &registry,
                HistogramVec::new(duration.buckets(SECONDS.into()), &["api", "route"]),
            ),
            refusals: counter("orkas_errors_total", "The gateway's own errors.", &["route", "code"]),
            first_token: registered(
                &registry,
                HistogramVec::new(first_token.buckets(SECONDS.into()), &["route"]),
            ),
            overhead: registered(&registry, Histogram::with_opts(overhead.buckets(OWN_SECONDS.into()))),
            tokens: counter(
                "orkas_tokens_total",
                "Tokens billed. Input includes cached.",
                &["key", "target", "type"],
            ),
            cost: registered(
                &registry,
                CounterVec::new(
                    Opts::new("orkas_cost_usd_total", "What priced calls cost."),
                    &["key", "target"],
                ),
            ),
            attempts: counter(
                "orkas_upstream_attempts_total",
                "Attempts on targets.",
                &["target", "outcome"],
            ),
            fallbacks: counter(
                "orkas_fallbacks_total",
                "Requests that went past their route's first target.",
                &["route"],
            ),
            breakers: registered(&registry, IntGaugeVec::new(breakers, &["target"])),
            savings: SavingMetrics::new(&registry),
            registry,
            request_series: Handles::default(),
            attempt_series: Handles::default(),
            first_token_series: Handles::default(),
        }
    }
}

impl Metrics {
    /// Serves metrics that another module keeps.
    pub fn include(&self, collectors: impl IntoIterator<Item = Box<dyn Collector>>) {
        for collector in collectors {
            self.registry.register(collector).expect("a metric is registered once");
        }
    }

    pub fn requests_in_flight(&self) -> usize {
        self.in_flight.get() as usize
    }

    pub(super) fn count_attempt(&self, target: &str, failure: Option<&AttemptError>) {
        let outcome =
            failure.map_or("answered", |failure| if failure.blames_target { "failed" } else { "refused" });
        let find = || self.attempts.with_label_values(&[self.targets.admit(target), outcome]);
        self.attempt_series.with(&(target, outcome), |series| series.get_or_insert_with(find).inc());
    }

    pub(super) fn count_first_token(&self, report: &Report, elapsed: Duration) {
        let route = report.route.as_ref().map_or("", |route| &route.name);
        let find = || self.first_token.with_label_values(&[route]);
        self.first_token_series
            .with(&route, |series| series.get_or_insert_with(find).observe(elapsed.as_secs_f64()));
    }

    pub(super) fn count_request(&self, report: &Report, usage: Option<Usage>, elapsed: Duration) {
        let name = report.key.as_ref().map(|key| key.name.as_str());
        let route = report.route.as_ref().map_or("", |route| &route.name);
        if report.is_in_flight {
            self.in_flight.dec();
        }
        if let Some(refusal) = report.refusal.as_ref().filter(|_| report.is_in_flight) {
            self.refusals.with_label_values(&[route, refusal.kind.code()]).inc();
        }
        if report.fell_back && report.is_in_flight {
            self.fallbacks.with_label_values(&[route]).inc();
        }
        let key = || name.map_or("", |name| self.keys.admit(name));
        let target = || self.targets.admit(&report.target);
        self.request_series.with(&(name, report.api, route, report.status, &report.target), |series| {
            let find =
                || self.requests.with_label_values(&[key(), report.api, route, report.status.as_str()]);
            series.requests.get_or_insert_with(find).inc();
            let find = || self.duration.with_label_values(&[report.api, route]);
            series.duration.get_or_insert_with(find).observe(elapsed.as_secs_f64());
            let Some(Usage { input, output, cached, cache_write, .. }) = usage else { return };
            if let Some(cost) = report.cost {
                series
                    .cost
                    .get_or_insert_with(|| self.cost.with_label_values(&[key(), target()]))
                    .inc_by(cost.into());
            }
            let kinds =
                [("input", input), ("output", output), ("cached", cached), ("cache_write", cache_write)];
            for ((kind, tokens), series) in kinds.into_iter().zip(&mut series.tokens) {
                if tokens.0 > 0 {
                    let find = || self.tokens.with_label_values(&[key(), target(), kind]);
                    series.get_or_insert_with(find).inc_by(tokens.0);
                }
            }
        });
    }

    pub fn render(&self, breakers: &Breakers) -> String {
        self.breakers.reset();
        for (target, state) in breakers.states() {
            self.breakers.with_label_values(&[self.targets.admit(&target)]).set(match state {
                BreakerState::Closed { .. } => 0,
                BreakerState::Probing => 1,
                BreakerState::Open => 2,
            });
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
