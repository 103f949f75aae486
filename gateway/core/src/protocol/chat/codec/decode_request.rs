//! Decodes a chat request.

use crate::json::{self, Json};
use crate::protocol::codec::{Omitted, Result, UnsupportedError, each, string};
use crate::protocol::history::Role;
use crate::protocol::request::{Block, Content, Effort, InlineData, Message, ModelRequest, Tool, ToolChoice};

#[rustfmt::skip]
const HINTS: [&str; 13] = [
    "frequency_penalty", "metadata", "prediction", "presence_penalty", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "safety_identifier", "seed", "service_tier", "store", "user", "verbosity",
];
const MESSAGE_HINTS: [&str; 6] =
    ["annotations", "name", "parsed", "reasoning", "reasoning_content", "reasoning_details"];
const PDF: &str = "application/pdf";
/// `%PDF-` in base64.
const PDF_START: &str = "JVBERi";

pub fn decode<'a>(body: Json<'a>, omitted: &mut Omitted) -> Result<ModelRequest<'a>> {
    #[rustfmt::skip]
    let [
        messages, tools, choice, parallel, format, effort, temperature, top_p, stop, stream, stream_options,
        cache_mark, n, modalities, logit_bias, ..
    ] = omitted.fields(body, [
        "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort",
        "temperature", "top_p", "stop", "stream", "stream_options", "cache_control", "n", "modalities",
        "logit_bias", "model", "max_tokens", "max_completion_tokens",
    ], &HINTS)?;
    if n.as_u64() > Some(1) {
        return Err("`n` above 1".into());
    }
    if let Some(modality) = modalities.items().find(|modality| !modality.is("text")) {
        return Err(UnsupportedError::named("the modality", modality));
    }
    if logit_bias.fields().next().is_some() {
        return Err("the field `logit_bias`".into());
    }
    if !effort.is_null() && Effort::named(effort).is_none() {
        return Err(UnsupportedError::named("the `reasoning_effort`", effort));
    }
    Ok(ModelRequest {
        messages: each("messages", messages, |it| message(it, omitted))?,
        has_prefill: false,
        tools: each("tools", tools, |it| tool(it, omitted))?,
        tool_choice: choice.present().map(tool_choice).transpose()?,
        forbids_parallel_calls: parallel.raw() == b"false",
        output_schema: output_schema(format, omitted)?,
        effort: Effort::named(effort),
        effort_fields: Vec::from_iter(effort.present().map(|_| "reasoning_effort")),
        temperature,
        top_p,
        stop_sequences: if stop.is_string() { vec![stop] } else { each("stop", stop, Ok)? },
        stream,
        cache_mark,
        wants_reasoning: true,
        wants_usage: stream_options.get("include_usage").is_true(),
    })
}

fn message<'a>(message: Json<'a>, omitted: &mut Omitted) -> Result<Message<'a>> {
    let [role, content, refusal, calls, id] = omitted.fields(
        message,
        ["role", "content", "refusal", "tool_calls", "tool_call_id"],
        &MESSAGE_HINTS,
    )?;
    let mut blocks = if content.is_string() {
        vec![Content::Text(content.spelling()).into()]
    } else {
        each("content", content, |it| block(it, omitted))?
    };
    let role = match role.text().as_deref() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => {
            blocks.extend(refusal.has_text().then(|| Content::Text(refusal.spelling()).into()));
            blocks.extend(each("tool_calls", calls, |it| tool_call(it, omitted))?);
            Role::Assistant
        }
        Some("tool") => {
            blocks = vec![Content::ToolResult { id, blocks, is_error: false }.into()];
            Role::User
        }
        _ => return Err(UnsupportedError::named("the role", role)),
    };
    Ok(Message { role, blocks })
}

