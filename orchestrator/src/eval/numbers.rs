//! Numbers as spreadsheets write them, such as `12,5` and `1,234.5`.

use std::sync::LazyLock;

use super::error::CaseError;
use regex::Regex;
use serde_json::Number;

static WITH_POINT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}([,'\s][0-9]{3})+)(\.[0-9]+)?([eE][-+]?[0-9]+)?$").unwrap()
});
static WITH_COMMA: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}([.'\s][0-9]{3})+)(,[0-9]+)?([eE][-+]?[0-9]+)?$").unwrap()
});

/// The decimal mark that a file's cells use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DecimalMark {
    #[default]
    Unknown,
    Point,
    Comma,
    Both,
}

impl DecimalMark {
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let (mut point, mut comma) = (false, false);
        for cell in cells {
            let (with_point, with_comma) = (WITH_POINT.is_match(cell), WITH_COMMA.is_match(cell));
            point |= with_point && !with_comma;
            comma |= with_comma && !with_point;
        }
        match (point, comma) {
            (false, false) => Self::Unknown,
            (true, false) => Self::Point,
            (false, true) => Self::Comma,
            (true, true) => Self::Both,
        }
    }

    /// Returns `None` if the text is not a number, and fails if it is ambiguous.
    pub fn read(self, text: &str) -> Result<Option<Number>, CaseError> {
        let text = text.trim();
        let read = |pattern: &Regex, mark: char| {
            let is_kept = |c: &char| *c == mark || c.is_ascii_alphanumeric() || matches!(c, '-' | '+');
            let plain = pattern.is_match(text).then(|| text.chars().filter(is_kept).collect::<String>())?;
            plain.replace(mark, ".").parse::<Number>().ok()
        };
        match (read(&WITH_POINT, '.'), read(&WITH_COMMA, ','), self) {
            (Some(one), Some(other), _) if one == other => Ok(Some(one)),
            (only, None, _) | (None, only, _) | (only, _, Self::Point) => Ok(only),
            (_, fraction, Self::Comma) if text.contains(',') => Ok(fraction),
            (fraction, _, Self::Unknown | Self::Both) if text.contains('.') => Ok(fraction),
            (Some(one), Some(other), _) => {
                Err(CaseError::AmbiguousNumber { text: text.to_owned(), one, other })
            }
        }
    }
}
