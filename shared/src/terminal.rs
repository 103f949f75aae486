//! Prints untrusted text so that a terminal cannot interpret it as a control sequence.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};

use unicode_width::UnicodeWidthStr;

/// A longer cell sticks out of its column, and does not widen every row.
const MAX_COLUMN_WIDTH: usize = 64;

/// Columns from `first_number` on are aligned to the right.
pub fn table(mut rows: Vec<Vec<String>>, first_number: usize) -> String {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in &mut rows {
        for (cell, width) in row.iter_mut().zip(&mut widths) {
            *cell = visible(cell);
            *width = cell.width().min(MAX_COLUMN_WIDTH).max(*width);
        }
    }
    let padded = |(at, cell): (usize, &String)| {
        let padding = " ".repeat(widths[at].saturating_sub(cell.width()));
        if at < first_number { format!("{cell}{padding}") } else { padding + cell }
    };
    let line = |row: &Vec<String>| row.iter().enumerate().map(padded).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// Control characters, and those that break a line or reorder it, become `\uXXXX`.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(shown, "\\u{:04x}", u32::from(letter));
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// A closed pipe, as when the reader is `head`, is not an error.
pub fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
