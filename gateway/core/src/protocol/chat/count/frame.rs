//! The tokens of a request that lie outside its messages.

use orkas_shared::tokens::Tokens;

use super::{PER_MESSAGE, text};
use crate::catalogue::{Counting, ToolPrompt};
use crate::json::{Document, Json};
use crate::protocol::counts::CountCache;
use crate::protocol::schema_text;

/// The start of the reply.
const PER_REQUEST: Tokens = Tokens(3);
const TOOL_INSTRUCTIONS: Tokens = Tokens(80);
const PER_FORCED_CALL: Tokens = Tokens(4);
const PER_SCHEMA: Tokens = Tokens(4);

pub fn frame(document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
    let field = |name, count: fn(Json<'_>, Counting) -> Tokens| {
        counts.field(document, name, counting, |value| count(value, counting))
    };
    let definitions = field("tools", tools) + field("functions", tools) + field("response_format", schema);
    if definitions == Tokens::ZERO {
        return PER_REQUEST;
    }
    // Definitions join the system message, or make one.
    let holder = if opens_with_instructions(document) { Tokens::ZERO } else { PER_MESSAGE };
    let choices = ["tool_choice", "function_call"].map(|name| forced_call(document.get(name), counting));
    PER_REQUEST + definitions + holder + choices.into_iter().sum()
}

fn tools(list: Json<'_>, counting: Counting) -> Tokens {
    if list.items().next().is_none() {
        return Tokens::ZERO;
    }
    let as_types = || {
        let functions = list.items().map(|tool| {
            tool.pick(["function", "custom"]).into_iter().find_map(Json::present).unwrap_or(tool)
        });
        counting.encoding.count(&schema_text::tools(functions)) - Tokens(1)
    };
    match counting.tools {
        ToolPrompt::Json => counting.encoding.count(list.source()),
        ToolPrompt::JsonAfter(instructions) => counting.count(list.source()) + Tokens(instructions.into()),
        ToolPrompt::Types => as_types(),
        ToolPrompt::TypesAndInstructions => as_types() + TOOL_INSTRUCTIONS,
    }
}

fn schema(format: Json<'_>, counting: Counting) -> Tokens {
    let count = |schema| PER_SCHEMA + counting.encoding.count(&schema_text::response_format(schema));
    format.get("json_schema").present().map_or(Tokens::ZERO, count)
}

fn forced_call(choice: Json<'_>, counting: Counting) -> Tokens {
    let name = choice.get("function").present().unwrap_or(choice).get("name");
    name.present().map_or(Tokens::ZERO, |name| PER_FORCED_CALL + text(name, counting.encoding))
}

fn opens_with_instructions(document: &Document) -> bool {
    let first = document.items("messages").first().map_or(Json::NULL, |item| document.item(item));
    let role = first.fields().find(|(name, _)| name.is("role"));
    role.is_some_and(|(_, role)| role.is("system") || role.is("developer"))
}
