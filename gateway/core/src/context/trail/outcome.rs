//! Says in a few words how a call ended.

use std::borrow::Cow;

use super::action::Effect;
use super::json_lines::records;
use crate::context::words::{contains, ends, head, line_number, one_line, rfind, starts_with_ignoring_case};
use crate::json::Json;

const MAX_GIST_BYTES: usize = 480;
/// A command's output that is no longer than this is its own gist. Text that was only looked up has less room.
const MAX_BRIEF_BYTES: usize = 400;
const MAX_BRIEF_QUOTE_BYTES: usize = 120;
const MAX_LINE_BYTES: usize = 200;
/// Failures are looked for in this much of an output's start and end.
const MAX_BYTES_SEARCHED: usize = 32 * 1024;
const MAX_HEADER_BYTES: usize = 4096;
const MAX_FAILURES_SHOWN: usize = 3;

/// A result that starts with one of these, in any letter case, is a failure.
const ERROR_OPENINGS: &[&str] = &[
    "error:",
    "error ",
    "error
",
    "exception:",
    "failed to ",
    "exec_command failed",
    "no replacement was performed",
    "apply_patch verification failed",
    "the last command <command>",
    "please always provide exactly one action",
];
/// OpenHands and Gemini CLI give the exit code after the output.
const EXIT_FOOTERS: &[&str] =
    &["[Command finished with exit code", "[The command completed with exit code", "\nExit Code"];
const FAILURE_OPENINGS: &[&str] =
    &["FAILED ", "FAIL:", "--- FAIL", "ERROR:", "ERROR ", "E   ", "error:", "error[", "panic:", "fatal:"];
const FAILURE_ENDINGS: &[&str] = &["command not found", "No such file or directory", "Permission denied"];
/// What editing tools answer when all went well, at more length than the trail needs.
const CONFIRMATIONS: &[&str] =
    &["The file ", "File created successfully", "Success. Updated the", "Edit applied"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Done,
    /// Nothing says that the call failed, but its output names a failure.
    ReportsFailure,
    Failed,
}

pub struct CallOutcome {
    pub status: Status,
    /// Such as `exit 1` or `lines 10-80`. It may be empty.
    pub summary: String,
    /// An excerpt of the tool's output, with its errors first.
    pub gist: String,
    /// It is another agent's account of its work, which is worth more of the trail than a tool's output.
    pub is_report: bool,
}

/// A command's output, without the header or the tags that its client put around it.
pub struct CommandOutput<'t> {
    pub text: &'t str,
    exit: Option<i64>,
    is_running: bool,
}

pub struct Diagnostics {
    pub text: String,
    has_failure: bool,
}

pub fn unwrap_output(result: &str) -> CommandOutput<'_> {
    let number_after = |text: &str, words: &'static str| {
        let rest = text[rfind(text, words)? + words.len()..].trim_start_matches([':', ' ', '=']);
        rest[..rest.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(rest.len())].parse().ok()
    };
    let has_header =
        ["Command: ", "Chunk ID: ", "Exit code: ", "Wall time: "].iter().any(|it| result.starts_with(it));
    if has_header && let Some(end) = head(result, MAX_HEADER_BYTES).find("\nOutput:\n") {
        let (header, text) = (&result[..end], &result[end + "\nOutput:\n".len()..]);
        let exit = number_after(header, "exited with code").or_else(|| number_after(header, "Exit code"));
        return CommandOutput { text, exit, is_running: header.contains("\nProcess running") };
    }
    if let Some((code, rest)) =
        result.strip_prefix("<returncode>").and_then(|it| it.split_once("</returncode>"))
    {
        let rest = rest.trim_ascii();
        let text = rest.strip_prefix("<output>").and_then(|it| it.strip_suffix("</output>")).unwrap_or(rest);
        return CommandOutput { text, exit: code.parse().ok(), is_running: false };
    }
    let element = |name: &str| {
        let (_, inside) = result.split_once(&format!("<{name}>"))?;
        Some(inside.rsplit_once(&format!("</{name}>"))?.0)
    };
    if result.starts_with("<tool_use_error>") || contains(head(result, MAX_LINE_BYTES), "<task-notification>")
    {
        let text = ["tool_use_error", "result", "summary"].into_iter().find_map(element).unwrap_or(result);
        return CommandOutput { text, exit: None, is_running: false };
    }
    let text = result.strip_prefix("OBSERVATION:\n").unwrap_or(result);
    if let Some((line, rest)) = text.split_once('\n').filter(|(line, _)| line.starts_with("Exit code ")) {
        return CommandOutput { text: rest, exit: number_after(line, "Exit code"), is_running: false };
    }
    let footer = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_LINE_BYTES))..];
    let exit = EXIT_FOOTERS.iter().find_map(|words| number_after(footer, words));
    let text = exit.and_then(|_| rfind(text, "\n[The command completed")).map_or(text, |end| &text[..end]);
    CommandOutput { text, exit, is_running: false }
}

