//! A chat request's settings and tools as a Messages request.

use super::{Completion, history};
use crate::catalogue::{Accepts, Thinking};
use crate::json::Json;
use crate::translate::reader::{Expressed, Inexpressible, Reader, items};
use crate::translate::write::Object;
use crate::translate::{Destination, ResponseTranslator};

/// The API needs a limit even where neither the client nor the catalogue gives one.
const DEFAULT_MAX_TOKENS: u64 = 8192;
const LEAST_THINKING_BUDGET: u64 = 1024;

const HINTS: [&str; 13] = [
    "frequency_penalty",
    "metadata",
    "prediction",
    "presence_penalty",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "seed",
    "service_tier",
    "store",
    "user",
    "verbosity",
];

pub fn request(
    chat: Json<'_>,
    to: &Destination,
    reader: &mut Reader,
) -> Expressed<(String, ResponseTranslator)> {
    #[rustfmt::skip]
    let [
        messages, tools, choice, parallel, format, effort, temperature, top_p, stop, stream,
        cache_control, n, modalities, logit_bias, ..
    ] = reader.fields(chat, [
        "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort",
        "temperature", "top_p", "stop", "stream", "cache_control", "n", "modalities",
        "logit_bias", "model", "stream_options", "max_tokens", "max_completion_tokens",
    ], &HINTS)?;
    if n.as_u64() > Some(1) {
        return Err("`n` above 1".into());
    }
    if let Some(modality) = modalities.items().find(|modality| !modality.is("text")) {
        return Err(Inexpressible::named("the modality", modality));
    }
    if logit_bias.fields().next().is_some() {
        return Err("the field `logit_bias`".into());
    }

    let history = history::read(messages, reader)?;
    let tools = items("tools", tools)?.map(|it| tool(it, reader)).collect::<Expressed<Vec<_>>>()?;
    let is_forced = choice.is("required") || choice.is_object();
    let choice = if tools.is_empty() && !is_forced { None } else { tool_choice(choice, parallel)? };
    let stops = if stop.is_string() { vec![stop] } else { items("stop", stop)?.collect() };
    if stops.iter().any(|stop| stop.text().is_none_or(|stop| stop.trim().is_empty())) {
        return Err("a `stop` sequence of white space alone".into());
    }

    let max_tokens = to.output_limit.map_or(DEFAULT_MAX_TOKENS, |it| it.0);
    // A budget is refused with a forced tool, and in a tool loop whose signed thinking is not sent back.
    let room = if is_forced || history.is_in_tool_loop { 0 } else { max_tokens / 2 };
    let (thinking, level) = reasoning(effort, to.accepts, room, reader)?;
    let output = Object::default().maybe("format", output_format(format, reader)?).maybe("effort", level);

    let mut request = Object::default().text("model", &to.model).number("max_tokens", max_tokens);
    if thinking.is_some() || !to.accepts.sampling {
        reader.omit("temperature", temperature);
        reader.omit("top_p", top_p);
    } else if temperature.is_null() {
        request = request.copy("top_p", top_p);
    } else {
        // Claude takes only one of the two, and no temperature above 1.
        reader.omit("top_p", top_p);
        let is_over = temperature.source().parse().is_ok_and(|temperature: f64| temperature > 1.0);
        request = request.raw("temperature", if is_over { "1" } else { temperature.source() });
    }
    let request = request
        .list("system", &history.system)
        .list("messages", &history.messages)
        .list("tools", &tools)
        .maybe("tool_choice", choice)
        .list("stop_sequences", &stops.iter().map(|stop| stop.source().to_owned()).collect::<Vec<_>>())
        .maybe("thinking", thinking)
        .maybe("output_config", (!output.is_empty()).then(|| output.end()))
        .copy("cache_control", cache_control)
        .copy("stream", stream);
    Ok((request.end(), ResponseTranslator::FromMessages(Completion::new(to))))
}

