//! Meters a chat completion, whole or chunk by chunk.

use orkas_shared::tokens::{Encoding, Tokens};

use crate::catalogue::ServiceTier;
use crate::json::Json;
use crate::protocol::meter::{Meter, OutputCount, Verdict};
use crate::protocol::{openai, service_tier};
use crate::usage::Usage;

pub struct ChatMeter {
    hides_usage: bool,
    finished: bool,
    reported: Option<Usage>,
    service_tier: Option<ServiceTier>,
    output: OutputCount,
}

impl ChatMeter {
    pub fn new(encoding: Encoding, hides_usage: bool) -> Self {
        Self {
            hides_usage,
            finished: false,
            reported: None,
            service_tier: None,
            output: OutputCount::new(encoding),
        }
    }

    fn count_output(&mut self, message: Json<'_>) {
        let [content, reasoning, reasoning_content, refusal, calls, call] = message.pick([
            "content",
            "reasoning",
            "reasoning_content",
            "refusal",
            "tool_calls",
            "function_call",
        ]);
        let texts = [content, reasoning.present().unwrap_or(reasoning_content), refusal];
        let parts = content.items().map(|part| part.get("text"));
        let functions = calls.items().map(|call| call.get("function")).chain(call.present());
        let calls = functions.flat_map(|function| function.pick(["name", "arguments"]));
        texts
            .into_iter()
            .chain(parts)
            .chain(calls)
            .filter(|text| text.is_string())
            .for_each(|text| self.output.add(text));
    }
}

impl Meter for ChatMeter {
    fn read(&mut self, data: &[u8]) -> Verdict {
        if self.output.skim(data) {
            return Verdict::Relay;
        }
        if data.trim_ascii() == b"[DONE]" {
            return Verdict::Last;
        }
        let Some((chunk, [error, usage, groq, choices, tier])) =
            Json::parse_object(data, ["error", "usage", "x_groq", "choices", "service_tier"])
        else {
            return Verdict::Unreadable;
        };
        let reported = openai::usage(usage.present().unwrap_or_else(|| groq.get("usage")));
        self.reported = reported.or(self.reported);
        self.service_tier = service_tier(tier).or(self.service_tier);
        let (mut failed, mut has_choices) =
            (error.is_object() || error.text().is_some_and(|e| !e.is_empty()), false);
        for choice in choices.items() {
            let [delta, message, finish] = choice.pick(["delta", "message", "finish_reason"]);
            has_choices = true;
            failed |= finish.is("error");
            self.finished |= finish.is_string() && !finish.is("");
            if reported.is_none() {
                match delta.present().or(message.present()) {
                    Some(message) => self.count_output(message),
                    None => self.output.add(choice.get("text")),
                }
            }
        }
        match () {
            () if failed => Verdict::Error,
            () if self.hides_usage && usage.is_object() && !has_choices => Verdict::Hide,
            () => {
                self.output.expect_more_like(chunk);
                Verdict::Relay
            }
        }
    }

    fn service_tier(&self) -> Option<ServiceTier> {
        self.service_tier
    }

    fn is_complete(&self) -> bool {
        self.finished
    }

    fn usage(&self, counted_input: Tokens) -> Usage {
        match self.reported {
            Some(reported) if self.finished => reported,
            // A report before the end may cover only the start of the answer.
            Some(reported) => Usage { output: reported.output.max(self.output.total()), ..reported },
            None => Usage { output: self.output.total(), ..Usage::of_input(counted_input) },
        }
    }
}
