//! Parses one step of a history, and labels each piece of its text with who is speaking.
//!
//! Every stage works from these labels. Where it is unclear who wrote something, it is the person's.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use foldhash::HashMap;

use super::clients::{self, REMINDER, TextKind, ToolKind};
use super::condense::structured;
use super::trail::{TextAction, reads_one_of};
use super::words::{contains, head, occurrences, starts_with_ignoring_case};
use crate::fingerprint::Fingerprint;
use crate::protocol::conversation::Conversation;
use crate::protocol::history::{Extras, Part, PartKind, Role};

/// How many other messages may stand between a call and its result.
const MAX_MESSAGES_BEFORE_RESULT: usize = 8;
/// A shorter message from another agent may be an instruction, so it stays.
const MIN_REPORT_BYTES: usize = 400;
/// A longer text is runaway output and not a plan, however it starts.
const MAX_PLAN_BYTES: usize = 32 * 1024;
/// A client may add a reminder of this size to every result, such as the tokens or the dollars that are left.
const MAX_COUNTER_BYTES: usize = 120;
/// How far into a text its kind is looked for.
const OPENING_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Speaker {
    Person,
    /// The application or the coding client, in a notice.
    Client,
    /// The model, in its own words.
    Agent,
    /// The model, in a call's arguments.
    Call,
    /// A tool or another agent, in whichever role it came.
    Result,
}

/// Why a piece must stay as it is, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    Always,
    /// Until a later step has a pin with the same key.
    UntilReplaced(Fingerprint),
    /// It releases earlier pins with this key, and need not stay itself.
    Releases(Fingerprint),
}

/// One of a message's parts.
pub struct Piece<'a> {
    pub message: usize,
    pub speaker: Speaker,
    pub text: Cow<'a, str>,
    pub part: Part<'a>,
    /// The tool that was called, or the agent that reports.
    pub source: Cow<'a, str>,
    /// For a result, the position of the piece that asked for it.
    pub call: Option<usize>,
    pub pins: Vec<Pin>,
    /// The offset and the pins of the notices that a client added to the end of a result.
    pub notices: Option<(usize, Vec<Pin>)>,
}

impl Piece<'_> {
    pub fn may_be_cut(&self) -> bool {
        self.speaker == Speaker::Result
            && self.pins.is_empty()
            && !self.part.is_for_code
            && !self.part.is_fixed
    }

    /// The text without the client's notices.
    pub fn own_text(&self) -> &str {
        &self.text[..self.notices.as_ref().map_or(self.text.len(), |(start, _)| *start)]
    }
}

/// The agent's messages with the results that answer them, or one message of the user's or the system's.
#[derive(Default)]
pub struct ParsedStep<'a> {
    pub messages: Range<usize>,
    pub pieces: Vec<Piece<'a>>,
    /// It has content besides its pieces that must stay: the person's media, or an item of an unknown kind.
    pub is_opaque: bool,
    /// The position of the latest call with each id.
    calls: HashMap<&'a [u8], usize>,
}

/// What is the same for every part of one message. Each is found at most once, since there may be very many parts.
#[derive(Default)]
struct MessageFacts {
    is_clients_summary: OnceCell<bool>,
    is_from_agent: OnceCell<bool>,
    /// If an action ended the agent's last message, whether it may be only an example.
    last_action: OnceCell<Option<bool>>,
    follows_observation: OnceCell<bool>,
}

/// The next result among the messages from `start` on, unless the agent speaks first.
pub fn next_result(conversation: &Conversation<'_>, start: usize) -> Option<usize> {
    let following = conversation.outlines().iter().enumerate().skip(start).take(MAX_MESSAGES_BEFORE_RESULT);
    let mut before_agent = following.take_while(|(_, outline)| outline.role != Role::Assistant);
    before_agent.find(|(_, outline)| outline.role == Role::Tool).map(|(index, _)| index)
}

/// Parses the first step in the range `within`.
pub fn parse_step<'a>(conversation: &Conversation<'a>, within: Range<usize>) -> ParsedStep<'a> {
    let role = |index: usize| conversation.outlines()[index].role;
    let start = within.start;
    let mut end = start + within.clone().take_while(|&index| role(index) == Role::Assistant).count();
    let agent_end = end;
    if end > start || role(start) == Role::Tool {
        while let Some(result) = next_result(conversation, end).filter(|result| within.contains(result)) {
            end = result + 1;
        }
    }
    let mut parsed = ParsedStep { messages: start..start, ..ParsedStep::default() };
    while parsed.messages.end < end.max(start + 1) {
        parsed.read_message(conversation);
    }
    // An agent without tool calls gets its observation in a user message.
    if end == agent_end && end > start && within.contains(&end) && role(end) == Role::User {
        let (own, was_opaque) = (parsed.pieces.len(), parsed.is_opaque);
        parsed.read_message(conversation);
        if parsed.pieces[own..].iter().all(|piece| piece.speaker == Speaker::Person) {
            parsed.pieces.truncate(own);
            (parsed.messages.end, parsed.is_opaque) = (end, was_opaque);
        }
    }
    parsed.pin_calls();
    parsed
}

