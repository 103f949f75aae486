//! A step of a history: its messages, and what parsing them once showed.

use std::sync::Arc;

use foldhash::HashSet;
use orkas_shared::tokens::Tokens;

use super::condense::structured;
use super::shorten::Form;
use super::speaker::{ParsedStep, Pin, Speaker};
use super::summarize::last_question;
use super::trail::{Effect, StepRecord, unwrap_output};
use super::words::{hash, without_line_number};
use crate::fingerprint::Fingerprint;
use crate::protocol::conversation::{Conversation, Entry, WrittenMessage};
use crate::protocol::history::{Role, StripOptions};

/// Shorter lines, such as a closing brace, say nothing about whether two texts overlap.
const MIN_LINE_BYTES: usize = 24;
const BYTES_PER_TOKEN: u64 = 3;

/// One of the client's messages, as it is sent.
#[derive(Clone)]
pub struct Slot {
    pub index: usize,
    pub written: Option<WrittenMessage>,
    pub tokens: Tokens,
    /// The form of each part. It is empty while all parts are whole.
    pub forms: Vec<Form>,
    pub strip: StripOptions,
}

impl Slot {
    pub fn whole(index: usize, tokens: Tokens) -> Self {
        Self { index, written: None, tokens, forms: Vec::new(), strip: StripOptions::default() }
    }

    pub fn entry(&self) -> Entry {
        self.written.clone().map_or(Entry::Kept(self.index), Entry::Written)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.written.as_ref().map_or(0, |written| written.json.len())
    }
}

/// What a compaction needs to know of a piece, without its text.
pub struct PieceInfo {
    pub slot: usize,
    /// Its position among its message's parts.
    pub part: usize,
    pub speaker: Speaker,
    pub bytes: usize,
    /// An estimate of its tokens.
    pub tokens: Tokens,
    /// The fingerprint of its text, without any header that differs from run to run.
    pub fingerprint: Fingerprint,
    pub has_header: bool,
    /// The index, in the step's record, of the action that it is the call or a result of.
    pub action: Option<usize>,
    pub is_editable: bool,
    /// It is the agent's, and has a question in it.
    pub asks: bool,
    pub pins: Vec<Pin>,
    /// Hashes of the longer lines of a file that it reads or writes.
    pub lines: Vec<u64>,
}

pub struct StepInfo {
    pub role: Role,
    pub pieces: Vec<PieceInfo>,
    /// The pins of the notices that end its results, which are kept when those are shortened.
    pub notice_pins: Vec<Pin>,
    /// Its messages can be shortened but not removed.
    pub is_opaque: bool,
    /// It opens the conversation, and is never changed.
    pub is_opening: bool,
    /// The provider accepts it only right after the step before it.
    pub is_tied: bool,
    /// It continues a step that has thinking, and the provider refuses a turn that opens without thinking.
    pub needs_thinking: bool,
    /// An estimate of the tokens of its thinking.
    pub thinking: Tokens,
    pub record: Arc<StepRecord>,
}

#[derive(Clone)]
pub struct Step {
    pub slots: Vec<Slot>,
    pub info: Arc<StepInfo>,
    /// The keys of its pins that later steps have replaced.
    pub released: HashSet<Fingerprint>,
}

impl Step {
    /// `slots` holds the messages of `parsed`, and `number` counts the agent's steps before it.
    pub fn new(
        conversation: &Conversation<'_>,
        parsed: &ParsedStep<'_>,
        slots: Vec<Slot>,
        number: usize,
        is_opening: bool,
    ) -> Self {
        let start = parsed.messages.start;
        let (record, actions) = StepRecord::of(parsed, number);
        let mut pieces = Vec::with_capacity(parsed.pieces.len());
        for message in parsed.pieces.chunk_by(|one, next| one.message == next.message) {
            let bytes: u64 = message.iter().map(|piece| piece.text.len() as u64).sum();
            let tokens = text_tokens(conversation, message[0].message, bytes);
            for (part, piece) in message.iter().enumerate() {
                let is_result = piece.speaker == Speaker::Result;
                let body = if is_result { unwrap_output(piece.own_text()).text } else { &piece.text };
                let action = actions[pieces.len()];
                let lines = match action.map(|action| record.actions[action].call.effect) {
                    Some(Effect::Reads) if is_result => line_hashes(body).collect(),
                    Some(Effect::Changes) if !is_result => written_lines(body),
                    _ => Vec::new(),
                };
                pieces.push(PieceInfo {
                    slot: piece.message - start,
                    part,
                    speaker: piece.speaker,
                    bytes: piece.text.len(),
                    tokens: tokens * piece.text.len() as u64 / bytes.max(1),
                    fingerprint: Fingerprint::of(body.as_bytes()),
                    has_header: body.len() < piece.text.len(),
                    action,
                    is_editable: !(is_opening || piece.part.is_fixed || piece.part.is_for_code),
                    asks: piece.speaker == Speaker::Agent && last_question(body).is_some(),
                    pins: piece.pins.clone(),
                    lines,
                });
            }
        }
        let notices = parsed.pieces.iter().filter_map(|piece| piece.notices.as_ref());
        let role = conversation.outlines()[start].role;
        let signed = parsed.messages.clone().filter(|&index| conversation.annotations(index).is_signed);
        let text_in = |index: usize| {
            let own = &pieces[pieces.partition_point(|piece| start + piece.slot < index)..];
            own.iter().take_while(|piece| start + piece.slot == index).map(|piece| piece.tokens).sum()
        };
        let thinking = signed.map(|index| conversation.outlines()[index].tokens - text_in(index)).sum();
        let info = StepInfo {
            role,
            pieces,
            notice_pins: notices.flat_map(|(_, pins)| pins).copied().collect(),
            is_opaque: parsed.is_opaque,
            is_opening,
            is_tied: role == Role::Tool || conversation.is_tied(start),
            needs_thinking: conversation.annotations(start).needs_thinking,
            thinking,
            record: Arc::new(record),
        };
        Self { slots, info: Arc::new(info), released: HashSet::default() }
    }

