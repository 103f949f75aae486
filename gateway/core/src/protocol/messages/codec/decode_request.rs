//! Decodes a Messages request.

use crate::json::Json;
use crate::protocol::codec::{Omitted, Result, UnsupportedError, each, string};
use crate::protocol::history::Role;
use crate::protocol::messages::{BILLING_LINE, unsigned};
use crate::protocol::request::{
    Block, Content, Effort, InlineData, Maker, Message, ModelRequest, Opaque, Tool, ToolChoice,
};
use crate::provider::Api;

const HINTS: [&str; 6] = ["context_management", "diagnostics", "metadata", "service_tier", "speed", "top_k"];

pub fn decode<'a>(body: Json<'a>, omitted: &mut Omitted) -> Result<ModelRequest<'a>> {
    #[rustfmt::skip]
    let [
        system, turns, tools, choice, thinking, output, older_format, temperature, top_p, stops, stream,
        cache_mark, ..
    ] = omitted.fields(body, [
        "system", "messages", "tools", "tool_choice", "thinking", "output_config", "output_format",
        "temperature", "top_p", "stop_sequences", "stream", "cache_control", "model", "max_tokens",
    ], &HINTS)?;
    let [format, level] = omitted.fields(output, ["format", "effort"], &["task_budget"])?;
    let [choice, chosen_tool, is_serial] =
        omitted.fields(choice, ["type", "name", "disable_parallel_tool_use"], &[])?;
    let tools = each("tools", tools, |it| tool(it, omitted))?;
    let messages = messages(system, turns, omitted)?;
    let effort_fields =
        [("thinking", thinking), ("effort", level)].map(|(name, it)| it.present().map(|_| name));
    Ok(ModelRequest {
        has_prefill: messages.last().is_some_and(|last| last.role == Role::Assistant),
        messages,
        tool_choice: match choice.text().as_deref() {
            None => None,
            Some("none") => Some(ToolChoice::None),
            Some("auto") => Some(ToolChoice::Auto),
            Some("any") => Some(ToolChoice::Required),
            Some("tool") => Some(ToolChoice::Named(chosen_tool)),
            Some(_) => return Err(UnsupportedError::named("the `tool_choice`", choice)),
        },
        forbids_parallel_calls: is_serial.is_true(),
        output_schema: output_schema(format.present().unwrap_or(older_format), omitted)?,
        effort: effort(thinking, level),
        effort_fields: effort_fields.into_iter().flatten().collect(),
        temperature,
        top_p,
        stop_sequences: each("stop_sequences", stops, Ok)?,
        stream,
        cache_mark,
        // Some vendors refuse a tool's result unless the reasoning behind the call comes back with it.
        wants_reasoning: !tools.is_empty() || (thinking.is_object() && !thinking.get("type").is("disabled")),
        wants_usage: true,
        tools,
    })
}

fn messages<'a>(system: Json<'a>, turns: Json<'a>, omitted: &mut Omitted) -> Result<Vec<Message<'a>>> {
    let mut instructions = blocks(system, Role::System, omitted)?;
    // The billing line changes from call to call, and would spoil another provider's cache.
    if let [Block { content: Content::Text(first), .. }, ..] = instructions[..]
        && system.is_array()
        && first.starts_with(BILLING_LINE)
        && !first.contains(r"\n")
    {
        omitted.add("cache_control", instructions.remove(0).cache_mark);
        omitted.0.insert("x-anthropic-billing-header");
    }
    let instructions =
        (!instructions.is_empty()).then_some(Message { role: Role::System, blocks: instructions });
    let mut messages = Vec::from_iter(instructions);
    let turns = each("messages", turns, |it| {
        omitted.fields(it, ["role", "content", "clear_at"], &["output_config"])
    })?;
    let last_user = turns.iter().rposition(|[role, ..]| role.is("user"));
    for (at, [role, content, clear_at]) in turns.into_iter().enumerate() {
        let role = match role.text().as_deref() {
            Some("user") => Role::User,
            Some("assistant") => Role::Assistant,
            Some("system") if clear_at.is("next_user_message") && Some(at) < last_user => continue,
            Some("system") => Role::System,
            _ => return Err(UnsupportedError::named("the role", role)),
        };
        messages.push(Message { role, blocks: blocks(content, role, omitted)? });
    }
    Ok(messages)
}

/// Decodes the content of a message or, with [`Role::Tool`], the content inside a block.
fn blocks<'a>(content: Json<'a>, role: Role, omitted: &mut Omitted) -> Result<Vec<Block<'a>>> {
    if content.is_string() {
        return Ok(vec![Content::Text(content.spelling()).into()]);
    }
    let mut blocks = Vec::new();
    each("content", content, |block| {
        let [kind, cache_mark] = block.pick(["type", "cache_control"]);
        let content = match (kind.spelling(), role) {
            ("text", _) => {
                let carried = ["text", "type", "cache_control", "parsed_output"];
                Content::Text(string("text", omitted.fields(block, carried, &["citations"])?[0])?)
            }
            ("thinking" | "redacted_thinking", Role::Assistant) => Content::Reasoning(reasoning(block)),
            ("tool_use", Role::Assistant) => {
                let carried = ["id", "name", "input", "type", "cache_control", "caller"];
                let [id, name, arguments, ..] = omitted.fields(block, carried, &[])?;
                Content::ToolCall { id, name, arguments }
            }
            (_, Role::Assistant) => return Err(UnsupportedError::named("a block of type", kind)),
            ("tool_result", Role::User) => tool_result(block, omitted)?,
            ("image", _) => image(block, omitted)?,
            ("document", _) => return document(block, &mut blocks, omitted),
            // Every tool is loaded from the start, so its name is enough.
            ("tool_reference", _) => Content::Text(block.get("tool_name").spelling()),
            _ => return Err(UnsupportedError::named("a block of type", kind)),
        };
        blocks.push(Block { content, cache_mark });
        Ok(())
    })?;
    Ok(blocks)
}

