//! The sums of a replay, as tables or as JSON.

use orkas_gateway_core::catalogue::NanoUsd;
use orkas_shared::terminal::{table, visible};
use serde::Serialize;

use super::ReplayTotals;

#[derive(Serialize)]
struct FileRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// The file's path from the folder that was named.
    #[serde(skip)]
    label: String,
    #[serde(flatten)]
    totals: ReplayTotals,
    /// `None` if no request has a price.
    usd_in: Option<NanoUsd>,
    usd_sent: Option<NanoUsd>,
}

impl FileRow {
    fn new(file: Option<String>, label: String, totals: ReplayTotals) -> Self {
        let is_priced = totals.priced_requests() > 0;
        let [usd_in, usd_sent] =
            [totals.bill_in, totals.bill_sent].map(|bill| is_priced.then(|| bill.total()));
        Self { file, label, totals, usd_in, usd_sent }
    }

    fn cells(&self) -> Vec<String> {
        let ReplayTotals { requests, tokens_in, tokens_sent, cost_in, cost_sent, .. } = self.totals;
        let mut cells = vec![requests.to_string(), tokens_in.to_string(), tokens_sent.to_string()];
        cells.push(share(tokens_sent.0 as f64, tokens_in.0 as f64));
        cells.push(share(cost_sent, cost_in));
        cells.extend(match self.usd_in.zip(self.usd_sent) {
            Some((before, after)) => dollars(before, after),
            None => [if requests == 0 { "-" } else { "no price" }, "-", "-"].map(String::from),
        });
        cells
    }
}

#[derive(Serialize)]
pub struct ReplayReport {
    files: Vec<FileRow>,
    total: FileRow,
    /// How many lines, conversations and files could not be read.
    problems: usize,
}

impl ReplayReport {
    /// `files` has each file's path, its label in the table, and its sums.
    pub fn new(files: Vec<(String, String, ReplayTotals)>, problems: usize) -> Self {
        let mut total = ReplayTotals::default();
        let row = |(file, label, mut totals): (_, _, ReplayTotals)| {
            (totals.cost_in, totals.cost_sent) = (totals.cost_in.round(), totals.cost_sent.round());
            total += &totals;
            FileRow::new(Some(file), label, totals)
        };
        let files = files.into_iter().map(row).collect();
        Self { files, total: FileRow::new(None, "Total".to_owned(), total), problems }
    }

    pub fn text(&self) -> String {
        let heads = ["Requests", "Tokens in", "Sent", "Share", "Input cost", "Bill", "With Orkas", "Share"];
        let rows = || self.files.iter().chain([&self.total]);
        let cells = std::iter::once(heads.map(String::from).into()).chain(rows().map(FileRow::cells));
        let figures = table(cells.collect(), 0);
        // The clients' paths are long, so they come last.
        let labels = std::iter::once("File").chain(rows().map(|row| row.label.as_str()));
        let line = |(figures, label)| format!("{figures}  {}\n", visible(label));
        let mut text = figures.lines().zip(labels).map(line).collect::<String>() + "\n";
        let ReplayTotals { bill_in, bill_sent, .. } = &self.total.totals;
        if self.total.usd_in.is_some() {
            let mut rows = vec![["Paid for", "Bill", "With Orkas"].map(String::from).to_vec()];
            for ((name, before), (_, after)) in std::iter::zip(bill_in.lines(), bill_sent.lines()) {
                let [before, after, _] = dollars(before, after);
                rows.push(vec![name.to_owned(), before, after]);
            }
            text += &(table(rows, 1) + "\n");
        }
        text + &self.notes().iter().map(|note| visible(note) + "\n").collect::<String>()
    }

    fn notes(&self) -> Vec<String> {
        let total = &self.total.totals;
        let mut notes: Vec<_> =
            total.settings.iter().map(|source| format!("Replayed with {source}.")).collect();
        notes.push(format!(
            "Compression broke the cache on {} of {} requests.",
            total.cache_breaks, total.requests
        ));
        notes.push(
            "Input cost is a share of sending everything, with a cache read at 0.1 and a cache write at 1.25.".into(),
        );
        let counts = [
            (
                "Requests still over the hard cap or the window, which would be refused",
                total.over_limit_requests,
            ),
            ("Requests with no logged usage, billed by the gateway's count", total.estimated_requests),
            (
                "Requests whose output was logged too early, and is counted from the answer",
                total.estimated_outputs,
            ),
            ("Calls that several logs repeat, counted once", total.repeated_requests),
            ("Lines or files that could not be read, and are left out", self.problems),
        ];
        notes.extend(
            counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}.")),
        );
        for (model, requests) in &total.unpriced {
            notes.push(format!("Requests left out of the bill, since {model} has no price: {requests}."));
        }
        if !total.unpriced.is_empty() {
            notes.push("A price can be given under `models` in a file for --config.".to_owned());
        }
        notes
    }
}

fn share(after: f64, before: f64) -> String {
    if before > 0.0 { format!("{:.1}%", 100.0 * after / before) } else { "-".to_owned() }
}

/// Both amounts, and the second as a share of the first.
fn dollars(before: NanoUsd, after: NanoUsd) -> [String; 3] {
    let (before, after) = (f64::from(before), f64::from(after));
    let shown = |usd: f64| if usd > 0.0 && usd < 0.01 { format!("${usd:.4}") } else { format!("${usd:.2}") };
    [shown(before), shown(after), share(after, before)]
}
