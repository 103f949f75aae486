//! A request's history as compression sees it: roles, sizes and texts, in no particular API's JSON.

use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;
use orkas_shared::tokens::Tokens;

use super::annotations::{self, Annotations};
use super::counts::CountCache;
use super::history::{CallProgress, Extras, HistoryFormat, Outline, Part, Role, StripOptions};
use super::unforeseen::UnforeseenInput;
use crate::catalogue::Counting;
use crate::fingerprint::Fingerprint;
use crate::json::{self, Document, Item, Json, Patch, Spliced};

/// A message that the gateway wrote or rewrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrittenMessage {
    pub json: Bytes,
    pub tokens: Tokens,
}

/// One message of a history to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The client's message at this index, untouched.
    Kept(usize),
    Written(WrittenMessage),
}

pub struct Conversation<'a> {
    document: &'a Document,
    items: &'a [Item],
    format: &'a dyn HistoryFormat,
    counting: Counting,
    outlines: Cow<'a, [Outline]>,
    /// This and `prefixes` are empty for a format that has no annotations.
    annotations: Cow<'a, [Annotations]>,
    prefixes: Cow<'a, [Fingerprint]>,
    /// The first message that holds the provider's own summary.
    superseded_at: Option<usize>,
    /// The longer conversation that this is the start of. Its cached results apply here too.
    whole: Option<&'a Conversation<'a>>,
    /// For each length, the tokens of that many messages. It is computed when [`Self::first`] needs it.
    totals: OnceLock<Vec<Tokens>>,
    history_tokens: Tokens,
    /// For each message, whether an earlier call is still running. Only a compaction needs it.
    awaits_result: OnceLock<Vec<bool>>,
    frame: Tokens,
}

impl<'a> Conversation<'a> {
    /// `frame` is the count of everything outside the messages, such as tool definitions.
    pub fn new(
        document: &'a Document,
        format: &'a dyn HistoryFormat,
        counting: Counting,
        frame: Tokens,
        counts: &CountCache,
    ) -> Self {
        let outlines = counts.outline(document, format, counting);
        let (mut annotations, mut prefixes) = (Vec::new(), Vec::new());
        if format.is_annotated() {
            annotations = counts.annotate(document, format);
            let must_think = !counting.binds_thinking && format.must_open_with_thinking(document);
            if must_think {
                annotations::mark_need_of_thinking(&mut annotations, &outlines);
            }
            prefixes = annotations::prefixes(document.scope().with(&must_think), &annotations);
        }
        Self {
            document,
            items: document.items(format.field()),
            format,
            counting,
            history_tokens: outlines.iter().map(|outline| outline.tokens).sum(),
            superseded_at: annotations.iter().position(|annotations| annotations.supersedes),
            outlines: outlines.into(),
            annotations: annotations.into(),
            prefixes: prefixes.into(),
            whole: None,
            totals: OnceLock::new(),
            awaits_result: OnceLock::new(),
            frame,
        }
    }

