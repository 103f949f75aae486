//! Meters a message, whole or event by event.

use orkas_shared::tokens::{Encoding, Tokens};

use crate::catalogue::ServiceTier;
use crate::json::Json;
use crate::protocol::meter::{Meter, OutputCount, Verdict};
use crate::protocol::service_tier;
use crate::usage::Usage;

/// A `usage` object as Anthropic writes it, where `input_tokens` leaves out what the cache read or wrote.
pub fn usage(report: Json<'_>) -> Usage {
    let mut figures = Figures::default();
    figures.update(report);
    figures.billed()
}

/// A stream's reports are running totals, and each may leave figures out.
#[derive(Clone, Copy, Default)]
struct Figures {
    uncached: Tokens,
    output: Tokens,
    cached: Tokens,
    cache_write: Tokens,
    cache_write_hour: Tokens,
    /// The sum of `iterations`, which alone holds the provider's own compactions and advisors.
    steps: Usage,
}

impl Figures {
    fn update(&mut self, report: Json<'_>) {
        let steps = self.update_own(report);
        if steps.is_array() {
            self.steps = Usage::default();
            for step in steps.items() {
                let mut figures = Self::default();
                figures.update_own(step);
                self.steps += figures.billed();
            }
        }
    }

    /// Returns the report's `iterations`.
    fn update_own<'a>(&mut self, report: Json<'a>) -> Json<'a> {
        let [uncached, output, cached, cache_write, by_lifetime, steps] = report.pick([
            "input_tokens",
            "output_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "cache_creation",
            "iterations",
        ]);
        for (figure, value) in [
            (&mut self.uncached, uncached),
            (&mut self.output, output),
            (&mut self.cached, cached),
            (&mut self.cache_write, cache_write),
            (&mut self.cache_write_hour, by_lifetime.get("ephemeral_1h_input_tokens")),
        ] {
            *figure = value.as_u64().filter(|tokens| *tokens > 0).map_or(*figure, Tokens);
        }
        steps
    }

    fn billed(self) -> Usage {
        let Self { uncached, output, cached, cache_write, cache_write_hour, steps } = self;
        let (input, cache_write_hour) = (uncached + cached + cache_write, cache_write_hour.min(cache_write));
        let own = Usage { input, output, cached, cache_write, cache_write_hour };
        if steps.total() > own.total() { steps } else { own }
    }
}

pub struct MessagesMeter {
    figures: Figures,
    service_tier: Option<ServiceTier>,
    finished: bool,
    /// The provider ran a tool, and billed the prompt again after it.
    ran_tools: bool,
    output: OutputCount,
}

impl MessagesMeter {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            figures: Figures::default(),
            service_tier: None,
            finished: false,
            ran_tools: false,
            output: OutputCount::new(encoding),
        }
    }

    /// Takes a content block, or a delta to one.
    fn read_block(&mut self, block: Json<'_>, needs_count: bool) {
        let [kind, text, thinking, partial, input] =
            block.pick(["type", "text", "thinking", "partial_json", "input"]);
        self.ran_tools |= kind.is("server_tool_use") || kind.is("mcp_tool_use");
        if needs_count {
            let arguments = input.fields().map(|(_, value)| value);
            let texts = [text, thinking, partial].into_iter().chain(arguments);
            texts.filter(|text| text.is_string()).for_each(|text| self.output.add(text));
        }
    }
}

impl Meter for MessagesMeter {
    fn read(&mut self, data: &[u8]) -> Verdict {
        if self.output.skim(data) {
            return Verdict::Relay;
        }
        let names = ["type", "error", "usage", "message", "content_block", "delta", "content"];
        let Some((event, [kind, error, usage, message, block, delta, content])) =
            Json::parse_object(data, names)
        else {
            return Verdict::Unreadable;
        };
        if let Some(report) = usage.present().or_else(|| message.get("usage").present()) {
            self.figures.update(report);
            self.service_tier = service_tier(report.get("speed")).or(self.service_tier);
        }
        match &*kind.text().unwrap_or_default() {
            "error" => return Verdict::Error,
            _ if error.is_object() => return Verdict::Error,
            "message_start" | "ping" => return Verdict::Preamble,
            "message_stop" => {
                self.finished = true;
                return Verdict::Last;
            }
            "content_block_start" => self.read_block(block, true),
            "content_block_delta" => self.read_block(delta, true),
            _ => {
                self.finished |= content.is_array() || delta.get("stop_reason").is_string();
                content.items().for_each(|block| self.read_block(block, usage.is_null()));
            }
        }
        self.output.expect_more_like(event);
        Verdict::Relay
    }

    fn service_tier(&self) -> Option<ServiceTier> {
        self.service_tier
    }

    fn is_complete(&self) -> bool {
        self.finished
    }

    fn usage(&self, counted_input: Tokens) -> Usage {
        let reported = self.figures.billed();
        let input = if reported.input == Tokens::ZERO { counted_input } else { reported.input };
        // A report before the end covers only the start of the answer.
        let is_final = self.finished && reported.output > Tokens::ZERO;
        let output = if is_final { reported.output } else { reported.output.max(self.output.total()) };
        Usage { input, output, ..reported }
    }

    fn bills_beyond_request(&self) -> bool {
        self.ran_tools
            || self.figures.steps.input > Figures { steps: Usage::default(), ..self.figures }.billed().input
    }
}
