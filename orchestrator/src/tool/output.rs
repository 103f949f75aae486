//! Checks a tool's output against its size limit, format and schema.

use serde_json::Value;

use super::config::{Format, OutputConfig, SetupError};
use super::error::ToolError;
use super::schema::JsonValidator;
use super::spool::Spool;
use crate::in_flight::InFlight;

pub const DEFAULT_MAX_BYTES: usize = 8 << 20;

pub struct OutputParser {
    pub max_bytes: usize,
    format: Format,
    schema: Option<JsonValidator>,
}

/// What a transport returns.
pub enum RawOutput {
    Bytes(Spool),
    /// Like `Bytes`, but trailing line breaks are dropped.
    Lines(Spool),
    /// JSON, whatever the tool's format.
    Json(Spool),
}

impl OutputParser {
    /// `usual` is the transport's default format. A schema implies JSON.
    pub fn new(config: &OutputConfig, default_format: Format) -> Result<Self, SetupError> {
        let schema = config.schema.as_ref().map(JsonValidator::compile).transpose();
        let schema = schema.map_err(|cause| SetupError::at("output.schema", cause))?;
        Ok(Self {
            max_bytes: config.max_bytes.map_or(DEFAULT_MAX_BYTES, usize::from),
            format: config.format.unwrap_or(if schema.is_some() { Format::Json } else { default_format }),
            schema,
        })
    }

    /// Transports call this as they read, so that an endless output is never buffered.
    pub fn check_size(&self, bytes: usize) -> Result<(), ToolError> {
        if bytes > self.max_bytes { Err(self.too_large()) } else { Ok(()) }
    }

    pub fn too_large(&self) -> ToolError {
        ToolError::BadOutput(format!("its output is over {} bytes (output.max_bytes)", self.max_bytes))
    }

    /// A large reply first waits until there is memory for it.
    pub async fn read(&self, reply: RawOutput, in_flight: &InFlight) -> Result<Value, ToolError> {
        let (spool, format, is_lines) = match reply {
            RawOutput::Bytes(spool) => (spool, self.format, false),
            RawOutput::Lines(spool) => (spool, self.format, true),
            RawOutput::Json(spool) => (spool, Format::Json, false),
        };
        let is_text = matches!(format, Format::Text);
        in_flight.reserve_memory(if is_text { spool.bytes() } else { spool.parsed_bytes() }).await;
        let mut bytes = spool.into_bytes()?;
        while is_lines && bytes.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        let value = Self::parse(&bytes, format).map_err(ToolError::BadOutput)?;
        if let Some(Err(cause)) = self.schema.as_ref().map(|schema| schema.check(&value)) {
            return Err(ToolError::BadOutput(format!("its output does not match its schema: {cause}")));
        }
        Ok(value)
    }

    fn parse(bytes: &[u8], format: Format) -> Result<Value, String> {
        let text = str::from_utf8(bytes).map_err(|error| format!("its output is not UTF-8: {error}"))?;
        let text = text.trim_start_matches('\u{feff}');
        match format {
            Format::Text => Ok(text.into()),
            Format::Json if text.trim().is_empty() => Ok(Value::Null),
            Format::Json => serde_json::from_str(text).map_err(|error| {
                format!("its output is not JSON ({error}); for text, set output.format to text")
            }),
        }
    }
}
