//! What is remembered of a step once it is removed, and how that is written at each level of detail.

use std::borrow::Cow;

use super::action::{CallSummary, Effect, TextAction};
use super::names::{NameCollector, Names};
use super::outcome::{CallOutcome, Status, readable, unwrap_output};
use crate::context::clients;
use crate::context::condense::structured;
use crate::context::speaker::{ParsedStep, Piece, Speaker};
use crate::context::summarize::extract;
use crate::context::words::{clip, contains, ends, hash, head, one_line};
use crate::json::Json;

/// The maximum bytes of each part of a line.
struct LineLimits {
    reason: usize,
    /// What the agent found, where there is no room for all that it said.
    finding: usize,
    subject: usize,
    arguments: usize,
    gist: usize,
    /// An output this short is shown whole.
    brief_output: usize,
}

/// The limits at each level of detail. A call that failed or changed something gets those of the next level.
const LINE_LIMITS: [LineLimits; 6] = [
    LineLimits { reason: 0, finding: 0, subject: 80, arguments: 0, gist: 0, brief_output: 40 },
    LineLimits { reason: 0, finding: 110, subject: 80, arguments: 60, gist: 90, brief_output: 160 },
    LineLimits { reason: 130, finding: 0, subject: 110, arguments: 90, gist: 130, brief_output: 300 },
    LineLimits { reason: 220, finding: 0, subject: 160, arguments: 140, gist: 190, brief_output: 400 },
    LineLimits { reason: 360, finding: 0, subject: 240, arguments: 200, gist: 280, brief_output: 400 },
    LineLimits { reason: 600, finding: 0, subject: 400, arguments: 320, gist: 480, brief_output: 400 },
];
/// The first level at which a line says why its step was taken.
pub const REASON_LEVEL: usize = 2;
pub const MAX_LEVEL: usize = LINE_LIMITS.len() - 2;
/// A shortened command keeps this many characters of its start, and then its end, where its file usually is.
const COMMAND_START: usize = 48;
/// A sentence that starts with one of these says what the agent is about to do, which its call shows too.
const INTENTIONS: &[&str] = &[
    "Let",
    "Now",
    "Next",
    "First",
    "I'll",
    "I’ll",
    "I will",
    "I need",
    "I should",
    "I'm going",
    "I’m ",
    "We need",
];
/// A shorter string in a JSON object is a label, and says nothing of the agent's reasons.
const MIN_SENTENCE_BYTES: usize = 40;
/// Of a longer text, the reason for a step comes from the start and the end.
const MAX_REASONING_BYTES: usize = 8 * 1024;
/// A shorter last message to another agent, such as the choice of a speaker, is not its instruction.
const MIN_INSTRUCTION_BYTES: usize = 40;

pub struct ToolUse {
    pub call: CallSummary,
    pub outcome: Option<CallOutcome>,
}

/// The part of a record that never changes.
pub struct StepSummary {
    reason: String,
    /// The length of the first sentence of `reason`, if that states a finding.
    finding: usize,
    pub actions: Vec<ToolUse>,
    /// It is equal for steps that made the same calls with the same outcomes.
    pub digest: u64,
}

pub struct StepRecord {
    /// How many of the agent's steps came before it.
    pub number: usize,
    pub summary: std::sync::Arc<StepSummary>,
    pub names: Names,
}

impl std::ops::Deref for StepRecord {
    type Target = StepSummary;

    fn deref(&self) -> &StepSummary {
        &self.summary
    }
}

impl ToolUse {
    pub fn is_notable(&self) -> bool {
        self.call.effect == Effect::Changes
            || self.outcome.as_ref().is_some_and(|it| it.is_report || it.status != Status::Done)
    }

    pub fn status(&self) -> Status {
        self.outcome.as_ref().map_or(Status::Done, |outcome| outcome.status)
    }

    /// The hash of its subject, if that is a path that can be shortened once it has been given in full.
    pub fn path(&self) -> Option<u64> {
        let subject = &self.call.subject;
        (!subject.contains([' ', ':']) && subject.bytes().filter(|&byte| byte == b'/').count() > 2)
            .then(|| hash(subject))
    }

