//! Sends a span when a run or a node ends. Span ids are derived from the run's id, so a trace survives a restart.

use std::time::{Duration, SystemTime};

use orkas_core::run::{Millis, NodeStatus, RunError, RunId, RunStatus, Slot, TraceContext};
use orkas_shared::telemetry::{Span, SpanIdentity, SpanKind};

use super::{OpenNode, TrackedRun};
use crate::enum_name::enum_name;

pub fn run_ended(id: &RunId, run: &TrackedRun, status: RunStatus, error: Option<&RunError>, at: Millis) {
    let own = TraceContext::span_of(id, None);
    let mut span = open(run, format!("run {}", run.name), &own, run.trace.parent_span.as_deref(), run.began);
    span.set("orkas.run", id.to_string());
    span.set("orkas.status", enum_name(&status));
    close(span, error, at);
}

pub fn node_ended(
    (id, run): (&RunId, &TrackedRun),
    (slot, node): (&Slot, &OpenNode),
    status: NodeStatus,
    error: Option<&RunError>,
    at: Millis,
) {
    let whole = slot.item.map(|_| Slot { item: None, ..slot.clone() });
    let (own, parent) = (TraceContext::span_of(id, Some(slot)), TraceContext::span_of(id, whole.as_ref()));
    let mut span = open(run, format!("node {}", slot.node), &own, Some(&parent), node.began);
    span.set("orkas.run", id.to_string());
    span.set("orkas.node", slot.to_string());
    span.set("orkas.kind", node.kind);
    span.set("orkas.status", enum_name(&status));
    span.set("orkas.attempts", i64::from(node.attempts));
    if !node.target().is_empty() {
        span.set("orkas.target", node.target().to_owned());
    }
    close(span, error, at);
}

fn open(run: &TrackedRun, name: String, own: &str, parent: Option<&str>, began: Millis) -> Span {
    let identity = |span: &str| SpanIdentity::from_traceparent(&format!("00-{}-{span}-01", run.trace.trace));
    let start = |own| Span::chosen(name, SpanKind::Internal, own, parent.and_then(identity), time(began));
    identity(own).map(start).unwrap_or_default()
}

fn close(mut span: Span, error: Option<&RunError>, at: Millis) {
    if let Some(error) = error {
        span.fail(&enum_name(&error.kind));
    }
    span.end_at(time(at));
}

fn time(at: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at)
}
