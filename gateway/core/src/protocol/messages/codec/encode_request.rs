//! Encodes a Messages request.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{is_valid_call_id, tool_input};
use crate::catalogue::{Accepts, Thinking};
use crate::json::{self, Json, ObjectWriter, object, typed};
use crate::protocol::codec::{Destination, Omitted, Result};
use crate::protocol::history::Role;
use crate::protocol::output_limit::MIN_THINKING_TOKENS;
use crate::protocol::request::{Block, Content, Effort, InlineData, Maker, ModelRequest, Tool, ToolChoice};
use crate::provider::Api;

/// The API needs a limit even where neither the client nor the catalogue gives one.
const DEFAULT_MAX_TOKENS: u64 = 8192;

pub fn encode(request: &ModelRequest, to: &Destination, omitted: &mut Omitted) -> Result<String> {
    let (system, turns) = turns(request, omitted)?;
    // Claude would continue the assistant's last message, where the client expects a new one.
    let last = turns.last().filter(|last| request.has_prefill || last.role != Role::Assistant);
    let last = last.ok_or("a conversation that does not end with a user's or a tool's message")?;
    if request.stop_sequences.iter().any(|stop| is_blank(stop.spelling())) {
        return Err("a `stop` sequence of white space alone".into());
    }

    let max_tokens = to.output_limit.map_or(DEFAULT_MAX_TOKENS, |limit| limit.0);
    let is_forced = matches!(request.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    // A budget is refused with a forced tool, and in a tool loop whose signed thinking is not sent back.
    let max_budget = if is_forced || !last.results.is_empty() { 0 } else { max_tokens / 2 };
    let (thinking, effort) = thinking(request, to.accepts, max_budget, omitted);
    let format = request.output_schema.map(|schema| typed("json_schema").copy("schema", schema).end());
    let output = object().optional("format", format).optional("effort", effort.map(json::quote));

    let mut body = object().text("model", &to.model).number("max_tokens", max_tokens);
    let ModelRequest { temperature, top_p, .. } = *request;
    if thinking.is_some() || !to.accepts.sampling {
        omitted.add("temperature", temperature);
        omitted.add("top_p", top_p);
    } else if temperature.is_null() {
        body = body.copy("top_p", top_p);
    } else {
        // Claude takes only one of the two, and no temperature above 1.
        omitted.add("top_p", top_p);
        let is_over = temperature.source().parse().is_ok_and(|temperature: f64| temperature > 1.0);
        body = body.raw("temperature", if is_over { "1" } else { temperature.source() });
    }
    let stops: Vec<_> = request.stop_sequences.iter().map(|stop| stop.source().to_owned()).collect();
    let body = body
        .list("system", system)
        .list("messages", turns.into_iter().map(Turn::encode))
        .list("tools", request.tools.iter().map(tool))
        .optional("tool_choice", tool_choice(request).filter(|_| is_forced || !request.tools.is_empty()))
        .optional("stop_sequences", (!stops.is_empty()).then(|| json::list(&stops)))
        .optional("thinking", thinking)
        .optional("output_config", (!output.is_empty()).then(|| output.end()))
        .copy("cache_control", request.cache_mark)
        .copy("stream", request.stream);
    Ok(body.end())
}

struct Turn<'a> {
    role: Role,
    /// Tool results must open their turn.
    results: Vec<ObjectWriter<'a>>,
    blocks: Vec<ObjectWriter<'a>>,
}

impl<'a> Turn<'a> {
    fn encode(self) -> ObjectWriter<'a> {
        let role = if self.role == Role::Assistant { "assistant" } else { "user" };
        object().spelled("role", role).list("content", self.results.into_iter().chain(self.blocks))
    }
}

/// Returns the system prompt, and turns whose roles alternate.
fn turns<'a>(
    request: &ModelRequest<'a>,
    omitted: &mut Omitted,
) -> Result<(Vec<ObjectWriter<'a>>, Vec<Turn<'a>>)> {
    let (mut system, mut turns, mut ids) = (Vec::new(), Vec::<Turn>::new(), CallIds::default());
    for message in &request.messages {
        let role = message.role;
        if role == Role::Assistant {
            ids.unanswered.clear();
        }
        for block in &message.blocks {
            let Some(json) = encode_block(block, &mut ids, omitted)? else { continue };
            if role != Role::System && turns.last().is_none_or(|last| last.role != role) {
                turns.push(Turn { role, results: Vec::new(), blocks: Vec::new() });
            }
            match (turns.last_mut().filter(|_| role != Role::System), &block.content) {
                (Some(turn), Content::ToolResult { .. }) => turn.results.push(json),
                (Some(turn), _) => turn.blocks.push(json),
                (None, _) => system.push(json),
            }
        }
    }
    Ok((system, turns))
}