fn tool(tool: Json<'_>, reader: &mut Reader) -> Expressed<String> {
    let kind = tool.get("type");
    if !kind.is("function") && !kind.is_null() {
        return Err(Inexpressible::named("a tool of type", kind));
    }
    let [function, cache_control, _] = reader.fields(tool, ["function", "cache_control", "type"], &[])?;
    let [name, description, parameters, strict] =
        reader.fields(function, ["name", "description", "parameters", "strict"], &[])?;
    // OpenAI takes a schema with no type, or none at all, for an object's.
    let schema = match parameters.fields().next() {
        None => r#"{"type":"object","properties":{}}"#.to_owned(),
        Some(_) if parameters.get("type").is_null() => {
            [r#"{"type":"object","#, &parameters.source()[1..]].concat()
        }
        Some(_) => parameters.source().to_owned(),
    };
    let tool =
        Object::default().copy("name", name).copy("description", description).raw("input_schema", schema);
    Ok(tool.maybe("strict", strict.is_true().then_some("true")).copy("cache_control", cache_control).end())
}

fn tool_choice(choice: Json<'_>, parallel: Json<'_>) -> Expressed<Option<String>> {
    let is_serial = parallel.raw() == b"false";
    let [kind, function] = choice.pick(["type", "function"]);
    let translated = match choice.text().as_deref() {
        None if choice.is_null() && !is_serial => return Ok(None),
        None if choice.is_null() => Object::of_type("auto"),
        None if kind.is("function") => Object::of_type("tool").copy("name", function.get("name")),
        Some("none") => return Ok(Some(Object::of_type("none").end())),
        Some("auto") => Object::of_type("auto"),
        Some("required") => Object::of_type("any"),
        _ => return Err(Inexpressible::named("the `tool_choice`", kind.present().unwrap_or(choice))),
    };
    Ok(Some(translated.maybe("disable_parallel_tool_use", is_serial.then_some("true")).end()))
}

fn output_format(format: Json<'_>, reader: &mut Reader) -> Expressed<Option<String>> {
    let [kind, described] = format.pick(["type", "json_schema"]);
    if format.is_null() || kind.is("text") {
        return Ok(None);
    }
    if !kind.is("json_schema") {
        return Err(Inexpressible::named("a `response_format` of type", kind));
    }
    let [schema, description, ..] =
        reader.fields(described, ["schema", "description", "name", "strict"], &[])?;
    reader.omit("response_format.description", description);
    Ok(Some(Object::of_type("json_schema").copy("schema", schema).end()))
}

/// `thinking` and `output_config.effort`. A budget takes at most `room` tokens.
fn reasoning(
    effort: Json<'_>,
    accepts: Accepts,
    room: u64,
    reader: &mut Reader,
) -> Expressed<(Option<String>, Option<&'static str>)> {
    let (level, budget) = match effort.text().as_deref() {
        None if effort.is_null() => return Ok((None, None)),
        Some("none") => return Ok((None, accepts.thinks_by_default.then_some(r#""low""#))),
        Some("minimal") => (r#""low""#, LEAST_THINKING_BUDGET),
        Some("low") => (r#""low""#, 2048),
        Some("medium") => (r#""medium""#, 8192),
        Some("high") => (r#""high""#, 16_384),
        Some("xhigh") => (if accepts.xhigh_effort { r#""xhigh""# } else { r#""high""# }, 32_768),
        Some("max") => (r#""max""#, 32_768),
        _ => return Err(Inexpressible::named("the `reasoning_effort`", effort)),
    };
    if accepts.thinking == Thinking::Adaptive {
        return Ok((Some(Object::of_type("adaptive").end()), Some(level)));
    }
    if accepts.thinking == Thinking::Never || room < LEAST_THINKING_BUDGET {
        reader.omit("reasoning_effort", effort);
        return Ok((None, None));
    }
    Ok((Some(Object::of_type("enabled").number("budget_tokens", budget.min(room)).end()), None))
}
