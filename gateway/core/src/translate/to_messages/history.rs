//! Chat messages as a system prompt and turns that alternate.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::json::Json;
use crate::translate::reader::{Expressed, Inexpressible, Reader, items, string};
use crate::translate::write::{Object, list};
use crate::translate::{is_id_character, tool_input};

const MESSAGE_HINTS: [&str; 6] =
    ["annotations", "name", "parsed", "reasoning", "reasoning_content", "reasoning_details"];

pub struct History {
    pub system: Vec<String>,
    pub messages: Vec<String>,
    pub is_in_tool_loop: bool,
}

#[derive(Default)]
struct Turn {
    is_assistants: bool,
    /// They must open their turn.
    results: Vec<String>,
    blocks: Vec<String>,
}

pub fn read(messages: Json<'_>, reader: &mut Reader) -> Expressed<History> {
    let (mut system, mut turns, mut ids) = (Vec::new(), Vec::<Turn>::new(), CallIds::default());
    for message in messages.items() {
        let [role, content, refusal, calls, call_id] = reader.fields(
            message,
            ["role", "content", "refusal", "tool_calls", "tool_call_id"],
            &MESSAGE_HINTS,
        )?;
        let mut turn = Turn { blocks: blocks(content, reader)?, ..Turn::default() };
        match role.text().as_deref() {
            Some("system" | "developer") => system.append(&mut turn.blocks),
            Some("user") => {}
            Some("assistant") => {
                turn.is_assistants = true;
                turn.blocks.extend(text(refusal, Json::NULL));
                ids.unanswered.clear();
                for call in items("tool_calls", calls)? {
                    turn.blocks.push(tool_use(call, &mut ids, reader)?);
                }
            }
            Some("tool") => {
                let result = Object::of_type("tool_result").text("tool_use_id", &ids.answered(call_id)?);
                turn.results.push(result.list("content", &std::mem::take(&mut turn.blocks)).end());
            }
            _ => return Err(Inexpressible::named("the role", role)),
        }
        match turns.last_mut() {
            _ if turn.blocks.is_empty() && turn.results.is_empty() => {}
            Some(last) if last.is_assistants == turn.is_assistants => {
                last.results.append(&mut turn.results);
                last.blocks.append(&mut turn.blocks);
            }
            _ => turns.push(turn),
        }
    }
    // Claude would go on with the assistant's last message, where the client expects a new one.
    let last = turns.last().filter(|last| !last.is_assistants);
    let last = last.ok_or("a conversation that does not end with a user's or a tool's message")?;
    let is_in_tool_loop = !last.results.is_empty();
    let message = |mut turn: Turn| {
        turn.results.append(&mut turn.blocks);
        let role = if turn.is_assistants { "assistant" } else { "user" };
        Object::default().text("role", role).raw("content", list(&turn.results)).end()
    };
    Ok(History { system, messages: turns.into_iter().map(message).collect(), is_in_tool_loop })
}

fn blocks(content: Json<'_>, reader: &mut Reader) -> Expressed<Vec<String>> {
    if content.is_string() {
        return Ok(Vec::from_iter(text(content, Json::NULL)));
    }
    items("content", content)?.filter_map(|part| block(part, reader).transpose()).collect()
}

fn block(part: Json<'_>, reader: &mut Reader) -> Expressed<Option<String>> {
    let kind = part.get("type");
    let known = ["text", "refusal", "image_url", "file"].into_iter().find(|known| kind.is(known));
    let name = known.ok_or_else(|| Inexpressible::named("content of type", kind))?;
    let [value, cache_control, _] =
        reader.fields(part, [name, "cache_control", "type"], &["prompt_cache_breakpoint"])?;
    let block = match name {
        "image_url" => image(value, reader)?,
        "file" => document(value, reader)?,
        _ => return Ok(text(string(name, value)?, cache_control)),
    };
    Ok(Some(block.copy("cache_control", cache_control).end()))
}

/// Anthropic refuses a blank block.
fn text(text: Json<'_>, cache_control: Json<'_>) -> Option<String> {
    text.text().filter(|text| !text.trim().is_empty())?;
    Some(Object::of_type("text").copy("text", text).copy("cache_control", cache_control).end())
}

fn image(image: Json<'_>, reader: &mut Reader) -> Expressed<Object> {
    let [url] = if image.is_string() { [image] } else { reader.fields(image, ["url"], &["detail"])? };
    let address = url.text().unwrap_or_default();
    let source = match inline(&address) {
        Some((media_type, data)) => base64_source(&media_type.replace("/jpg", "/jpeg"), data),
        None if address.starts_with("data:") => return Err("an image that is not in base64".into()),
        None => Object::of_type("url").copy("url", url).end(),
    };
    Ok(Object::of_type("image").raw("source", source))
}

fn document(file: Json<'_>, reader: &mut Reader) -> Expressed<Object> {
    const PDF: &str = "application/pdf";
    /// `%PDF-` in base64.
    const PDF_OPENING: &str = "JVBERi";
    let [data, name] = reader.fields(file, ["file_data", "filename"], &[])?;
    let data = data.text().unwrap_or_default();
    let data = match inline(&data) {
        Some((media_type, data)) if media_type == PDF => data,
        None if data.starts_with(PDF_OPENING) => &data,
        _ => return Err("a file that is not a PDF".into()),
    };
    Ok(Object::of_type("document").raw("source", base64_source(PDF, data)).copy("title", name))
}

/// The media type and base64 of a `data:` URL.
fn inline(url: &str) -> Option<(String, &str)> {
    let (label, data) = url.strip_prefix("data:")?.split_once(',')?;
    Some((label.strip_suffix(";base64")?.split(';').next()?.to_ascii_lowercase(), data))
}

fn base64_source(media_type: &str, data: &str) -> String {
    Object::of_type("base64").text("media_type", media_type).text("data", data).end()
}

fn tool_use(call: Json<'_>, ids: &mut CallIds, reader: &mut Reader) -> Expressed<String> {
    let [id, function, ..] = reader.fields(call, ["id", "function", "type", "index"], &["extra_content"])?;
    let [name, arguments, _] = reader.fields(function, ["name", "arguments", "parsed_arguments"], &[])?;
    let block = Object::of_type("tool_use").text("id", &ids.called(id)).copy("name", name);
    Ok(block.raw("input", tool_input(arguments)?).end())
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
        while given.is_empty() || !given.chars().all(is_id_character) || !self.taken.insert(given.clone()) {
            self.renamed += 1;
            given = format!("call_renamed_{}", self.renamed);
        }
        self.unanswered.entry(own).or_default().push_back(given.clone());
        given
    }

    fn answered(&mut self, id: Json<'_>) -> Expressed<String> {
        let given = self.unanswered.get_mut(&*id.text().unwrap_or_default()).and_then(VecDeque::pop_front);
        given.ok_or_else(|| "a tool result that follows no call with its id".into())
    }
}
