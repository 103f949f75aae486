//! Estimates a request's input tokens. Claude's tokenizer is not public, so the overheads are fitted to
//! the usage that Anthropic reports. No count depends on a `cache_control` mark.

use orkas_shared::tokens::Tokens;

use super::BILLING_LINE;
use crate::catalogue::ImageTokens;
use crate::catalogue::{Counting, ToolPrompt};
use crate::json::{Document, Json};
use crate::protocol::counts::CountCache;
use crate::protocol::media;

const PER_REQUEST: Tokens = Tokens(3);
const PER_MESSAGE: Tokens = Tokens(4);
const PER_TOOL: Tokens = Tokens(20);
const PER_CALL: Tokens = Tokens(30);
const PER_ARGUMENT: Tokens = Tokens(12);
const PER_RESULT: Tokens = Tokens(10);
/// It exceeds the placeholder for a message that held only thinking, so removing thinking always saves tokens.
const PER_THINKING_BLOCK: Tokens = Tokens(16);
const THINKING_INSTRUCTIONS: Tokens = Tokens(29);
const FORCED_CALL_INSTRUCTIONS: Tokens = Tokens(90);
const SCHEMA_INSTRUCTIONS: Tokens = Tokens(140);
const CITATION_INSTRUCTIONS: Tokens = Tokens(600);
/// A PDF is shown as text and as pictures, so even one page costs this much.
const MIN_PDF_TOKENS: Tokens = Tokens(1600);
/// What the provider's own tools add to the prompt, by how their `type` starts.
const BUILT_IN_TOOLS: [(&str, u64); 6] = [
    ("web_search", 1650),
    ("web_fetch", 500),
    ("code_execution", 1650),
    ("memory", 1000),
    ("tool_search", 150),
    ("bash", 250),
];
const OTHER_BUILT_IN_TOOL: u64 = 700;

/// Counts everything outside the messages.
pub fn frame(document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
    let field = |name, count: fn(Json<'_>, Counting) -> Tokens| {
        counts.field(document, name, counting, |value| count(value, counting))
    };
    let only_if = |applies: bool, tokens| if applies { tokens } else { Tokens::ZERO };
    let choice = document.get("tool_choice").get("type");
    PER_REQUEST
        + field("system", content)
        + field("tools", tools)
        + field("output_format", schema)
        + field("output_config", |config, counting| schema(config.get("format"), counting))
        + only_if(choice.is("any") || choice.is("tool"), FORCED_CALL_INSTRUCTIONS)
        + only_if(document.get("thinking").get("type").is("enabled"), THINKING_INSTRUCTIONS)
}

/// The tokens of a message that has this `content`.
pub fn message(value: Json<'_>, counting: Counting) -> Tokens {
    PER_MESSAGE + content(value, counting)
}

fn content(value: Json<'_>, counting: Counting) -> Tokens {
    text(value, counting) + value.items().map(|item| block(item, counting)).sum()
}

fn block(block: Json<'_>, counting: Counting) -> Tokens {
    let [kind, name, input, inner, thinking, signature, data] =
        block.pick(["type", "name", "input", "content", "thinking", "signature", "data"]);
    match &*kind.text().unwrap_or_default() {
        "tool_use" | "server_tool_use" | "mcp_tool_use" => {
            let argument = |(_, value): (_, Json<'_>)| PER_ARGUMENT + counting.count(&value.text_or_source());
            PER_CALL + text(name, counting) + input.fields().map(argument).sum()
        }
        "tool_result" | "mcp_tool_result" => {
            PER_RESULT + text(inner, counting) + inner.items().map(|item| leaf(item, counting)).sum()
        }
        // The text may be a summary, or empty: the whole of the thinking is in the signature.
        "thinking" => PER_THINKING_BLOCK + text(thinking, counting).max(encrypted(signature)),
        "redacted_thinking" => PER_THINKING_BLOCK + encrypted(data),
        "web_search_tool_result" => {
            inner.items().map(|page| encrypted(page.get("encrypted_content")) * 2).sum()
        }
        _ => leaf(block, counting),
    }
}

/// Counts a block that holds no tool call or result.
fn leaf(block: Json<'_>, counting: Counting) -> Tokens {
    let [kind, own_text, source, citations] = block.pick(["type", "text", "source", "citations"]);
    let [form, data, inner] = source.pick(["type", "data", "content"]);
    let unknown = |value| counting.scaled(media::unknown(value, counting));
    let tokens = match &*kind.text().unwrap_or_default() {
        "text" if own_text.spelling().starts_with(BILLING_LINE) => Tokens::ZERO,
        "text" => text(own_text, counting),
        "image" => media::image(data, Json::NULL, counting.images.unwrap_or(ImageTokens::ANTHROPIC)),
        "document" if form.is("text") || form.is("content") => text(data, counting) + unknown(inner),
        "document" => MIN_PDF_TOKENS + media::file(data),
        _ => block
            .fields()
            .filter(|(name, _)| !name.is("cache_control"))
            .map(|(_, value)| unknown(value))
            .sum(),
    };
    tokens + if citations.get("enabled").is_true() { CITATION_INSTRUCTIONS } else { Tokens::ZERO }
}

fn tools(list: Json<'_>, counting: Counting) -> Tokens {
    let definition = |tool: Json<'_>| {
        let [kind, name, description, schema, deferred] =
            tool.pick(["type", "name", "description", "input_schema", "defer_loading"]);
        match kind.text().filter(|kind| kind != "custom") {
            _ if deferred.is_true() => Tokens::ZERO,
            Some(kind) => {
                let known = BUILT_IN_TOOLS.iter().find(|(stem, _)| kind.starts_with(stem));
                Tokens(known.map_or(OTHER_BUILT_IN_TOOL, |(_, tokens)| *tokens))
            }
            None => {
                PER_TOOL
                    + text(name, counting)
                    + text(description, counting)
                    + counting.count(schema.source())
            }
        }
    };
    match (list.items().map(definition).sum(), counting.tools) {
        (tokens, ToolPrompt::JsonAfter(instructions)) if tokens > Tokens::ZERO => {
            tokens + Tokens(instructions.into())
        }
        (tokens, _) => tokens,
    }
}

fn schema(format: Json<'_>, counting: Counting) -> Tokens {
    let count = |schema: Json<'_>| SCHEMA_INSTRUCTIONS + counting.count(schema.source());
    format.get("schema").present().map_or(Tokens::ZERO, count)
}

/// A string's tokens; none for any other value.
fn text(value: Json<'_>, counting: Counting) -> Tokens {
    value.text().map_or(Tokens::ZERO, |text| counting.count(&text))
}

fn encrypted(base64: Json<'_>) -> Tokens {
    Tokens(base64.raw().len() as u64 / 6)
}
