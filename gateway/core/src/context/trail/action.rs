//! Says in a few words what the agent called, and on what.

use std::borrow::Cow;

use crate::context::clients::{EDIT_ARGUMENTS, INCIDENTAL_ARGUMENTS};
use crate::context::condense::structured;
use crate::context::speaker::Piece;
use crate::context::words::{hash, head, one_line, rfind};
use crate::json::Json;

const MAX_SUBJECT_BYTES: usize = 400;
const MAX_DETAIL_BYTES: usize = 320;
/// Arguments this short are always shown, up to `MAX_OPTIONS_BYTES` of them.
const MAX_OPTION_BYTES: usize = 32;
const MAX_OPTIONS_BYTES: usize = 80;

const CHANGING_VERBS: &[&str] = &[
    "edit", "write", "create", "update", "delete", "remove", "replace", "insert", "patch", "modify",
    "cancel", "send", "book", "pay", "refund", "exchange", "return", "transfer", "set", "add", "move",
    "post", "enable", "disable",
];
const READING_VERBS: &[&str] = &["read", "view", "open"];
const SEARCHING_VERBS: &[&str] = &["grep", "glob", "search", "find", "list", "get", "fetch"];
const CHANGING_COMMANDS: &[&str] = &[
    "sed -i",
    "perl -pi",
    "cat >",
    "cat <<",
    "apply_patch",
    "git commit",
    "git push",
    "git checkout",
    "git reset",
    "git merge",
    "git rebase",
    "git stash",
    "git add",
    "gh pr create",
    "rm ",
    "mv ",
    "cp ",
];
const READING_COMMANDS: &[&str] = &["cat ", "sed -n", "nl ", "head ", "tail "];
const SEARCHING_COMMANDS: &[&str] =
    &["rg ", "grep ", "find ", "ls", "git diff", "git show", "git log", "git grep"];
const INCIDENTAL_COMMANDS: &[&str] = &["pwd", "echo ", "cd ", "wc "];
const PATCH_HEADERS: &[&str] = &["*** Add File: ", "*** Update File: ", "*** Delete File: "];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It returns the text of a file.
    Reads,
    /// It returns text that it found, so an error named there is not its own.
    Searches,
    Changes,
    Other,
}

/// A call, with each text on one line.
pub struct CallSummary {
    pub tool: String,
    /// The path, the command or the query.
    pub subject: String,
    pub options: String,
    /// Its longer arguments, or what an edit replaced with what.
    pub detail: String,
    /// What the agent says that the call is for.
    pub purpose: String,
    pub effect: Effect,
    /// Hashes of the names of the files in it.
    pub files: Vec<u64>,
}

/// An action that an agent without tool calls writes in its message.
pub struct TextAction<'t> {
    /// Where it starts in the message.
    pub start: usize,
    pub tool: &'t str,
    pub input: &'t str,
    /// Nothing follows it.
    pub is_last: bool,
    /// It is a fenced block, which may only show code to a person.
    pub may_be_an_example: bool,
}

type Arguments<'t> = Vec<(Cow<'t, str>, Cow<'t, str>)>;

impl<'t> TextAction<'t> {
    /// Finds the last action in `text`: a `<function=…>` element, a fenced block, a tag or an `ToolUse:` line.
    pub fn find(text: &'t str) -> Option<Self> {
        let text = text.trim_ascii_end();
        let last = |start, tool, input| Self { start, tool, input, is_last: true, may_be_an_example: false };
        let function = || {
            let start = rfind(text, "<function=")?;
            let (tool, rest) = text[start + "<function=".len()..].split_once('>')?;
            let (input, after) = rest.split_once("</function>").unwrap_or((rest, ""));
            Some(Self { is_last: after.is_empty(), ..last(start, tool, input) })
        };
        let fence = || {
            let end = rfind(text, "```")?;
            let start = rfind(&text[..end], "```")?;
            let (tool, input) = text[start + 3..end].split_once('\n')?;
            Some(Self {
                is_last: end + 3 == text.len(),
                may_be_an_example: true,
                ..last(start, tool.trim(), input)
            })
        };
        let tag = || {
            let (inside, tool) = text.strip_suffix('>')?.rsplit_once("</")?;
            let start = inside.rfind(&format!("<{tool}>"))?;
            Some(last(start, tool, &inside[start + tool.len() + 2..]))
        };
        let line = || {
            let start =
                rfind(text, "\nAction:").map(|at| at + 1).or(text.starts_with("Action:").then_some(0))?;
            Some(last(start, "action", &text[start + "Action:".len()..]))
        };
        function().or_else(fence).or_else(tag).or_else(line)
    }

    pub fn call(&self) -> CallSummary {
        let parameter = |element: &'t str| {
            let (name, value) = element.split_once('>')?;
            Some((name.into(), value.split("</parameter>").next()?.into()))
        };
        let parameters: Arguments<'t> =
            self.input.split("<parameter=").skip(1).filter_map(parameter).collect();
        let tool = if self.tool.is_empty() { "code" } else { self.tool };
        if parameters.is_empty() {
            return CallSummary::of(tool, self.input);
        }
        CallSummary::with(tool, parameters)
    }
}

