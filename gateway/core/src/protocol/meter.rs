//! Watches a provider's reply for its usage, its errors and its end.

use bytes::Bytes;
use orkas_shared::tokens::{Encoding, Tokens};

pub use super::reply::Verdict;
use super::reply::{ReplyDecoder, ReplyEvent, ReplyReader};
use super::usage_details;
use crate::catalogue::ServiceTier;
use crate::error::GatewayError;
use crate::pricing::UsageDetails;
use crate::usage::Usage;

const MAX_UNCOUNTED_BYTES: usize = 4096;

#[derive(Debug)]
pub enum StreamState {
    Open,
    Complete,
    /// The provider sent this error, which is the stream's last event.
    Failed(Bytes),
    Died(GatewayError),
}

pub struct Meter {
    reader: ReplyReader,
    reading: Reading,
}

#[derive(Default)]
struct Reading {
    /// `None` for a reply that is not billed.
    encoding: Option<Encoding>,
    reported: Usage,
    details: Option<Box<UsageDetails>>,
    service_tier: Option<ServiceTier>,
    has_extra_input: bool,
    has_stopped: bool,
    counted_output: Tokens,
    /// Output is counted only if the provider turns out to report no usage, or once much has gathered.
    uncounted_output: String,
}

impl Meter {
    pub fn new(decoder: Box<dyn ReplyDecoder>, encoding: Encoding) -> Self {
        let reading = Reading { encoding: Some(encoding), ..Reading::default() };
        Self { reader: ReplyReader::for_metering(decoder), reading }
    }

    /// For a reply that runs no model, such as a stored response that is read again. It has no usage,
    /// and an error that it records is no failure of this call.
    pub fn unbilled(decoder: Box<dyn ReplyDecoder>) -> Self {
        Self { reader: ReplyReader::for_metering(decoder), reading: Reading::default() }
    }

    /// Has the meter gather [`Self::details`] too.
    pub fn gather_details(&mut self) {
        self.reading.details = Some(Box::default());
    }

    pub fn details(&self) -> Option<&UsageDetails> {
        self.reading.details.as_deref()
    }

    pub fn read_whole(&mut self, body: &[u8]) -> Verdict {
        let verdict = self.reader.whole(body, |event| self.reading.add(event));
        self.reading.encoding.map_or(Verdict::Relay, |_| verdict)
    }

    /// Reads the data of one event of a stream.
    pub fn read_event(&mut self, data: &[u8]) -> Verdict {
        let verdict = self.reader.event(data, |event| self.reading.add(event));
        self.reading.encoding.map_or(Verdict::Relay, |_| verdict)
    }

    /// Returns the data of an error event as the body of an error reply.
    pub fn error_reply(&self, data: &[u8]) -> Bytes {
        self.reader.decoder.error_reply(data)
    }

    /// Whether a stream that ended now would be whole.
    pub fn is_complete(&self) -> bool {
        self.reading.has_stopped
    }

    /// Returns usage as the provider reported it or, failing that, as counted.
    pub fn usage(&self, counted_input: Tokens) -> Usage {
        let Reading { encoding: Some(encoding), mut reported, has_stopped, .. } = self.reading else {
            return Usage::default();
        };
        if reported.input == Tokens::ZERO {
            reported.input = counted_input;
        }
        // A report before the end may cover only the start of the answer.
        if !has_stopped || reported.output == Tokens::ZERO {
            let counted = self.reading.counted_output + encoding.count(&self.reading.uncounted_output);
            reported.output = reported.output.max(counted);
        }
        reported
    }

    /// The tier that the provider says it served the call at.
    pub fn service_tier(&self) -> Option<ServiceTier> {
        self.reading.service_tier
    }

    /// Whether the input that the provider reported holds more than the request, such as a search's results.
    pub fn bills_beyond_request(&self) -> bool {
        self.reading.has_extra_input
    }
}

impl Reading {
    fn add(&mut self, event: ReplyEvent<'_>) {
        if let Some(details) = &mut self.details {
            usage_details::add_event(details, event);
        }
        match (event, self.encoding) {
            (ReplyEvent::Delta(_, text) | ReplyEvent::ToolCall { name: text, .. }, Some(encoding)) => {
                if self.uncounted_output.len() > MAX_UNCOUNTED_BYTES {
                    self.counted_output += encoding.count(&self.uncounted_output);
                    self.uncounted_output.clear();
                }
                self.uncounted_output += &text.text_or_source();
            }
            (ReplyEvent::Usage(usage), _) => self.reported = usage,
            (ReplyEvent::ServiceTier(tier), _) => self.service_tier = Some(tier),
            (ReplyEvent::ExtraInput, _) => self.has_extra_input = true,
            (ReplyEvent::Stop(_), _) => self.has_stopped = true,
            _ => {}
        }
    }
}
