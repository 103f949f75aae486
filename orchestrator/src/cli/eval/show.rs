//! An evaluation's report at a terminal: the cases that failed, why, and the versions side by side.

use std::cmp::Ordering;

use orkas_shared::terminal::{table, visible};

use crate::cli::text;
use crate::eval::EvalReport;

pub fn tables(report: &EvalReport) -> String {
    let parts = [cases(report), causes(report), totals(report)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn heading(report: &EvalReport, first: &str, last: &str) -> Vec<String> {
    let versions = report.versions.iter().map(|version| version.name.as_str());
    let last = (report.versions.len() > 1).then_some(last);
    [first].into_iter().chain(versions).chain(last).map(str::to_owned).collect()
}

fn cases(report: &EvalReport) -> String {
    let mut rows = vec![heading(report, "CASE", "")];
    for case in &report.cases {
        let cells = case.passes().zip(&case.runs).map(|(passes, runs)| match (passes, runs.len()) {
            (1, 1) => "pass".to_owned(),
            (0, 1) => "FAIL".to_owned(),
            (passes, runs) => format!("{passes}/{runs}"),
        });
        let change = match case.change() {
            Ordering::Less => Some("worse".to_owned()),
            Ordering::Greater => Some("better".to_owned()),
            Ordering::Equal => None,
        };
        rows.push([case.name.clone()].into_iter().chain(cells).chain(change).collect());
    }
    table(rows, 1)
}

/// Lists the first failure of each case under each version.
fn causes(report: &EvalReport) -> String {
    let runs =
        report.cases.iter().flat_map(|case| case.runs.iter().zip(&report.versions).map(move |of| (case, of)));
    let lines = runs.filter_map(|(case, (trials, version))| {
        let (cause, output) =
            trials.iter().find_map(|trial| Some((trial.failure.as_ref()?, &trial.output)))?;
        let output = if output.is_null() {
            String::new()
        } else {
            format!("; it gave {}", text::brief(&output.to_string()))
        };
        Some(visible(&format!("{}, {}: {cause}{output}", case.name, version.name)) + "\n")
    });
    lines.collect()
}

fn totals(report: &EvalReport) -> String {
    let time = |ms| (text::took(0, Some(ms)), ms);
    let columns: Vec<_> = (report.versions.iter())
        .map(|of| {
            [
                (format!("{}/{} ({:.0}%)", of.passed, of.runs, of.success().floor()), of.passed as u64),
                (text::tokens(of.usage), of.usage.tokens()),
                (text::cost(of.usage), of.usage.nano_usd),
                time(of.median_ms),
                time(of.p95_ms),
                (of.tool_calls.to_string(), of.tool_calls),
                (of.tool_failures.to_string(), of.tool_failures),
            ]
        })
        .collect();
    let names = ["success", "tokens", "cost", "time, median", "time, p95", "tool calls", "tool failures"];
    let rows = names.into_iter().enumerate().map(|(at, name)| {
        let change = match columns.as_slice() {
            [was, is] if was[at].1 > 0 && was[at].1 != is[at].1 => {
                Some(format!("{:+.0}%", (is[at].1 as f64 / was[at].1 as f64 - 1.0) * 100.0))
            }
            _ => None,
        };
        [name.to_owned()]
            .into_iter()
            .chain(columns.iter().map(|column| column[at].0.clone()))
            .chain(change)
            .collect()
    });
    table([heading(report, "", "CHANGE")].into_iter().chain(rows).collect(), 1)
}