/// Whether `call` reads a file that has one of these `names`, alone or among other commands.
pub fn reads_one_of(call: &Piece<'_>, names: &[&str]) -> bool {
    let has_name = |text: &str| names.iter().any(|name| text.contains(name));
    has_name(head(&call.text, 4 * MAX_SUBJECT_BYTES)) && {
        let CallSummary { subject, effect, .. } = CallSummary::of(&call.source, &call.text);
        let reads = |command: &str| starts_with_any(command, READING_COMMANDS) && has_name(command);
        (effect == Effect::Reads && has_name(&subject))
            || (effect != Effect::Changes && commands(&subject).any(reads))
    }
}

impl CallSummary {
    /// `input` is a JSON object of arguments, or any other text.
    pub fn of(tool: &str, input: &str) -> Self {
        let Some(object) = structured(input).filter(|it| it.is_object()) else {
            return Self::with(tool, vec![("".into(), input.into())]);
        };
        let argument = |(name, value): (Json<'_>, Json<'_>)| {
            // Codex's older shell tool takes `["bash", "-lc", COMMAND]`.
            let command = value.items().last().filter(|_| name.is("command")).unwrap_or(value);
            let value = command.text().unwrap_or(value.source().into());
            (name.text().unwrap_or_default().into_owned().into(), value.into_owned().into())
        };
        Self::with(tool, object.fields().filter(|(_, value)| !value.is_null()).map(argument).collect())
    }

    /// An instruction to another agent, whose report quotes what it found.
    pub fn to_agent(name: &str, instruction: &str) -> Self {
        let subject = one_line(instruction, MAX_SUBJECT_BYTES);
        Self { subject, effect: Effect::Searches, ..Self::with(name, Vec::new()) }
    }

    fn with(tool: &str, mut arguments: Arguments<'_>) -> Self {
        arguments
            .retain(|(name, value)| !value.trim().is_empty() && !INCIDENTAL_ARGUMENTS.contains(&&**name));
        let mut call = Self {
            tool: one_line(tool, MAX_OPTIONS_BYTES),
            subject: String::new(),
            options: String::new(),
            detail: take_edit(&mut arguments).unwrap_or_default(),
            purpose: String::new(),
            effect: Effect::Other,
            files: Vec::new(),
        };
        let is_word = |text: &str| text.chars().all(|c| c.is_alphanumeric() || c == '_');
        let is_text = |text: &str| !text.starts_with(['[', '{']) && text.parse::<f64>().is_err();
        let main = (arguments.iter().position(|(_, value)| is_text(value) && !is_word(value)))
            .or_else(|| arguments.iter().position(|(name, value)| is_text(value) && name != "status"));
        let verb = arguments.iter().find(|(name, value)| name == "command" && is_word(value));
        call.effect =
            verb.and_then(|(_, verb)| verb_effect(verb)).or(verb_effect(tool)).unwrap_or(Effect::Other);
        let is_command = main.is_some_and(|position| matches!(&*arguments[position].0, "command" | "cmd"));
        if let Some((_, subject)) = main.map(|position| arguments.remove(position)) {
            call.set_subject(&subject);
        }
        // Beside a command, a description says why it is run. Elsewhere it is part of what is stored.
        if let Some(position) = arguments.iter().position(|(name, _)| is_command && name == "description") {
            call.purpose = one_line(&arguments.remove(position).1, MAX_DETAIL_BYTES);
        }
        for (name, value) in arguments {
            let is_short = value.len() <= MAX_OPTION_BYTES && call.options.len() < MAX_OPTIONS_BYTES;
            let list = if is_short { &mut call.options } else { &mut call.detail };
            if list.len() < MAX_DETAIL_BYTES {
                let value = one_line(&value, MAX_DETAIL_BYTES * 2 / 3);
                let name = one_line(&name, MAX_OPTION_BYTES);
                let equals = if name.is_empty() { "" } else { "=" };
                list.extend([if list.is_empty() { "" } else { ", " }, &name, equals, &value]);
            }
        }
        call
    }

    fn set_subject(&mut self, text: &str) {
        let mut text = text.trim();
        if let Some(rest) = after_change_of_folder(text) {
            text = rest;
        }
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        self.subject = one_line(first, MAX_SUBJECT_BYTES);
        if first.starts_with("*** Begin Patch") {
            let file =
                |line: &'_ str| PATCH_HEADERS.iter().find_map(|it| Some(line.strip_prefix(it)?.to_owned()));
            let mut files: Vec<_> = rest.lines().filter_map(file).collect();
            files.dedup();
            self.files = files.iter().flat_map(|file| file_names(file)).collect();
            self.subject = one_line(files.first().map_or(first, String::as_str), MAX_SUBJECT_BYTES);
            let others = files.iter().skip(1).map(|file| file.rsplit('/').next().unwrap_or(file));
            self.options = one_line(&others.collect::<Vec<_>>().join(", "), MAX_OPTIONS_BYTES * 2);
            let changed = |sign| rest.lines().filter_map(|line| line.strip_prefix(sign)).collect::<Vec<_>>();
            (self.detail, self.effect) = (difference(&changed('-'), &changed('+')), Effect::Changes);
            return;
        }
        self.files = file_names(&self.subject).collect();
        if self.detail.is_empty() {
            self.detail = one_line(rest, MAX_DETAIL_BYTES / 2);
        }
        if self.effect == Effect::Other {
            self.effect = command_effect(first);
        }
    }
}