/// The text of a result, with JSON written as one line for each object, and whether it was JSON.
/// `json` is `output` parsed, if it is JSON.
pub fn readable<'t>(output: &'t str, json: Option<Json<'t>>) -> (Cow<'t, str>, bool) {
    match json {
        Some(value)
            if value.get("output").is_string() && value.fields().count() <= 2 && !names_failure(value) =>
        {
            (value.get("output").text().unwrap_or_default(), false)
        }
        Some(value) => (records(value).into(), true),
        None => (output.into(), false),
    }
}

impl CallOutcome {
    /// `json` is the parsed form of `output`, and `text` its readable form.
    pub fn of(
        output: &CommandOutput<'_>,
        json: Option<Json<'_>>,
        text: &str,
        is_error: bool,
        effect: Effect,
    ) -> Self {
        let text = text.trim_ascii();
        let code_in = |object: Json<'_>| {
            let codes = object.pick(["exit_code", "exitCode", "returncode"]);
            codes.into_iter().find_map(|code| code.source().parse().ok())
        };
        let in_json =
            |json: Json<'_>| code_in(json).or(code_in(json.get("metadata"))).or(unwrap_output(text).exit);
        let exit = output.exit.or_else(|| json.and_then(in_json));
        let has_failed = match exit {
            // A search that finds nothing exits with 1.
            Some(1) if effect == Effect::Searches && text.is_empty() => false,
            Some(code) => is_error || code != 0,
            // A record that was looked up may have a status of its own.
            None if effect == Effect::Searches => is_error || json.map_or(starts_with_error(text), has_error),
            None => is_error || json.map_or(starts_with_error(text), names_failure),
        };
        let is_confirmation =
            effect == Effect::Changes && CONFIRMATIONS.iter().any(|it| text.starts_with(it));
        let is_quotation = matches!(effect, Effect::Reads | Effect::Searches) || is_confirmation;
        let reported = (has_failed || !is_quotation).then(|| diagnostics(text)).flatten();
        let status = match &reported {
            _ if has_failed => Status::Failed,
            Some(lines) if lines.has_failure => Status::ReportsFailure,
            _ => Status::Done,
        };
        let is_long = text.len() > if is_quotation { MAX_BRIEF_QUOTE_BYTES } else { MAX_BRIEF_BYTES };
        let summary = match exit {
            _ if output.is_running => "still running".into(),
            Some(code) if has_failed => format!("FAILED (exit {code})"),
            _ if has_failed => "FAILED".into(),
            _ if is_confirmation => "done".into(),
            _ if text.is_empty() => "no output".into(),
            _ if status == Status::ReportsFailure => "shows errors".into(),
            _ if text.len() > MAX_BRIEF_QUOTE_BYTES && json.is_none() => extent(text, effect),
            _ => String::new(),
        };
        let gist = match reported {
            Some(lines) if is_long || (lines.has_failure && text.len() > MAX_BRIEF_QUOTE_BYTES) => lines.text,
            _ if !has_failed
                && (is_confirmation || (effect == Effect::Reads && is_long && json.is_none())) =>
            {
                String::new()
            }
            // A command prints its conclusion last.
            _ if is_long && json.is_none() && (has_failed || !is_quotation) => last_lines(text),
            _ => one_line(text, MAX_GIST_BYTES),
        };
        Self { status, summary, gist, is_report: false }
    }
}

/// The last line that has words in it, and then the start of the text.
fn last_lines(text: &str) -> String {
    let last = text.lines().rev().take(8).find(|line| line.contains(char::is_alphabetic));
    match last.filter(|last| last.len() < text.len() / 2 && !starts_with_error(text)) {
        Some(last) => {
            format!("ends: {} | starts: {}", one_line(last, MAX_LINE_BYTES), one_line(text, MAX_LINE_BYTES))
        }
        None => one_line(text, MAX_GIST_BYTES),
    }
}

