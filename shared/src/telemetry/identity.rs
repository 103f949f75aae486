//! Span ids that the caller chooses, for work that outlives a process: a span can be named in a
//! `traceparent` today, and be sent by whichever process sees it end.

use std::cell::Cell;
use std::collections::HashMap;
use std::num::{NonZeroU64, NonZeroU128};
use std::sync::LazyLock;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, TraceContextExt, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Config, IdGenerator, RandomIdGenerator, SamplingDecision, ShouldSample};

use super::TRACEPARENT;

/// A span's trace id and span id. To store one, keep its [`Self::traceparent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanIdentity {
    trace: TraceId,
    span: SpanId,
    pub(super) is_sampled: bool,
}

impl SpanIdentity {
    /// The first span of a trace. `OTEL_TRACES_SAMPLER` decides by the trace id's low 64 bits, which
    /// must therefore look random.
    pub fn root(trace: NonZeroU128, span: NonZeroU64) -> Self {
        static SAMPLER: LazyLock<Box<dyn ShouldSample>> = LazyLock::new(|| Config::default().sampler);
        let trace = TraceId::from(trace.get());
        let decision = SAMPLER.should_sample(None, trace, "", &SpanKind::Internal, &[], &[]).decision;
        Self { trace, span: span.get().into(), is_sampled: decision == SamplingDecision::RecordAndSample }
    }

    /// Returns another span of the same trace.
    #[must_use]
    pub fn child(self, span: NonZeroU64) -> Self {
        Self { span: span.get().into(), ..self }
    }

    pub fn from_traceparent(header: &str) -> Option<Self> {
        let headers = HashMap::from([(TRACEPARENT.to_owned(), header.to_owned())]);
        Self::of(
            TraceContextPropagator::new()
                .extract_with_context(&Context::new(), &headers)
                .span()
                .span_context(),
        )
    }

    /// Returns the header value that makes a callee's spans children of this one.
    pub fn traceparent(self) -> String {
        format!("00-{}-{}-{:02x}", self.trace, self.span, u8::from(self.is_sampled))
    }

    pub fn trace_id(self) -> String {
        self.trace.to_string()
    }

    pub(super) fn of(context: &SpanContext) -> Option<Self> {
        let (trace, span, is_sampled) = (context.trace_id(), context.span_id(), context.is_sampled());
        context.is_valid().then_some(Self { trace, span, is_sampled })
    }

    pub(super) fn as_parent(self) -> Context {
        let flags = TraceFlags::default().with_sampled(self.is_sampled);
        let context = SpanContext::new(self.trace, self.span, flags, false, TraceState::NONE);
        Context::new().with_remote_span_context(context)
    }

    /// Runs `start`, and gives these ids to the span that it starts.
    pub(super) fn assign_to<T>(self, start: impl FnOnce() -> T) -> T {
        CHOSEN.set(Some(self));
        let started = start();
        CHOSEN.set(None);
        started
    }
}

thread_local! {
    /// The SDK takes ids from its generator alone, on the thread that starts the span.
    static CHOSEN: Cell<Option<SpanIdentity>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(super) struct ChosenOrRandom;

impl IdGenerator for ChosenOrRandom {
    fn new_trace_id(&self) -> TraceId {
        CHOSEN.get().map_or_else(|| RandomIdGenerator::default().new_trace_id(), |chosen| chosen.trace)
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN.get().map_or_else(|| RandomIdGenerator::default().new_span_id(), |chosen| chosen.span)
    }
}