    /// Returns the same request with only its first `length` messages. It copies nothing, so a replay can ask for
    /// every length.
    pub fn first(&self, length: usize) -> Conversation<'_> {
        let totals = self.totals.get_or_init(|| {
            let add = |total: &mut Tokens, outline: &Outline| {
                *total += outline.tokens;
                Some(*total)
            };
            std::iter::once(Tokens::ZERO).chain(self.outlines.iter().scan(Tokens::ZERO, add)).collect()
        });
        Conversation {
            items: &self.items[..length],
            outlines: self.outlines[..length].into(),
            annotations: self.annotations.get(..length).unwrap_or_default().into(),
            prefixes: self.prefixes.get(..length).unwrap_or_default().into(),
            superseded_at: self.superseded_at.filter(|at| *at < length),
            whole: Some(self),
            totals: OnceLock::new(),
            history_tokens: totals[length],
            awaits_result: OnceLock::new(),
            ..*self
        }
    }

    pub fn outlines(&self) -> &[Outline] {
        &self.outlines
    }

    pub fn frame(&self) -> Tokens {
        self.frame
    }

    /// The whole request's input tokens.
    pub fn tokens(&self) -> Tokens {
        self.frame + self.history_tokens
    }

    /// Returns the unforeseen input that its messages ask for.
    pub fn unforeseen_input(&self, counts: &CountCache) -> UnforeseenInput {
        let mut found = UnforeseenInput::default();
        for (item, _) in
            self.items.iter().zip(&*self.outlines).filter(|(_, outline)| outline.features.has_unforeseen)
        {
            found += counts.unforeseen_in_message(self.document, item);
        }
        found
    }

    pub fn counting(&self) -> Counting {
        self.counting
    }

    /// Identifies the caller and every message up to and including `index`, within this process.
    pub fn prefix(&self, index: usize) -> Fingerprint {
        self.prefixes.get(index).copied().unwrap_or(self.items[index].prefix)
    }

    pub fn is_annotated(&self) -> bool {
        self.format.is_annotated()
    }

    pub fn annotations(&self, index: usize) -> Annotations {
        self.annotations.get(index).copied().unwrap_or_default()
    }

    /// Whether the provider may refuse a history that starts at `index`, now or once a late result arrives.
    pub fn is_tied(&self, index: usize) -> bool {
        let whole = self.whole.unwrap_or(self);
        self.annotations(index).is_tied
            || whole.awaits_result.get_or_init(|| whole.find_pending_calls())[index]
    }

    fn find_pending_calls(&self) -> Vec<bool> {
        let (mut running, mut programs) = (foldhash::HashSet::default(), foldhash::HashSet::default());
        let awaits_result = |index: usize| {
            if self.outlines[index].role == Role::User {
                programs.clear();
            }
            let is_waiting = !running.is_empty() || !programs.is_empty();
            for progress in self.format.progress(self.message(index)) {
                match progress {
                    CallProgress::Running(call) => running.insert(call.text()),
                    CallProgress::Program(call) => programs.insert(call.text()),
                    CallProgress::Ended(call) => {
                        running.remove(&call.text()) || programs.remove(&call.text())
                    }
                };
            }
            is_waiting
        };
        (0..self.items.len()).map(awaits_result).collect()
    }

    /// Whether the provider has begun to compact this conversation itself.
    pub fn is_superseded(&self) -> bool {
        self.superseded_at.is_some()
    }

    /// Returns `written` with the cache marks of the message at `index`.
    pub fn marked(&self, written: &WrittenMessage, index: usize) -> WrittenMessage {
        let json = self.format.marked(Json::parse(&written.json).unwrap_or(Json::NULL), self.message(index));
        WrittenMessage { json: json.into(), tokens: written.tokens }
    }

    /// Returns `entry` with its thinking taken out, and the tokens that this saves; `None` if it has none.
    pub fn without_thinking(&self, entry: &Entry) -> Option<(WrittenMessage, Tokens)> {
        let (message, tokens) = match entry {
            Entry::Kept(index) => (self.message(*index), self.outlines[*index].tokens),
            Entry::Written(written) => (Json::parse(&written.json).ok()?, written.tokens),
        };
        let strip = StripOptions { thinking: true, citations: false };
        let without_marks =
            self.format.annotations(message).is_signed.then(|| self.format.without_marks(message, strip))?;
        let written = self.written(self.format.marked(Json::parse(without_marks.as_bytes()).ok()?, message));
        let saved = tokens - written.tokens;
        Some((written, saved))
    }

    pub fn parts(&self, index: usize) -> Vec<Part<'a>> {
        self.read(index).0
    }

    pub fn read(&self, index: usize) -> (Vec<Part<'a>>, Extras<'a>) {
        self.format.read(self.message(index))
    }

    /// Whether the request asks the provider to summarize the history.
    pub fn asks_for_summary(&self) -> bool {
        self.format.asks_for_summary(self.document)
    }

    /// The parts of a message that the gateway wrote.
    pub fn parts_of<'m>(&self, message: Json<'m>) -> Vec<Part<'m>> {
        self.format.read(message).0
    }

    /// The JSON of the message at `index`, as it came.
    pub fn source(&self, index: usize) -> &'a [u8] {
        self.message(index).raw()
    }

    /// The top-level field that holds the messages.
    pub fn field(&self) -> &'static str {
        self.format.field()
    }

    /// Returns the message at `index`, with each of its [`Self::parts`] that has a text in `texts` replaced.
    /// It loses its cache marks too.
    pub fn rewrite(&self, index: usize, texts: &[Option<String>], strip: StripOptions) -> WrittenMessage {
        let source = self.message(index).source();
        let parts = self.parts(index);
        let mut changes: Vec<_> = std::iter::zip(&parts, texts)
            .filter_map(|(part, text)| Some((part.value.span_in(source.as_bytes())?, text.as_deref()?)))
            .collect();
        changes.sort_unstable_by_key(|(span, _)| span.start);
        let (mut rewritten, mut at) = (String::new(), 0);
        for (span, new) in changes {
            rewritten.push_str(&source[at..span.start]);
            let is_string = source[span.start..].starts_with('"');
            rewritten.push_str(&if is_string { json::quote(new).into() } else { Cow::Borrowed(new) });
            at = span.end;
        }
        rewritten.push_str(&source[at..]);
        if self.is_annotated()
            && let Ok(message) = Json::parse(rewritten.as_bytes())
        {
            rewritten = self.format.without_marks(message, strip);
        }
        self.written(rewritten)
    }

    /// A new message that carries `text` with no more authority than a user has.
    pub fn note(&self, text: &str) -> WrittenMessage {
        self.written(self.format.note(text))
    }

    /// The assistant's message that keeps roles alternating, if this API needs one.
    pub fn acknowledgement(&self) -> Option<WrittenMessage> {
        self.format.acknowledgement().map(|json| self.written(json.into()))
    }

    /// Returns `entry` with `text` after its own; `None` if its content is neither a string nor a list.
    pub fn joined(&self, entry: &Entry, text: &str) -> Option<WrittenMessage> {
        let message = match entry {
            Entry::Kept(index) => self.message(*index),
            Entry::Written(written) => Json::parse(&written.json).ok()?,
        };
        append_text(self.format, message, text).map(|json| self.written(json))
    }

    fn written(&self, json: String) -> WrittenMessage {
        let message = Json::parse(json.as_bytes()).unwrap_or(Json::NULL);
        let tokens = self.format.outline(message, self.counting).tokens;
        // A copy has no spare capacity, which a checkpoint would hold without counting it.
        WrittenMessage { tokens, json: Bytes::copy_from_slice(json.as_bytes()) }
    }

    pub fn message(&self, index: usize) -> Json<'a> {
        self.document.item(&self.items[index])
    }
}

