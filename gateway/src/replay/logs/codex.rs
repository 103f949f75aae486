//! Codex's logs: the items of a Responses history in order, among events that report usage.

use std::rc::Rc;

use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;

use super::bodies::is_by_model;
use super::values::RawObject;
use super::{LoggedApi, LoggedCall, LoggedConversation, LoggedHistory};

const RECORD_TYPES: [&str; 5] = ["session_meta", "response_item", "turn_context", "event_msg", "compacted"];
/// How the user messages start that Codex writes itself. They begin no turn.
const CONTEXT_OPENINGS: [&str; 2] = ["<", "# AGENTS.md"];

pub fn is_record(record: &RawObject<'_>) -> bool {
    // The first releases logged bare items, and these between them.
    (record.is("type", &RECORD_TYPES) && record.has("payload")) || record.is("record_type", &["state"])
}

#[derive(Default)]
pub struct CodexLog {
    /// This session's id, then those of the sessions whose history it may have copied.
    sessions: Vec<String>,
    fields: String,
    /// The model and tier of the current turn.
    turn: LoggedCall,
    ended: Vec<LoggedHistory>,
    items: Vec<Rc<str>>,
    calls: Vec<LoggedCall>,
    /// Whether the next item of the model's belongs to the last call.
    is_answering: bool,
    /// A call whose usage was logged before any of its answer, as some releases do.
    unanswered: Option<LoggedCall>,
    /// The session's running total, which Codex repeats when it has nothing new to report.
    total: Usage,
}

