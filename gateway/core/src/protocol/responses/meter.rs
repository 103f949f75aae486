//! Meters a response, whole or event by event.

use bytes::Bytes;
use orkas_shared::tokens::{Encoding, Tokens};

use crate::catalogue::ServiceTier;
use crate::json::Json;
use crate::protocol::meter::{Meter, OutputCount, Verdict};
use crate::protocol::{openai, service_tier};
use crate::usage::Usage;

/// How many events may wait for the first good chunk.
const LONGEST_PREAMBLE: u8 = 8;

pub struct ResponseMeter {
    preamble_left: u8,
    finished: bool,
    reported: Option<Usage>,
    service_tier: Option<ServiceTier>,
    output: OutputCount,
}

impl ResponseMeter {
    /// A background response runs on once it exists, so its first event commits the gateway.
    pub fn new(encoding: Encoding, is_background: bool) -> Self {
        let preamble_left = if is_background { 0 } else { LONGEST_PREAMBLE };
        Self {
            preamble_left,
            finished: false,
            reported: None,
            service_tier: None,
            output: OutputCount::new(encoding),
        }
    }

    fn count_output(&mut self, items: Json<'_>) {
        for item in items.items() {
            let [content, summary, arguments, input] =
                item.pick(["content", "summary", "arguments", "input"]);
            let texts =
                content.items().chain(summary.items()).flat_map(|part| part.pick(["text", "refusal"]));
            texts.chain([arguments, input]).for_each(|text| self.output.add(text));
        }
    }
}

impl Meter for ResponseMeter {
    fn read(&mut self, data: &[u8]) -> Verdict {
        if self.output.skim(data) {
            return Verdict::Relay;
        }
        // An SDK stops reading there, and would miss the error that follows an unfinished answer.
        if data.trim_ascii() == b"[DONE]" {
            return if self.finished { Verdict::Last } else { Verdict::Hide };
        }
        let names = ["type", "response", "delta", "error", "usage", "output", "service_tier"];
        let Some((event, [kind, response, delta, error, usage, output, tier])) =
            Json::parse_object(data, names)
        else {
            return Verdict::Unreadable;
        };
        if let Some(reported) = openai::usage(usage.present().unwrap_or_else(|| response.get("usage"))) {
            self.reported = Some(reported);
            // Earlier events only repeat the tier that was asked for.
            self.service_tier =
                service_tier(response.present().map_or(tier, |response| response.get("service_tier")));
        }
        if error.is_object() || error.text().is_some_and(|error| !error.is_empty()) {
            return Verdict::Error;
        }
        match &*kind.text().unwrap_or_default() {
            "error" | "response.error" | "response.failed" => return Verdict::Error,
            kind if is_last(kind) => {
                self.finished = true;
                return Verdict::Last;
            }
            "response.created" | "response.queued" | "response.in_progress" | "keepalive"
                if self.preamble_left > 0 =>
            {
                self.preamble_left -= 1;
                return Verdict::Preamble;
            }
            "response.audio.delta" => {}
            _ if self.reported.is_none() => {
                self.output.add(delta);
                self.count_output(output);
            }
            _ => {}
        }
        self.output.expect_more_like(event);
        Verdict::Relay
    }

    fn error_reply(&self, event: &[u8]) -> Bytes {
        let event = Json::parse(event).unwrap_or(Json::NULL);
        let [error, response] = event.pick(["error", "response"]);
        let error = error.present().or(response.get("error").present()).unwrap_or(event);
        format!(r#"{{"error":{}}}"#, error.source()).into()
    }

    fn service_tier(&self) -> Option<ServiceTier> {
        self.service_tier
    }

    fn is_complete(&self) -> bool {
        self.finished
    }

    fn usage(&self, counted_input: Tokens) -> Usage {
        self.reported
            .unwrap_or_else(|| Usage { output: self.output.total(), ..Usage::of_input(counted_input) })
    }
}

fn is_last(kind: &str) -> bool {
    let ending = kind.strip_prefix("response.");
    matches!(ending, Some("completed" | "incomplete" | "failed" | "cancelled" | "done"))
}

/// For a reply that runs no model, such as a stored response that is read again. One that failed long
/// ago is no failure of this call.
#[derive(Default)]
pub struct Unmetered {
    finished: bool,
}

impl Meter for Unmetered {
    fn read(&mut self, data: &[u8]) -> Verdict {
        let kind = Json::parse(data).ok().and_then(|event| event.get("type").text());
        self.finished |= kind.is_some_and(|kind| is_last(&kind));
        Verdict::Relay
    }

    fn is_complete(&self) -> bool {
        self.finished
    }

    fn usage(&self, _: Tokens) -> Usage {
        Usage::default()
    }
}
