//! A system prompt and turns of blocks as chat messages.

use crate::catalogue::Accepts;
use crate::json::Json;
use crate::translate::reader::{Expressed, Inexpressible, Reader, items, string};
use crate::translate::unsigned;
use crate::translate::write::{Object, list, quoted, spelling};

const PARAGRAPH: &str = r"\n\n";
/// Claude Code opens its system prompt with a line for Anthropic's billing. It changes from call to
/// call, and would spoil another provider's cache.
const BILLING_LINE: &str = "x-anthropic-billing-header:";
/// Google's stand-in for the signature of a call that has none.
const NO_SIGNATURE: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

enum Part<'a> {
    /// As spelled in JSON.
    Text(&'a str),
    Media(String),
}

pub fn read(
    system: Json<'_>,
    turns: Json<'_>,
    provider: &str,
    accepts: Accepts,
    reader: &mut Reader,
) -> Expressed<Vec<String>> {
    let mut instructions = parts(system, reader)?;
    if system.is_array()
        && matches!(instructions[..], [Part::Text(first), ..] if first.starts_with(BILLING_LINE) && !first.contains(r"\n"))
    {
        instructions.remove(0);
        reader.omitted.insert("x-anthropic-billing-header");
    }
    let mut messages = Vec::from_iter((!instructions.is_empty()).then(|| message("system", instructions)));
    let turns =
        turns.items().map(|turn| reader.fields(turn, ["role", "content", "clear_at"], &["output_config"]));
    let turns = turns.collect::<Expressed<Vec<_>>>()?;
    if turns.last().is_some_and(|[role, ..]| role.is("assistant")) {
        return Err("a last assistant message to go on with".into());
    }
    let last_user = turns.iter().rposition(|[role, ..]| role.is("user"));
    for (at, [role, content, clear_at]) in turns.into_iter().enumerate() {
        match role.text().as_deref() {
            Some("user") => user(content, &mut messages, reader)?,
            Some("assistant") => messages.push(assistant(content, provider, accepts, reader)?),
            Some("system") if clear_at.is("next_user_message") && Some(at) < last_user => {}
            Some("system") => messages.push(message("system", parts(content, reader)?)),
            _ => return Err(Inexpressible::named("the role", role)),
        }
    }
    Ok(messages)
}

/// Text alone becomes one string, which every vendor takes.
fn message(role: &str, parts: Vec<Part<'_>>) -> String {
    let written = |part| match part {
        Part::Text(text) => Object::of_type("text").raw("text", quoted(text)).end(),
        Part::Media(part) => part,
    };
    let content = if parts.iter().any(|part| matches!(part, Part::Media(_))) {
        list(&parts.into_iter().map(written).collect::<Vec<_>>())
    } else {
        quoted(&texts(&parts))
    };
    Object::default().text("role", role).raw("content", content).end()
}

fn texts(parts: &[Part<'_>]) -> String {
    let texts = parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(*text) } else { None });
    texts.collect::<Vec<_>>().join(PARAGRAPH)
}

fn user(content: Json<'_>, messages: &mut Vec<String>, reader: &mut Reader) -> Expressed<()> {
    if !content.is_array() {
        messages.push(message("user", parts(content, reader)?));
        return Ok(());
    }
    let mut own = Vec::new();
    for block in content.items() {
        if !block.get("type").is("tool_result") {
            add(block, &mut own, reader)?;
            continue;
        }
        let [id, content, is_error, status, _] = reader.fields(
            block,
            ["tool_use_id", "content", "is_error", "status", "type"],
            &["cache_control"],
        )?;
        let has_failed = match status.text().as_deref() {
            None | Some("completed") => is_error.is_true(),
            Some("failed") => true,
            Some(_) => return Err(Inexpressible::named("a tool result with the status", status)),
        };
        let mut result = parts(content, reader)?;
        let mut text = [if has_failed { "Error: " } else { "" }, &texts(&result)].concat();
        // A tool's message holds only text, so its images and files go in the user's message after it.
        result.retain(|part| matches!(part, Part::Media(_)));
        if !result.is_empty() {
            text.extend([if text.is_empty() { "" } else { PARAGRAPH }, "[Attachments follow.]"]);
            own.extend([Part::Text("Attached to the result of this tool call:"), Part::Text(spelling(id))]);
            own.append(&mut result);
        }
        messages.push(
            Object::default()
                .text("role", "tool")
                .copy("tool_call_id", id)
                .raw("content", quoted(&text))
                .end(),
        );
    }
    messages.extend((!own.is_empty()).then(|| message("user", own)));
    Ok(())
}

