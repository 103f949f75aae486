//! The Prometheus metrics. No label holds a run, a node, an argument or a prompt.

use orkas_core::run::{Action, Millis, NodeStatus, RunStatus, Usage};
use orkas_shared::telemetry::BoundedLabel;
use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
};

use super::OpenNode;
use crate::enum_name::enum_name;

const DURATION_BUCKETS: [f64; 14] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0, 10_800.0, 86_400.0];

pub struct Metrics {
    registry: Registry,
    flows: BoundedLabel,
    targets: BoundedLabel,
    started: IntCounterVec,
    ended: IntCounterVec,
    open: IntGaugeVec,
    run_duration: HistogramVec,
    nodes: IntCounterVec,
    node_duration: HistogramVec,
    retries: IntCounterVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    servers: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new();
        let counter =
            |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help, label| add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label])?);
        let timer = |name, help, labels: &[&str]| {
            add(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(DURATION_BUCKETS.into()), labels)?,
            )
        };
        let cost = Opts::new("orkas_run_cost_usd_total", "What runs' model calls cost.");
        Ok(Self {
            flows: BoundedLabel::default(),
            targets: BoundedLabel::default(),
            started: counter("orkas_runs_started_total", "Runs started.", &["flow"])?,
            ended: counter("orkas_runs_ended_total", "Runs ended.", &["flow", "status"])?,
            open: gauge("orkas_runs_open", "Runs that have not ended.", "status")?,
            run_duration: timer("orkas_run_duration_seconds", "From a run's start to its end.", &["flow"])?,
            nodes: counter(
                "orkas_nodes_ended_total",
                "Nodes and items ended.",
                &["kind", "target", "status"],
            )?,
            node_duration: timer(
                "orkas_node_duration_seconds",
                "A node's attempts and waits.",
                &["kind", "target"],
            )?,
            retries: counter(
                "orkas_node_retries_total",
                "Attempts that failed and were followed.",
                &["kind", "target"],
            )?,
            tokens: counter("orkas_run_tokens_total", "Tokens of runs' model calls.", &["flow", "type"])?,
            cost: add(&registry, CounterVec::new(cost, &["flow"])?)?,
            servers: gauge("orkas_mcp_server_up", "Whether an MCP server is connected.", "server")?,
            registry,
        })
    }

    /// Registers the metrics that another module keeps.
    pub fn include(
        &self,
        collectors: impl IntoIterator<Item = Box<dyn Collector>>,
    ) -> prometheus::Result<()> {
        collectors.into_iter().try_for_each(|collector| self.registry.register(collector))
    }

    pub fn set_open(&self, status: RunStatus, runs: u64) {
        self.open.with_label_values(&[enum_name(&status)]).set(runs as i64);
    }

    pub fn set_servers<'a>(&self, servers: impl Iterator<Item = (&'a str, bool)>) {
        self.servers.reset();
        servers.for_each(|(name, is_up)| self.servers.with_label_values(&[name]).set(is_up.into()));
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    pub(super) fn run_started(&self, flow: &str) {
        self.started.with_label_values(&[self.flows.admit(flow)]).inc();
    }

    pub(super) fn run_ended(&self, flow: &str, status: RunStatus, took: Millis) {
        let flow = self.flows.admit(flow);
        self.ended.with_label_values(&[flow, &enum_name(&status)]).inc();
        self.run_duration.with_label_values(&[flow]).observe(took as f64 / 1e3);
    }

    pub(super) fn retried(&self, node: &OpenNode) {
        self.retries.with_label_values(&[node.kind, self.targets.admit(node.target())]).inc();
    }

    pub(super) fn node_ended(&self, node: &OpenNode, status: NodeStatus, at: Millis) {
        let target = self.targets.admit(node.target());
        self.nodes.with_label_values(&[node.kind, target, &enum_name(&status)]).inc();
        self.node_duration
            .with_label_values(&[node.kind, target])
            .observe(at.saturating_sub(node.began) as f64 / 1e3);
    }

    /// A child's tokens are counted in the child.
    pub(super) fn spent(&self, flow: &str, node: &OpenNode, usage: Usage) {
        if matches!(node.action, Some(Action::Model { .. })) {
            let flow = self.flows.admit(flow);
            self.tokens.with_label_values(&[flow, "input"]).inc_by(usage.input_tokens);
            self.tokens.with_label_values(&[flow, "output"]).inc_by(usage.output_tokens);
            self.cost.with_label_values(&[flow]).inc_by(usage.nano_usd as f64 / 1e9);
        }
    }
}
