//! Encodes a message, whole or event by event.
//!
//! A stream sends its blocks one after another, though the deltas of parallel calls arrive interleaved.
//! The first block that is still open goes out as it comes, and those behind it wait.

use orkas_shared::tokens::Tokens;

use super::{is_valid_call_id, tool_input};
use crate::json::{self, Json, ObjectWriter, object, typed};
use crate::protocol::codec::{Destination, ReplyEncoder, Result};
use crate::protocol::messages::unsigned;
use crate::protocol::reply::{BlockKind, CollectedReply, DeltaKind, ReplyBlock, ReplyEvent, StopReason};
use crate::protocol::request::ModelRequest;
use crate::sse;
use crate::usage::Usage;

/// An id any shorter, such as `call_0`, is likely to come again in a later turn.
const MIN_UNIQUE_ID_BYTES: usize = 9;

#[derive(Default)]
pub struct MessagesEncoder {
    provider: String,
    model: String,
    wants_reasoning: bool,
    counted_input: Tokens,
    has_started: bool,
    /// Text is dropped once it is sent. A call keeps its arguments, to tell when they are whole.
    reply: CollectedReply,
    /// The index of the first block that is still open.
    open: usize,
    /// How many bytes of that block have been sent; `None` until its start has been.
    sent: Option<usize>,
}

impl ReplyEncoder for MessagesEncoder {
    fn whole(&self, reply: CollectedReply, usage: Usage) -> Result<String> {
        let (mut content, mut has_calls) = (Vec::new(), false);
        for ReplyBlock { kind, content: text } in &reply.blocks {
            match kind {
                BlockKind::Reasoning { .. } if !self.wants_reasoning => {}
                BlockKind::ToolCall { .. } => match tool_input(&json::unescape(text)) {
                    Ok(input) => {
                        content.push(self.block(kind, input));
                        has_calls = true;
                    }
                    // Half a call must not be run, and the stop reason says why it is missing.
                    Err(_) if reply.is_cut_short() => {}
                    Err(error) => return Err(error),
                },
                _ => content.push(self.block(kind, text)),
            }
        }
        Ok(self.message(&reply, &content, &json::quote(stop_reason(&reply, has_calls)), usage))
    }

    fn event(&mut self, event: ReplyEvent<'_>, out: &mut Vec<sse::Event>) -> Result<()> {
        match event {
            ReplyEvent::Delta(DeltaKind::Reasoning { .. }, _) if !self.wants_reasoning => return Ok(()),
            ReplyEvent::Delta(DeltaKind::Arguments(call), piece) if self.reply.calls[call] < self.open => {
                let is_blank = piece.text_or_source().trim().is_empty();
                return if is_blank {
                    Ok(())
                } else {
                    Err("tool arguments that go on after their end".into())
                };
            }
            ReplyEvent::Usage(_) | ReplyEvent::ServiceTier(_) => return Ok(()),
            _ => {}
        }
        let was_last = self.reply.blocks.len() == self.open + 1;
        self.reply.add(event)?;
        self.start(out);
        if was_last && self.reply.blocks.len() > self.open + 1 && is_whole(&self.reply.blocks[self.open]) {
            self.close_block(out);
        }
        if matches!(event, ReplyEvent::Delta(..) | ReplyEvent::ToolCall { .. }) {
            self.send_block(out);
        }
        Ok(())
    }

    fn finish(&mut self, usage: Usage, out: &mut Vec<sse::Event>) -> Result<()> {
        // Anthropic's SDKs make what they can of half a call, and an agent would then run it.
        let is_broken = |block: &ReplyBlock| !block.content.trim().is_empty() && !is_whole(block);
        if !self.reply.is_cut_short() && self.reply.blocks[self.open..].iter().any(is_broken) {
            return Err("tool arguments that are not JSON".into());
        }
        self.start(out);
        while self.open < self.reply.blocks.len() {
            self.close_block(out);
        }
        let reason = stop_reason(&self.reply, !self.reply.calls.is_empty());
        let stop = object().text("stop_reason", reason).raw("stop_sequence", "null");
        out.push(event("message_delta", |it| it.object("delta", stop).object("usage", usage_report(usage))));
        out.push(event("message_stop", |it| it));
        Ok(())
    }
}

impl MessagesEncoder {
    pub fn new(request: &ModelRequest, to: &Destination) -> Self {
        Self {
            provider: to.provider.clone(),
            model: json::escape(&to.model),
            wants_reasoning: request.wants_reasoning,
            counted_input: to.counted_input,
            ..Self::default()
        }
    }

    /// The provider reports usage last, so the start has the gateway's count and the end corrects it.
    fn start(&mut self, out: &mut Vec<sse::Event>) {
        if !std::mem::replace(&mut self.has_started, true) {
            let message = self.message(&self.reply, &[], "null", Usage::of_input(self.counted_input));
            out.push(event("message_start", |it| it.raw("message", message)));
        }
    }