    pub fn tokens(&self) -> Tokens {
        self.slots.iter().map(|slot| slot.tokens).sum()
    }

    pub fn is_agents(&self) -> bool {
        self.info.role == Role::Assistant
    }

    pub fn form(&self, piece: &PieceInfo) -> Form {
        self.slots[piece.slot].forms.get(piece.part).copied().unwrap_or_default()
    }

    /// An estimate of the tokens that `piece` takes as it is now sent.
    pub fn piece_tokens(&self, piece: &PieceInfo) -> Tokens {
        piece.tokens * self.form(piece).bytes().min(piece.bytes) as u64 / piece.bytes.max(1) as u64
    }

    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.info.pieces.iter().flat_map(|piece| &piece.pins).chain(&self.info.notice_pins)
    }

    fn is_in_force(&self, pin: &Pin) -> bool {
        match pin {
            Pin::Always => true,
            Pin::UntilReplaced(key) => !self.released.contains(key),
            Pin::Releases(_) => false,
        }
    }

    /// Whether `piece` must stay word for word.
    pub fn is_pinned(&self, piece: &PieceInfo) -> bool {
        piece.pins.iter().any(|pin| self.is_in_force(pin))
    }

    /// Whether it holds anything that no compaction may remove.
    pub fn must_stay(&self) -> bool {
        self.info.is_opaque || self.info.is_opening || self.pins().any(|pin| self.is_in_force(pin))
    }

    /// The length of the person's words in it, if there are any.
    pub fn persons_bytes(&self) -> Option<usize> {
        let persons = self.info.pieces.iter().filter(|piece| piece.speaker == Speaker::Person);
        persons.map(|piece| piece.bytes).reduce(|sum, bytes| sum + bytes)
    }

    /// Estimates the memory that it holds.
    pub fn bytes(&self) -> usize {
        let lines: usize = self.info.pieces.iter().map(|piece| size_of_val(&piece.lines[..])).sum();
        let slots: usize = self.slots.iter().map(Slot::bytes).sum();
        size_of::<StepInfo>() + size_of_val(&self.info.pieces[..]) + lines + slots + self.info.record.bytes()
    }
}

/// An estimate of the tokens in the pieces of one message, which have `bytes` between them.
/// The rest of its tokens are thinking or media.
fn text_tokens(conversation: &Conversation<'_>, index: usize, bytes: u64) -> Tokens {
    let has = conversation.annotations(index);
    let max = if has.is_signed || has.has_source { bytes / BYTES_PER_TOKEN } else { bytes };
    conversation.outlines()[index].tokens.min(conversation.counting().scaled(Tokens(max)))
}

fn line_hashes(text: &str) -> impl Iterator<Item = u64> {
    let lines =
        text.lines().map(|line| without_line_number(line).trim_start_matches(['+', '-']).trim_ascii());
    lines.filter(|line| line.len() >= MIN_LINE_BYTES).map(hash)
}

/// The lines in an edit's arguments, or in a patch.
fn written_lines(arguments: &str) -> Vec<u64> {
    let Some(object) = structured(arguments) else { return line_hashes(arguments).collect() };
    let texts = object.fields().filter_map(|(_, value)| value.text());
    texts.flat_map(|text| line_hashes(&text).collect::<Vec<_>>()).collect()
}
