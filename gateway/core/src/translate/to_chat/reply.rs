//! A chat completion as a Messages answer, whole or chunk by chunk.

use orkas_shared::tokens::Tokens;

use super::blocks::{Blocks, Kind, event};
use crate::json::{self, Json};
use crate::translate::reader::{Expressed, Inexpressible};
use crate::translate::write::{Object, list, spelling};
use crate::translate::{Destination, is_id_character, tool_input, unsigned};
use crate::usage::Usage;

/// An id any shorter, such as `call_0`, is likely to come again in a later turn.
const SHORTEST_UNIQUE_ID: usize = 9;
const LONGEST_ID: usize = 128;

#[derive(Default)]
pub struct Message {
    provider: String,
    model: String,
    shows_thinking: bool,
    counted_input: Tokens,
    has_begun: bool,
    blocks: Blocks,
    calls: Vec<Call>,
    /// What `finish_reason` or a refusal said, if it was no plain end.
    cut_short: Option<&'static str>,
}

/// A streamed call, by the provider's names for it.
struct Call {
    index: Option<u64>,
    id: String,
    block: usize,
}

impl Message {
    pub fn new(to: &Destination, shows_thinking: bool) -> Self {
        Self {
            provider: to.provider.clone(),
            model: to.model.clone(),
            shows_thinking,
            counted_input: to.counted_input,
            ..Self::default()
        }
    }

    pub fn whole(mut self, reply: Json<'_>, usage: Usage) -> Expressed<String> {
        let choice = reply.get("choices").items().next().ok_or("no `choices`")?;
        let [message, finish] = choice.pick(["message", "finish_reason"]);
        self.note(finish)?;
        let mut content: Vec<_> = self.words(message)?.iter().map(|(kind, text)| kind.block(text)).collect();
        let spoken = content.len();
        for call in message.get("tool_calls").items() {
            let [id, function] = call.pick(["id", "function"]);
            match tool_input(function.get("arguments")) {
                Ok(input) => content.push(call_kind(id, function).block(&input)),
                // Half a call must not be run, and the stop reason says why it is missing.
                Err(_) if self.cut_short.is_some() => {}
                Err(what) => return Err(what),
            }
        }
        let stop = json::quote(self.stop_reason(content.len() > spoken));
        Ok(self.envelope(reply, &content, &stop, usage))
    }

    pub fn chunk(&mut self, chunk: Json<'_>, out: &mut String) -> Expressed<()> {
        self.begin(chunk, out);
        let Some(choice) = chunk.get("choices").items().next() else { return Ok(()) };
        let [delta, finish] = choice.pick(["delta", "finish_reason"]);
        self.note(finish)?;
        for (kind, text) in self.words(delta)? {
            self.blocks.say(kind, text, out)?;
        }
        delta.get("tool_calls").items().try_for_each(|call| self.extend_call(call, out))
    }

    pub fn finish(mut self, usage: Usage, out: &mut String) -> Expressed<()> {
        // Anthropic's SDKs make what they can of half a call, and an agent would then run it.
        if self.cut_short.is_none() && self.blocks.has_broken_call() {
            return Err("tool arguments that are not JSON".into());
        }
        self.begin(Json::NULL, out);
        self.blocks.close_all(out);
        let stop = Object::default().text("stop_reason", self.stop_reason(!self.calls.is_empty()));
        let stop = stop.raw("stop_sequence", "null").end();
        event("message_delta", |it| it.raw("delta", stop).raw("usage", usage_report(usage)), out);
        event("message_stop", |it| it, out);
        Ok(())
    }

    /// The provider reports usage last, so the opening has the gateway's count and the end corrects it.
    fn begin(&mut self, chunk: Json<'_>, out: &mut String) {
        if !std::mem::replace(&mut self.has_begun, true) {
            event(
                "message_start",
                |it| {
                    it.raw("message", self.envelope(chunk, &[], "null", Usage::of_input(self.counted_input)))
                },
                out,
            );
        }
    }

