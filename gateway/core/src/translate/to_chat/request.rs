//! A Messages request's settings and tools as a chat request.

use std::collections::HashSet;

use super::{Message, history};
use crate::catalogue::ReasoningEffort;
use crate::json::Json;
use crate::provider::OutputLimitField;
use crate::translate::reader::{Expressed, Inexpressible, Reader, items};
use crate::translate::write::Object;
use crate::translate::{Destination, ResponseTranslator};

const HINTS: [&str; 7] =
    ["cache_control", "context_management", "diagnostics", "metadata", "service_tier", "speed", "top_k"];

pub fn request(
    body: Json<'_>,
    to: &Destination,
    reader: &mut Reader,
) -> Expressed<(String, ResponseTranslator)> {
    #[rustfmt::skip]
    let [system, messages, tools, choice, thinking, output, older_format, temperature, top_p, stops, stream, ..] =
        reader.fields(body, [
            "system", "messages", "tools", "tool_choice", "thinking", "output_config", "output_format",
            "temperature", "top_p", "stop_sequences", "stream", "model", "max_tokens",
        ], &HINTS)?;
    let [format, effort] = reader.fields(output, ["format", "effort"], &["task_budget"])?;
    let tools = items("tools", tools)?.map(|it| tool(it, reader)).collect::<Expressed<Vec<_>>>()?;
    let messages = history::read(system, messages, &to.provider, to.accepts, reader)?;
    let limit_field = match to.output_limit_field {
        OutputLimitField::MaxCompletionTokens => "max_completion_tokens",
        OutputLimitField::MaxTokens => "max_tokens",
    };

    let mut request = Object::default()
        .text("model", &to.model)
        .list("messages", &messages)
        .list("tools", &tools)
        .maybe(limit_field, to.output_limit.map(|limit| limit.0.to_string()))
        .maybe("response_format", response_format(format.present().unwrap_or(older_format), reader)?)
        .maybe("stop", items("stop_sequences", stops)?.next().map(|_| stops.source()))
        .copy("stream", stream)
        .maybe(
            "stream_options",
            (stream.is_true() && to.asks_for_usage).then_some(r#"{"include_usage":true}"#),
        );
    request = tool_choice(request, choice, !tools.is_empty(), reader)?;
    if to.accepts.sampling {
        request = request.copy("temperature", temperature).copy("top_p", top_p);
    } else {
        reader.omit("temperature", temperature);
        reader.omit("top_p", top_p);
    }
    let must_not_reason = to.accepts.reasoning_effort == ReasoningEffort::WithoutTools && !tools.is_empty();
    let takes_effort = to.accepts.reasoning_effort != ReasoningEffort::Never && !must_not_reason;
    match reasoning_effort(thinking, effort).filter(|_| takes_effort) {
        Some(level) => request = request.text("reasoning_effort", level),
        None => {
            request = request.maybe("reasoning_effort", must_not_reason.then_some(r#""none""#));
            reader.omit("thinking", thinking);
            reader.omit("effort", effort);
        }
    }

    // Some vendors refuse a tool's result unless the reasoning behind the call comes back with it.
    let shows_thinking = !tools.is_empty() || (thinking.is_object() && !thinking.get("type").is("disabled"));
    Ok((request.end(), ResponseTranslator::FromChat(Message::new(to, shows_thinking))))
}

fn tool(tool: Json<'_>, reader: &mut Reader) -> Expressed<String> {
    let kind = tool.get("type");
    if !kind.is("custom") && !kind.is_null() {
        return Err(Inexpressible::named("a tool of type", kind));
    }
    let hints = ["cache_control", "defer_loading", "eager_input_streaming", "input_examples"];
    let [name, description, schema, strict, _] =
        reader.fields(tool, ["name", "description", "input_schema", "strict", "type"], &hints)?;
    let function =
        Object::default().copy("name", name).copy("description", description).copy("parameters", schema);
    let function = if strict.is_true() { strictly(function, schema, reader) } else { function };
    Ok(Object::of_type("function").raw("function", function.end()).end())
}

fn tool_choice(request: Object, choice: Json<'_>, has_tools: bool, reader: &mut Reader) -> Expressed<Object> {
    let [kind, name, is_serial] =
        reader.fields(choice, ["type", "name", "disable_parallel_tool_use"], &[])?;
    let request = match kind.text().as_deref() {
        None => request,
        Some("auto" | "none") if !has_tools => return Ok(request),
        Some("auto" | "none") => request.copy("tool_choice", kind),
        Some("any") => request.text("tool_choice", "required"),
        Some("tool") => {
            let function = Object::default().copy("name", name).end();
            request.raw("tool_choice", Object::of_type("function").raw("function", function).end())
        }
        Some(_) => return Err(Inexpressible::named("the `tool_choice`", kind)),
    };
    Ok(request.maybe("parallel_tool_calls", is_serial.is_true().then_some("false")))
}

fn response_format(format: Json<'_>, reader: &mut Reader) -> Expressed<Option<String>> {
    let [kind, schema] = reader.fields(format, ["type", "schema"], &[])?;
    if format.is_null() {
        return Ok(None);
    }
    if !kind.is("json_schema") {
        return Err(Inexpressible::named("an output format of type", kind));
    }
    let described = strictly(Object::default().text("name", "output").copy("schema", schema), schema, reader);
    Ok(Some(Object::of_type("json_schema").raw("json_schema", described.end()).end()))
}

/// OpenAI refuses to enforce a schema with an optional or an unlisted property. It still follows one.
fn strictly(holder: Object, schema: Json<'_>, reader: &mut Reader) -> Object {
    if is_closed(schema) {
        return holder.raw("strict", "true");
    }
    reader.omitted.insert("strict");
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

/// One of the three levels that every reasoning model takes.
fn reasoning_effort(thinking: Json<'_>, effort: Json<'_>) -> Option<&'static str> {
    let [kind, budget] = thinking.pick(["type", "budget_tokens"]);
    match (effort.text().as_deref(), budget.as_u64()) {
        (Some("low"), _) | (None, Some(..4096)) => Some("low"),
        (Some("medium"), _) | (None, Some(..16_384)) => Some("medium"),
        (Some(_), _) | (None, Some(_)) => Some("high"),
        (None, None) if kind.is("adaptive") => Some("medium"),
        (None, None) => kind.present().map(|_| "low"),
    }
}
