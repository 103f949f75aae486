//! Encodes a chat request.

use std::collections::HashSet;

use crate::catalogue::ReasoningEffort;
use crate::json::{self, Json, ObjectWriter, object, typed};
use crate::protocol::chat::limit_field_name;
use crate::protocol::codec::{Destination, Omitted, Result};
use crate::protocol::history::Role;
use crate::protocol::request::{Block, Content, Effort, InlineData, Maker, ModelRequest, Tool, ToolChoice};

const PARAGRAPH_BREAK: &str = r"\n\n";
/// Google's stand-in for the signature of a call that has none.
const NO_SIGNATURE: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

pub fn encode(request: &ModelRequest, to: &Destination, omitted: &mut Omitted) -> Result<String> {
    if request.has_prefill {
        return Err("a last assistant message to go on with".into());
    }
    omitted.add("cache_control", request.cache_mark);
    let mut messages = Vec::new();
    for message in &request.messages {
        message.blocks.iter().for_each(|block| omit_cache_marks(block, omitted));
        match message.role {
            Role::System => messages.push(plain_message("system", &message.blocks)),
            Role::Assistant => messages.push(assistant_message(&message.blocks, to, omitted)?),
            Role::User | Role::Tool => user_messages(&message.blocks, &mut messages),
        }
    }
    let stops: Vec<_> = request.stop_sequences.iter().map(|stop| stop.source().to_owned()).collect();
    let format = request.output_schema.map(|schema| {
        let described =
            strict_if_closed(object().text("name", "output").copy("schema", schema), schema, omitted);
        typed("json_schema").object("json_schema", described).end()
    });
    let asks_for_usage = request.stream.is_true() && to.asks_for_usage;
    let mut body = object()
        .text("model", &to.model)
        .list("messages", messages)
        .list("tools", request.tools.iter().map(|it| tool(it, omitted)))
        .optional(limit_field_name(to.output_limit_field), to.output_limit.map(|limit| limit.0.to_string()))
        .optional("response_format", format)
        .optional("stop", (!stops.is_empty()).then(|| json::list(&stops)))
        .copy("stream", request.stream)
        .optional("stream_options", asks_for_usage.then_some(r#"{"include_usage":true}"#));
    body = tool_choice(body, request);
    if to.accepts.sampling {
        body = body.copy("temperature", request.temperature).copy("top_p", request.top_p);
    } else {
        omitted.add("temperature", request.temperature);
        omitted.add("top_p", request.top_p);
    }
    Ok(body.optional("reasoning_effort", effort(request, to, omitted).map(json::quote)).end())
}

fn omit_cache_marks(block: &Block, omitted: &mut Omitted) {
    omitted.add("cache_control", block.cache_mark);
    if let Content::ToolResult { blocks, .. } = &block.content {
        blocks.iter().for_each(|block| omit_cache_marks(block, omitted));
    }
}

/// Text alone becomes one string, which every vendor takes.
fn plain_message<'a>(role: &str, blocks: &[Block<'a>]) -> ObjectWriter<'a> {
    let message = object().spelled("role", role);
    if blocks.iter().any(is_media) {
        return message.list("content", blocks.iter().filter_map(part));
    }
    message.joined("content", paragraphs(blocks))
}

fn is_media(block: &Block) -> bool {
    matches!(block.content, Content::Image(_) | Content::ImageUrl(_) | Content::Document { .. })
}

fn paragraphs<'a>(blocks: &[Block<'a>]) -> impl Iterator<Item = &'a str> {
    let texts =
        blocks.iter().filter_map(|it| if let Content::Text(text) = it.content { Some(text) } else { None });
    texts.flat_map(|text| [PARAGRAPH_BREAK, text]).skip(1)
}

fn part<'a>(block: &Block<'a>) -> Option<ObjectWriter<'a>> {
    let url = |data: InlineData<'a>| ["data:", data.media_type, ";base64,", data.base64];
    Some(match block.content {
        Content::Text(text) => typed("text").joined("text", [text]),
        Content::ImageUrl(url) => typed("image_url").object("image_url", object().raw("url", url.source())),
        Content::Image(data) => typed("image_url").object("image_url", object().joined("url", url(data))),
        Content::Document { data, name } => {
            let name = if name.has_text() { name.spelling() } else { "document.pdf" };
            typed("file").object("file", object().spelled("filename", name).joined("file_data", url(data)))
        }
        Content::Reasoning(_) | Content::ToolCall { .. } | Content::ToolResult { .. } => return None,
    })
}

/// Writes a message for each tool result, and then one for the user's own blocks.
fn user_messages<'a>(blocks: &[Block<'a>], messages: &mut Vec<ObjectWriter<'a>>) {
    let mut own = Vec::new();
    for block in blocks {
        let Content::ToolResult { id, blocks, is_error } = &block.content else {
            own.push(block.clone());
            continue;
        };
        let mut text = Vec::from_iter(is_error.then_some("Error: ").into_iter().chain(paragraphs(blocks)));
        // A tool's message holds only text, so its images and files go in the user's message after it.
        if blocks.iter().any(is_media) {
            let is_empty = text.iter().all(|piece| piece.is_empty());
            text.extend([if is_empty { "" } else { PARAGRAPH_BREAK }, "[Attachments follow.]"]);
            let heading = ["Attached to the result of this tool call:", id.spelling()];
            own.extend(heading.map(|text| Content::Text(text).into()));
            own.extend(blocks.iter().filter(|block| is_media(block)).cloned());
        }
        messages.push(object().spelled("role", "tool").copy("tool_call_id", *id).joined("content", text));
    }
    messages.extend((!own.is_empty()).then(|| plain_message("user", &own)));
}

