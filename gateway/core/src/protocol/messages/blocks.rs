//! Takes cache marks, thinking and citations off a message's content blocks, and puts marks back.

use crate::fingerprint::Fingerprint;
use crate::json::Json;
use crate::protocol::annotations::Annotations;
use crate::protocol::history::StripOptions;

const MARK: &str = "cache_control";
/// A message may not be empty.
const THINKING_PLACEHOLDER: &str = r#""[thinking left out]""#;

pub fn annotations(message: Json<'_>) -> Annotations {
    let mut found = Annotations {
        fingerprint: Fingerprint::of(without_marks(message, StripOptions::default()).as_bytes()),
        ..Default::default()
    };
    let mut calls = foldhash::HashSet::default();
    for block in message.get("content").items() {
        let [kind, id, answers, caller, inner, citations] =
            block.pick(["type", "id", "tool_use_id", "caller", "content", "citations"]);
        calls.insert(id.raw());
        // One of the provider's own tools may be called in one message and end in a later one.
        let origin =
            answers.present().filter(|_| !kind.is("tool_result")).or(caller.get("tool_id").present());
        found.is_tied |= origin.is_some_and(|origin| !calls.contains(origin.raw()));
        found.is_marked |= mark(block).is_some();
        found.is_signed |= is_thinking(kind);
        found.supersedes |= kind.is("compaction") && !inner.is_null();
        found.has_source |= is_source(kind) || inner.items().any(|inner| is_source(inner.get("type")));
        found.has_citations |= citations.items().next().is_some();
    }
    found
}

/// Returns `message` with no marks. A lone text becomes a string: clients make it a block only to mark it.
pub fn without_marks(message: Json<'_>, strip: StripOptions) -> String {
    with_content(message, |content| {
        let blocks: Vec<_> =
            content.items().filter(|it| !strip.thinking || !is_thinking(it.get("type"))).collect();
        let is_plain = |block: Json<'_>| {
            block.get("type").is("text") && block.fields().filter(|(name, _)| !name.is(MARK)).count() == 2
        };
        match blocks[..] {
            [] if content.items().next().is_some() => THINKING_PLACEHOLDER.into(),
            [] => content.source().into(),
            [only] if is_plain(only) => only.get("text").source().into(),
            _ => list(blocks.into_iter().map(|block| block_without_marks(block, strip))),
        }
    })
}

/// Puts the marks of `original` on `message`, block for block. Any that are left over go on the last block.
pub fn marked(message: Json<'_>, original: Json<'_>) -> String {
    let is_markable = |block: &Json<'_>| !is_thinking(block.get("type"));
    let marks: Vec<_> = original.get("content").items().filter(is_markable).map(mark).collect();
    if marks.iter().all(Option::is_none) {
        return message.source().into();
    }
    with_content(message, |content| {
        let as_block =
            content.is_string().then(|| format!(r#"[{{"type":"text","text":{}}}]"#, content.source()));
        let content = as_block.as_ref().and_then(|json| Json::parse(json.as_bytes()).ok()).unwrap_or(content);
        let mut left = content.items().filter(is_markable).count();
        let mut marks = marks.iter().copied();
        list(content.items().map(|block| {
            let mut mark = None;
            if is_markable(&block) {
                left -= 1;
                mark = if left == 0 { marks.by_ref().flatten().last() } else { marks.next().flatten() };
            }
            match (mark, block.source().strip_suffix('}').filter(|_| block.fields().next().is_some())) {
                (Some(mark), Some(open)) => format!(r#"{open},"{MARK}":{}}}"#, mark.source()),
                _ => block.source().into(),
            }
        }))
    })
}

fn is_thinking(kind: Json<'_>) -> bool {
    kind.is("thinking") || kind.is("redacted_thinking")
}

/// The block's own mark, or the last one inside it.
fn mark(block: Json<'_>) -> Option<Json<'_>> {
    let [own, content] = block.pick([MARK, "content"]);
    own.present().or_else(|| content.items().filter_map(|inner| inner.get(MARK).present()).last())
}

fn is_source(kind: Json<'_>) -> bool {
    ["document", "search_result", "web_search_tool_result", "web_fetch_tool_result"]
        .iter()
        .any(|it| kind.is(it))
}

fn block_without_marks(block: Json<'_>, strip: StripOptions) -> String {
    if strip.citations && block.get("citations").is_array() {
        return format!(r#"{{"type":"text","text":{}}}"#, block.get("text").source());
    }
    let unmarked = |inner: Json<'_>| with_content(inner, |content| content.source().into());
    with_content(block, |content| {
        if content.is_array() { list(content.items().map(unmarked)) } else { content.source().into() }
    })
}

/// Returns `object` with no mark of its own, and with its `content` rewritten.
fn with_content(object: Json<'_>, rewrite: impl Fn(Json<'_>) -> String) -> String {
    if !object.is_object() {
        return object.source().into();
    }
    let field = |(name, value): (Json<'_>, Json<'_>)| match name.is("content") {
        true => [name.source(), ":", &rewrite(value)].concat(),
        false => [name.source(), ":", value.source()].concat(),
    };
    let fields: Vec<_> = object.fields().filter(|(name, _)| !name.is(MARK)).map(field).collect();
    format!("{{{}}}", fields.join(","))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}