    fn write(&self, out: &mut String, level: usize, is_path_known: bool) {
        let Self { call, outcome } = self;
        let own = &LINE_LIMITS[level + usize::from(self.is_notable())];
        // At the two briefest levels, a call that only looked at something keeps no more than a brief output.
        let is_terse = level < REASON_LEVEL && !self.is_notable();
        let (arguments, gist_bytes) = if is_terse { (0, 0) } else { (own.arguments, own.gist) };
        let subject = match is_path_known.then(|| call.subject.rmatch_indices('/').nth(1)).flatten() {
            Some((folder, _)) => ["…", &call.subject[folder..]].concat().into(),
            _ if self.path().is_some() => Cow::from(&call.subject),
            _ => shortened(&call.subject, own.subject),
        };
        let detail = if arguments > 0 { clip(&call.detail, arguments) } else { String::new() };
        let mut separator = "(";
        out.push_str(&call.tool);
        for argument in [&*subject, &call.options, &detail].into_iter().filter(|it| !it.is_empty()) {
            out.extend([std::mem::replace(&mut separator, ", "), argument]);
        }
        out.push_str(if separator == "(" { "" } else { ")" });
        let Some(CallOutcome { summary, gist, .. }) = outcome else { return };
        let brief = if call.effect == Effect::Other { own.brief_output } else { LINE_LIMITS[0].brief_output };
        let shown = if gist.len() <= brief { gist.len() } else { gist_bytes };
        let has_gist = shown > 0;
        let summary = if summary.is_empty() && !has_gist { "returned" } else { summary };
        out.extend([" →", if summary.is_empty() { "" } else { " " }, summary]);
        if has_gist {
            out.extend([" \"", &escape_tags(&clip(gist, shown)), "\""]);
        }
    }
}

impl StepRecord {
    /// Also returns, for each piece, the action that it is the call or a result of.
    pub fn of(parsed: &ParsedStep<'_>, number: usize) -> (Self, Vec<Option<usize>>) {
        let (mut actions, mut names) = (Vec::new(), NameCollector::default());
        let (mut action_of, mut said) = (Vec::new(), Vec::new());
        for piece in &parsed.pieces {
            let mut action = None;
            match piece.speaker {
                Speaker::Person => {}
                Speaker::Agent => {
                    names.add_agent_text(&piece.text);
                    said.push(&*piece.text);
                }
                Speaker::Call => {
                    names.add_agent_text(&piece.text);
                    action = Some(actions.len());
                    actions
                        .push(ToolUse { call: CallSummary::of(&piece.source, &piece.text), outcome: None });
                }
                // A notice beside a call's results has no bearing on how the call ended.
                Speaker::Client if parsed.has_calls() => {}
                Speaker::Result | Speaker::Client => {
                    let position = piece.call.and_then(|call| action_of[call]).unwrap_or_else(|| {
                        let call = implied_call(piece, &mut said, actions.is_empty());
                        actions.push(ToolUse { call, outcome: None });
                        actions.len() - 1
                    });
                    add_result(&mut actions[position], piece, &mut names);
                    action = Some(position);
                }
            }
            action_of.push(action);
        }
        if actions.is_empty() {
            actions.extend(take_text_action(&mut said).map(|call| ToolUse { call, outcome: None }));
        }
        let is_silent = said.iter().all(|text| text.trim().is_empty());
        if is_silent {
            said.extend(actions.iter().map(|action| &*action.call.purpose));
        }
        let (reason, mut calls) = (extract_reason(&said), String::with_capacity(1024));
        actions.iter().for_each(|action| action.write(&mut calls, MAX_LEVEL, false));
        let digest = hash(if calls.is_empty() { &reason } else { &calls });
        let finding = if is_silent { 0 } else { finding(&reason) };
        let summary = StepSummary { finding, reason, actions, digest };
        (Self { number, summary: summary.into(), names: names.finish() }, action_of)
    }

    pub fn is_notable(&self) -> bool {
        self.actions.iter().any(ToolUse::is_notable)
    }

    /// Writes the step's line. Bit `n` of `known_paths` says that action `n` has a path that an earlier line gave.
    pub fn write(&self, out: &mut String, level: usize, known_paths: u64) {
        // A step that only spoke has nothing else to show.
        let detail = &LINE_LIMITS[if self.actions.is_empty() { REASON_LEVEL.max(level + 1) } else { level }];
        let (reason, bytes) = match detail.reason {
            0 => (&self.reason[..self.finding], detail.finding),
            bytes => (&*self.reason, bytes),
        };
        out.push_str("\n-");
        if bytes > 0 && !reason.is_empty() {
            out.extend([" ", &clip(reason, bytes)]);
        }
        for (position, action) in self.actions.iter().enumerate() {
            out.push_str(if out.ends_with("\n-") { " " } else { "\n  " });
            action.write(out, level, position < 64 && known_paths >> position & 1 == 1);
        }
    }

    pub fn bytes(&self) -> usize {
        let texts = |ToolUse { call, outcome }: &ToolUse| {
            call.subject.len() + call.detail.len() + outcome.as_ref().map_or(0, |outcome| outcome.gist.len())
        };
        let actions: usize = self.actions.iter().map(texts).sum();
        size_of::<Self>() + self.reason.len() + actions + size_of_val(&self.actions[..]) + self.names.bytes()
    }
}

