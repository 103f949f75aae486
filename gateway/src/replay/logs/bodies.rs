//! Request bodies of the chat, Messages and Responses APIs, and bare lists of their messages.

use std::rc::Rc;

use super::values::{self, RawObject};
use super::{LogError, LoggedApi, LoggedCall, LoggedConversation, LoggedHistory};

pub const EXPECTED: &str = "expected a list of messages, a request body with one in `messages` or `input`, \
                            or a record of Claude Code or Codex";
const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];
const MESSAGES_BLOCKS: [&str; 7] =
    ["tool_use", "tool_result", "server_tool_use", "thinking", "redacted_thinking", "image", "document"];
const RESPONSES_PARTS: [&str; 4] = ["input_text", "output_text", "input_image", "input_file"];

pub fn is_body_or_list(value: &str) -> bool {
    let opens_list = |first: &str| RawObject::parse(first).is_some_and(|message| message.has("role"));
    match (RawObject::parse(value), values::list(value)) {
        (Some(body), _) => is_body(&body),
        (_, Some(items)) => items.first().is_some_and(|first| {
            opens_list(first)
                || RawObject::parse(first).is_some_and(|body| is_body(&body))
                || values::list(first).is_some_and(|list| list.first().is_some_and(|it| opens_list(it)))
        }),
        _ => false,
    }
}

fn is_body(body: &RawObject<'_>) -> bool {
    body.has("messages") || (body.has("input") && body.has("model")) || body.objects("input").next().is_some()
}

/// `value` is a body, a list of messages, or a list of either.
pub fn read(value: &str, mut each: impl FnMut(Result<LoggedConversation, String>)) {
    let is_transcript =
        |item: &&str| item.starts_with('[') || RawObject::parse(item).is_some_and(|it| is_body(&it));
    match values::list(value).filter(|items| items.first().is_some_and(is_transcript)) {
        Some(transcripts) => {
            for (item, number) in transcripts.into_iter().zip(1..) {
                each(transcript(item).map_err(|cause| format!("conversation {number}: {cause}")));
            }
        }
        None => each(transcript(value)),
    }
}

fn transcript(value: &str) -> Result<LoggedConversation, String> {
    let body = RawObject::parse(value).unwrap_or_default();
    if let Some(text) = body.escaped("input").filter(|_| !body.has("messages")) {
        return conversation(&body, &[&format!(r#"{{"role":"user","content":"{text}"}}"#)]);
    }
    let messages = values::list(value).or_else(|| body.list("messages")).or_else(|| body.list("input"));
    conversation(&body, &messages.unwrap_or_default())
}

/// A request was made wherever the model spoke next. If it never did, the whole history is one request.
fn conversation(body: &RawObject<'_>, messages: &[&str]) -> Result<LoggedConversation, String> {
    if messages.is_empty() {
        return Err(EXPECTED.to_owned());
    }
    let parsed: Vec<_> =
        messages.iter().map(|message| RawObject::parse(message).unwrap_or_default()).collect();
    let api = api_of(body, &parsed);
    let is_item =
        |message: &RawObject<'_>| api == LoggedApi::Responses && !message.has("role") && message.has("type");
    if let Some(at) = parsed.iter().position(|message| !message.is("role", &ROLES) && !is_item(message)) {
        return Err(format!("message {} needs a `role`, one of {}", at + 1, ROLES.join(", ")));
    }
    let by_model: Vec<_> = parsed.iter().map(is_by_model).collect();
    let first_user = parsed.iter().position(|message| message.is("role", &["user"])).unwrap_or(0);
    let mut lengths: Vec<_> =
        (first_user + 1..parsed.len()).filter(|&at| by_model[at] && !by_model[at - 1]).collect();
    if lengths.is_empty() {
        lengths.push(parsed.len());
    }
    let (model, service_tier) =
        (body.text("model"), body.text("speed").or_else(|| body.text("service_tier")));
    let call = LoggedCall { model, service_tier, ..LoggedCall::default() };
    let history = LoggedHistory {
        fields: body.without(&["model", "messages", "input"]),
        messages: messages.iter().copied().map(Rc::from).collect(),
        calls: lengths.into_iter().map(|length| LoggedCall { length, ..call.clone() }).collect(),
    };
    let id = body.text("id").or_else(|| body.get("id").map(str::to_owned));
    Ok(LoggedConversation { id, api, is_client_log: false, histories: vec![history] })
}

/// Whether the model wrote this message, or this item of a Responses history.
pub fn is_by_model(message: &RawObject<'_>) -> bool {
    if let Some(role) = message.text("role") {
        return role == "assistant";
    }
    let kind = message.text("type").unwrap_or_default();
    kind == "reasoning" || kind.ends_with("_call") || message.is("execution", &["server"])
}

fn api_of(body: &RawObject<'_>, messages: &[RawObject<'_>]) -> LoggedApi {
    if body.has("input") && !body.has("messages") {
        return LoggedApi::Responses;
    }
    let has_part = |kinds: &[&str]| {
        messages.iter().any(|message| message.objects("content").any(|part| part.is("type", kinds)))
    };
    let is_chat_only =
        |message: &RawObject<'_>| message.has("tool_calls") || message.is("role", &["tool", "function"]);
    if messages.iter().any(is_chat_only) {
        return LoggedApi::Chat;
    }
    let is_item = |message: &RawObject<'_>| message.has("call_id") || message.is("type", &["reasoning"]);
    if !body.has("messages") && (messages.iter().any(is_item) || has_part(&RESPONSES_PARTS)) {
        return LoggedApi::Responses;
    }
    // A plain exchange is valid in both APIs. One for Claude that has the required limit is taken as Messages.
    let is_plain_claude = body.text("model").is_some_and(|model| model.starts_with("claude"))
        && body.has("max_tokens")
        && !body.objects("tools").any(|tool| tool.has("function"))
        && messages.iter().all(|message| message.is("role", &["user", "assistant"]));
    let has_its_tools = body.objects("tools").any(|tool| tool.has("input_schema"));
    if body.has("system") || has_its_tools || is_plain_claude || has_part(&MESSAGES_BLOCKS) {
        return LoggedApi::Messages;
    }
    LoggedApi::Chat
}

#[derive(Default)]
pub struct MessageLines {
    first_line: Option<usize>,
    messages: Vec<String>,
}

impl MessageLines {
    pub fn add(&mut self, line: usize, value: &str) -> Result<(), String> {
        self.first_line.get_or_insert(line);
        let message = RawObject::parse(value).unwrap_or_default();
        if !message.is("role", &ROLES) && (message.has("role") || !message.has("type")) {
            return Err(format!("a message needs a `role`, one of {}", ROLES.join(", ")));
        }
        self.messages.push(value.to_owned());
        Ok(())
    }

    pub fn finish(self) -> Result<LoggedConversation, LogError> {
        let messages: Vec<_> = self.messages.iter().map(String::as_str).collect();
        let line = self.first_line.unwrap_or(1);
        conversation(&RawObject::default(), &messages).map_err(|cause| LogError { line, cause })
    }
}
