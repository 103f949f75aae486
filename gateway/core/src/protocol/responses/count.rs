//! Counts a Responses request as OpenAI does. The overheads are fitted to the usage that it reports.

use orkas_shared::tokens::Tokens;

use crate::catalogue::{Counting, ToolPrompt};
use crate::json::{Document, Json};
use crate::protocol::counts::CountCache;
use crate::protocol::{media, schema_text};

const PER_REQUEST: Tokens = Tokens(3);
const PER_MESSAGE: Tokens = Tokens(4);
const PER_CALL: Tokens = Tokens(9);
const PER_FORCED_CALL: Tokens = Tokens(4);
/// What GPT-5 and later are told when they may call only one tool at a time.
const SERIAL_CALL_INSTRUCTIONS: Tokens = Tokens(80);
const ENCRYPTION_OVERHEAD_BYTES: u64 = 1_000;
const ENCRYPTED_BYTES_PER_TOKEN: u64 = 6;

/// Counts everything outside the items.
pub fn frame(document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
    let field = |name, count: fn(Json<'_>, Counting) -> Tokens| {
        counts.field(document, name, counting, |value| count(value, counting))
    };
    let plain_input = if document.get("input").is_string() { field("input", message) } else { Tokens::ZERO };
    let (instructions, definitions) =
        (field("instructions", message), field("tools", tools) + field("text", schema));
    let forced = document.get("tool_choice").get("name").present();
    let forced = forced.map_or(Tokens::ZERO, |name| PER_FORCED_CALL + content(name, counting));
    let variables = media::unknown(document.get("prompt").get("variables"), counting);
    // Definitions join the instructions, or make a message of their own.
    let needs_holder = definitions > Tokens::ZERO && instructions == Tokens::ZERO;
    let holder = if needs_holder { PER_MESSAGE } else { Tokens::ZERO };
    let is_serial = counting.tools == ToolPrompt::TypesAndInstructions
        && document.get("parallel_tool_calls").raw() == b"false"
        && !document.items("tools").is_empty();
    let serial = if is_serial { SERIAL_CALL_INSTRUCTIONS } else { Tokens::ZERO };
    PER_REQUEST + plain_input + instructions + definitions + holder + forced + serial + variables
}

pub fn item(item: Json<'_>, counting: Counting) -> Tokens {
    let [kind, body, name, arguments, input, output, encrypted, summary] = item.pick([
        "type",
        "content",
        "name",
        "arguments",
        "input",
        "output",
        "encrypted_content",
        "summary",
    ]);
    match kind.text().as_deref() {
        None | Some("message") => message(body, counting),
        // The model is also shown the name with the output, whose item holds only an id.
        Some("function_call" | "custom_tool_call") => {
            PER_CALL + content(name, counting) * 2 + content(arguments, counting) + content(input, counting)
        }
        Some("function_call_output" | "custom_tool_call_output") => message(output, counting),
        _ if encrypted.is_string() => {
            PER_MESSAGE
                + Tokens(
                    (encrypted.raw().len() as u64).saturating_sub(ENCRYPTION_OVERHEAD_BYTES)
                        / ENCRYPTED_BYTES_PER_TOKEN,
                )
        }
        Some("reasoning") => message(body, counting) + content(summary, counting),
        _ => PER_MESSAGE + media::unknown(item, counting),
    }
}

fn message(body: Json<'_>, counting: Counting) -> Tokens {
    PER_MESSAGE + content(body, counting)
}

fn content(value: Json<'_>, counting: Counting) -> Tokens {
    if value.is_array() { value.items().map(|it| part(it, counting)).sum() } else { part(value, counting) }
}

fn part(part: Json<'_>, counting: Counting) -> Tokens {
    let [kind, own_text, refusal, image, detail, file, audio] =
        part.pick(["type", "text", "refusal", "image_url", "detail", "file_data", "input_audio"]);
    if let Some(text) = [part, own_text, refusal].into_iter().find_map(Json::text) {
        return counting.encoding.count(&text);
    }
    match kind.text().as_deref() {
        Some("input_image") => media::image(image, detail, counting.openai_images()),
        Some("input_file") => media::file(file),
        Some("input_audio") => media::audio(audio.get("data"), audio.get("format")),
        _ => media::unknown(part, counting),
    }
}

fn tools(list: Json<'_>, counting: Counting) -> Tokens {
    match counting.tools {
        _ if list.items().next().is_none() => Tokens::ZERO,
        ToolPrompt::Json => counting.encoding.count(list.source()),
        ToolPrompt::JsonAfter(instructions) => counting.count(list.source()) + Tokens(instructions.into()),
        ToolPrompt::Types | ToolPrompt::TypesAndInstructions => {
            let all = || list.items().flat_map(|tool| std::iter::once(tool).chain(tool.get("tools").items()));
            let grammars = all().map(|tool| content(tool.get("format").get("definition"), counting)).sum();
            counting.encoding.count(&schema_text::tools(all())) - Tokens(1) + grammars
        }
    }
}

fn schema(text: Json<'_>, counting: Counting) -> Tokens {
    match text.get("format") {
        format if format.get("schema").is_null() => Tokens::ZERO,
        format => counting.encoding.count(&schema_text::response_format(format)) - Tokens(4),
    }
}
