//! Decodes a chat completion, whole or chunk by chunk.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::json::Json;
use crate::protocol::openai;
use crate::protocol::reply::{
    DeltaKind, EventSink, MAX_BLOCKS, ReplyDecoder, ReplyEvent, StopReason, Verdict,
};

const MAX_CALL_ID_BYTES: usize = 128;

#[derive(Default)]
pub struct ChatDecoder {
    /// Only the gateway asked for the chunk that holds usage.
    hides_usage: bool,
    has_id: bool,
    /// The provider's index and id for each tool call so far.
    calls: Vec<(Option<u64>, String)>,
}

impl ReplyDecoder for ChatDecoder {
    fn decode(&mut self, data: &[u8], out: &mut EventSink<'_>) -> Verdict {
        if data.trim_ascii() == b"[DONE]" {
            return Verdict::Last;
        }
        let names = ["id", "model", "choices", "usage", "service_tier", "error", "x_groq"];
        let Some((chunk, [id, model, choices, report, tier, error, groq])) = Json::parse_object(data, names)
        else {
            return Verdict::Unreadable;
        };
        let mut has_failed = error.is_object() || error.has_text();
        if !self.has_id && !has_failed {
            self.has_id = id.has_text();
            out.emit(ReplyEvent::Start { id, model });
        }
        let usage = openai::usage(report.present().unwrap_or_else(|| groq.get("usage")));
        let is_metered = out.is_metering && out.is_whole && usage.is_some() && has_only_good_choices(choices);
        if is_metered && !has_failed {
            out.emit(ReplyEvent::Stop(StopReason::EndTurn));
        }
        let mut has_choices = is_metered;
        for choice in if is_metered { Json::NULL } else { choices }.items() {
            let [index, delta, message, finish, text] =
                choice.pick(["index", "delta", "message", "finish_reason", "text"]);
            has_choices = true;
            has_failed |= finish.is("error");
            if !out.is_metering && index.as_u64() > Some(0) {
                continue;
            }
            // Perplexity sends both fields, and in a stream its `message` repeats all the text so far.
            let (content, other) = if out.is_whole { (message, delta) } else { (delta, message) };
            if !out.is_metering || usage.is_none() {
                self.message(if content.is_null() && out.is_metering { other } else { content }, out);
                out.delta(DeltaKind::Text, text);
            }
            if (finish.has_text() || out.is_whole) && !has_failed {
                stop(finish, out);
            }
        }
        if let Some(usage) = usage {
            out.emit(ReplyEvent::Usage(usage));
            out.usage_report(report, Json::NULL);
        }
        out.service_tier(tier);
        if has_failed {
            return out.error(chunk);
        }
        if self.hides_usage && report.is_object() && !has_choices { Verdict::Hide } else { Verdict::Relay }
    }
}

impl ChatDecoder {
    pub fn new(hides_usage: bool) -> Self {
        Self { hides_usage, ..Self::default() }
    }

    /// Decodes a message, or a delta to one.
    fn message(&mut self, message: Json<'_>, out: &mut EventSink<'_>) {
        const REASONING: DeltaKind = DeltaKind::Reasoning { is_returned: false };
        let names = ["content", "refusal", "reasoning_content", "reasoning", "tool_calls", "function_call"];
        let [content, refusal, returned, reasoning, calls, legacy_call] = message.pick(names);
        // Only the vendors that write `reasoning_content` also take it back.
        if !out.delta(DeltaKind::Reasoning { is_returned: true }, returned) {
            out.delta(REASONING, reasoning);
        }
        for part in content.items() {
            let [kind, text, thoughts] = part.pick(["type", "text", "thinking"]);
            if !kind.is("text") && !kind.is("thinking") {
                out.emit(ReplyEvent::Unsupported("content of type", kind));
            }
            out.delta(DeltaKind::Text, text);
            for thought in thoughts.items() {
                out.delta(REASONING, thought.get("text"));
            }
        }
        out.delta(DeltaKind::Text, content);
        out.delta(DeltaKind::Refusal, refusal);
        for call in calls.items() {
            let [index, id, function, custom] = call.pick(["index", "id", "function", "custom"]);
            self.tool_call(index.as_u64(), id, function.present().unwrap_or(custom), out);
        }
        if let Some(name) = legacy_call.get("name").present().filter(|name| name.has_text()) {
            out.emit(ReplyEvent::Unsupported("a `function_call` to", name));
        }
        self.tool_call(Some(0), Json::NULL, legacy_call, out);
    }

    /// Some vendors give every call the index 0, or none, so a new id with a name also begins a call.
    fn tool_call(&mut self, index: Option<u64>, id: Json<'_>, function: Json<'_>, out: &mut EventSink<'_>) {
        let Some(function) = function.present() else { return };
        let [name, arguments, input] = function.pick(["name", "arguments", "input"]);
        let short_id = &id.spelling()[..id.spelling().floor_char_boundary(MAX_CALL_ID_BYTES)];
        let is_continued = |(known_index, known_id): &(Option<u64>, String)| {
            let is_same = if short_id.is_empty() { index.is_some() } else { known_id == short_id };
            !out.is_whole && *known_index == index && (is_same || !name.has_text())
        };
        let kind = match self.calls.iter().rposition(is_continued) {
            Some(call) => DeltaKind::Arguments(call),
            // One call past the limit is let through, for an encoder to refuse.
            None if name.has_text() && self.calls.len() <= MAX_BLOCKS => {
                out.emit(ReplyEvent::ToolCall { id, name });
                self.calls.push((index, short_id.to_owned()));
                DeltaKind::Arguments(self.calls.len() - 1)
            }
            None => DeltaKind::Other,
        };
        out.delta(kind, arguments.present().unwrap_or(input));
    }
}

/// A quick test, which spares the meter reading the choices of a whole reply that reports its usage.
fn has_only_good_choices(choices: Json<'_>) -> bool {
    static ERROR: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""error""#));
    choices.raw().starts_with(b"[{") && ERROR.find(choices.raw()).is_none()
}

fn stop(finish_reason: Json<'_>, out: &mut EventSink<'_>) {
    // DeepSeek broke off, which must not pass for the end of a turn.
    if finish_reason.is("insufficient_system_resource") {
        out.emit(ReplyEvent::Unsupported("the finish reason", finish_reason));
    }
    out.emit(ReplyEvent::Stop(match finish_reason.spelling() {
        "length" | "model_length" => StopReason::OutputLimit,
        "content_filter" => StopReason::Refusal,
        "tool_calls" => StopReason::ToolCalls,
        _ => StopReason::EndTurn,
    }));
}
