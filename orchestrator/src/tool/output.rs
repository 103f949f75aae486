//! Checks a tool's output against its size limit, format and schema.

use serde_json::Value;

use super::config::{Format, OutputConfig, SetupError};
use super::error::OutputError;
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
        let schema = config
            .schema
            .as_ref()
            .map(|schema| JsonValidator::compile("output.schema", schema))
            .transpose()?;
        Ok(Self {
            max_bytes: config.max_bytes.map_or(DEFAULT_MAX_BYTES, usize::from),
            format: config.format.unwrap_or(if schema.is_some() { Format::Json } else { default_format }),
            schema,
        })
    }

    /// Transports call this as they read, so that an endless output is never buffered.
    pub fn check_size(&self, bytes: usize) -> Result<(), ToolError> {
        if bytes > self.max_bytes {
            return Err(OutputError::TooLarge { max_bytes: self.max_bytes }.into());
        }
        Ok(())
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
        Ok(self.parse(&bytes, format)?)
    }

    fn parse(&self, bytes: &[u8], format: Format) -> Result<Value, OutputError> {
        let text = str::from_utf8(bytes)?.trim_start_matches('\u{feff}');
        let value = match format {
            Format::Text => text.into(),
            Format::Json if text.trim().is_empty() => Value::Null,
            Format::Json => serde_json::from_str(text)?,
        };
        self.schema.iter().try_for_each(|schema| schema.check(&value))?;
        Ok(value)
    }
}
