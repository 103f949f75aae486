//! Claude Code's logs: a tree of records, each with a block or two of a message, or with no part in a request.

mod tree;

use std::collections::HashMap;

use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;
use tree::{LogRecord, Parent, RecordBody, Tree};

use super::values::RawObject;
use super::{LoggedApi, LoggedCall, LoggedConversation};

/// The model of a message that Claude Code wrote in the assistant's name.
const SYNTHETIC: &str = "<synthetic>";

pub fn is_record(record: &RawObject<'_>) -> bool {
    let holds_message = record.is("type", &["user", "assistant"]) && record.has("message");
    let has_own_field = ["sessionId", "leafUuid", "messageId"].iter().any(|name| record.has(name));
    holds_message || (record.has("type") && has_own_field && !record.has("role"))
}

#[derive(Default)]
pub struct ClaudeCodeLog {
    /// The session's and each sub-agent's, with its id.
    trees: Vec<(Option<String>, Tree)>,
    /// By sub-agent's id; `None` is the session itself.
    by_agent: HashMap<Option<String>, usize>,
    /// Older logs name no sub-agent, so its records are known by their parents.
    by_unnamed_record: HashMap<String, usize>,
}

impl ClaudeCodeLog {
    pub fn add(&mut self, value: &str) -> Result<(), String> {
        let record = RawObject::parse(value).ok_or("expected a record of Claude Code, which is an object")?;
        let content = content(&record)?;
        let uuid = record.text("uuid");
        if uuid.is_none() && matches!(content, RecordBody::Nothing) {
            return Ok(());
        }
        let parent = match record.text("parentUuid") {
            Some(uuid) => Parent::Named(uuid),
            None if record.is_null("parentUuid") => Parent::None,
            None => Parent::Unknown,
        };
        let at = self.tree_of(&record);
        self.trees[at].1.add(uuid, LogRecord { parent, content });
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = LoggedConversation> {
        let conversation = |(id, tree): (_, Tree)| LoggedConversation {
            id,
            api: LoggedApi::Messages,
            is_client_log: true,
            histories: tree.histories(),
        };
        self.trees.into_iter().map(conversation).filter(|conversation| !conversation.histories.is_empty())
    }

    fn tree_of(&mut self, record: &RawObject<'_>) -> usize {
        let (is_sub_agent, next) = (record.is_true("isSidechain"), self.trees.len());
        let agent = record.text("agentId").filter(|_| is_sub_agent);
        let at = if is_sub_agent && agent.is_none() {
            let parent =
                record.text("parentUuid").and_then(|uuid| self.by_unnamed_record.get(&uuid).copied());
            self.by_unnamed_record.extend(record.text("uuid").map(|uuid| (uuid, parent.unwrap_or(next))));
            parent.unwrap_or(next)
        } else {
            *self.by_agent.entry(agent.clone()).or_insert(next)
        };
        if at == next {
            self.trees.push((agent.map(|id| format!("agent-{id}")), Tree::default()));
        }
        if !is_sub_agent {
            // A resumed session starts with copies that may bear the earlier session's id.
            let id = &mut self.trees[at].0;
            *id = record.text("sessionId").or(id.take());
        }
        at
    }
}

fn content(record: &RawObject<'_>) -> Result<RecordBody, String> {
    let message = record.object("message");
    let own_blocks = || blocks(&message, "content").ok_or("the record needs a `message` with `content`");
    Ok(match record.text("type").as_deref() {
        Some("user") if record.is_true("isCompactSummary") => RecordBody::Summary(own_blocks()?),
        Some("user") => {
            let is_result =
                |block: &String| RawObject::parse(block).is_some_and(|it| it.is("type", &["tool_result"]));
            let (results, others) = own_blocks()?.into_iter().partition(is_result);
            RecordBody::User { results, others }
        }
        Some("assistant") if record.is_true("isApiErrorMessage") => RecordBody::Nothing,
        Some("assistant") => {
            let blocks = own_blocks()?;
            let call = (!message.is("model", &[SYNTHETIC])).then(|| Box::new(call(record, &message)));
            RecordBody::Assistant { id: message.text("id"), blocks, call }
        }
        Some("system") if record.is("subtype", &["compact_boundary"]) => {
            let kept = record.object("compactMetadata").object("preservedSegment");
            RecordBody::Boundary { kept: kept.text("headUuid").zip(kept.text("tailUuid")) }
        }
        Some("attachment") => attachment(&record.object("attachment"))
            .map_or(RecordBody::Nothing, |others| RecordBody::User { results: Vec::new(), others }),
        _ => RecordBody::Nothing,
    })
}

fn blocks(holder: &RawObject<'_>, field: &str) -> Option<Vec<String>> {
    match holder.escaped(field) {
        Some(text) => Some(vec![text_block(text)]),
        None => Some(holder.list(field)?.into_iter().map(str::to_owned).collect()),
    }
}

fn text_block(escaped: &str) -> String {
    format!(r#"{{"type":"text","text":"{escaped}"}}"#)
}

/// The log has an attachment's data, and not the words around it. The kinds left out are short reminders,
/// or lists at the start of a session, which count toward what the log leaves out of every request.
fn attachment(attachment: &RawObject<'_>) -> Option<Vec<String>> {
    match attachment.text("type")?.as_str() {
        "queued_command" => blocks(attachment, "prompt"),
        "edited_text_file" => {
            let (name, lines) = (attachment.escaped("filename")?, attachment.escaped("snippet")?);
            let note = format!(r"<system-reminder>\nNote: {name} was modified:\n{lines}\n</system-reminder>");
            Some(vec![text_block(&note)])
        }
        _ => None,
    }
}

fn call(record: &RawObject<'_>, message: &RawObject<'_>) -> LoggedCall {
    let report = message.object("usage");
    let (cached, cache_write) =
        (report.tokens("cache_read_input_tokens"), report.tokens("cache_creation_input_tokens"));
    let usage = Usage {
        input: report.tokens("input_tokens") + cached + cache_write,
        cached,
        cache_write,
        cache_write_hour: report
            .object("cache_creation")
            .tokens("ephemeral_1h_input_tokens")
            .min(cache_write),
        output: report.tokens("output_tokens"),
    };
    // Some providers number their messages anew in each session, so the id alone would not do.
    let id = message.text("id").map(|id| {
        let content = twox_hash::XxHash3_64::oneshot(message.get("content").unwrap_or_default().as_bytes());
        format!("{id} {content:x}")
    });
    LoggedCall {
        model: message.text("model"),
        ids: Vec::from_iter(id),
        time: record.time("timestamp"),
        usage: Some(usage).filter(|usage| usage.input > Tokens::ZERO),
        is_partial: message.is_null("stop_reason"),
        service_tier: report
            .text("speed")
            .filter(|speed| speed != "standard")
            .or(report.text("service_tier")),
        ..LoggedCall::default()
    }
}