fn add_result(action: &mut ToolUse, result: &Piece<'_>, names: &mut NameCollector) {
    let output = unwrap_output(result.own_text());
    let json = structured(output.text);
    let (text, is_records) = readable(output.text, json);
    names.add_tool_output(&text, is_records);
    let mut outcome = CallOutcome::of(&output, json, &text, result.part.is_error, action.call.effect);
    outcome.is_report = clients::DELEGATING_TOOLS.contains(&&*action.call.tool);
    let rank = |outcome: &CallOutcome| (outcome.status, !outcome.gist.is_empty());
    if action.outcome.as_ref().is_none_or(|earlier| rank(&outcome) > rank(earlier)) {
        action.outcome = Some(outcome);
    }
}

/// Describes what a result answers when no tool call asked for it: an action or instruction in the agent's text.
fn implied_call(result: &Piece<'_>, said: &mut Vec<&str>, is_first: bool) -> CallSummary {
    if !result.source.is_empty() {
        let instruction = said.iter().rposition(|text| text.len() >= MIN_INSTRUCTION_BYTES);
        let instruction = instruction.and_then(|position| said.drain(position..).next());
        return CallSummary::to_agent(&result.source, instruction.unwrap_or_default());
    }
    let opening = head(&result.text, 200);
    let is_report = contains(opening, "<task-notification>") || contains(opening, "<subagent_notification>");
    let action = (is_first && !is_report).then(|| take_text_action(said)).flatten();
    action.unwrap_or_else(|| {
        CallSummary::to_agent(if is_report { clients::SUB_AGENT } else { "the client's notice" }, "")
    })
}

fn take_text_action(said: &mut [&str]) -> Option<CallSummary> {
    let last = said.last_mut()?;
    let action = TextAction::find(last)?;
    if action.is_last {
        *last = &last[..action.start];
    }
    Some(action.call())
}

fn extract_reason(said: &[&str]) -> String {
    let max = LINE_LIMITS[MAX_LEVEL + 1].reason;
    let mut text = String::with_capacity(max);
    for said in said {
        match said.find('{').and_then(|start| structured(&said[start..])) {
            Some(object) => push_sentences(&mut text, object, 0),
            None => text.extend(ends(said, MAX_REASONING_BYTES).into_iter().flat_map(|end| [end, "\n"])),
        }
    }
    let text = text.trim_ascii_start().trim_start_matches("THOUGHT:");
    if text.len() <= max {
        one_line(text, max)
    } else {
        one_line(extract(text, max).trim_start_matches("[…]"), max)
    }
}

/// The length of the sentences that open `reason`, up to the first intention. They judge the step before.
fn finding(reason: &str) -> usize {
    let sentences = reason.split_inclusive(['.', '!', '。']);
    let is_finding = |sentence: &&str| !INTENTIONS.iter().any(|it| sentence.trim_start().starts_with(it));
    Some(sentences.take_while(is_finding).map(str::len).sum()).filter(|bytes| *bytes >= 16).unwrap_or(0)
}

/// Some agents reason in a JSON object.
fn push_sentences(text: &mut String, value: Json<'_>, depth: usize) {
    match value.text() {
        Some(sentence) if sentence.len() >= MIN_SENTENCE_BYTES => text.extend([head(&sentence, 400), "\n"]),
        None if depth < 3 => value.fields().for_each(|(_, inner)| push_sentences(text, inner, depth + 1)),
        _ => {}
    }
}

/// A command without its middle, or any other subject without its start.
fn shortened(subject: &str, bytes: usize) -> Cow<'_, str> {
    if subject.len() <= bytes {
        return subject.into();
    }
    let start = match subject.char_indices().nth(COMMAND_START) {
        Some((end, _)) if subject.contains(' ') => &subject[..end],
        _ => "",
    };
    let end = subject.ceil_char_boundary(subject.len().saturating_sub(bytes.saturating_sub(start.len())));
    if end <= start.len() + 8 {
        return subject.into();
    }
    let edge = subject[end..].find(['/', ' ']).filter(|&at| at <= 12 && !start.is_empty());
    [start, "…", &subject[end + edge.unwrap_or(0)..]].concat().into()
}

/// Disables the tags in a tool's text, which in a user message could pass for the client's own notice.
pub fn escape_tags(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut escape_tags = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let is_tag = piece.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '/' | '|'));
        escape_tags.extend([if is_tag { "‹" } else { "<" }, piece]);
    }
    escape_tags
}