    /// Some vendors give every call the index 0, or none, so a new id and name begin a call too.
    fn extend_call(&mut self, call: Json<'_>, out: &mut String) -> Expressed<()> {
        let [index, id, function] = call.pick(["index", "id", "function"]);
        let [name, arguments] = function.pick(["name", "arguments"]);
        let (index, own_id) = (index.as_u64(), &spelling(id)[..spelling(id).floor_char_boundary(LONGEST_ID)]);
        let is_named = !spelling(name).is_empty();
        let is_it = |known: &&Call| {
            known.index == index
                && (!is_named || if own_id.is_empty() { index.is_some() } else { known.id == own_id })
        };
        let block = match self.calls.iter().rfind(is_it) {
            Some(known) => known.block,
            None if is_named => {
                let block = self.blocks.begin(call_kind(id, function), out)?;
                self.calls.push(Call { index, id: own_id.to_owned(), block });
                block
            }
            None if spelling(arguments).is_empty() => return Ok(()),
            None => return Err("a tool call with no name".into()),
        };
        if arguments.is_object() {
            let string = json::quote(arguments.source());
            return self.blocks.extend(block, &string[1..string.len() - 1], out);
        }
        self.blocks.extend(block, spelling(arguments), out)
    }

    /// The thinking and text of a message or a delta, as spelled in JSON.
    fn words<'a>(&mut self, message: Json<'a>) -> Expressed<Vec<(Kind, &'a str)>> {
        let [content, refusal, returned, reasoning, older_call] =
            message.pick(["content", "refusal", "reasoning_content", "reasoning", "function_call"]);
        if !spelling(older_call.get("name")).is_empty() {
            return Err("a `function_call`".into());
        }
        let thinking = |reader| Kind::Thinking { signature: unsigned::signature(reader) };
        // Only the vendors that write `reasoning_content` also take it back.
        let mut words = match (spelling(returned), spelling(reasoning)) {
            ("", "") => Vec::new(),
            ("", reasoning) => vec![(thinking(""), reasoning)],
            (returned, _) => vec![(thinking(&self.provider), returned)],
        };
        for part in content.items() {
            let [kind, text, thoughts] = part.pick(["type", "text", "thinking"]);
            match kind.text().as_deref() {
                Some("text") => words.push((Kind::Text, spelling(text))),
                Some("thinking") => {
                    words.extend(thoughts.items().map(|it| (thinking(""), spelling(it.get("text")))))
                }
                _ => return Err(Inexpressible::named("content of type", kind)),
            }
        }
        words.extend([content, refusal].map(|text| (Kind::Text, spelling(text))));
        if !spelling(refusal).is_empty() {
            self.cut_short = Some("refusal");
        }
        words.retain(|(kind, text)| !text.is_empty() && (self.shows_thinking || *kind == Kind::Text));
        Ok(words)
    }

    fn note(&mut self, finish_reason: Json<'_>) -> Expressed<()> {
        match finish_reason.text().as_deref() {
            Some("length" | "model_length") => self.cut_short = Some("max_tokens"),
            Some("content_filter") => self.cut_short = Some("refusal"),
            // DeepSeek broke off, which must not pass for the end of a turn.
            Some("insufficient_system_resource") => {
                return Err(Inexpressible::named("the finish reason", finish_reason));
            }
            _ => {}
        }
        Ok(())
    }

    /// Several vendors say `stop` after a tool call, so the calls decide.
    fn stop_reason(&self, has_calls: bool) -> &'static str {
        self.cut_short.unwrap_or(if has_calls { "tool_use" } else { "end_turn" })
    }

    fn envelope(&self, reply: Json<'_>, content: &[String], stop_reason: &str, usage: Usage) -> String {
        let [id, model] = reply.pick(["id", "model"]).map(|it| it.text().filter(|it| !it.is_empty()));
        Object::of_type("message")
            .text("id", &id.unwrap_or_else(|| new_id("msg").into()))
            .text("role", "assistant")
            .text("model", model.as_deref().unwrap_or(&self.model))
            .raw("content", list(content))
            .raw("stop_reason", stop_reason)
            .raw("stop_sequence", "null")
            .raw("usage", usage_report(usage))
            .end()
    }
}

/// The next turn may go to Anthropic, so the call gets an id that it would take.
fn call_kind(id: Json<'_>, function: Json<'_>) -> Kind {
    let id = id.text().filter(|id| id.len() >= SHORTEST_UNIQUE_ID && id.chars().all(is_id_character));
    let name = function.get("name").text().unwrap_or_default().into_owned();
    Kind::Call { id: id.map_or_else(|| new_id("toolu"), String::from), name }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:024x}", fastrand::u128(..1 << 96))
}

/// Anthropic's input leaves out what was read from the cache or written to it.
fn usage_report(usage: Usage) -> String {
    Object::default()
        .number("input_tokens", (usage.input - usage.cached - usage.cache_write).0)
        .number("cache_creation_input_tokens", usage.cache_write.0)
        .number("cache_read_input_tokens", usage.cached.0)
        .number("output_tokens", usage.output.0)
        .end()
}
