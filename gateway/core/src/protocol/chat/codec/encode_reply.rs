//! Encodes a chat completion, whole or chunk by chunk.

use super::encode_request::{assistant, tool_call};
use crate::json::{self, ObjectWriter, object};
use crate::protocol::codec::{Destination, ReplyEncoder, Result};
use crate::protocol::reply::{BlockKind, CollectedReply, DeltaKind, ReplyEvent, StopReason};
use crate::protocol::request::ModelRequest;
use crate::sse;
use crate::usage::Usage;

pub struct ChatEncoder {
    wants_usage: bool,
    created: u64,
    /// The stream so far, without its deltas.
    reply: CollectedReply,
    has_started: bool,
}

impl ReplyEncoder for ChatEncoder {
    fn whole(&self, reply: CollectedReply, usage: Usage) -> Result<String> {
        let (mut text, mut reasoning, mut calls) = (Vec::new(), Vec::new(), Vec::new());
        for block in &reply.blocks {
            match &block.kind {
                BlockKind::Text => text.push(&*block.content),
                BlockKind::Reasoning { .. } => reasoning.push(&*block.content),
                BlockKind::ToolCall { id, name } => calls.push(tool_call(id, name, &block.content)),
            }
        }
        let choice = choice("message", assistant(text, reasoning, calls), reply.stop);
        let completion = self.envelope("chat.completion", &reply).list("choices", [choice]);
        Ok(completion.object("usage", usage_report(usage)).end())
    }

    fn event(&mut self, event: ReplyEvent<'_>, out: &mut Vec<sse::Event>) -> Result<()> {
        let in_call = |index, call: ObjectWriter<'static>| {
            object().list("tool_calls", [call.number("index", index as u64)])
        };
        let delta = match event {
            ReplyEvent::Delta(DeltaKind::Text | DeltaKind::Refusal, text) => object().copy("content", text),
            ReplyEvent::Delta(DeltaKind::Reasoning { .. }, text) => object().copy("reasoning_content", text),
            ReplyEvent::Delta(DeltaKind::Arguments(call), piece) => {
                let function = object().spelled("arguments", &piece.as_spelled_string());
                in_call(call, object().object("function", function))
            }
            ReplyEvent::ToolCall { id, name } => {
                self.reply.add(event)?;
                in_call(self.reply.calls.len() - 1, tool_call(id.spelling(), name.spelling(), ""))
            }
            ReplyEvent::Start { .. } if !std::mem::replace(&mut self.has_started, true) => {
                self.reply.add(event)?;
                object().spelled("role", "assistant").spelled("content", "")
            }
            ReplyEvent::Stop(reason) => {
                out.push(self.chunk(object(), Some(reason)));
                return self.reply.add(event);
            }
            _ => return self.reply.add(event),
        };
        out.push(self.chunk(delta, None));
        Ok(())
    }

    fn finish(&mut self, usage: Usage, out: &mut Vec<sse::Event>) -> Result<()> {
        if self.reply.stop.is_none() {
            out.push(self.chunk(object(), Some(StopReason::EndTurn)));
        }
        if self.wants_usage {
            let chunk = self.envelope("chat.completion.chunk", &self.reply).raw("choices", "[]");
            out.push(sse::Event::unnamed(chunk.object("usage", usage_report(usage)).end()));
        }
        out.push(sse::Event::unnamed("[DONE]".to_owned()));
        Ok(())
    }
}

impl ChatEncoder {
    pub fn new(request: &ModelRequest, to: &Destination) -> Self {
        let mut reply = CollectedReply::default();
        reply.model = json::escape(&to.model);
        Self { wants_usage: request.wants_usage, created: to.unix_time, reply, has_started: false }
    }

    fn chunk(&self, delta: ObjectWriter, stop: Option<StopReason>) -> sse::Event {
        let envelope = self.envelope("chat.completion.chunk", &self.reply);
        sse::Event::unnamed(envelope.list("choices", [choice("delta", delta, stop)]).end())
    }

    fn envelope<'a>(&self, kind: &str, reply: &CollectedReply) -> ObjectWriter<'a> {
        let envelope = object().spelled("id", &reply.id).text("object", kind);
        envelope.number("created", self.created).spelled("model", &reply.model)
    }
}

fn choice<'a>(field: &str, content: ObjectWriter<'a>, stop: Option<StopReason>) -> ObjectWriter<'a> {
    let finish_reason = match stop {
        None => "null",
        Some(StopReason::EndTurn) => r#""stop""#,
        Some(StopReason::ToolCalls) => r#""tool_calls""#,
        Some(StopReason::OutputLimit) => r#""length""#,
        Some(StopReason::Refusal) => r#""content_filter""#,
    };
    object().number("index", 0).object(field, content).raw("finish_reason", finish_reason)
}

fn usage_report<'a>(usage: Usage) -> ObjectWriter<'a> {
    let details =
        object().number("cached_tokens", usage.cached.0).number("cache_write_tokens", usage.cache_write.0);
    object()
        .number("prompt_tokens", usage.input.0)
        .number("completion_tokens", usage.output.0)
        .number("total_tokens", usage.total().0)
        .object("prompt_tokens_details", details)
}
