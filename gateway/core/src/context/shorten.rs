//! Shortens the pieces of a message in place. Each edit starts again from the client's own text.

use orkas_shared::tokens::Tokens;

use super::speaker::{ParsedStep, Piece, Speaker, parse_step};
use super::step::{PieceInfo, Slot, Step};
use super::{condense, summarize};
use crate::protocol::conversation::Conversation;

/// About the length of the line that marks a cut.
const MARK_BYTES: usize = 120;

/// How much of a piece is sent. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Whole,
    /// A result that the model has not seen yet, with one range cut out.
    Cut(usize),
    /// Text that the model has seen, down to what it is likely to need again.
    Short(usize),
    /// The agent's reply, down to its findings and the question that the person answered.
    Question(usize),
    /// A line that says that the same text appears later.
    Pointer,
}

impl Form {
    pub fn bytes(self) -> usize {
        match self {
            Self::Whole => usize::MAX,
            Self::Cut(bytes) | Self::Short(bytes) | Self::Question(bytes) => bytes,
            Self::Pointer => condense::POINTER.len(),
        }
    }

    /// The usual form of a piece that is old.
    pub fn short(piece: &PieceInfo) -> Self {
        match piece.speaker {
            Speaker::Agent => Self::Short((piece.bytes / 4).clamp(200, 800)),
            _ => Self::Short((piece.bytes / 10).clamp(200, 600)),
        }
    }

    fn apply(self, piece: &Piece<'_>) -> Option<String> {
        let text = piece.own_text();
        let shorter = match (self, piece.speaker) {
            (Self::Whole, _) => return None,
            (Self::Pointer, _) => condense::POINTER.into(),
            (Self::Question(0), _) => "[…]".into(),
            (Self::Question(bytes), _) => summarize::reply(text, bytes),
            (_, Speaker::Agent) => summarize::keeping_action(text, self.bytes()),
            (_, Speaker::Call) => condense::arguments(text, self.bytes()),
            (Self::Cut(bytes), _) => condense::cut(text, bytes),
            (Self::Short(bytes), _) => condense::old_result(text, bytes),
        };
        let notices = match &piece.notices {
            Some((start, pins)) if !pins.is_empty() => ["\n", &piece.text[*start..]].concat(),
            _ => String::new(),
        };
        Some(shorter + &notices).filter(|shorter| shorter.len() < piece.text.len())
    }
}

impl Slot {
    /// Rewrites the message from its forms. `parsed` is its step.
    pub fn rewrite(&mut self, conversation: &Conversation<'_>, parsed: &ParsedStep<'_>) {
        let pieces = parsed.pieces_of(self.index).iter();
        let texts: Vec<_> = pieces.zip(&self.forms).map(|(piece, form)| form.apply(piece)).collect();
        let is_edited = texts.iter().any(Option::is_some) || self.strip != Default::default();
        self.written = is_edited.then(|| conversation.rewrite(self.index, &texts, self.strip));
        self.tokens =
            self.written.as_ref().map_or(conversation.outlines()[self.index].tokens, |it| it.tokens);
    }

    fn set_form(&mut self, part: usize, form: Form) {
        self.forms.resize(self.forms.len().max(part + 1), Form::Whole);
        self.forms[part] = form;
    }

    /// Cuts each of its results that has more than `max` tokens.
    pub fn cap_results(&mut self, conversation: &Conversation<'_>, parsed: &ParsedStep<'_>, max: Tokens) {
        let (count, mut is_changed) = (|text: &str| conversation.counting().count(text), false);
        let pieces = parsed.pieces_of(self.index).iter().enumerate();
        let is_large = self.tokens > max;
        for (part, piece) in pieces.filter(|(_, piece)| is_large && piece.may_be_cut()) {
            let text = piece.own_text();
            let (mut bytes, mut tokens) = (text.len(), count(text));
            // A text's ends may be denser than its middle, so each try is counted.
            while tokens > max && bytes > 0 {
                bytes = (bytes as u128 * u128::from(max.0) * 19 / (u128::from(tokens.0) * 20)) as usize;
                tokens = count(&condense::cut(text, bytes));
            }
            if bytes < self.forms.get(part).copied().unwrap_or_default().bytes().min(text.len()) {
                self.set_form(part, Form::Cut(bytes));
                is_changed = true;
            }
        }
        if is_changed {
            self.rewrite(conversation, parsed);
        }
    }
}

impl Step {
    pub fn parse<'a>(&self, conversation: &Conversation<'a>) -> ParsedStep<'a> {
        let start = self.slots[0].index;
        parse_step(conversation, start..start + self.slots.len())
    }

    /// Gives each piece the form that `choose` returns for it, where that is shorter than the one it has.
    /// A pointer takes any form, since what it points to may have gone.
    pub fn shorten(
        &mut self,
        conversation: &Conversation<'_>,
        choose: impl Fn(&Self, &PieceInfo) -> Option<Form>,
    ) {
        let (info, mut changed) = (self.info.clone(), Vec::new());
        for piece in info.pieces.iter().filter(|piece| piece.is_editable) {
            let (now, Some(form)) = (self.form(piece), choose(self, piece)) else { continue };
            let is_marked = matches!(form, Form::Short(_)) && piece.speaker != Speaker::Agent;
            let mark = if is_marked { MARK_BYTES } else { 0 };
            let is_worth_it =
                form.bytes() < now.bytes() && form.bytes() + form.bytes() / 2 + mark < piece.bytes;
            if is_worth_it || (now == Form::Pointer && form != now) {
                self.slots[piece.slot].set_form(piece.part, form);
                changed.push(piece.slot);
            }
        }
        changed.dedup();
        self.rewrite(conversation, &changed);
    }

    /// Writes the slots at `positions` anew.
    pub fn rewrite(&mut self, conversation: &Conversation<'_>, positions: &[usize]) {
        if !positions.is_empty() {
            let parsed = self.parse(conversation);
            positions.iter().for_each(|&position| self.slots[position].rewrite(conversation, &parsed));
        }
    }

    /// Takes the thinking out of its messages, or their citations.
    pub fn strip(&mut self, conversation: &Conversation<'_>, thinking: bool, citations: bool) {
        let mut changed = Vec::new();
        for (position, slot) in self.slots.iter_mut().enumerate() {
            let (has, before) = (conversation.annotations(slot.index), slot.strip);
            slot.strip.thinking |= thinking && has.is_signed;
            slot.strip.citations |= citations && has.has_citations;
            changed.extend((slot.strip != before).then_some(position));
        }
        self.rewrite(conversation, &changed);
    }
}

/// Returns the largest size to which all `sizes` can be clipped so that their sum is within `total`.
pub fn max_share(mut sizes: Vec<u64>, mut total: u64) -> u64 {
    sizes.sort_unstable();
    for (position, &size) in sizes.iter().enumerate() {
        let share = total / (sizes.len() - position) as u64;
        if size > share {
            return share;
        }
        total -= size;
    }
    u64::MAX
}