/// Returns `message` with `text` after its own; `None` if its content is neither a string nor a list.
pub fn append_text(format: &dyn HistoryFormat, message: Json<'_>, text: &str) -> Option<String> {
    let content = message.get("content");
    let part = |text: &str| format!(r#"{{"type":"{}","text":{text}}}"#, format.text_part());
    let longer = match (content.is_string(), content.is_array()) {
        // Anthropic's cache ends only where a block does.
        (true, _) if format.is_annotated() => {
            format!("[{},{}]", part(content.source()), part(&json::quote(text)))
        }
        (true, _) => append_paragraph(content, text),
        (_, true) => {
            let parts: String = content.items().flat_map(|part| [part.source(), ","]).collect();
            format!("[{parts}{}]", part(&json::quote(text)))
        }
        _ => return None,
    };
    let (source, span) = (message.source(), content.span_in(message.raw())?);
    Some([&source[..span.start], &longer, &source[span.end..]].concat())
}

/// Returns the JSON `string`, spelled as it came, with `text` added as a paragraph.
pub fn append_paragraph(string: Json<'_>, text: &str) -> String {
    let source = string.source();
    [&source[..source.len() - 1], r"\n\n", &json::quote(text)[1..]].concat()
}

/// Puts `entries` in place of the history.
pub fn splice_history<'e>(patch: &mut Patch<'_>, format: &dyn HistoryFormat, entries: &'e [Entry]) {
    let document = patch.document();
    let items = document.items(format.field());
    let piece = |entry: &'e Entry| match entry {
        Entry::Kept(index) => (document.bytes(), items[*index].span.clone()),
        Entry::Written(written) => (&written.json, 0..written.json.len()),
    };
    let mut history = Spliced::default();
    history.reserve(entries.iter().map(|entry| piece(entry).1.len()));
    history.write(b"[");
    for (position, (source, span)) in entries.iter().map(piece).enumerate() {
        history.write(if position == 0 { b"" } else { b"," });
        history.share(source, span);
    }
    history.write(b"]");
    patch.set(format.field(), history);
}
