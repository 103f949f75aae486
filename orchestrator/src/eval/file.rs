//! A file of cases: YAML, JSON, JSON Lines, CSV or TSV, by its extension.

use std::collections::HashSet;
use std::path::Path;

use orkas_shared::config::{ConfigError, Source, read_text};
use serde::Deserialize;
use serde_json::Value;

use super::error::CaseError;
use super::numbers::DecimalMark;
use super::{Case, sheet};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapped {
    cases: Vec<Case>,
}

pub fn read_cases(path: &Path) -> Result<Vec<Case>, ConfigError> {
    parse(&path.display().to_string(), &read_text(path)?)
}

/// A case without a name gets its number.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<Case>, ConfigError> {
    let text = text.trim_start_matches('\u{feff}');
    let error = |line, cause| ConfigError {
        file: file.to_owned(),
        line,
        key: String::new(),
        cause,
        unknown_name: None,
    };
    let extension = Path::new(file).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let records = match extension.as_str() {
        "csv" | "tsv" => Some(sheet::records(text)),
        "jsonl" | "ndjson" => Some(json_lines(text).map(|records| (records, DecimalMark::Unknown))),
        _ => None,
    };
    let mut cases = match records.transpose().map_err(|(line, cause)| error(Some(line), cause.to_string()))? {
        Some((records, mark)) => {
            let read = |(line, record)| match Source::of_tree(file, record).deserialize::<Case>() {
                Ok(case) => Ok(case.with_decimal_mark(mark)),
                Err(bad) => Err(ConfigError { line: Some(line), ..bad }),
            };
            records.into_iter().map(read).collect::<Result<_, _>>()?
        }
        None => document(&Source::parse(file, text)?)?,
    };
    if cases.is_empty() {
        return Err(error(None, "there are no cases".into()));
    }
    let mut names = HashSet::new();
    for (number, case) in (1..).zip(&mut cases) {
        if case.name.is_empty() {
            case.name = format!("#{number}");
        }
        let is_new = names.insert(case.name.clone()).then_some(()).ok_or(CaseError::DuplicateName);
        is_new.and(case.check()).map_err(|cause| error(None, format!("case {:?}: {cause}", case.name)))?;
    }
    Ok(cases)
}

fn document(source: &Source) -> Result<Vec<Case>, ConfigError> {
    match source.tree() {
        Value::Null => Ok(Vec::new()),
        Value::Array(_) => source.deserialize(),
        _ => source.deserialize().map(|Wrapped { cases }| cases),
    }
}

/// Each record comes with its line number.
pub(super) type Records = Vec<(usize, Value)>;
pub(super) type LineError = (usize, CaseError);

fn json_lines(text: &str) -> Result<Records, LineError> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let record = |(number, line)| match serde_json::from_str(line) {
        Ok(record) => Ok((number, record)),
        Err(error) => Err((number, CaseError::NotJson { column: error.column() })),
    };
    lines.map(record).collect()
}
