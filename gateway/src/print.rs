//! Tables, CSV and JSON for an operator. Clients choose some of the text in them, and it must stay text:
//! never a spreadsheet's formula or a terminal's command.

use orkas_shared::terminal::{table, visible};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Table => "text/plain; charset=utf-8",
            Self::Json => "application/json",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }
}

/// The first row is the heading. Columns from `first_number` on hold numbers.
pub struct Sheet {
    pub rows: Vec<Vec<String>>,
    pub first_number: usize,
}

impl Sheet {
    pub fn table(self) -> String {
        table(self.rows, self.first_number)
    }

    pub fn csv(self) -> String {
        // Quoting all text keeps a `;` in it from starting a cell where that is the separator.
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
        for row in self.rows {
            // Rows of one length, written to memory, cannot fail.
            let _ = writer.write_record(row.iter().map(|cell| escape_formula(visible(cell))));
        }
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}

/// Prints the exact value, and also escapes the invisible characters that JSON allows unescaped.
pub fn json(value: &Value) -> String {
    visible(&value.to_string()) + "\n"
}

fn escape_formula(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{cell}")
    } else {
        cell
    }
}
