//! Logs, as JSON lines on standard error that `ORKAS_LOG` filters, and traces over OTLP.

mod batch;
mod export;
mod filter;
mod identity;
mod label;
mod line;
mod span;

use tracing_subscriber::prelude::*;

use batch::BatchedStderr;
pub use export::{Tracing, captures_content, is_tracing};
pub use identity::SpanIdentity;
pub use label::BoundedLabel;
use line::JsonLines;
pub use span::{Span, SpanKind, TRACEPARENT, TRACESTATE};

/// Validates the variables that [`Logging`] and [`Tracing`] read, and starts neither.
pub fn check_variables() -> Result<(), String> {
    filter::from_environment()?;
    export::exporter().map(drop)
}

/// Writes the last lines when dropped.
pub struct Logging(&'static BatchedStderr);

impl Logging {
    pub fn start() -> Result<Self, String> {
        let filter = filter::from_environment()?;
        let stderr = BatchedStderr::start();
        tracing_subscriber::registry()
            .with(filter)
            .with(JsonLines(|line: &[u8]| stderr.push(line)))
            .try_init()
            .map_err(|error| error.to_string())?;
        Ok(Self(stderr))
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        self.0.drain();
    }
}
