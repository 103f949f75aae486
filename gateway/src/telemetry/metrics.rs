//! The Prometheus metrics. No label holds a credential, a task or a prompt.

use std::time::Duration;

use orkas_gateway_core::failover::{AttemptError, Blame, BreakerState, Breakers};
use orkas_gateway_core::usage::Usage;
use orkas_shared::telemetry::BoundedLabel;
use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};

use super::savings::SavingMetrics;
use super::series_cache::SeriesCache;
use super::target_label::TargetLabels;
use super::{CallKind, CallRecord};

const SECONDS: [f64; 13] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const OVERHEAD_SECONDS: [f64; 12] =
    [0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 15.0];

pub struct Metrics {
    registry: Registry,
    keys: BoundedLabel,
    targets: TargetLabels,
    in_flight: IntGauge,
    requests: IntCounterVec,
    errors: IntCounterVec,
    duration: HistogramVec,
    first_token: HistogramVec,
    overhead: Histogram,
    tokens: IntCounterVec,
    cost: CounterVec,
    attempts: IntCounterVec,
    fallbacks: IntCounterVec,
    breakers: IntGaugeVec,
    pub savings: SavingMetrics,
    request_series: SeriesCache<RequestSeries>,
    attempt_series: SeriesCache<Option<IntCounter>>,
    first_token_series: SeriesCache<Option<Histogram>>,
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
            targets: TargetLabels::default(),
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
            errors: counter("orkas_errors_total", "The gateway's own errors.", &["route", "code"]),
            first_token: registered(
                &registry,
                HistogramVec::new(first_token.buckets(SECONDS.into()), &["route"]),
            ),
            overhead: registered(&registry, Histogram::with_opts(overhead.buckets(OVERHEAD_SECONDS.into()))),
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
            request_series: SeriesCache::default(),
            attempt_series: SeriesCache::default(),
            first_token_series: SeriesCache::default(),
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

    pub fn count_attempt(&self, record: &CallRecord, error: Option<&AttemptError>) {
        let (target, tenant) = (&record.delivery.target, record.request.tenant);
        let outcome =
            error.map_or("answered", |error| if error.blame == Blame::Client { "refused" } else { "failed" });
        let find = || {
            self.attempts.with_label_values(&[self.targets.admit(target, tenant, error.is_none()), outcome])
        };
        self.attempt_series.with(&(target, tenant, outcome), |series| series.get_or_insert_with(find).inc());
    }

    pub fn count_start(&self, record: &CallRecord) {
        if record.kind != CallKind::Shadow {
            self.in_flight.inc();
        }
    }

    pub fn count_overhead(&self, elapsed: Duration) {
        self.overhead.observe(elapsed.as_secs_f64());
    }

    pub fn count_first_token(&self, record: &CallRecord, elapsed: Duration) {
        let route = record.route_name();
        let find = || self.first_token.with_label_values(&[route]);
        self.first_token_series
            .with(&route, |series| series.get_or_insert_with(find).observe(elapsed.as_secs_f64()));
    }

    pub fn count_end(&self, record: &CallRecord, elapsed: Duration) {
        let CallRecord { delivery, outcome, .. } = record;
        let (name, api, route, status) =
            (record.key_name(), record.api_label(), record.route_name(), record.status());
        if record.kind != CallKind::Shadow {
            self.in_flight.dec();
            if let Some(error) = &outcome.error {
                self.errors.with_label_values(&[route, error.kind.code()]).inc();
            }
            if delivery.fell_back {
                self.fallbacks.with_label_values(&[route]).inc();
            }
        }
        let tenant = record.request.tenant;
        let key = || name.map_or("", |name| self.keys.admit(name));
        let target = || self.targets.admit(&delivery.target, tenant, false);
        self.request_series.with(&(name, tenant, api, route, status, &delivery.target), |series| {
            let find = || self.requests.with_label_values(&[key(), api, route, status.as_str()]);
            series.requests.get_or_insert_with(find).inc();
            let find = || self.duration.with_label_values(&[api, route]);
            series.duration.get_or_insert_with(find).observe(elapsed.as_secs_f64());
            let Some(Usage { input, output, cached, cache_write, .. }) = outcome.usage else { return };
            if let Some(cost) = outcome.cost {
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
            self.breakers.with_label_values(&[self.targets.of_breaker(&target)]).set(match state {
                BreakerState::Closed => 0,
                BreakerState::Probing => 1,
                BreakerState::Open => 2,
            });
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
