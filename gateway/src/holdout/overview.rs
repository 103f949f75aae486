//! The report on every holdout, as JSON or as tables.

use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::config::Config;
use orkas_shared::terminal::{table, visible};
use serde::Serialize;

use super::SampleStore;
use super::interval::{Estimate, MIN_SAMPLE_SIZE};
use super::sample::SampleTotals;
use crate::print;
use crate::rollout::overview::ReportFormat;
use crate::state::StateError;

#[derive(Serialize)]
struct HoldoutReport<'c> {
    route: &'c str,
    /// Whether it is of the calls that the route's canary took.
    canary: bool,
    share: f64,
    conversations: Groups<usize>,
    /// These had a call with no price, and are left out of `cost_usd`.
    unpriced_conversations: usize,
    cost_usd: Comparison,
    requests: Comparison,
    input_tokens: Comparison,
}

#[derive(Serialize)]
struct Groups<T> {
    held_out: T,
    compressed: T,
}

/// Something that is averaged over conversations.
#[derive(Serialize)]
struct Comparison {
    #[serde(flatten)]
    groups: Groups<Mean>,
    /// The compressed mean minus the held-out mean.
    difference: Mean,
    verdict: Significance,
}

#[derive(Serialize)]
struct Mean {
    mean: Option<f64>,
    interval: Option<[f64; 2]>,
}

/// How the compressed conversations compare with the others.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Significance {
    Lower,
    Higher,
    Unclear,
    TooFew,
}

pub async fn render(
    samples: &SampleStore,
    config: &Config,
    format: ReportFormat,
) -> Result<String, StateError> {
    let mut comparisons = Vec::new();
    for route in &config.routes {
        let candidate = route.canary.as_ref().map(|canary| (&canary.candidate, true));
        for (route, canary) in std::iter::once((route, false)).chain(candidate) {
            let Some(holdout) = &route.holdout else { continue };
            let held_out = samples.read(holdout.id, true).await?;
            let groups = Groups { held_out, compressed: samples.read(holdout.id, false).await? };
            comparisons.push(HoldoutReport::of(&route.name, canary, holdout.share, &groups));
        }
    }
    Ok(match format {
        ReportFormat::Json => print::json(&serde_json::json!({ "holdouts": comparisons })),
        ReportFormat::Table if comparisons.is_empty() => {
            "No route in the configuration has a `context.holdout`.\n".into()
        }
        ReportFormat::Table => comparisons.iter().map(HoldoutReport::text).collect::<Vec<_>>().join("\n"),
    })
}

impl<'c> HoldoutReport<'c> {
    fn of(route: &'c str, canary: bool, share: f64, groups: &Groups<Vec<SampleTotals>>) -> Self {
        let Groups { held_out, compressed } = groups;
        let is_priced = |totals: &SampleTotals| totals.unpriced_calls == 0;
        Self {
            route,
            canary,
            share,
            conversations: Groups { held_out: held_out.len(), compressed: compressed.len() },
            unpriced_conversations: held_out
                .iter()
                .chain(compressed)
                .filter(|totals| !is_priced(totals))
                .count(),
            cost_usd: Comparison::of(groups, |totals| {
                is_priced(totals).then(|| NanoUsd(totals.nano_usd).into())
            }),
            requests: Comparison::of(groups, |totals| Some(totals.requests as f64)),
            input_tokens: Comparison::of(groups, |totals| Some(totals.input_tokens as f64)),
        }
    }

    fn text(&self) -> String {
        let Groups { held_out, compressed } = self.conversations;
        let (route, side) = (visible(self.route), if self.canary { "the canary of " } else { "" });
        let mut text =
            format!("Conversations on {side}{route}: {held_out} held out, {compressed} compressed\n");
        let headings = ["Mean (95% interval)", "Held out", "Compressed", "Difference", "With compression"];
        let rows = vec![
            headings.map(String::from).into(),
            self.cost_usd.row("Cost, USD", 4),
            self.requests.row("Requests", 1),
            self.input_tokens.row("Input tokens", 0),
        ];
        text += &table(rows, 1);
        if self.requests.verdict == Significance::TooFew {
            text += &format!("An interval needs {MIN_SAMPLE_SIZE} conversations in each group.\n");
        }
        if self.unpriced_conversations > 0 {
            let count = self.unpriced_conversations;
            text += &format!("Conversations left out of the cost, since a model has no price: {count}.\n");
        }
        text
    }
}

impl Comparison {
    fn of(groups: &Groups<Vec<SampleTotals>>, value: impl Fn(&SampleTotals) -> Option<f64>) -> Self {
        let estimate =
            |group: &[SampleTotals]| Estimate::of(&group.iter().filter_map(&value).collect::<Vec<_>>());
        let (held_out, compressed) = (estimate(&groups.held_out), estimate(&groups.compressed));
        let difference =
            Mean::of(compressed.zip(held_out).map(|(compressed, held_out)| compressed.minus(held_out)));
        let verdict = match difference.interval {
            None => Significance::TooFew,
            Some([_, high]) if high < 0.0 => Significance::Lower,
            Some([low, _]) if low > 0.0 => Significance::Higher,
            Some(_) => Significance::Unclear,
        };
        Self {
            groups: Groups { held_out: Mean::of(held_out), compressed: Mean::of(compressed) },
            difference,
            verdict,
        }
    }

    fn row(&self, name: &str, decimals: usize) -> Vec<String> {
        let change =
            self.difference.mean.zip(self.groups.held_out.mean).map(|(change, base)| 100.0 * change / base);
        let percent = change.unwrap_or_default().abs();
        let verdict = match self.verdict {
            Significance::Lower => format!("{percent:.0}% lower"),
            Significance::Higher => format!("{percent:.0}% higher"),
            Significance::Unclear => "no clear difference".to_owned(),
            Significance::TooFew => "too few to tell".to_owned(),
        };
        let means =
            [&self.groups.held_out, &self.groups.compressed, &self.difference].map(|it| it.cell(decimals));
        std::iter::once(name.to_owned()).chain(means).chain([verdict]).collect()
    }
}

impl Mean {
    /// Figures are rounded to a billionth, so that a rounding error is never taken for a difference.
    fn of(estimate: Option<Estimate>) -> Self {
        let rounded = |figure: f64| (figure * 1e9).round() / 1e9 + 0.0;
        let interval = estimate.and_then(Estimate::interval).map(|ends| ends.map(rounded));
        Self { mean: estimate.map(|estimate| rounded(estimate.mean)), interval }
    }

    fn cell(&self, decimals: usize) -> String {
        match (self.mean, self.interval) {
            (Some(mean), Some([low, high])) => {
                format!("{mean:.decimals$} ({low:.decimals$} to {high:.decimals$})")
            }
            (Some(mean), None) => format!("{mean:.decimals$}"),
            (None, _) => "-".to_owned(),
        }
    }
}
