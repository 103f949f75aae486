//! Cases as a spreadsheet saves them: a row for each, and a column for each key or input.

use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::{Value, json};

use super::error::CaseError;
use super::file::{LineError, Records};
use super::numbers::DecimalMark;
use super::totals::Totals;

const TEXTS: [&str; 6] = ["name", "id", "prompt", "equals", "expected", "matches"];
/// These may have several columns.
const PHRASES: [&str; 2] = ["contains", "excludes"];
/// These hold several names in a cell.
const NAMES: [&str; 3] = ["calls", "avoids", "approve"];
const DOCUMENTS: [&str; 5] = ["schema", "messages", "answers", "callbacks", "inputs"];

/// A sentinel row added to the end. If it is not parsed as its own row, a quote was left open.
const END: &str = "\0";

type SheetRow = (usize, StringRecord);

/// Returns each case with its line, and the decimal mark that the cells use.
pub fn records(text: &str) -> Result<(Records, DecimalMark), LineError> {
    let text = format!("{}\n{END}", text.replace("\r\n", "\n"));
    let readings = [b'\t', b';', b','].map(|delimiter| rows(&text, delimiter));
    let fit = |rows: &Vec<SheetRow>| {
        let at = header(rows);
        (at.is_some(), rows.get(at.unwrap_or(0)).map(|(_, row)| row.len()))
    };
    let mut rows = readings.into_iter().max_by_key(fit).unwrap_or_default();
    if let Some((line, _)) = rows.pop().filter(|(_, last)| *last != [END][..]) {
        return Err((line, CaseError::OpenQuote));
    }
    let Some(((_, header), rows)) = rows[header(&rows).unwrap_or(0)..].split_first() else {
        return Ok(Default::default());
    };
    let mark = DecimalMark::of(rows.iter().flat_map(|(_, row)| row));
    let (mut totals, mut cases) = (Totals::new(mark, header.len()), Vec::new());
    for (at, (line, row)) in rows.iter().enumerate() {
        let here = |cause| (*line, cause);
        if !totals.is_total(row, at + 1 == rows.len()).map_err(here)? {
            cases.push((*line, record(header, row).map_err(here)?));
        }
    }
    Ok((cases, mark))
}

fn rows(text: &str, delimiter: u8) -> Vec<SheetRow> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let rows = reader.from_reader(text.as_bytes()).into_records().flatten();
    let line = |row: &StringRecord| row.position().map_or(0, |position| position.line() as usize);
    rows.filter(|row| row.iter().any(|cell| !cell.is_empty())).map(|row| (line(&row), row)).collect()
}

/// Finds the first row that names a key. A title may stand above it.
fn header(rows: &[SheetRow]) -> Option<usize> {
    let keys = [&TEXTS[..], &PHRASES, &NAMES, &DOCUMENTS].concat();
    let is_key = |cell: &str| keys.iter().any(|key| cell.eq_ignore_ascii_case(key));
    rows.iter().position(|(_, row)| row.iter().any(is_key))
}

/// Empty cells are ignored.
fn record(header: &StringRecord, row: &StringRecord) -> Result<Value, CaseError> {
    let mut case = json!({});
    for (at, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let column = header.get(at).filter(|column| !column.is_empty());
        let column = column.ok_or(CaseError::NoHeading { number: at + 1 })?;
        let key = column.to_lowercase();
        let key = key.as_str();
        let (place, value) = if PHRASES.contains(&key) {
            let earlier = case[key].take();
            (&mut case[key], earlier.as_array().into_iter().flatten().cloned().chain([cell.into()]).collect())
        } else if NAMES.contains(&key) {
            (&mut case[key], cell.split([',', ';', ' ', '\n']).filter(|name| !name.is_empty()).collect())
        } else if DOCUMENTS.contains(&key) {
            let document =
                serde_json::from_str(cell).ok().filter(|json: &Value| key != "inputs" || json.is_object());
            (&mut case[key], document.ok_or_else(|| CaseError::NotADocument { column: column.to_owned() })?)
        } else if TEXTS.contains(&key) {
            (&mut case[key], cell.into())
        } else {
            let name = column.split_once('.').filter(|(head, _)| head.eq_ignore_ascii_case("inputs"));
            (&mut case["inputs"][name.map_or(column, |(_, name)| name)], cell.into())
        };
        if !std::mem::replace(place, value).is_null() {
            return Err(CaseError::DuplicateColumn { column: column.to_owned() });
        }
    }
    Ok(case)
}
