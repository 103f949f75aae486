//! Sums up each version's runs, and says whether the last version is good enough.

use std::collections::BTreeMap;

use orkas_core::run::{Json, Millis, Usage};
use serde::Serialize;

const FORMAT: u32 = 1;

/// One run of one case.
#[derive(Debug, Default, Serialize)]
pub struct Trial {
    /// Why it did not pass.
    pub failure: Option<String>,
    pub output: Json,
    pub usage: Usage,
    pub ms: Millis,
    /// The number of attempts by tool, including those of child runs.
    pub tool_calls: BTreeMap<String, u64>,
    pub tool_failures: u64,
}

/// What the last version must reach. All but `worse_cases` are percentages.
#[derive(Clone, Copy, Default)]
pub struct Thresholds {
    pub min_success: Option<f64>,
    pub worse_cases: usize,
    pub max_increase: Option<f64>,
}

#[derive(Serialize)]
pub struct EvalReport {
    format: u32,
    /// Why the last version falls short. Empty if it does not.
    pub regressions: Vec<String>,
    pub versions: Vec<VersionSummary>,
    pub cases: Vec<CaseResult>,
}

#[derive(Default, Serialize)]
pub struct VersionSummary {
    pub name: String,
    pub runs: usize,
    pub passed: usize,
    pub usage: Usage,
    pub median_ms: Millis,
    pub p95_ms: Millis,
    pub tool_calls: u64,
    pub tool_failures: u64,
}

#[derive(Serialize)]
pub struct CaseResult {
    pub name: String,
    /// There is one list for each version.
    pub runs: Vec<Vec<Trial>>,
}

impl EvalReport {
    /// `cases` has each one's name, and its runs under each of `versions`.
    pub fn new(versions: Vec<String>, cases: Vec<(String, Vec<Vec<Trial>>)>, thresholds: Thresholds) -> Self {
        let cases: Vec<_> = cases.into_iter().map(|(name, runs)| CaseResult { name, runs }).collect();
        let summary =
            |(at, name)| VersionSummary::of(name, cases.iter().flat_map(|case| &case.runs[at] as &[Trial]));
        let versions = versions.into_iter().enumerate().map(summary).collect();
        let report = Self { format: FORMAT, regressions: Vec::new(), versions, cases };
        Self { regressions: report.find_regressions(thresholds), ..report }
    }

    fn find_regressions(&self, thresholds: Thresholds) -> Vec<String> {
        let Some((last, before)) = self.versions.split_last() else { return Vec::new() };
        let mut found = Vec::new();
        let min_success = thresholds.min_success.unwrap_or(if before.is_empty() { 100.0 } else { 0.0 });
        if last.success() < min_success {
            found
                .push(format!("{} of {} runs passed, which is under {min_success}%", last.passed, last.runs));
        } else if last.passed == 0 {
            // With the gateway down, two versions fail alike.
            found.push("no run passed".to_owned());
        }
        let Some(baseline) = before.first() else { return found };
        let worse: Vec<_> = self.cases.iter().filter(|case| case.change().is_lt()).collect();
        if worse.len() > thresholds.worse_cases {
            found.extend(worse.iter().map(|case| format!("case {:?} got worse", case.name)));
        }
        let (was, is) = (baseline.usage, last.usage);
        for (what, was, is) in [("tokens", was.tokens(), is.tokens()), ("cost", was.nano_usd, is.nano_usd)] {
            let passed =
                thresholds.max_increase.filter(|limit| is as f64 * 100.0 > was as f64 * (100.0 + limit));
            found.extend(passed.map(|limit| format!("{what} rose by more than {limit}%")));
        }
        found
    }
}

impl VersionSummary {
    fn of<'a>(name: String, trials: impl Iterator<Item = &'a Trial>) -> Self {
        let (mut sum, mut times) = (Self { name, ..Self::default() }, Vec::new());
        for trial in trials {
            sum.passed += usize::from(trial.failure.is_none());
            sum.usage += trial.usage;
            sum.tool_calls += trial.tool_calls.values().sum::<u64>();
            sum.tool_failures += trial.tool_failures;
            times.push(trial.ms);
        }
        times.sort_unstable();
        let rank = |percent: usize| (times.len() * percent).div_ceil(100).saturating_sub(1);
        let percentile = |percent| times.get(rank(percent)).copied().unwrap_or_default();
        Self { runs: times.len(), median_ms: percentile(50), p95_ms: percentile(95), ..sum }
    }

    /// Returns the percentage of runs that passed.
    pub fn success(&self) -> f64 {
        self.passed as f64 * 100.0 / self.runs as f64
    }
}

impl CaseResult {
    /// Returns how often the case passed under each version.
    pub fn passes(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().map(|trials| trials.iter().filter(|trial| trial.failure.is_none()).count())
    }

    /// Compares the last version with the first.
    pub fn change(&self) -> std::cmp::Ordering {
        self.passes().last().cmp(&self.passes().next())
    }
}