/// Whether the last message is a client's request that the model summarize the history.
pub fn asks_for_summary(conversation: &Conversation<'_>) -> bool {
    let outlines = conversation.outlines();
    let Some(last) = outlines.iter().rposition(|outline| outline.role != Role::System) else { return false };
    let is_request = |part: &Part<'_>| {
        let json = part.value.raw();
        let opening = &json[..json.len().min(OPENING_BYTES)];
        part.kind == PartKind::Text && clients::SUMMARY_REQUESTS.iter().any(|words| contains(opening, words))
    };
    outlines[last].role != Role::Assistant && conversation.parts(last).iter().any(is_request)
}

impl<'a> ParsedStep<'a> {
    pub fn has(&self, speaker: Speaker) -> bool {
        self.pieces.iter().any(|piece| piece.speaker == speaker)
    }

    /// The pieces of the message at `index`.
    pub fn pieces_of(&self, index: usize) -> &[Piece<'a>] {
        let [start, end] =
            [index, index + 1].map(|at| self.pieces.partition_point(|piece| piece.message < at));
        &self.pieces[start..end]
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    fn read_message(&mut self, conversation: &Conversation<'a>) {
        let (message, first) = (self.messages.end, self.pieces.len());
        let (role, (parts, extras)) = (conversation.outlines()[message].role, conversation.read(message));
        let facts = MessageFacts::default();
        for part in parts {
            let piece = self.label(conversation, part, &extras, &facts);
            if piece.speaker == Speaker::Call {
                self.calls.insert(part.call.raw(), self.pieces.len());
            }
            self.pieces.push(piece);
        }
        // A picture beside an observation is the tool's. Beside one of the client's elements, the person pasted it.
        let is_observation = |piece: &Piece<'_>| {
            piece.part.kind == PartKind::Text
                && piece.speaker == Speaker::Result
                && !piece.text.starts_with('<')
        };
        let is_persons_media = role != Role::Assistant && !self.pieces[first..].iter().any(is_observation);
        let is_unread = matches!(role, Role::User | Role::System) && self.pieces.len() == first;
        self.is_opaque |= extras.is_opaque || is_unread || (extras.has_media && is_persons_media);
        self.messages.end += 1;
    }