fn reasoning(block: Json<'_>) -> Opaque<'_> {
    let [thinking, signature] = block.pick(["thinking", "signature"]);
    match unsigned::provider_in(signature) {
        Some(provider) => Opaque { maker: Maker::Provider(provider), value: thinking },
        None => Opaque { maker: Maker::Vendor(Api::Anthropic), value: block },
    }
}

fn tool_result<'a>(block: Json<'a>, omitted: &mut Omitted) -> Result<Content<'a>> {
    let carried = ["tool_use_id", "content", "is_error", "status", "type", "cache_control"];
    let [id, content, is_error, status, ..] = omitted.fields(block, carried, &[])?;
    let is_error = match status.text().as_deref() {
        None | Some("completed") => is_error.is_true(),
        Some("failed") => true,
        Some(_) => return Err(UnsupportedError::named("a tool result with the status", status)),
    };
    Ok(Content::ToolResult { id, blocks: blocks(content, Role::Tool, omitted)?, is_error })
}

fn image<'a>(block: Json<'a>, omitted: &mut Omitted) -> Result<Content<'a>> {
    let [source, ..] = omitted.fields(block, ["source", "type", "cache_control"], &[])?;
    let [kind, media_type, data, url] = source.pick(["type", "media_type", "data", "url"]);
    match kind.spelling() {
        "base64" => Ok(Content::Image(inline(media_type, data))),
        "url" => Ok(Content::ImageUrl(url)),
        _ => Err(UnsupportedError::named("an image with a source of type", kind)),
    }
}

/// The title and the context become text before the document.
fn document<'a>(block: Json<'a>, out: &mut Vec<Block<'a>>, omitted: &mut Omitted) -> Result<()> {
    let [source, title, context, citations, cache_mark, _] =
        omitted.fields(block, ["source", "title", "context", "citations", "cache_control", "type"], &[])?;
    if citations.get("enabled").is_true() {
        return Err("a document with `citations`".into());
    }
    let headings = [title, context].into_iter().filter(|text| text.is_string());
    out.extend(headings.map(|text| Content::Text(text.spelling()).into()));
    let [kind, media_type, data, content] = source.pick(["type", "media_type", "data", "content"]);
    match kind.spelling() {
        "text" => out.push(Content::Text(string("data", data)?).into()),
        "content" => out.extend(blocks(content, Role::Tool, omitted)?),
        "base64" => out.push(Content::Document { data: inline(media_type, data), name: Json::NULL }.into()),
        _ => return Err(UnsupportedError::named("a document with a source of type", kind)),
    }
    if let Some((last, mark)) = out.last_mut().zip(cache_mark.present()) {
        last.cache_mark = mark;
    }
    Ok(())
}

fn inline<'a>(media_type: Json<'a>, data: Json<'a>) -> InlineData<'a> {
    InlineData { media_type: media_type.spelling(), base64: data.spelling() }
}

fn tool<'a>(tool: Json<'a>, omitted: &mut Omitted) -> Result<Tool<'a>> {
    let kind = tool.get("type");
    if !kind.is("custom") && !kind.is_null() {
        return Err(UnsupportedError::named("a tool of type", kind));
    }
    let carried = ["name", "description", "input_schema", "strict", "cache_control", "type"];
    let hints = ["defer_loading", "eager_input_streaming", "input_examples"];
    let [name, description, schema, strict, cache_mark, _] = omitted.fields(tool, carried, &hints)?;
    Ok(Tool { name, description, schema, is_strict: strict.is_true(), cache_mark })
}

fn output_schema<'a>(format: Json<'a>, omitted: &mut Omitted) -> Result<Option<Json<'a>>> {
    let [kind, schema] = omitted.fields(format, ["type", "schema"], &[])?;
    if !format.is_null() && !kind.is("json_schema") {
        return Err(UnsupportedError::named("an output format of type", kind));
    }
    Ok(format.present().map(|_| schema))
}

fn effort(thinking: Json<'_>, level: Json<'_>) -> Option<Effort> {
    let [kind, budget] = thinking.pick(["type", "budget_tokens"]);
    match budget.as_u64() {
        _ if level.is_string() => Effort::named(level).or(Some(Effort::High)),
        Some(..4096) => Some(Effort::Low),
        Some(..16_384) => Some(Effort::Medium),
        Some(_) => Some(Effort::High),
        None if kind.is("adaptive") => Some(Effort::Medium),
        None => kind.present().map(|_| Effort::None),
    }
}