    /// Sends what is new in the first open block.
    fn send_block(&mut self, out: &mut Vec<sse::Event>) {
        let ReplyBlock { kind, content } = &self.reply.blocks[self.open];
        let is_call = matches!(kind, BlockKind::ToolCall { .. });
        if self.sent.is_none() {
            let empty = self.block(kind, if is_call { "{}" } else { "" });
            out.push(event("content_block_start", |it| self.indexed(it).raw("content_block", empty)));
        }
        let unsent = &content[self.sent.unwrap_or(0)..];
        if !unsent.is_empty() {
            out.push(self.delta(match kind {
                BlockKind::Text => typed("text_delta").spelled("text", unsent),
                BlockKind::Reasoning { .. } => typed("thinking_delta").spelled("thinking", unsent),
                BlockKind::ToolCall { .. } => typed("input_json_delta").spelled("partial_json", unsent),
            }));
        }
        let content = &mut self.reply.blocks[self.open].content;
        if !is_call {
            content.clear();
        }
        self.sent = Some(content.len());
    }

    fn close_block(&mut self, out: &mut Vec<sse::Event>) {
        self.send_block(out);
        if let BlockKind::Reasoning { is_returned } = self.reply.blocks[self.open].kind {
            out.push(self.delta(typed("signature_delta").text("signature", &self.signature(is_returned))));
        }
        out.push(event("content_block_stop", |it| self.indexed(it)));
        self.reply.blocks[self.open].content = String::new();
        (self.open, self.sent) = (self.open + 1, None);
    }

    fn delta(&self, delta: ObjectWriter) -> sse::Event {
        event("content_block_delta", |it| self.indexed(it).object("delta", delta))
    }

    fn indexed<'a>(&self, event: ObjectWriter<'a>) -> ObjectWriter<'a> {
        event.number("index", self.open as u64)
    }

    /// `content` is the spelling of a text, or a call's input.
    fn block(&self, kind: &BlockKind, content: &str) -> String {
        let block = match kind {
            BlockKind::Text => typed("text").spelled("text", content),
            BlockKind::Reasoning { is_returned } => typed("thinking")
                .spelled("thinking", content)
                .text("signature", &self.signature(*is_returned)),
            BlockKind::ToolCall { id, name } => {
                // The next turn may go to Anthropic, so the call gets an id that it would take.
                let is_usable = id.len() >= MIN_UNIQUE_ID_BYTES && is_valid_call_id(id);
                let id = if is_usable { id } else { &new_id("toolu") };
                typed("tool_use").spelled("id", id).spelled("name", name).raw("input", content)
            }
        };
        block.end()
    }

    fn signature(&self, is_returned: bool) -> String {
        unsigned::signature(if is_returned { &self.provider } else { "" })
    }

    fn message(&self, reply: &CollectedReply, content: &[String], stop_reason: &str, usage: Usage) -> String {
        let id = if reply.id.is_empty() { &new_id("msg") } else { &reply.id };
        typed("message")
            .spelled("id", id)
            .text("role", "assistant")
            .spelled("model", if reply.model.is_empty() { &self.model } else { &reply.model })
            .raw("content", json::list(content))
            .raw("stop_reason", stop_reason)
            .raw("stop_sequence", "null")
            .object("usage", usage_report(usage))
            .end()
    }
}

/// Whether a block can end here, which a call can only once its arguments are JSON.
fn is_whole(block: &ReplyBlock) -> bool {
    !matches!(block.kind, BlockKind::ToolCall { .. })
        || Json::parse(json::unescape(&block.content).as_bytes()).is_ok()
}

/// Several vendors say `stop` after a tool call, so the calls decide.
fn stop_reason(reply: &CollectedReply, has_calls: bool) -> &'static str {
    match reply.stop {
        Some(StopReason::OutputLimit) => "max_tokens",
        Some(StopReason::Refusal) => "refusal",
        _ if has_calls => "tool_use",
        _ => "end_turn",
    }
}

fn event<'a>(name: &'static str, fields: impl FnOnce(ObjectWriter<'a>) -> ObjectWriter<'a>) -> sse::Event {
    sse::Event { name: Some(name), data: fields(typed(name)).end() }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:024x}", fastrand::u128(..1 << 96))
}

/// Anthropic's input leaves out what was read from the cache or written to it.
fn usage_report<'a>(usage: Usage) -> ObjectWriter<'a> {
    object()
        .number("input_tokens", (usage.input - usage.cached - usage.cache_write).0)
        .number("cache_creation_input_tokens", usage.cache_write.0)
        .number("cache_read_input_tokens", usage.cached.0)
        .number("output_tokens", usage.output.0)
}