    fn label(
        &self,
        conversation: &Conversation<'a>,
        part: Part<'a>,
        extras: &Extras<'a>,
        facts: &MessageFacts,
    ) -> Piece<'a> {
        let (message, role) = (self.messages.end, conversation.outlines()[self.messages.end].role);
        let (text, source) = (part.text(), part.tool.text().unwrap_or_default());
        let (speaker, pins) = (Speaker::Agent, Vec::new());
        let mut piece = Piece { message, speaker, text, part, source, call: None, pins, notices: None };
        match (part.kind, role) {
            (PartKind::Arguments, _) => piece.speaker = Speaker::Call,
            (PartKind::Result, _) => {
                (piece.speaker, piece.call) = (Speaker::Result, self.calls.get(part.call.raw()).copied());
                piece.part.is_for_code |= piece.call.is_some_and(|call| self.pieces[call].part.is_for_code);
                piece.notices = trailing_notices(&piece.text);
            }
            (PartKind::Text, Role::Assistant)
                if *facts.is_clients_summary.get_or_init(|| is_clients_summary(conversation, message)) =>
            {
                piece.pins.push(Pin::Always)
            }
            (PartKind::Text, Role::Assistant) => piece.pins.extend(plan_pin(&piece.text)),
            (PartKind::Text, Role::System) => {
                (piece.speaker, piece.pins) = (Speaker::Client, client_pins(&piece.text, TextKind::Standing));
            }
            (PartKind::Text, Role::User | Role::Tool) => {
                let agent = extras
                    .name
                    .text()
                    .filter(|name| *facts.is_from_agent.get_or_init(|| self.is_agent(name)));
                if agent.is_none() && !self.is_observation(conversation, &piece.text, facts) {
                    piece.pins = client_pins(&piece.text, TextKind::Person);
                } else if agent.is_some() && piece.text.len() < MIN_REPORT_BYTES {
                    piece.pins.push(Pin::UntilReplaced(key(&piece.text)));
                }
                piece.source = agent.unwrap_or_default();
                piece.speaker = match piece.pins[..] {
                    [] => Speaker::Result,
                    _ if piece.pins.contains(&Pin::Always) => Speaker::Person,
                    _ => Speaker::Client,
                };
            }
        }
        piece
    }

    fn agent_texts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.pieces.iter().filter(|piece| piece.speaker == Speaker::Agent).map(|piece| &*piece.text)
    }

    fn is_agent(&self, name: &str) -> bool {
        let plain = name.trim_end_matches(|c: char| !c.is_alphabetic()).to_ascii_lowercase();
        let was_called_on =
            || self.agent_texts().any(|text| text.strip_prefix("Next speaker ") == Some(name));
        !clients::PERSON_NAMES.iter().any(|word| plain.contains(word))
            && (clients::AGENT_NAME_ENDINGS.iter().any(|ending| plain.ends_with(ending)) || was_called_on())
    }

    /// Whether `text` reads like output, and answers an action that ended the agent's last message.
    fn is_observation(&self, conversation: &Conversation<'_>, text: &str, facts: &MessageFacts) -> bool {
        let last_action = || {
            let last = self.agent_texts().next_back().filter(|_| !self.has_calls())?;
            TextAction::find(last).filter(|action| action.is_last).map(|action| action.may_be_an_example)
        };
        let Some(may_be_an_example) = *facts.last_action.get_or_init(last_action) else { return false };
        let opens_with = |text: &str, openings: &[&str]| {
            openings.iter().any(|opening| starts_with_ignoring_case(text.trim_ascii_start(), opening))
        };
        let is_plain_output = |text: &str| {
            opens_with(text, clients::OBSERVATION_OPENINGS) || text.trim_ascii_end().ends_with("\nbash-$")
        };
        let follows_observation = || {
            let before = self.messages.start.checked_sub(1).map(|index| conversation.parts(index));
            let mut texts =
                before.iter().flatten().filter(|part| part.kind == PartKind::Text).map(Part::text);
            texts.any(|text| is_plain_output(&text) || client_pins(&text, TextKind::Person).is_empty())
        };
        let may_be_output =
            || opens_with(text, clients::LOOSE_OBSERVATION_OPENINGS) || structured(text).is_some();
        is_plain_output(text)
            || (may_be_output()
                && (!may_be_an_example || *facts.follows_observation.get_or_init(follows_observation)))
    }

    /// Pins the calls that stay in force or carry the person's answer, each with its results.
    ///
    /// Each result has its call read again, so those past the 254th only share the pins that it has by then.
    fn pin_calls(&mut self) {
        let mut results = vec![0u8; self.pieces.len()];
        for position in 0..self.pieces.len() {
            let Some(call) = self.pieces[position].call else { continue };
            results[call] = results[call].saturating_add(1);
            let pins = match results[call] {
                u8::MAX => self.pieces[call].pins.clone(),
                _ => call_pins(&self.pieces[call], &self.pieces[position]),
            };
            if !pins.is_empty() {
                self.pieces[call].pins.clone_from(&pins);
                self.pieces[position].pins = pins;
            }
        }
    }
}

fn key(text: &str) -> Fingerprint {
    Fingerprint::of(text.as_bytes())
}

/// Whether the agent's message at `index` is a summary that the client put in place of earlier turns.
fn is_clients_summary(conversation: &Conversation<'_>, index: usize) -> bool {
    let is_short =
        |before: &usize| conversation.outlines()[*before].tokens.0 <= clients::SUMMARY_QUESTION.len() as u64;
    let question = index.checked_sub(1).filter(is_short).map(|before| conversation.parts(before));
    question.is_some_and(|parts| parts.iter().any(|part| part.value.is(clients::SUMMARY_QUESTION)))
}

/// A plan in the agent's own words does not replace one that the person approved.
fn plan_pin(text: &str) -> Option<Pin> {
    let is_heading = |line: &str| {
        let rest = clients::PLAN_OPENINGS.iter().find_map(|opening| line.strip_prefix(opening));
        rest.is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
    };
    let starts_line = |at| at == 0 || text[..at].ends_with('\n');
    if text.len() > MAX_PLAN_BYTES {
        None
    } else if occurrences(text.as_bytes(), clients::PLAN_ELEMENT).any(starts_line) {
        Some(Pin::UntilReplaced(key(clients::PLAN)))
    } else {
        let has_heading = head(text, OPENING_BYTES).lines().take(6).any(is_heading);
        has_heading.then(|| Pin::UntilReplaced(key("written plan")))
    }
}