fn assistant_message<'a>(
    blocks: &[Block<'a>],
    to: &Destination,
    omitted: &mut Omitted,
) -> Result<ObjectWriter<'a>> {
    let (mut text, mut reasoning, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks {
        match block.content {
            Content::Text(piece) => text.push(piece),
            Content::Reasoning(state) if state.maker == Maker::Provider(&json::escape(&to.provider)) => {
                reasoning.push(state.value.spelling());
            }
            Content::Reasoning(_) => omitted.0.extend(["thinking_blocks"]),
            Content::ToolCall { id, name, arguments } => {
                let arguments = arguments.present().unwrap_or(Json::EMPTY_OBJECT).as_spelled_string();
                let signature = (to.accepts.signs_tool_calls && calls.is_empty()).then_some(NO_SIGNATURE);
                calls.push(
                    tool_call(id.spelling(), name.spelling(), &arguments)
                        .optional("extra_content", signature),
                );
            }
            _ => return Err("an image, a document or a tool result in the assistant's message".into()),
        }
    }
    Ok(assistant(text, reasoning, calls))
}

/// Writes the assistant's message, in a request or in a reply.
pub fn assistant<'a>(
    text: Vec<&'a str>,
    reasoning: Vec<&'a str>,
    calls: Vec<ObjectWriter<'a>>,
) -> ObjectWriter<'a> {
    let is_empty = |pieces: &[&str]| pieces.iter().all(|piece| piece.is_empty());
    let mut message = object().spelled("role", "assistant");
    let has_only_calls = is_empty(&text) && !calls.is_empty();
    message = if has_only_calls { message.raw("content", "null") } else { message.joined("content", text) };
    if !is_empty(&reasoning) {
        message = message.joined("reasoning_content", reasoning);
    }
    message.list("tool_calls", calls)
}

pub fn tool_call<'a>(id: &str, name: &str, arguments: &str) -> ObjectWriter<'a> {
    let function = object().spelled("name", name).spelled("arguments", arguments);
    typed("function").spelled("id", id).object("function", function)
}

fn tool<'a>(tool: &Tool, omitted: &mut Omitted) -> ObjectWriter<'a> {
    omitted.add("cache_control", tool.cache_mark);
    let mut function = object()
        .copy("name", tool.name)
        .copy("description", tool.description)
        .copy("parameters", tool.schema);
    if tool.is_strict {
        function = strict_if_closed(function, tool.schema, omitted);
    }
    typed("function").object("function", function)
}

fn tool_choice<'a>(body: ObjectWriter<'a>, request: &ModelRequest) -> ObjectWriter<'a> {
    let choice = match request.tool_choice {
        Some(ToolChoice::Auto | ToolChoice::None) if request.tools.is_empty() => return body,
        None => None,
        Some(ToolChoice::None) => Some(json::quote("none")),
        Some(ToolChoice::Auto) => Some(json::quote("auto")),
        Some(ToolChoice::Required) => Some(json::quote("required")),
        Some(ToolChoice::Named(name)) => {
            Some(typed("function").object("function", object().copy("name", name)).end())
        }
    };
    let parallel = request.forbids_parallel_calls.then_some("false");
    body.optional("tool_choice", choice).optional("parallel_tool_calls", parallel)
}

/// OpenAI refuses to enforce a schema with an optional or an unlisted property. It still follows one.
fn strict_if_closed<'a>(holder: ObjectWriter<'a>, schema: Json, omitted: &mut Omitted) -> ObjectWriter<'a> {
    if is_closed(schema) {
        return holder.raw("strict", "true");
    }
    omitted.0.insert("strict");
    holder
}

fn is_closed(schema: Json<'_>) -> bool {
    let [kind, properties, required, others] =
        schema.pick(["type", "properties", "required", "additionalProperties"]);
    if kind.is("object") || kind.items().any(|kind| kind.is("object")) {
        let required: HashSet<_> = required.items().map(Json::text).collect();
        if others.raw() != b"false" || !properties.fields().all(|(name, _)| required.contains(&name.text())) {
            return false;
        }
    }
    schema.fields().map(|(_, value)| value).chain(schema.items()).all(is_closed)
}

/// Rounds to one of the three levels that every reasoning model takes.
fn effort(request: &ModelRequest, to: &Destination, omitted: &mut Omitted) -> Option<&'static str> {
    let accepted = to.accepts.reasoning_effort;
    let must_not_reason = accepted == ReasoningEffort::WithoutTools && !request.tools.is_empty();
    match request.effort.filter(|_| accepted != ReasoningEffort::Never && !must_not_reason) {
        Some(Effort::None | Effort::Minimal | Effort::Low) => Some("low"),
        Some(Effort::Medium) => Some("medium"),
        Some(_) => Some("high"),
        None => {
            omitted.0.extend(&request.effort_fields);
            must_not_reason.then_some("none")
        }
    }
}
