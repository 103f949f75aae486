//! OverloadMetrics that show how near the process is to its limits.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, Opts};

const MANY_CONNECTIONS: i64 = 256;

pub static METRICS: LazyLock<OverloadMetrics> =
    LazyLock::new(|| OverloadMetrics::new().expect("a metric's name and labels are valid"));

#[derive(Clone)]
pub struct OverloadMetrics {
    pub connections: IntGauge,
    pub slow_clients: IntCounterVec,
    pub(super) buffered: IntGauge,
    pub(super) shed: IntCounterVec,
}

impl OverloadMetrics {
    fn new() -> prometheus::Result<Self> {
        let counter = |name, help, label, values: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), &[label])?;
            // A series that starts at 0 has a first increase to alert on.
            values.iter().for_each(|value| counter.with_label_values(&[value]).reset());
            prometheus::Result::Ok(counter)
        };
        Ok(Self {
            connections: IntGauge::new("orkas_connections_open", "Clients' open connections.")?,
            buffered: IntGauge::new("orkas_buffered_bytes", "Memory held by bodies in flight.")?,
            slow_clients: counter(
                "orkas_slow_clients_total",
                "Clients cut off for being too slow.",
                "stage",
                &["sending", "reading"],
            )?,
            shed: counter(
                "orkas_requests_shed_total",
                "Requests refused with 503 to protect the gateway.",
                "cause",
                &["memory", "connections", "requests", "stopping"],
            )?,
        })
    }

    /// Whether there are so many that what each one holds must be kept small.
    pub fn has_many_connections(&self) -> bool {
        self.connections.get() > MANY_CONNECTIONS
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 4] {
        let Self { connections, slow_clients, buffered, shed } = self.clone();
        [Box::new(connections), Box::new(slow_clients), Box::new(buffered), Box::new(shed)]
    }
}