fn call_pins(call: &Piece<'_>, result: &Piece<'_>) -> Vec<Pin> {
    if clients::ANSWER_OPENINGS.iter().any(|opening| result.text.starts_with(opening)) {
        return vec![Pin::Always];
    }
    let is_instruction_file = || reads_one_of(call, clients::INSTRUCTION_FILES);
    let known = clients::TOOLS.iter().find(|(names, _)| names.contains(&&*call.source));
    let meaning = known.map(|(_, meaning)| *meaning);
    let task_keys =
        |number: &str| ["task", "task status", "task change"].map(|kind| key(kind).then(key(number)));
    match meaning.or_else(|| is_instruction_file().then_some(ToolKind::Loads)) {
        Some(ToolKind::AsksPerson) => vec![Pin::Always],
        _ if result.part.is_error => Vec::new(),
        None => Vec::new(),
        Some(ToolKind::Loads) => vec![Pin::UntilReplaced(key(&call.text).then(key(result.own_text())))],
        Some(ToolKind::Replaces(kind)) => vec![Pin::UntilReplaced(key(kind))],
        Some(ToolKind::CreatesTask) => {
            let number = result.text.split(|c: char| !c.is_ascii_digit()).find(|it| !it.is_empty());
            vec![Pin::UntilReplaced(task_keys(number.unwrap_or(&call.text))[0])]
        }
        Some(ToolKind::UpdatesTask) => {
            let Some(arguments) = structured(&call.text) else { return Vec::new() };
            let [number, status] = arguments.pick(["taskId", "status"]);
            let [task, state, change] = task_keys(number.source().trim_matches('"'));
            if status.is("completed") || status.is("deleted") {
                [task, state, change].map(Pin::Releases).into()
            } else {
                vec![Pin::UntilReplaced(if status.is_null() { change } else { state })]
            }
        }
    }
}

/// Returns the pins of a text that a client may have written. Text of no known shape has the kind `unknown`.
fn client_pins(text: &str, unknown: TextKind) -> Vec<Pin> {
    let (mut pins, mut rest) = (Vec::new(), text.trim_ascii());
    loop {
        let (meaning, length) =
            first_element(rest, unknown != TextKind::Person).unwrap_or((unknown, rest.len()));
        let (element, after) = rest.split_at(length);
        pins.extend(match meaning {
            TextKind::Person => Some(Pin::Always),
            TextKind::Standing => Some(Pin::UntilReplaced(key(element))),
            TextKind::Counter => Some(Pin::UntilReplaced(key(&element.replace(char::is_numeric, "")))),
            TextKind::Latest(kind) => Some(Pin::UntilReplaced(key(kind))),
            TextKind::Report => None,
        });
        rest = after.trim_ascii_start();
        if rest.is_empty() {
            return pins;
        }
    }
}

/// Returns the kind and length of the known element that `text` starts with. `is_clients` says that only the
/// client can have written it.
fn first_element(text: &str, is_clients: bool) -> Option<(TextKind, usize)> {
    let Some(inside) = text.strip_prefix(REMINDER.0) else { return first_shape(text, is_clients) };
    let end = inside.find(REMINDER.1)?;
    let notice = inside[..end].trim_ascii();
    let meaning = match first_shape(notice, true) {
        _ if notice.contains("The user sent ") => TextKind::Person,
        Some((meaning, _)) => meaning,
        // A sub-agent's report may follow a line that introduces it.
        None if head(notice, OPENING_BYTES).contains("<task-notification>") => TextKind::Report,
        None if notice.len() <= MAX_COUNTER_BYTES && !notice.contains('\n') => TextKind::Counter,
        None => TextKind::Standing,
    };
    Some((meaning, REMINDER.0.len() + end + REMINDER.1.len()))
}

fn first_shape(text: &str, is_clients: bool) -> Option<(TextKind, usize)> {
    let is_file_change = is_clients
        && text.starts_with("Note: ")
        && clients::FILE_CHANGED.iter().any(|words| head(text, OPENING_BYTES).contains(words));
    let notices = clients::NOTICE_SHAPES.iter().filter(|_| is_clients);
    let known = clients::SHAPES.iter().chain(notices).find(|(start, ..)| text.starts_with(start));
    let &(_, end, meaning) = known.or(is_file_change.then_some(&("", "", TextKind::Report)))?;
    let length = match text.find(end).filter(|_| !end.is_empty()) {
        Some(at) => at + end.len(),
        None if end.is_empty() || text.ends_with(end.trim_ascii_end()) => text.len(),
        None => return None,
    };
    let may_hold_more = end.is_empty() && (is_file_change || matches!(meaning, TextKind::Latest(_)));
    let instructs = may_hold_more && clients::INSTRUCTION_PHRASES.iter().any(|words| text.contains(words));
    Some((if instructs { TextKind::Standing } else { meaning }, length))
}

/// Only reminders that end a result are the client's. One inside it is text that the tool read.
fn trailing_notices(result: &str) -> Option<(usize, Vec<Pin>)> {
    let mut own = result;
    while own.trim_ascii_end().ends_with(REMINDER.1)
        && let Some(start) = own.rfind(REMINDER.0)
    {
        own = &own[..start];
    }
    (own.len() < result.len()).then(|| (own.len(), client_pins(&result[own.len()..], TextKind::Standing)))
}
