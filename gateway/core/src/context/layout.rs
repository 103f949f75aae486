//! Lays steps and notes out as messages that the provider accepts, and puts the client's cache marks back.
//!
//! The fold never sees a mark, so a client may move its marks freely.

use std::ops::Range;

use orkas_shared::tokens::Tokens;

use super::history::{Archive, ArchiveBlock, FoldState};
use super::step::Slot;
use super::trail::Note;
use crate::protocol::conversation::{Conversation, Entry, WrittenMessage};
use crate::protocol::history::Role;

/// One message to send.
#[derive(Clone, PartialEq, Eq)]
pub struct SentMessage {
    /// It is `None` where room is reserved for a model's summary.
    pub entry: Option<Entry>,
    pub tokens: Tokens,
    role: Role,
    /// The client's messages that it stands for.
    messages: Range<usize>,
}

impl SentMessage {
    pub fn of(slot: &Slot, conversation: &Conversation<'_>) -> Self {
        let role = conversation.outlines()[slot.index].role;
        Self { entry: Some(slot.entry()), tokens: slot.tokens, role, messages: slot.index..slot.index + 1 }
    }

    fn written(written: WrittenMessage, role: Role, messages: Range<usize>) -> Self {
        Self { tokens: written.tokens, entry: Some(Entry::Written(written)), role, messages }
    }
}

struct Layout<'l, 'a> {
    conversation: &'l Conversation<'a>,
    acknowledgement: Option<WrittenMessage>,
    sent: Vec<SentMessage>,
    /// System messages that wait for the assistant's next message, which is the only place that Messages takes them.
    waiting: Vec<SentMessage>,
    /// Whether a note that follows may be added to the last message. The task is never changed.
    is_joinable: bool,
    follows_note: bool,
}

pub fn lay_out(archive: &Archive, conversation: &Conversation<'_>) -> Vec<SentMessage> {
    let (acknowledgement, sent, waiting) = (conversation.acknowledgement(), Vec::new(), Vec::new());
    let mut layout =
        Layout { conversation, acknowledgement, sent, waiting, is_joinable: false, follows_note: false };
    let summary_end = archive.stretches.last().map(|stretch| stretch.messages.end);
    for (position, block) in archive.blocks.iter().enumerate() {
        match block {
            ArchiveBlock::Note(note) => {
                let follows_user =
                    layout.sent.last().is_some_and(|last| matches!(last.role, Role::User | Role::System));
                let next = archive.blocks.get(position + 1).and_then(ArchiveBlock::as_step);
                let precedes_agent = next.is_none_or(|step| step.is_agents());
                if !(note.is_empty() && follows_user && precedes_agent) {
                    layout.add_note(note);
                }
            }
            ArchiveBlock::Step(step) => {
                if summary_end == Some(step.slots[0].index) && archive.summary > Tokens::ZERO {
                    layout.hold_back_system_messages();
                    let (tokens, start) = (archive.summary, step.slots[0].index);
                    layout.sent.push(SentMessage {
                        entry: None,
                        tokens,
                        role: Role::User,
                        messages: start..start,
                    });
                }
                step.slots.iter().for_each(|slot| layout.add_message(SentMessage::of(slot, conversation)));
                layout.is_joinable = !step.info.is_opening;
            }
        }
    }
    layout.sent.append(&mut layout.waiting);
    layout.sent
}

impl Layout<'_, '_> {
    fn add_message(&mut self, message: SentMessage) {
        match message.role {
            Role::System if !self.waiting.is_empty() => return self.waiting.push(message),
            Role::Assistant => self.sent.append(&mut self.waiting),
            Role::User if self.follows_note => self.acknowledge(),
            _ => {}
        }
        self.follows_note = false;
        self.sent.push(message);
    }

    fn add_note(&mut self, note: &Note) {
        let Some(written) = note.written.clone() else { return };
        self.hold_back_system_messages();
        // A made-up reply in the middle of the work would be an example for the model to follow, so a note joins
        // the message before it. Only the task, or another note, is acknowledged instead.
        let needs_turn = |last: &&mut SentMessage| matches!(last.role, Role::User | Role::Tool);
        let must_join = self.acknowledgement.is_some() && self.is_joinable;
        if let Some(last) = self.sent.last_mut().filter(needs_turn).filter(|_| must_join)
            && let Some(joined) =
                last.entry.as_ref().and_then(|it| self.conversation.joined(it, &note.text()))
        {
            (last.tokens, last.entry) = (joined.tokens, Some(Entry::Written(joined)));
        } else {
            self.acknowledge();
            self.sent.push(SentMessage::written(written, Role::User, note.messages.clone()));
            self.is_joinable = false;
        }
        self.follows_note = true;
    }

    fn acknowledge(&mut self) {
        if self.sent.last().is_some_and(|last| matches!(last.role, Role::User | Role::Tool)) {
            self.sent.extend(
                self.acknowledgement.clone().map(|it| SentMessage::written(it, Role::Assistant, 0..0)),
            );
        }
    }

    fn hold_back_system_messages(&mut self) {
        let last_other = self.sent.iter().rposition(|sent| sent.role != Role::System);
        if let Some(position) = last_other.filter(|_| self.conversation.is_annotated()) {
            self.waiting.splice(0..0, self.sent.drain(position + 1..));
        }
    }
}

/// The messages to send, with the client's marks on them.
pub fn entries(history: &FoldState, conversation: &Conversation<'_>) -> Vec<Entry> {
    let is_marked = |index: &usize| conversation.annotations(*index).is_marked;
    let is_annotated = conversation.is_annotated();
    let marked = |entry: &Entry, mark: Option<usize>| match (entry, mark) {
        (Entry::Written(written), Some(index)) => Entry::Written(conversation.marked(written, index)),
        _ => entry.clone(),
    };
    let sent = &history.archive.sent;
    let mut entries = Vec::with_capacity(sent.len() + history.tail.len());
    for (position, message) in sent.iter().enumerate() {
        // A note takes its messages' last mark, unless that reorders marks: Anthropic requires longer lifetimes first.
        let passes_another = |index: &usize| {
            sent[position + 1..]
                .iter()
                .any(|later| later.messages.end <= *index && later.messages.clone().any(|it| is_marked(&it)))
        };
        let mark = is_annotated.then(|| message.messages.clone().rfind(is_marked)).flatten();
        let mark = mark.filter(|index| !passes_another(index));
        entries.extend(message.entry.as_ref().map(|entry| marked(entry, mark)));
    }
    entries.extend(history.tail.iter().map(|slot| marked(&slot.entry(), Some(slot.index).filter(is_marked))));
    entries
}
