//! What the gateway tells its operator about calls: metrics, log lines and spans, all read from a call's record.

pub mod log;
mod metrics;
mod record;
mod savings;
mod series_cache;
mod target_label;
mod trace;

pub use metrics::Metrics;
pub use record::{CallKind, CallRecord, CompressionRecord, Outcome, hex_digits};
pub use trace::Trace;
