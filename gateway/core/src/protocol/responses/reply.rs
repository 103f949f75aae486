//! Decodes a response, whole or event by event.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::stored;
use crate::json::Json;
use crate::protocol::openai;
use crate::protocol::reply::{
    DeltaKind, EventSink, MAX_BLOCKS, ReplyDecoder, ReplyEvent, StopReason, Verdict,
};

/// How many events may wait for the first piece of the answer.
const MAX_PREAMBLE_EVENTS: u8 = 8;
const REASONING: DeltaKind = DeltaKind::Reasoning { is_returned: false };

#[derive(Default)]
pub struct ResponsesDecoder {
    preamble_left: u8,
    has_id: bool,
    has_stopped: bool,
    calls_begun: usize,
    /// By their `output_index`.
    open_items: BTreeMap<Option<u64>, OpenItem>,
}

#[derive(Default)]
struct OpenItem {
    call: Option<usize>,
    /// Some servers send an item only once it is done.
    had_delta: bool,
}

impl ReplyDecoder for ResponsesDecoder {
    fn decode(&mut self, data: &[u8], out: &mut EventSink<'_>) -> Verdict {
        // An SDK stops reading there, and would miss the error that follows an unfinished answer.
        if data.trim_ascii() == b"[DONE]" {
            return if self.has_stopped { Verdict::Last } else { Verdict::Hide };
        }
        let names = ["type", "response", "delta", "item", "output_index", "error"];
        let Some((event, [kind, response, delta, item, index, error])) = Json::parse_object(data, names)
        else {
            return Verdict::Unreadable;
        };
        let name = kind.spelling().strip_prefix("response.").unwrap_or(kind.spelling());
        let is_last = matches!(name, "completed" | "incomplete" | "failed" | "cancelled" | "done");
        // An item that is read on its own has a `type`, and no `response` beside it.
        if let Some(response) = response.present().or(kind.is_null().then_some(event)) {
            self.response(response, kind.is_null(), is_last, out);
        } else if is_last {
            self.stop(Json::NULL, out);
        }
        if error.is_object() || error.has_text() || matches!(name, "error" | "failed") {
            return out.error(error_object(event));
        }
        match name {
            _ if is_last => return Verdict::Last,
            "created" | "queued" | "in_progress" | "keepalive" if self.preamble_left > 0 => {
                self.preamble_left -= 1;
                return Verdict::Preamble;
            }
            "output_item.added" if self.open_items.len() < MAX_BLOCKS => {
                let (call, kind) = (self.begin_call(item, out), item.get("type"));
                if call.is_none() && (kind.spelling().ends_with("_call") || kind.is("mcp_list_tools")) {
                    out.emit(ReplyEvent::ExtraInput);
                }
                self.open_items.insert(index.as_u64(), OpenItem { call, had_delta: false });
            }
            "output_item.done" => {
                let open = self.open_items.remove(&index.as_u64()).unwrap_or_default();
                self.item(item, open, out);
                out.hosted_call(item);
                if !out.is_metering {
                    stored::emit_item(item, Json::NULL, out);
                }
            }
            "audio.delta" => {}
            _ if delta.has_text() => self.delta(name, index.as_u64(), delta, out),
            _ => {}
        }
        Verdict::Relay
    }

    fn error_reply(&self, data: &[u8]) -> Bytes {
        format!(r#"{{"error":{}}}"#, error_object(Json::parse(data).unwrap_or_default()).source()).into()
    }
}

impl ResponsesDecoder {
    /// A background response runs on once it exists, so its first event commits the gateway to the target.
    pub fn new(is_background: bool) -> Self {
        Self { preamble_left: if is_background { 0 } else { MAX_PREAMBLE_EVENTS }, ..Self::default() }
    }

