//! Watches a provider's answer for its usage, its errors and its end.

use std::ops::Range;

use bytes::Bytes;
use orkas_shared::tokens::{Encoding, Tokens};

use crate::catalogue::ServiceTier;
use crate::error::GatewayError;
use crate::json::{Json, Stencil};
use crate::usage::Usage;

/// What to do with one event of a stream, or with a whole reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Relay,
    /// Relay it once the answer begins. It holds none of the answer, so another target can still take over.
    Preamble,
    /// Only the gateway asked for it.
    Hide,
    /// The provider reports an error.
    Error,
    /// Relay it; nothing more will come.
    Last,
    /// It is not what this API sends.
    Unreadable,
}

/// Where a provider's stream stands.
#[derive(Debug)]
pub enum StreamState {
    Open,
    Complete,
    /// The provider sent this error, and it is the last that comes out.
    Failed(Bytes),
    Died(GatewayError),
}

pub trait Meter: Send + Sync {
    /// Takes a whole reply, or one event's data.
    fn read(&mut self, data: &[u8]) -> Verdict;

    /// An error event as the body of a reply.
    fn error_reply(&self, event: &[u8]) -> Bytes {
        Bytes::copy_from_slice(event)
    }

    /// Whether a stream that ended now would be whole.
    fn is_complete(&self) -> bool;

    /// Usage as the provider reported it or, failing that, as counted.
    fn usage(&self, counted_input: Tokens) -> Usage;

    /// The tier that the provider says it served the call at.
    fn service_tier(&self) -> Option<ServiceTier> {
        None
    }

    /// Whether the input that the provider reported holds more than the request, such as a search's results.
    fn bills_beyond_request(&self) -> bool {
        false
    }
}

/// Output text, counted only if the provider turns out to report no usage, or once much has gathered.
///
/// Most events of a stream are the one before with other text, and those are never parsed.
pub struct OutputCount {
    encoding: Encoding,
    counted: Tokens,
    pending: String,
    /// How many strings the event that is being read has added, and the addresses of the last.
    added: (usize, Range<usize>),
    /// The last event, if a repeat of it would only add its one string.
    usual: Option<Stencil>,
}

impl OutputCount {
    const MAX_PENDING_BYTES: usize = 4096;
    const LONGEST_USUAL_EVENT: usize = 1024;
    /// Fields that change with each event, and that no meter reads.
    const UNREAD: [&str; 2] = ["obfuscation", "sequence_number"];

    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, counted: Tokens::ZERO, pending: String::new(), added: (0, 0..0), usual: None }
    }

    /// Sees each event first. If it only brings more text, adds that and returns true.
    pub fn skim(&mut self, data: &[u8]) -> bool {
        let text = self.usual.as_ref().and_then(|usual| usual.fit(data));
        match text {
            Some(text) => self.add(text),
            None => (self.usual, self.added) = (None, (0, 0..0)),
        }
        text.is_some()
    }

    /// Takes an event that was read in full and is relayed. Reading it twice must change only the output.
    pub fn expect_more_like(&mut self, event: Json<'_>) {
        if let (1, text) = &self.added
            && event.raw().len() <= Self::LONGEST_USUAL_EVENT
        {
            let unread = event.pick(Self::UNREAD).into_iter().filter(|it| it.is_string() || it.is_number());
            self.usual = Some(Stencil::cut(event, text.clone(), unread.map(Json::addresses)));
        }
    }

    /// Adds `value` if it is a string.
    pub fn add(&mut self, value: Json<'_>) {
        if self.pending.len() > Self::MAX_PENDING_BYTES {
            self.counted = self.total();
            self.pending.clear();
        }
        if let Some(text) = value.text() {
            self.pending.push_str(&text);
            self.added = (self.added.0 + 1, value.addresses());
        }
    }

    pub fn total(&self) -> Tokens {
        self.counted + self.encoding.count(&self.pending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Counting;
    use crate::fingerprint::Fingerprint;
    use crate::json::{Document, ItemHints};
    use crate::protocol::{self, Protocol};

    const EVENTS: [&str; 3] = [
        r#"{"choices":[{"delta":{"content":TEXT},"finish_reason":null}],"obfuscation":"PAD"}"#,
        r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":TEXT}}"#,
        r#"{"type":"response.output_text.delta","sequence_number":NUMBER,"delta":TEXT,"obfuscation":"PAD"}"#,
    ];
    const TEXTS: [&str; 11] = [
        r#""Hello""#,
        r#"" wörld, \"and\"\n\u00e9""#,
        r#""""#,
        r#"" again""#,
        r#""a"},"finish_reason":"error","x":{"y":"b""#,
        r#"" plain""#,
        r#""a","error":{"message":"no"},"x":"b""#,
        r#"" plain""#,
        r#""bad \x escape""#,
        r#"" plain""#,
        r#"[{"text":"in parts"}]"#,
    ];

    fn event(form: &str, number: usize, text: &str) -> String {
        form.replace("NUMBER", &(number * 7).to_string())
            .replace("PAD", &"x".repeat(number))
            .replace("TEXT", text)
    }

    fn meter(protocol: &dyn Protocol) -> Box<dyn Meter> {
        let document = Document::parse("{}".into(), &[], Fingerprint::default(), &ItemHints::new(1)).unwrap();
        protocol.meter(&document, Counting::default())
    }

    #[test]
    fn an_event_that_only_brings_more_text_is_skimmed() {
        let (mut output, first) = (OutputCount::new(Encoding::O200k), event(EVENTS[2], 1, r#""one""#));
        let first = Json::parse(first.as_bytes()).unwrap();
        output.add(first.get("delta"));
        output.expect_more_like(first);

        assert!(output.skim(event(EVENTS[2], 200, r#"" two""#).as_bytes()));
        assert_eq!(output.pending, "one two");
    }

    #[test]
    fn skimming_changes_no_verdict_and_no_count() {
        for (protocol, form) in
            protocol::ALL.into_iter().flat_map(|protocol| EVENTS.map(|form| (protocol, form)))
        {
            let (mut skimming, mut parsing) = (meter(protocol), meter(protocol));
            for (number, text) in TEXTS.into_iter().enumerate() {
                let event = event(form, number, text);
                // No stencil has a leading space.
                let parsed = parsing.read(format!(" {event}").as_bytes());
                assert_eq!(skimming.read(event.as_bytes()), parsed, "{event}");
                assert_eq!(skimming.usage(Tokens(1)), parsing.usage(Tokens(1)), "{event}");
                assert_eq!(skimming.is_complete(), parsing.is_complete(), "{event}");
            }
        }
    }
}
