//! Cuts one unbroken range out of a text, so that the code on either side keeps its meaning.

use std::ops::Range;

use crate::context::words::line_number;

/// A cut moves to the edge of a line, unless that gives up more than half of what it could keep there.
fn missing(text: &str, allowance: usize) -> Range<usize> {
    let (head, tail) = (allowance * 2 / 3, allowance / 3);
    let (start, end) = (text.floor_char_boundary(head), text.ceil_char_boundary(text.len() - tail));
    let line_start = text[..start].rfind('\n').map(|at| at + 1).filter(|&at| start - at <= head / 2);
    let line_end = text[end..].find('\n').filter(|&at| at <= tail / 2).map(|at| end + at + 1);
    line_start.unwrap_or(start)..line_end.unwrap_or(end)
}

/// Cuts `text` to about `allowance` bytes, with a line that says what is missing and how to get it.
pub fn cut(text: &str, allowance: usize) -> String {
    cut_with(text, allowance, |_| String::new())
}

/// Works like [`cut`], and adds to that line what `remark` says about the missing text.
pub fn cut_with(text: &str, allowance: usize, remark: impl FnOnce(&str) -> String) -> String {
    if text.len() <= allowance {
        return text.into();
    }
    let range = missing(text, allowance);
    let (before, gone, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let (what, remark) = (describe(before, gone, after), remark(gone));
    let line_break = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    format!(
        "{before}{line_break}[{what} were cut to save space. To see them, read that range alone or search for \
         what you need.{remark}]\n{after}"
    )
}

/// Cuts a value inside a call or a record to about `allowance` bytes, with a short mark at the cut.
pub fn abridge(text: &str, allowance: usize) -> String {
    if text.len() <= allowance {
        return text.into();
    }
    let range = missing(text, allowance);
    let cut = text[range.clone()].chars().count();
    format!("{}[… {cut} characters cut …]{}", &text[..range.start], &text[range.end..])
}

fn describe(before: &str, gone: &str, after: &str) -> String {
    let breaks = |text: &str| memchr::memchr_iter(b'\n', text.as_bytes()).count();
    let lines = gone.strip_suffix('\n').unwrap_or(gone);
    if !lines.contains('\n') {
        let (first, cut) = (before.chars().count() + 1, gone.chars().count());
        let last = first + cut - 1;
        return format!("Characters {first}-{last} of {}", last + after.chars().count());
    }
    // Where the tool numbers the lines of a file, those are the numbers to ask for.
    let numbers = line_number(lines).zip(lines.rsplit('\n').next().and_then(line_number));
    if let Some((first, last)) = numbers.filter(|(first, last)| first + breaks(lines) == *last) {
        return format!("Lines {first}-{last}");
    }
    let first = breaks(before) + 1;
    let total = breaks(before) + breaks(gone) + after.lines().count();
    format!("Lines {first}-{} of the {total} in this output", first + breaks(lines))
}