fn assistant(content: Json<'_>, provider: &str, accepts: Accepts, reader: &mut Reader) -> Expressed<String> {
    if !content.is_array() {
        return Ok(message("assistant", parts(content, reader)?));
    }
    let (mut said, mut thought, mut calls) = (String::new(), String::new(), Vec::new());
    for block in content.items() {
        let [kind, thinking, signature] = block.pick(["type", "thinking", "signature"]);
        match kind.text().as_deref() {
            Some("text") => said += text(block, reader)?,
            Some("thinking") if signature.is(&unsigned::signature(provider)) => thought += spelling(thinking),
            Some("thinking" | "redacted_thinking") => reader.omit("thinking_blocks", block),
            Some("tool_use") => {
                let [id, name, input, ..] =
                    reader.fields(block, ["id", "name", "input", "type", "caller"], &["cache_control"])?;
                let function = Object::default()
                    .copy("name", name)
                    .text("arguments", input.present().map_or("{}", Json::source));
                let call = Object::of_type("function").copy("id", id).raw("function", function.end());
                let signature = (accepts.signs_tool_calls && calls.is_empty()).then_some(NO_SIGNATURE);
                calls.push(call.maybe("extra_content", signature).end());
            }
            _ => return Err(Inexpressible::named("a block of type", kind)),
        }
    }
    let message = Object::default()
        .text("role", "assistant")
        .raw("content", if said.is_empty() && !calls.is_empty() { "null".to_owned() } else { quoted(&said) })
        .maybe("reasoning_content", (!thought.is_empty()).then(|| quoted(&thought)));
    Ok(message.list("tool_calls", &calls).end())
}

fn parts<'a>(content: Json<'a>, reader: &mut Reader) -> Expressed<Vec<Part<'a>>> {
    if content.is_string() {
        return Ok(vec![Part::Text(spelling(content))]);
    }
    let mut parts = Vec::new();
    items("content", content)?.try_for_each(|block| add(block, &mut parts, reader))?;
    Ok(parts)
}

fn add<'a>(block: Json<'a>, parts: &mut Vec<Part<'a>>, reader: &mut Reader) -> Expressed<()> {
    let kind = block.get("type");
    match kind.text().as_deref() {
        Some("text") => parts.push(Part::Text(text(block, reader)?)),
        Some("image") => parts.push(image(block, reader)?),
        Some("document") => parts.append(&mut document(block, reader)?),
        // Every tool is loaded from the start, so its name is enough.
        Some("tool_reference") => parts.push(Part::Text(spelling(block.get("tool_name")))),
        _ => return Err(Inexpressible::named("a block of type", kind)),
    }
    Ok(())
}

fn text<'a>(block: Json<'a>, reader: &mut Reader) -> Expressed<&'a str> {
    let [text, ..] =
        reader.fields(block, ["text", "type", "parsed_output"], &["cache_control", "citations"])?;
    string("text", text).map(spelling)
}

fn image<'a>(block: Json<'a>, reader: &mut Reader) -> Expressed<Part<'a>> {
    let [source, _] = reader.fields(block, ["source", "type"], &["cache_control"])?;
    let [kind, media_type, data, url] = source.pick(["type", "media_type", "data", "url"]);
    let url = match kind.text().as_deref() {
        Some("base64") => data_url(media_type, data),
        Some("url") => url.source().to_owned(),
        _ => return Err(Inexpressible::named("an image with a source of type", kind)),
    };
    Ok(Part::Media(
        Object::of_type("image_url").raw("image_url", Object::default().raw("url", url).end()).end(),
    ))
}

fn document<'a>(block: Json<'a>, reader: &mut Reader) -> Expressed<Vec<Part<'a>>> {
    let [source, title, context, citations, _] =
        reader.fields(block, ["source", "title", "context", "citations", "type"], &["cache_control"])?;
    if citations.get("enabled").is_true() {
        return Err("a document with `citations`".into());
    }
    let [kind, media_type, data, content] = source.pick(["type", "media_type", "data", "content"]);
    let mut document: Vec<_> =
        [title, context].into_iter().filter(|it| it.is_string()).map(|it| Part::Text(spelling(it))).collect();
    match kind.text().as_deref() {
        Some("text") => document.push(Part::Text(spelling(string("data", data)?))),
        Some("content") => document.append(&mut parts(content, reader)?),
        Some("base64") => {
            let file = Object::default()
                .text("filename", "document.pdf")
                .raw("file_data", data_url(media_type, data));
            document.push(Part::Media(Object::of_type("file").raw("file", file.end()).end()));
        }
        _ => return Err(Inexpressible::named("a document with a source of type", kind)),
    }
    Ok(document)
}

fn data_url(media_type: Json<'_>, data: Json<'_>) -> String {
    ["\"data:", spelling(media_type), ";base64,", spelling(data), "\""].concat()
}
