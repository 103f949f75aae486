//! The user's newest message in a request, and the request with a note added to it.
//!
//! The note comes after the user's words and cache marks. So all before it is what the client sent, and
//! the provider's cache of that serves the next turn, which no longer has this note.

use bytes::Bytes;
use memchr::memmem;
use sha2::{Digest, Sha256};

use orkas_gateway_core::json::{Document, Json, Patch};
use orkas_gateway_core::protocol::conversation::{
    Conversation, Entry, WrittenMessage, append_paragraph, append_text, splice_history,
};
use orkas_gateway_core::protocol::history::{HistoryFormat, PartKind, Role};

pub const MAX_TEXT_BYTES: usize = 64 << 10;
/// Limits the history that is sent to the orchestrator, which leaves out of its note what the history says.
const MAX_KNOWN_MESSAGES: usize = 40;
const MAX_KNOWN_BYTES: usize = 128 << 10;
/// Anthropic refuses a request with more.
const MAX_CACHE_MARKS: usize = 4;

#[derive(Default)]
pub struct UserTurn {
    /// The message's place in the history. `None` if the input is one string, or has no user's message.
    index: Option<usize>,
    pub text: String,
    /// Whether tool calls or the start of an answer follow it.
    pub is_continued: bool,
    pub known: Vec<String>,
    /// The same in every step of this turn, on every replica.
    pub id: [u8; 32],
}

impl UserTurn {
    pub fn of(document: &Document, conversation: &Conversation<'_>) -> Self {
        let roles: Vec<_> = conversation.outlines().iter().map(|outline| outline.role).collect();
        let text = |index: usize| {
            let parts = conversation.parts(index);
            let texts = parts.iter().filter(|part| part.kind == PartKind::Text).map(|part| part.text());
            truncate(&texts.collect::<Vec<_>>().join("\n")).to_owned()
        };
        let mut turn = match roles.iter().rposition(|role| *role == Role::User) {
            Some(index) => Self {
                index: Some(index),
                text: text(index),
                is_continued: roles[index + 1..].iter().any(|role| *role != Role::System),
                ..Self::default()
            },
            None => {
                let input = document.get(conversation.field()).text().unwrap_or_default();
                Self { text: truncate(&input).to_owned(), ..Self::default() }
            }
        };
        let (mut hasher, mut bytes_left) = (Sha256::new_with_prefix(&turn.text), MAX_KNOWN_BYTES);
        let earlier = (0..turn.index.unwrap_or(0)).rev();
        let messages = earlier.filter(|index| matches!(roles[*index], Role::User | Role::Assistant));
        for text in messages.take(MAX_KNOWN_MESSAGES).map(text) {
            let Some(left) = bytes_left.checked_sub(text.len()) else { break };
            bytes_left = left;
            hasher.update([&[0], text.as_bytes()].concat());
            turn.known.push(text);
        }
        turn.id = hasher.finalize().into();
        turn
    }

    /// The request's body with `note`, if there is one.
    ///
    /// Where thinking is bound to all before it, that of earlier turns is taken out, since their notes are gone.
    pub fn body(
        &self,
        document: &Document,
        conversation: &Conversation<'_>,
        format: &dyn HistoryFormat,
        note: &str,
    ) -> Option<Bytes> {
        let mut patch = Patch::of(document);
        let Some(own) = self.index else {
            let input = Some(document.get(format.field())).filter(|it| it.is_string() && !note.is_empty())?;
            patch.set(format.field(), append_paragraph(input, note));
            return Some(patch.apply().to_vec().into());
        };
        let entry = |index: usize| {
            let written = if index == own && !note.is_empty() {
                let message = Json::parse(conversation.source(index)).ok();
                let json = message.and_then(|message| with_note(message, note, format, document));
                json.map(|json| WrittenMessage { json: json.into(), tokens: Default::default() })
            } else if index < own && conversation.counting().binds_thinking {
                conversation.without_thinking(&Entry::Kept(index)).map(|(written, _)| written)
            } else {
                None
            };
            written.map_or(Entry::Kept(index), Entry::Written)
        };
        let entries: Vec<_> = (0..conversation.outlines().len()).map(entry).collect();
        entries.iter().any(|entry| matches!(entry, Entry::Written(_))).then(|| {
            splice_history(&mut patch, format, &entries);
            patch.apply().to_vec().into()
        })
    }
}

pub fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn with_note(
    message: Json<'_>,
    note: &str,
    format: &dyn HistoryFormat,
    document: &Document,
) -> Option<String> {
    let marked = with_automatic_mark(message, format, document);
    let message = marked.as_ref().map_or(Some(message), |json| Json::parse(json.as_bytes()).ok())?;
    append_text(format, message, note)
}

/// A request's own `cache_control` marks its last block, which is now the note, so the user's words get it too.
fn with_automatic_mark(message: Json<'_>, format: &dyn HistoryFormat, document: &Document) -> Option<String> {
    let mark = document.get("cache_control").present().filter(|_| format.is_annotated())?;
    let marks = memmem::find_iter(document.bytes(), br#""cache_control""#).count();
    let pattern = format!(r#"{{"content":[{{"cache_control":{}}}]}}"#, mark.source());
    let pattern = Json::parse(pattern.as_bytes()).ok()?;
    (marks < MAX_CACHE_MARKS && !format.annotations(message).is_marked)
        .then(|| format.marked(message, pattern))
}