/// The command after `cd FOLDER &&`.
fn after_change_of_folder(command: &str) -> Option<&str> {
    let folder = command.strip_prefix("cd ")?;
    let rest = folder[folder.find([' ', ';', '\n'])?..].trim_start_matches(' ');
    Some(rest.strip_prefix("&&").or(rest.strip_prefix([';', '\n']))?.trim_start())
}

/// Takes an editing tool's old and new text out of `arguments`, and says how they differ.
fn take_edit(arguments: &mut Arguments<'_>) -> Option<String> {
    let has = |wanted: &str| arguments.iter().any(|(name, _)| name == wanted);
    let (old, new) = EDIT_ARGUMENTS.iter().copied().find(|(old, _)| has(old))?;
    let [old, new] = [old, new].map(|wanted| {
        let position = arguments.iter().position(|(name, _)| name == wanted);
        position.map(|position| arguments.remove(position).1).unwrap_or_default()
    });
    Some(difference(&old.lines().collect::<Vec<_>>(), &new.lines().collect::<Vec<_>>()))
}

/// The start of the lines that a change added, and of those that it removed.
fn difference(old: &[&str], new: &[&str]) -> String {
    let only_in = |these: &[&str], others: &[&str], bytes: usize| {
        let others: foldhash::HashSet<_> = others.iter().map(|line| line.trim()).collect();
        let lines =
            these.iter().map(|line| line.trim()).filter(|line| line.len() > 2 && !others.contains(line));
        one_line(&lines.take(8).collect::<Vec<_>>().join(" ⏎ "), bytes)
    };
    let (added, removed) =
        (only_in(new, old, MAX_DETAIL_BYTES * 2 / 3), only_in(old, new, MAX_DETAIL_BYTES / 3));
    match (added.is_empty(), removed.is_empty()) {
        (true, true) => String::new(),
        (false, true) => format!("adds `{added}`"),
        (true, false) => format!("removes `{removed}`"),
        (false, false) => format!("puts `{added}` in place of `{removed}`"),
    }
}

/// By the first word of a tool's name that is a known verb, as in `mcp__shop__cancelOrder`.
fn verb_effect(name: &str) -> Option<Effect> {
    if name == "write_stdin" {
        return None;
    }
    let mut words = String::new();
    for (at, letter) in name.char_indices() {
        let starts_word = letter.is_uppercase() && name[..at].ends_with(char::is_lowercase);
        words.extend(starts_word.then_some('_').into_iter().chain([letter.to_ascii_lowercase()]));
    }
    let tables: [(&[&str], _); 3] = [
        (CHANGING_VERBS, Effect::Changes),
        (READING_VERBS, Effect::Reads),
        (SEARCHING_VERBS, Effect::Searches),
    ];
    let effect = |word| tables.iter().find(|(verbs, _)| verbs.contains(&word)).map(|(_, effect)| *effect);
    words.split(['_', '-', '.']).find_map(effect)
}

/// Returns the commands of a line, except incidental ones such as `cd` and `pwd`.
fn commands(line: &str) -> impl Iterator<Item = &str> {
    let all = head(line, MAX_SUBJECT_BYTES).split("&&").flat_map(|it| it.split("; ")).map(str::trim);
    all.filter(|command| !starts_with_any(command, INCIDENTAL_COMMANDS) || command.contains('>'))
}

fn starts_with_any(command: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| command.starts_with(start))
}

fn command_effect(line: &str) -> Effect {
    let reads = |command: &str| starts_with_any(command, READING_COMMANDS);
    if commands(line).any(|command| starts_with_any(command, CHANGING_COMMANDS)) {
        Effect::Changes
    } else if commands(line).next().is_none() {
        Effect::Other
    } else if commands(line).all(reads) {
        Effect::Reads
    } else if commands(line).all(|command| reads(command) || starts_with_any(command, SEARCHING_COMMANDS)) {
        Effect::Searches
    } else {
        Effect::Other
    }
}

/// A path may be written in full or from the working folder, so a file is known by its last part.
fn file_names(text: &str) -> impl Iterator<Item = u64> {
    let names = text.split([' ', '\'', '"', ';']).filter_map(|word| word.rsplit('/').next());
    let is_extension =
        |it: &str| (1..=5).contains(&it.len()) && it.bytes().all(|byte| byte.is_ascii_lowercase());
    names.filter(move |name| name.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))).map(hash)
}
