//! Sends spans to a collector as the standard `OTEL_*` variables say. They wait in a bounded queue for
//! a thread of their own, so a slow or dead collector loses spans and delays nothing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};

use super::identity::ChosenOrRandom;

/// How long an exit waits for the collector to take the last spans.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();
static CAPTURES_CONTENT: AtomicBool = AtomicBool::new(false);

pub fn is_tracing() -> bool {
    TRACER.get().is_some()
}

/// Whether the operator asked for prompts in spans.
pub fn captures_content() -> bool {
    CAPTURES_CONTENT.load(Ordering::Relaxed)
}

/// Sends the last spans when dropped, which blocks.
pub struct Tracing(Option<SdkTracerProvider>);

impl Tracing {
    /// Unless an endpoint is set, tracing stays off and every [`super::Span`] does nothing.
    pub fn start(service: &'static str) -> Result<Self, String> {
        let Some(exporter) = exporter()? else { return Ok(Self(None)) };
        let provider = SdkTracerProvider::builder()
            .with_id_generator(ChosenOrRandom)
            .with_resource(resource(service))
            .with_batch_exporter(LoggingExporter { exporter, is_failing: AtomicBool::new(false) })
            .build();
        TRACER.get_or_init(|| provider.tracer("orkas"));
        let capture = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
        let captures = ["true", "span_only", "span_and_event"].iter().any(|word| is(capture, word));
        CAPTURES_CONTENT.store(captures, Ordering::Relaxed);
        Ok(Self(Some(provider)))
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        if let Some(Err(error)) =
            self.0.take().map(|provider| provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT))
        {
            tracing::warn!(cause = %error, "the collector did not take the last spans");
        }
    }
}

/// Returns `None` if traces are off.
pub(super) fn exporter() -> Result<Option<opentelemetry_otlp::SpanExporter>, String> {
    let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some((name, endpoint)) = exporter_setting("ENDPOINT").filter(|_| !is_off) else {
        return Ok(None);
    };
    if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
        return Err(format!("{name} must start with http:// or https://"));
    }
    if let Some((name, _)) = exporter_setting("PROTOCOL").filter(|(name, _)| !is(name, "http/protobuf")) {
        return Err(format!("{name} must be http/protobuf, which collectors take on port 4318"));
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
    exporter.map(Some).map_err(|error| format!("cannot export traces: {error}"))
}

/// The standard counts an empty variable as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is(name: &str, word: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word))
}

/// Returns the name and value of the variable that takes precedence.
fn exporter_setting(what: &str) -> Option<(String, String)> {
    [format!("OTEL_EXPORTER_OTLP_TRACES_{what}"), format!("OTEL_EXPORTER_OTLP_{what}")]
        .into_iter()
        .find_map(|name| variable(&name).map(|value| (name, value)))
}

fn resource(service: &'static str) -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || EnvResourceDetector::new().detect().get(&Key::new("service.name")).is_some();
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let resource = Resource::builder().with_attribute(version);
    if is_named { resource } else { resource.with_service_name(service) }.build()
}

/// Logs the first failure of each outage.
#[derive(Debug)]
struct LoggingExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        if let (false, Err(error)) = (self.is_failing.swap(outcome.is_err(), Ordering::Relaxed), &outcome) {
            tracing::warn!(cause = %error, "spans are dropped until the collector takes them");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
