//! Decodes a message, whole or event by event.

use std::collections::BTreeMap;

use super::usage::MessagesUsage;
use crate::json::Json;
use crate::protocol::reply::{
    DeltaKind, EventSink, MAX_BLOCKS, ReplyDecoder, ReplyEvent, StopReason, Verdict,
};
use crate::protocol::request::{Maker, Opaque};
use crate::provider::Api;

#[derive(Default)]
pub struct MessagesDecoder {
    usage: MessagesUsage,
    calls_begun: usize,
    /// By the index of its block, each open call's number, and its arguments in case no delta brings any.
    open_calls: BTreeMap<Option<u64>, (usize, String)>,
    has_stopped: bool,
}

impl ReplyDecoder for MessagesDecoder {
    fn decode(&mut self, data: &[u8], out: &mut EventSink<'_>) -> Verdict {
        #[rustfmt::skip]
        let Some((event, [kind, index, delta, block, message, id, model, content, stop, report, error])) =
            Json::parse_object(data, [
                "type", "index", "delta", "content_block", "message", "id", "model", "content", "stop_reason",
                "usage", "error",
            ])
        else {
            return Verdict::Unreadable;
        };
        if let Some(report) = report.present().or_else(|| message.get("usage").present()) {
            self.usage.update(report);
            out.emit(ReplyEvent::Usage(self.usage.billed()));
            out.usage_report(report, Json::NULL);
            out.service_tier(report.get("speed"));
            if self.usage.has_extra_input() {
                out.emit(ReplyEvent::ExtraInput);
            }
        }
        if kind.is("error") || error.is_object() {
            return out.error(event);
        }
        match kind.spelling() {
            "ping" => return Verdict::Preamble,
            "message_start" => {
                let [id, model] = message.pick(["id", "model"]);
                out.emit(ReplyEvent::Start { id, model });
                return Verdict::Preamble;
            }
            "content_block_start" => self.block(index.as_u64(), block, true, out),
            "content_block_delta" => self.delta(index.as_u64(), delta, out),
            "content_block_stop" => {
                if let Some((call, input)) = self.open_calls.remove(&index.as_u64()) {
                    out.delta(DeltaKind::Arguments(call), Json::parse(input.as_bytes()).unwrap_or_default());
                }
            }
            "message_stop" => {
                self.stop(Json::NULL, out);
                return Verdict::Last;
            }
            _ if content.is_array() => {
                out.emit(ReplyEvent::Start { id, model });
                let needs_content = !out.is_metering || report.is_null();
                content.items().for_each(|block| self.block(None, block, needs_content, out));
                self.stop(stop, out);
            }
            _ if delta.get("stop_reason").is_string() => self.stop(delta.get("stop_reason"), out),
            _ => {}
        }
        Verdict::Relay
    }
}

impl MessagesDecoder {
    fn block(&mut self, index: Option<u64>, block: Json<'_>, needs_content: bool, out: &mut EventSink<'_>) {
        let [kind, id, name, input] = block.pick(["type", "id", "name", "input"]);
        if kind.is("server_tool_use") || kind.is("mcp_tool_use") {
            out.hosted_call(block);
            out.emit(ReplyEvent::ExtraInput);
        }
        match kind.spelling() {
            _ if !needs_content => {}
            "text" | "thinking" | "redacted_thinking" => self.delta(index, block, out),
            // One call past the limit is let through, for an encoder to refuse.
            "tool_use" if self.calls_begun <= MAX_BLOCKS => {
                out.emit(ReplyEvent::ToolCall { id, name });
                let input = if input.is_object() { input } else { Json::EMPTY_OBJECT };
                if out.is_whole {
                    out.delta(DeltaKind::Arguments(self.calls_begun), input);
                } else {
                    self.open_calls.insert(index, (self.calls_begun, input.source().to_owned()));
                }
                self.calls_begun += 1;
            }
            _ => out.emit(ReplyEvent::Unsupported("a block of type", kind)),
        }
    }

    fn delta(&mut self, index: Option<u64>, delta: Json<'_>, out: &mut EventSink<'_>) {
        let [text, thinking, arguments, signature, redacted] =
            delta.pick(["text", "thinking", "partial_json", "signature", "data"]);
        out.delta(DeltaKind::Text, text);
        out.delta(DeltaKind::Reasoning { is_returned: false }, thinking);
        if let Some(value) = [signature, redacted].into_iter().find(|value| value.has_text()) {
            out.emit(ReplyEvent::Opaque(Opaque { maker: Maker::Vendor(Api::Anthropic), value }));
        }
        let call = self.open_calls.get_mut(&index);
        let kind = call.as_ref().map_or(DeltaKind::Other, |(call, _)| DeltaKind::Arguments(*call));
        if out.delta(kind, arguments)
            && let Some((_, input)) = call
        {
            input.clear();
        }
    }

    fn stop(&mut self, name: Json<'_>, out: &mut EventSink<'_>) {
        let reason = match name.spelling() {
            "" if self.has_stopped => return,
            "" | "end_turn" | "stop_sequence" => StopReason::EndTurn,
            "max_tokens" | "model_context_window_exceeded" => StopReason::OutputLimit,
            "tool_use" => StopReason::ToolCalls,
            "refusal" => StopReason::Refusal,
            // A reason such as `schema_enforcement_failed` must not pass for a good answer.
            _ => {
                out.emit(ReplyEvent::Unsupported("the stop reason", name));
                StopReason::EndTurn
            }
        };
        self.has_stopped = true;
        out.emit(ReplyEvent::Stop(reason));
    }
}
