//! A usage report, laid out for the command line and the admin port.

use jiff::civil::Date;
use serde_json::json;

use crate::print::{self, Format, Sheet};
use crate::usage::{Dimension, Group, Row, Totals};

const AMOUNT_COLUMNS: [&str; 9] = [
    "requests",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "cost_usd",
    "unpriced_requests",
    "unconfirmed_tokens",
    "unconfirmed_cost_usd",
];

pub struct UsageStatement {
    pub by: Vec<Dimension>,
    pub rows: Vec<Row>,
}

pub fn parse_day(text: &str) -> Result<Date, String> {
    Date::strptime("%Y-%m-%d", text.trim()).map_err(|_| format!("{text:?} is not a day such as 2030-01-31"))
}

impl UsageStatement {
    pub fn render(mut self, format: Format) -> String {
        let named = std::mem::take(&mut self.by);
        for dimension in named {
            if !self.by.contains(&dimension) {
                self.by.push(dimension);
            }
        }
        let by = &self.by;
        self.rows.sort_by(|a, b| labels(by, &a.group).cmp(labels(by, &b.group)));
        let mut total = Totals::default();
        self.rows.iter().for_each(|row| total += row.totals);
        match format {
            Format::Csv => self.sheet(None).csv(),
            Format::Table => self.sheet(Some(total).filter(|_| !by.is_empty())).table(),
            Format::Json => {
                let mut report = json!(total);
                if !by.is_empty() {
                    report["rows"] = json!(self.rows);
                }
                print::json(&report)
            }
        }
    }

    fn sheet(&self, total: Option<Totals>) -> Sheet {
        let heading =
            self.by.iter().map(|dimension| column(*dimension)).chain(AMOUNT_COLUMNS).map(str::to_owned);
        let mut rows = vec![heading.collect()];
        rows.extend(self.rows.iter().map(|row| line(labels(&self.by, &row.group), row.totals)));
        let last = std::iter::once("total").chain(std::iter::repeat("")).take(self.by.len());
        rows.extend(total.map(|total| line(last, total)));
        Sheet { rows, first_number: self.by.len() }
    }
}

fn column(dimension: Dimension) -> &'static str {
    match dimension {
        Dimension::Day => "day",
        Dimension::Key => "key",
        Dimension::Task => "task",
        Dimension::Model => "model",
    }
}

fn labels<'a>(by: &'a [Dimension], group: &'a Group) -> impl Iterator<Item = &'a str> {
    let label = |dimension: &Dimension| match dimension {
        Dimension::Day => group.day.as_deref(),
        Dimension::Key => group.key.as_deref(),
        Dimension::Task => group.task.as_deref(),
        Dimension::Model => group.model.as_deref(),
    };
    by.iter().map(label).map(Option::unwrap_or_default)
}

fn line<'a>(labels: impl Iterator<Item = &'a str>, totals: Totals) -> Vec<String> {
    let Totals { requests, usage, cost, unpriced_requests, unconfirmed_tokens, unconfirmed_cost } = totals;
    let counts = [requests, usage.input.0, usage.output.0, usage.cached.0, usage.cache_write.0];
    let rest: [&dyn ToString; 4] = [&cost, &unpriced_requests, &unconfirmed_tokens, &unconfirmed_cost];
    let amounts = counts.iter().map(u64::to_string).chain(rest.map(ToString::to_string));
    labels.map(str::to_owned).chain(amounts).collect()
}
