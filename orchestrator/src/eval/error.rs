//! Why a case cannot be read.

use serde_json::Number;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CaseError {
    #[error(
        "{text} could be {one} or {other}; write it with no thousands separator, or with a fourth decimal"
    )]
    AmbiguousNumber { text: String, one: Number, other: Number },
    #[error("the row {label:?} could be a total or a case; delete it, or give the case another name")]
    AmbiguousRow { label: String },
    #[error("input {name:?}: {source}")]
    Input { name: String, source: Box<CaseError> },
    #[error("input {name:?} is given twice")]
    DuplicateInput { name: String },
    #[error("another case has this name")]
    DuplicateName,
    #[error("`matches` is not a regular expression")]
    Pattern,
    #[error("`schema` is not a JSON Schema")]
    Schema,
    #[error("this line is not JSON, from column {column}")]
    NotJson { column: usize },
    #[error("a quote opens in this row, and never closes")]
    OpenQuote,
    #[error("column {number} has a value and no heading")]
    NoHeading { number: usize },
    #[error("{column}: expected a JSON document")]
    NotADocument { column: String },
    #[error("{column}: another column gives this too")]
    DuplicateColumn { column: String },
}