fn encode_block<'a>(
    block: &Block<'a>,
    ids: &mut CallIds,
    omitted: &mut Omitted,
) -> Result<Option<ObjectWriter<'a>>> {
    let source = |data: &InlineData<'a>| {
        typed("base64").spelled("media_type", data.media_type).joined("data", [data.base64])
    };
    let json = match &block.content {
        // Anthropic refuses a blank block.
        Content::Text(text) if is_blank(text) => return Ok(None),
        Content::Text(text) => typed("text").joined("text", [*text]),
        Content::ImageUrl(url) => typed("image").object("source", typed("url").copy("url", *url)),
        Content::Image(data) => typed("image").object("source", source(data)),
        Content::Document { data, name } => {
            typed("document").object("source", source(data)).copy("title", *name)
        }
        Content::Reasoning(state) if state.maker == Maker::Vendor(Api::Anthropic) => {
            state.value.fields().fold(object(), |block, (name, value)| block.copy(name.spelling(), value))
        }
        Content::Reasoning(_) => {
            omitted.0.insert("thinking_blocks");
            return Ok(None);
        }
        Content::ToolCall { id, name, arguments } => {
            let call = typed("tool_use").text("id", &ids.called(*id)).copy("name", *name);
            call.raw("input", tool_input(&arguments.text_or_source())?)
        }
        Content::ToolResult { id, blocks, is_error } => {
            let result = typed("tool_result").text("tool_use_id", &ids.answered(*id)?);
            let blocks = blocks.iter().filter_map(|block| encode_block(block, ids, omitted).transpose());
            result
                .list("content", blocks.collect::<Result<Vec<_>>>()?)
                .optional("is_error", is_error.then_some("true"))
        }
    };
    Ok(Some(json.copy("cache_control", block.cache_mark)))
}

fn is_blank(spelling: &str) -> bool {
    // Text that opens with a plain character need not be unescaped.
    spelling.trim_start().chars().next().is_none_or(|first| first == '\\')
        && json::unescape(spelling).trim().is_empty()
}

/// Anthropic wants ids that are plain and unique in the conversation. Other vendors' are neither.
#[derive(Default)]
struct CallIds {
    taken: HashSet<String>,
    /// For each of the client's ids in the last assistant message, those given out for it.
    unanswered: HashMap<String, VecDeque<String>>,
    renamed: u64,
}

impl CallIds {
    fn called(&mut self, id: Json<'_>) -> String {
        let own = id.text().unwrap_or_default().into_owned();
        let mut given = own.clone();
        while !is_valid_call_id(&given) || !self.taken.insert(given.clone()) {
            self.renamed += 1;
            given = format!("call_renamed_{}", self.renamed);
        }
        self.unanswered.entry(own).or_default().push_back(given.clone());
        given
    }

    fn answered(&mut self, id: Json<'_>) -> Result<String> {
        let given = self.unanswered.get_mut(&*id.text().unwrap_or_default()).and_then(VecDeque::pop_front);
        given.ok_or_else(|| "a tool result that follows no call with its id".into())
    }
}

fn tool<'a>(tool: &Tool) -> ObjectWriter<'a> {
    // OpenAI takes a schema with no type, or no schema at all, for an object's.
    let schema = match tool.schema.fields().next() {
        None => r#"{"type":"object","properties":{}}"#.to_owned(),
        Some(_) if tool.schema.get("type").is_null() => {
            [r#"{"type":"object","#, &tool.schema.source()[1..]].concat()
        }
        Some(_) => tool.schema.source().to_owned(),
    };
    let json =
        object().copy("name", tool.name).copy("description", tool.description).raw("input_schema", schema);
    json.optional("strict", tool.is_strict.then_some("true")).copy("cache_control", tool.cache_mark)
}

fn tool_choice(request: &ModelRequest) -> Option<String> {
    let choice = match request.tool_choice {
        None if !request.forbids_parallel_calls => return None,
        Some(ToolChoice::None) => return Some(typed("none").end()),
        None | Some(ToolChoice::Auto) => typed("auto"),
        Some(ToolChoice::Required) => typed("any"),
        Some(ToolChoice::Named(name)) => typed("tool").copy("name", name),
    };
    Some(choice.optional("disable_parallel_tool_use", request.forbids_parallel_calls.then_some("true")).end())
}

/// Returns `thinking` and `output_config.effort`.
fn thinking(
    request: &ModelRequest,
    accepts: Accepts,
    max_budget: u64,
    omitted: &mut Omitted,
) -> (Option<String>, Option<&'static str>) {
    let (level, budget) = match request.effort {
        None => return (None, None),
        Some(Effort::None) => return (None, accepts.thinks_by_default.then_some("low")),
        Some(Effort::Minimal) => ("low", MIN_THINKING_TOKENS),
        Some(Effort::Low) => ("low", 2048),
        Some(Effort::Medium) => ("medium", 8192),
        Some(Effort::High) => ("high", 16_384),
        Some(Effort::ExtraHigh) => (if accepts.xhigh_effort { "xhigh" } else { "high" }, 32_768),
        Some(Effort::Max) => ("max", 32_768),
    };
    match accepts.thinking {
        Thinking::Adaptive => (Some(typed("adaptive").end()), Some(level)),
        Thinking::Budget if max_budget >= MIN_THINKING_TOKENS => {
            (Some(typed("enabled").number("budget_tokens", budget.min(max_budget)).end()), None)
        }
        _ => {
            omitted.0.extend(&request.effort_fields);
            (None, None)
        }
    }
}
