//! Tells a sheet's total rows from its cases.

use csv::StringRecord;

use super::numbers::DecimalMark;

const LABELS: [&str; 24] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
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
    "total général",
    "somme",
    "suma",
    "summa",
    "razem",
    "итого",
    "合计",
    "合計",
];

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
    /// Since the last total row.
    subtotal: f64,
}

impl Totals {
    pub fn new(mark: DecimalMark, width: usize) -> Self {
        Self { mark, columns: vec![Column::default(); width], cases: 0 }
    }

    /// Fails for a row that could be either.
    pub fn is_total(&mut self, row: &StringRecord, is_last: bool) -> Result<bool, String> {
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

    fn judge(&self, row: &StringRecord, is_last: bool) -> Result<bool, String> {
        let cells = || row.iter().zip(&self.columns).filter(|(cell, _)| !cell.is_empty());
        let texts: Vec<_> =
            cells().map(|(cell, _)| cell).filter(|cell| amount(self.mark, cell).is_none()).collect();
        let amounts: Vec<_> =
            cells().filter_map(|(cell, column)| Some((amount(self.mark, cell)?, column))).collect();
        let adds_up =
            amounts.iter().all(|(amount, it)| is_near(*amount, it.sum) || is_near(*amount, it.subtotal));
        let has_gap = (self.columns.iter().enumerate())
            .any(|(at, column)| column.filled == self.cases && row.get(at).is_none_or(str::is_empty));
        match texts[..] {
            [label] if is_label(label) && adds_up => Ok(true),
            // A case may have such a name, but it would hardly come last or leave out what all others give.
            [label, ..] if is_label(label) && (has_gap || (is_last && texts.len() == 1)) => Err(format!(
                "the row {label:?} could be a total or a case; delete it, or give the case another name"
            )),
            [] | [_] => Ok(is_last && has_gap && self.cases > 1 && !amounts.is_empty() && adds_up),
            _ => Ok(false),
        }
    }
}

fn amount(mark: DecimalMark, cell: &str) -> Option<f64> {
    mark.read(cell).ok()??.as_f64()
}

fn is_label(cell: &str) -> bool {
    LABELS.contains(&cell.trim_end_matches([':', ' ']).to_lowercase().as_str())
}

fn is_near(one: f64, other: f64) -> bool {
    (one - other).abs() <= 1e-9 * one.abs().max(1.0)
}