fn block<'a>(part: Json<'a>, omitted: &mut Omitted) -> Result<Block<'a>> {
    let kind = part.get("type");
    let known = ["text", "refusal", "image_url", "file"].into_iter().find(|known| kind.is(known));
    let name = known.ok_or_else(|| UnsupportedError::named("content of type", kind))?;
    let [value, cache_mark, _] =
        omitted.fields(part, [name, "cache_control", "type"], &["prompt_cache_breakpoint"])?;
    let content = match name {
        "image_url" => image(value, omitted)?,
        "file" => document(value, omitted)?,
        _ => Content::Text(string(name, value)?),
    };
    Ok(Block { content, cache_mark })
}

fn image<'a>(image: Json<'a>, omitted: &mut Omitted) -> Result<Content<'a>> {
    let [url] = if image.is_string() { [image] } else { omitted.fields(image, ["url"], &["detail"])? };
    match data_url(url) {
        Some(data) => Ok(Content::Image(data)),
        None if url.spelling().starts_with("data:") => Err("an image that is not in base64".into()),
        None => Ok(Content::ImageUrl(url)),
    }
}

fn document<'a>(file: Json<'a>, omitted: &mut Omitted) -> Result<Content<'a>> {
    let [data, name] = omitted.fields(file, ["file_data", "filename"], &[])?;
    let base64 = data.spelling();
    let data = match data_url(data) {
        Some(data) if data.media_type == PDF => data,
        None if base64.starts_with(PDF_START) => InlineData { media_type: PDF, base64 },
        _ => return Err("a file that is not a PDF".into()),
    };
    Ok(Content::Document { data, name })
}

fn data_url(url: Json<'_>) -> Option<InlineData<'_>> {
    let (label, base64) = url.spelling().strip_prefix("data:")?.split_once(',')?;
    let given = label.strip_suffix(";base64")?.split(';').next()?;
    let usual = json::unescape(given).to_ascii_lowercase().replace("/jpg", "/jpeg");
    let known =
        [PDF, "image/jpeg", "image/png", "image/gif", "image/webp"].into_iter().find(|it| *it == usual);
    Some(InlineData { media_type: known.unwrap_or(given), base64 })
}

fn tool_call<'a>(call: Json<'a>, omitted: &mut Omitted) -> Result<Block<'a>> {
    let [id, function, ..] = omitted.fields(call, ["id", "function", "type", "index"], &["extra_content"])?;
    let [name, arguments, _] = omitted.fields(function, ["name", "arguments", "parsed_arguments"], &[])?;
    Ok(Content::ToolCall { id, name, arguments }.into())
}

fn tool<'a>(tool: Json<'a>, omitted: &mut Omitted) -> Result<Tool<'a>> {
    let kind = tool.get("type");
    if !kind.is("function") && !kind.is_null() {
        return Err(UnsupportedError::named("a tool of type", kind));
    }
    let [function, cache_mark, _] = omitted.fields(tool, ["function", "cache_control", "type"], &[])?;
    let [name, description, schema, strict] =
        omitted.fields(function, ["name", "description", "parameters", "strict"], &[])?;
    Ok(Tool { name, description, schema, is_strict: strict.is_true(), cache_mark })
}

fn tool_choice(choice: Json<'_>) -> Result<ToolChoice<'_>> {
    let [kind, function] = choice.pick(["type", "function"]);
    match choice.text().as_deref() {
        Some("none") => Ok(ToolChoice::None),
        Some("auto") => Ok(ToolChoice::Auto),
        Some("required") => Ok(ToolChoice::Required),
        None if kind.is("function") => Ok(ToolChoice::Named(function.get("name"))),
        _ => Err(UnsupportedError::named("the `tool_choice`", kind.present().unwrap_or(choice))),
    }
}

fn output_schema<'a>(format: Json<'a>, omitted: &mut Omitted) -> Result<Option<Json<'a>>> {
    let [kind, described] = format.pick(["type", "json_schema"]);
    if format.is_null() || kind.is("text") {
        return Ok(None);
    }
    if !kind.is("json_schema") {
        return Err(UnsupportedError::named("a `response_format` of type", kind));
    }
    let [schema, description, ..] =
        omitted.fields(described, ["schema", "description", "name", "strict"], &[])?;
    omitted.add("response_format.description", description);
    Ok(Some(schema))
}