impl CodexLog {
    pub fn add(&mut self, value: &str) -> Result<(), String> {
        let record = RawObject::parse(value).ok_or("expected a record of Codex, which is an object")?;
        let payload = record.object("payload");
        match (record.text("type").as_deref(), record.get("payload")) {
            (Some("session_meta"), _) => self.add_session(&payload),
            (Some("turn_context"), _) => {
                self.turn.model = payload.text("model").or(self.turn.model.take());
                self.turn.service_tier = payload.text("service_tier");
            }
            (Some("response_item"), Some(item)) if item.starts_with('{') => {
                self.add_item(item, &payload, &record)
            }
            (Some("response_item"), _) => {
                return Err("a `response_item` needs an object in `payload`".to_owned());
            }
            (Some("compacted"), _) => self.compact(&payload),
            (Some("event_msg"), _) if payload.is("type", &["token_count"]) => {
                self.add_usage(&payload.object("info"), &record);
            }
            (Some("event_msg"), _) if payload.is("type", &["thread_rolled_back"]) => {
                self.roll_back(payload.number("num_turns") as usize);
            }
            (Some(_), None) if record.has("role") || record.has("call_id") || is_by_model(&record) => {
                self.add_item(value, &record, &record);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> Option<LoggedConversation> {
        self.end_history();
        let id = self.sessions.into_iter().next();
        let conversation =
            LoggedConversation { id, api: LoggedApi::Responses, is_client_log: true, histories: self.ended };
        Some(conversation).filter(|conversation| !conversation.histories.is_empty())
    }

    fn add_session(&mut self, meta: &RawObject<'_>) {
        let spawn = meta.object("source").object("subagent").object("thread_spawn");
        let parents =
            [meta.text("forked_from_id"), meta.text("parent_thread_id"), spawn.text("parent_thread_id")];
        for id in std::iter::once(meta.text("id")).chain(parents).flatten() {
            if !self.sessions.contains(&id) {
                self.sessions.push(id);
            }
        }
        if let Some(text) =
            meta.object("base_instructions").escaped("text").filter(|_| self.fields.is_empty())
        {
            self.fields = format!(r#""instructions":"{text}","#);
        }
    }

    fn add_item(&mut self, json: &str, item: &RawObject<'_>, record: &RawObject<'_>) {
        // A snapshot of the working tree, for undoing, is never sent.
        if item.is("type", &["ghost_snapshot"]) {
            return;
        }
        let by_model = is_by_model(item);
        if by_model && !self.is_answering && !self.items.is_empty() {
            let call = self.unanswered.take().unwrap_or_else(|| self.next_call(record));
            self.calls.push(call);
        } else if !by_model {
            self.calls.extend(self.unanswered.take());
        }
        self.is_answering = by_model;
        self.items.push(json.into());
    }

    fn next_call(&self, record: &RawObject<'_>) -> LoggedCall {
        LoggedCall { length: self.items.len(), time: record.time("timestamp"), ..self.turn.clone() }
    }

    fn add_usage(&mut self, info: &RawObject<'_>, record: &RawObject<'_>) {
        let (total, last) =
            (usage(&info.object("total_token_usage")), usage(&info.object("last_token_usage")));
        let is_repeated = total.input > Tokens::ZERO && total == self.total;
        if is_repeated || last.input == Tokens::ZERO {
            return;
        }
        self.total = total;
        self.is_answering = false;
        // A fork copies its parent's events with new times, so only the figures tell a copy.
        let figures = [total, last].map(|usage| [usage.input.0, usage.cached.0, usage.output.0]);
        let ids = self.sessions.iter().map(|session| format!("{session} {figures:?}")).collect();
        let is_waiting = self.unanswered.is_none();
        if let Some(call) = self.calls.last_mut().filter(|call| is_waiting && call.usage.is_none()) {
            (call.usage, call.ids) = (Some(last), ids);
        } else {
            let call = LoggedCall { usage: Some(last), ids, ..self.next_call(record) };
            self.calls.extend(self.unanswered.replace(call));
        }
    }

    fn compact(&mut self, compacted: &RawObject<'_>) {
        if let Some(call) = &mut self.unanswered {
            call.is_compaction = true;
        }
        self.end_history();
        if let Some(replacement) = compacted.list("replacement_history") {
            self.items = replacement.into_iter().map(Rc::from).collect();
            return;
        }
        // Older logs hold only the summary. Those releases kept the user's messages before it.
        let is_kept = |item: RawObject<'_>| item.is("role", &["system", "developer", "user"]);
        self.items.retain(|item| RawObject::parse(item).is_some_and(is_kept));
        let summary = compacted.escaped("message").unwrap_or_default();
        let content = format!(r#"[{{"type":"input_text","text":"{summary}"}}]"#);
        self.items.push(format!(r#"{{"type":"message","role":"user","content":{content}}}"#).into());
    }

    fn roll_back(&mut self, turns: usize) {
        let starts = (0..self.items.len()).rev().filter(|&at| starts_turn(&self.items[at]));
        if let Some(start) = starts.take(turns).last() {
            self.end_history();
            self.items.truncate(start);
        }
    }

    fn end_history(&mut self) {
        self.calls.extend(self.unanswered.take());
        self.is_answering = false;
        // A fork may copy its parent's answers without their usage. Those were not its own calls.
        self.calls.retain(|call| call.usage.is_some() || self.sessions.len() < 2);
        if !self.calls.is_empty() {
            let (fields, messages) = (self.fields.clone(), self.items.clone());
            self.ended.push(LoggedHistory { fields, messages, calls: std::mem::take(&mut self.calls) });
        }
    }
}

fn starts_turn(item: &str) -> bool {
    let item = RawObject::parse(item).unwrap_or_default();
    let is_context = |part: RawObject<'_>| {
        part.escaped("text")
            .is_some_and(|text| CONTEXT_OPENINGS.iter().any(|opening| text.starts_with(opening)))
    };
    item.is("role", &["user"])
        && (item.escaped("content").is_some() || !item.objects("content").all(is_context))
}

fn usage(report: &RawObject<'_>) -> Usage {
    Usage {
        input: report.tokens("input_tokens"),
        cached: report.tokens("cached_input_tokens"),
        cache_write: report.tokens("cache_write_input_tokens"),
        output: report.tokens("output_tokens"),
        ..Usage::default()
    }
}
