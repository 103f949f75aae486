//! Tells a sheet's total rows from its cases.

use csv::StringRecord;

use super::error::CaseError;
use super::numbers::DecimalMark;

const LABELS: [&str; 28] = [
    "total",
    "totals",
    "subtotal",
    "subtotals",
    "sum",
    "average",
    "overall",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "ergebnis",
    "zwischensumme",
    "totaal",
    "totale",
    "totalt",
    "totales",
    "totaux",
    "somme",
    "suma",
    "summa",
    "razem",
    "итого",
    "合计",
    "合計",
    "总计",
    "小计",
    "小計",
];
/// These add nothing to a label, as in `Grand total`.
const QUALIFIERS: [&str; 5] = ["grand", "sub", "sous", "general", "général"];
/// A longer text reads as a case's name or prompt.
const MAX_WORDS_IN_LABEL: usize = 3;
/// How far from its column's sum a total may be, as a share of it.
const EXACT: f64 = 1e-9;
const ROUNDED: f64 = 0.1;

/// How much a cell that has a word of [`LABELS`] looks like a total's label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TotalLabel {
    /// As in `total price is right`.
    Sentence,
    /// As in `Total Q1`.
    Short,
    /// As in `Sub-total`.
    Bare,
}

impl TotalLabel {
    fn of(cell: &str) -> Option<Self> {
        let cell = cell.to_lowercase();
        let words: Vec<_> =
            cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        if !words.iter().any(|word| LABELS.contains(word)) {
            None
        } else if words.iter().all(|word| LABELS.contains(word) || QUALIFIERS.contains(word)) {
            Some(Self::Bare)
        } else if words.len() <= MAX_WORDS_IN_LABEL {
            Some(Self::Short)
        } else {
            Some(Self::Sentence)
        }
    }
}

/// Reads a sheet's rows in order.
pub struct Totals {
    mark: DecimalMark,
    columns: Vec<Column>,
    cases: usize,
}

#[derive(Clone, Default)]
struct Column {
    filled: usize,
    sum: f64,
    /// The sum since the last total row.
    subtotal: f64,
}

impl Column {
    fn sums_to(&self, amount: f64, within_share: f64) -> bool {
        [self.sum, self.subtotal]
            .iter()
            .any(|sum| (amount - sum).abs() <= (within_share * sum.abs()).max(EXACT))
    }
}

impl Totals {
    pub fn new(mark: DecimalMark, width: usize) -> Self {
        Self { mark, columns: vec![Column::default(); width], cases: 0 }
    }

    /// Fails for a row that could be either a total or a case.
    pub fn is_total(&mut self, row: &StringRecord, is_last: bool) -> Result<bool, CaseError> {
        let is_total = self.cases > 0 && self.judge(row, is_last)?;
        self.cases += usize::from(!is_total);
        for (at, column) in self.columns.iter_mut().enumerate() {
            if is_total {
                column.subtotal = 0.0;
            } else if let Some(cell) = row.get(at).filter(|cell| !cell.is_empty()) {
                let number = amount(self.mark, cell).unwrap_or_default();
                *column = Column {
                    filled: column.filled + 1,
                    sum: column.sum + number,
                    subtotal: column.subtotal + number,
                };
            }
        }
        Ok(is_total)
    }

    fn judge(&self, row: &StringRecord, is_last: bool) -> Result<bool, CaseError> {
        let cells = || row.iter().zip(&self.columns).filter(|(cell, _)| !cell.is_empty());
        let texts: Vec<_> =
            cells().map(|(cell, _)| cell).filter(|cell| amount(self.mark, cell).is_none()).collect();
        let amounts: Vec<_> =
            cells().filter_map(|(cell, column)| Some((amount(self.mark, cell)?, column))).collect();
        let near_sums =
            |share| amounts.iter().filter(|(amount, column)| column.sums_to(*amount, share)).count();
        let all_near_sums = |share| !amounts.is_empty() && near_sums(share) == amounts.len();
        let adds_up = all_near_sums(EXACT);
        let has_gap = (self.columns.iter().enumerate())
            .any(|(at, column)| column.filled == self.cases && row.get(at).is_none_or(str::is_empty));
        let is_only_text = texts.len() == 1;
        if is_last && has_gap && self.cases > 1 && adds_up && texts.len() <= 1 {
            return Ok(true);
        }
        let Some((label, text)) = texts.iter().filter_map(|text| Some((TotalLabel::of(text)?, text))).max()
        else {
            return Ok(false);
        };
        // One number may equal its column's sum by chance, and so may a copy of the only case.
        let is_total = match label {
            TotalLabel::Bare if is_only_text => adds_up || amounts.is_empty(),
            TotalLabel::Bare | TotalLabel::Short => adds_up && self.cases > 1 && (is_only_text || has_gap),
            TotalLabel::Sentence => adds_up && self.cases > 1 && is_only_text && amounts.len() > 1,
        };
        // A case may have such a name, but it would hardly be near the sums or lack a cell that all others have.
        let lacks_cells = has_gap && *text == texts[0];
        let is_unclear = match label {
            TotalLabel::Bare => is_only_text || lacks_cells || all_near_sums(ROUNDED),
            TotalLabel::Short if is_only_text => {
                has_gap || near_sums(ROUNDED) > 0 || (is_last && !amounts.is_empty())
            }
            TotalLabel::Short => (lacks_cells && near_sums(ROUNDED) > 0) || (self.cases > 1 && adds_up),
            TotalLabel::Sentence => {
                self.cases > 1 && is_only_text && (all_near_sums(ROUNDED) || (has_gap && amounts.is_empty()))
            }
        };
        if is_unclear && !is_total {
            return Err(CaseError::AmbiguousRow { label: text.to_string() });
        }
        Ok(is_total)
    }
}

fn amount(mark: DecimalMark, cell: &str) -> Option<f64> {
    mark.read(cell).ok()??.as_f64()
}