    /// Also decodes a conversation, or a list of items.
    fn response(&mut self, response: Json<'_>, is_whole: bool, is_last: bool, out: &mut EventSink<'_>) {
        #[rustfmt::skip]
        let [id, model, object, status, details, report, tier, output, list] = response.pick([
            "id", "model", "object", "status", "incomplete_details", "usage", "service_tier", "output", "data",
        ]);
        if !self.has_id {
            self.has_id = id.has_text();
            out.emit(ReplyEvent::Start { id, model });
        }
        let usage = openai::usage(report);
        if is_whole && (!out.is_metering || usage.is_none()) {
            output.items().for_each(|item| self.item(item, OpenItem::default(), out));
        }
        stored::emit_object(object, id, out);
        if !out.is_metering {
            output.items().chain(list.items()).for_each(|item| stored::emit_item(item, report, out));
        }
        if let Some(usage) = usage {
            out.emit(ReplyEvent::Usage(usage));
            out.usage_report(report, output);
            // Earlier events only repeat the tier that was asked for.
            out.service_tier(tier);
        }
        let is_running = status.is("queued") || status.is("in_progress");
        if is_last || (!is_running && (status.is_string() || usage.is_some())) {
            self.stop(details.get("reason"), out);
        }
    }

    fn stop(&mut self, incomplete_reason: Json<'_>, out: &mut EventSink<'_>) {
        self.has_stopped = true;
        out.emit(ReplyEvent::Stop(match incomplete_reason.spelling() {
            "max_output_tokens" => StopReason::OutputLimit,
            "content_filter" => StopReason::Refusal,
            _ if self.calls_begun > 0 => StopReason::ToolCalls,
            _ => StopReason::EndTurn,
        }));
    }

    /// Returns the call's number, if `item` calls a client's tool.
    fn begin_call(&mut self, item: Json<'_>, out: &mut EventSink<'_>) -> Option<usize> {
        let [kind, id, name] = item.pick(["type", "call_id", "name"]);
        if !kind.is("function_call") && !kind.is("custom_tool_call") {
            return None;
        }
        out.emit(ReplyEvent::ToolCall { id, name });
        self.calls_begun += 1;
        Some(self.calls_begun - 1)
    }

    fn delta(&mut self, name: &str, index: Option<u64>, piece: Json<'_>, out: &mut EventSink<'_>) {
        let mut call = None;
        if self.open_items.len() < MAX_BLOCKS {
            let item = self.open_items.entry(index).or_default();
            (call, item.had_delta) = (item.call, true);
        }
        let kind = match name {
            "output_text.delta" => DeltaKind::Text,
            "refusal.delta" => DeltaKind::Refusal,
            _ if name.starts_with("reasoning") => REASONING,
            _ => call.map_or(DeltaKind::Other, DeltaKind::Arguments),
        };
        out.delta(kind, piece);
    }

    /// Emits the part of a finished item that no delta has brought.
    fn item(&mut self, item: Json<'_>, open: OpenItem, out: &mut EventSink<'_>) {
        let [kind, content, summary, arguments, input] =
            item.pick(["type", "content", "summary", "arguments", "input"]);
        let call = open.call.or_else(|| self.begin_call(item, out));
        if call.is_none() && !kind.is("message") && !kind.is("reasoning") {
            out.emit(ReplyEvent::Unsupported("an item of type", kind));
        }
        // A meter has counted the deltas of a call that was never announced, and other readers have not.
        if open.had_delta && (open.call == call || out.is_metering) {
            return;
        }
        for part in summary.items().chain(content.items()) {
            let [text, refusal] = part.pick(["text", "refusal"]);
            out.delta(if kind.is("reasoning") { REASONING } else { DeltaKind::Text }, text);
            out.delta(DeltaKind::Refusal, refusal);
        }
        out.delta(call.map_or(DeltaKind::Other, DeltaKind::Arguments), arguments.present().unwrap_or(input));
    }
}

fn error_object(event: Json<'_>) -> Json<'_> {
    let [error, response] = event.pick(["error", "response"]);
    error.present().or(response.get("error").present()).unwrap_or(event)
}