fn has_error(object: Json<'_>) -> bool {
    let is_empty =
        |value: Json<'_>| matches!(value.raw(), b"null" | b"false" | b"0" | b"\"\"" | b"[]" | b"{}");
    !object.pick(["error", "errors"]).into_iter().all(is_empty)
}

fn names_failure(object: Json<'_>) -> bool {
    let [success, ok, status] = object.pick(["success", "ok", "status"]);
    has_error(object)
        || [success, ok].iter().any(|flag| flag.raw() == b"false")
        || ["error", "failed", "failure"].iter().any(|word| status.is(word))
}

fn starts_with_error(text: &str) -> bool {
    ERROR_OPENINGS.iter().any(|opening| starts_with_ignoring_case(text, opening))
}

/// The lines of a file that were read, or else how many lines there are.
fn extent(text: &str, effect: Effect) -> String {
    let first = text.lines().take(3).find_map(line_number);
    match first.zip(text.lines().rev().take(3).find_map(line_number)) {
        Some((first, last)) if effect == Effect::Reads => format!("lines {first}-{last}"),
        _ => match memchr::memchr_iter(b'\n', text.as_bytes()).count() {
            0 => String::new(),
            breaks => format!("{} lines", breaks + 1),
        },
    }
}

/// Returns the lines of an output that say what failed, and its test totals, without stack frames.
pub fn diagnostics(text: &str) -> Option<Diagnostics> {
    let (mut failures, mut exception, mut tally) = (Vec::new(), None, None);
    for line in ends(text, MAX_BYTES_SEARCHED).into_iter().flat_map(str::lines) {
        let line =
            if line.contains('\u{1b}') { one_line(line, MAX_LINE_BYTES).into() } else { Cow::from(line) };
        if is_tally(&line) {
            tally = Some(line);
        } else if is_exception(&line) {
            exception = Some(line);
        } else if failures.len() < MAX_FAILURES_SHOWN && is_failure(&line) && !failures.contains(&line) {
            failures.push(line);
        }
    }
    let counts_failures =
        |line: &str| line.starts_with("FAIL") || (line.contains(" failed") && !line.contains(" 0 failed"));
    let has_failure =
        exception.is_some() || !failures.is_empty() || tally.as_deref().is_some_and(counts_failures);
    let lines = exception.into_iter().chain(failures).chain(tally);
    let lines: Vec<_> = lines.map(|line| one_line(line.trim_matches(['=', ' ']), MAX_LINE_BYTES)).collect();
    (!lines.is_empty()).then(|| Diagnostics { text: lines.join(" | "), has_failure })
}

fn is_tally(line: &str) -> bool {
    let line = line.trim_start_matches(['=', ' ']);
    let counts = || [" passed", " failed", " passing", " failing"].iter().any(|word| line.contains(word));
    (line.starts_with(|c: char| c.is_ascii_digit()) && line_number(line).is_none() && counts())
        || ["test result: ", "Tests: ", "tests finished: ", "FAILED (", "FAIL\t"]
            .iter()
            .any(|it| line.starts_with(it))
        || line.trim_ascii_end() == "OK"
}

/// The line that ends a traceback, such as `KeyError: 'rate'`.
fn is_exception(line: &str) -> bool {
    let name = line.trim_ascii_end().split(':').next().unwrap_or_default();
    (name.ends_with("Error") || name.ends_with("Exception")) && !name.contains(' ')
}

fn is_failure(line: &str) -> bool {
    let line = line.trim_ascii();
    // Compilers, linters and Go's tests write `path.ext:LINE: message`.
    let is_diagnostic = || {
        let Some((place, message)) = line.split_once(": ").filter(|(place, _)| !place.contains(' ')) else {
            return false;
        };
        let is_place =
            |(path, at): (&str, &str)| path.contains('.') && at.starts_with(|c: char| c.is_ascii_digit());
        place.split_once(':').is_some_and(is_place)
            && !message.starts_with("in ")
            && !head(message, 40).contains("arning")
    };
    FAILURE_OPENINGS.iter().any(|opening| line.starts_with(opening))
        || FAILURE_ENDINGS.iter().any(|ending| line.ends_with(ending))
        || is_diagnostic()
}
