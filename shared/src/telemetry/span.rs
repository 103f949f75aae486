//! One span of a trace. It is passed by hand, ends when dropped, and is empty while tracing is off.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{Span as _, SpanBuilder, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::SpanIdentity;
use super::export::TRACER;

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";

#[derive(Default)]
pub struct Span(Option<Box<opentelemetry_sdk::trace::Span>>);

impl Span {
    /// Joins the trace that the caller's `traceparent` and `tracestate` name, or else begins one.
    pub fn start<'a>(name: impl Display, kind: SpanKind, header: impl Fn(&str) -> Option<&'a str>) -> Self {
        Self::under(name, kind, || {
            let given = |name: &str| Some((name.to_owned(), header(name)?.to_owned()));
            let headers: HashMap<_, _> = [TRACEPARENT, TRACESTATE].into_iter().filter_map(given).collect();
            TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
        })
    }

    /// Starts a span with the caller's ids and start time. `parent` must belong to the same trace.
    pub fn chosen(
        name: impl Display,
        kind: SpanKind,
        identity: SpanIdentity,
        parent: Option<SpanIdentity>,
        began: SystemTime,
    ) -> Self {
        Self(TRACER.get().filter(|_| identity.is_sampled).map(|tracer| {
            let span = SpanBuilder::from_name(name.to_string()).with_kind(kind).with_start_time(began);
            let parent = parent.map_or_else(Context::new, SpanIdentity::as_parent);
            Box::new(identity.assign_to(|| span.start_with_context(tracer, &parent)))
        }))
    }

    #[must_use]
    pub fn child(&self, name: impl Display, kind: SpanKind) -> Self {
        let Some(parent) = &self.0 else { return Self(None) };
        Self::under(name, kind, || Context::new().with_remote_span_context(parent.span_context().clone()))
    }

    fn under(name: impl Display, kind: SpanKind, parent: impl FnOnce() -> Context) -> Self {
        Self(TRACER.get().map(|tracer| {
            let span = SpanBuilder::from_name(name.to_string()).with_kind(kind);
            Box::new(span.start_with_context(tracer, &parent()))
        }))
    }

    /// Returns false if tracing is off or the trace is not sampled, so that callers can skip building attributes.
    pub fn is_recording(&self) -> bool {
        self.0.as_ref().is_some_and(|span| span.is_recording())
    }

    pub fn rename(&mut self, name: impl Display) {
        if let Some(span) = &mut self.0 {
            span.update_name(name.to_string());
        }
    }

    /// Takes a `String`, `&'static str`, `i64`, `f64` or `bool`.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(key, value));
        }
    }

    /// `kind` is a code, never a message, which might quote a prompt.
    pub fn fail(&mut self, kind: &str) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new("error.type", kind.to_owned()));
            span.set_status(Status::error(kind.to_owned()));
        }
    }

    /// Returns `None` while tracing is off.
    pub fn identity(&self) -> Option<SpanIdentity> {
        SpanIdentity::of(self.0.as_ref()?.span_context())
    }

    /// Ends it at this time instead of now.
    pub fn end_at(self, ended: SystemTime) {
        if let Some(mut span) = self.0 {
            span.end_with_timestamp(ended);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::error::OTelSdkResult;
    use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};

    use super::*;
    use crate::telemetry::identity::ChosenOrRandom;

    #[derive(Debug)]
    struct RecordingExporter(mpsc::Sender<Vec<SpanData>>);

    impl SpanExporter for RecordingExporter {
        async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
            self.0.send(batch).unwrap();
            Ok(())
        }
    }

    #[test]
    fn a_span_keeps_the_ids_and_times_chosen_for_it_and_imposes_them_on_no_other() {
        let (sender, kept) = mpsc::channel();
        let provider = SdkTracerProvider::builder().with_id_generator(ChosenOrRandom);
        TRACER.set(provider.with_simple_exporter(RecordingExporter(sender)).build().tracer("test")).unwrap();
        let [began, ended] = [1, 9].map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        let run = SpanIdentity::root(7.try_into().unwrap(), 1.try_into().unwrap());
        let stored = SpanIdentity::from_traceparent(&run.traceparent()).unwrap();
        let node = stored.child(2.try_into().unwrap());
        let unsampled = SpanIdentity::from_traceparent(&run.traceparent().replace("-01", "-00")).unwrap();

        Span::chosen("node", SpanKind::Internal, node, Some(stored), began).end_at(ended);
        Span::chosen("run", SpanKind::Server, run, None, began).end_at(ended);
        drop(Span::chosen("left out", SpanKind::Server, unsampled, None, began));
        drop(Span::start("other", SpanKind::Server, |_| None));

        let spans: Vec<_> = kept.try_iter().flatten().collect();
        let seen = |span: &SpanData| (SpanIdentity::of(&span.span_context).unwrap(), span.parent_span_id);
        assert_eq!(spans.len(), 3);
        assert_eq!([seen(&spans[0]), seen(&spans[1])], [(node, 1.into()), (run, 0.into())]);
        assert_eq!((spans[0].start_time, spans[0].end_time), (began, ended));
        assert_ne!(seen(&spans[2]).0.trace_id(), run.trace_id());
    }
}
