//! What calls used, and reports that sum it by key, task, model and day.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::civil::Date;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;
use serde::Serialize;

use crate::state::StateError;

const MAX_ROWS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub requests: u64,
    #[serde(flatten)]
    pub usage: Usage,
    /// The cost of the requests whose model has a price.
    #[serde(rename = "cost_usd")]
    pub cost: NanoUsd,
    /// Requests that used tokens of a model with no price.
    pub unpriced_requests: u64,
    /// What providers may bill beyond `usage` and `cost`, for attempts whose outcome is unknown.
    pub unconfirmed_tokens: Tokens,
    #[serde(rename = "unconfirmed_cost_usd")]
    pub unconfirmed_cost: NanoUsd,
}

/// [`Totals`] as both stores keep them. The order never changes, and new counters go last.
pub type Counters = [u64; 9];

impl Totals {
    pub fn of_call(usage: Usage, cost: Option<NanoUsd>) -> Self {
        let unpriced_requests = u64::from(cost.is_none() && usage.total() > Tokens::ZERO);
        Self { requests: 1, usage, cost: cost.unwrap_or_default(), unpriced_requests, ..Self::default() }
    }

    pub fn counters(self) -> Counters {
        let Usage { input, output, cached, cache_write, .. } = self.usage;
        let Self { requests, cost, unpriced_requests, unconfirmed_tokens, unconfirmed_cost, .. } = self;
        [
            requests,
            input.0,
            output.0,
            cached.0,
            cache_write.0,
            cost.0,
            unpriced_requests,
            unconfirmed_tokens.0,
            unconfirmed_cost.0,
        ]
    }
}

impl From<Counters> for Totals {
    fn from(counters: Counters) -> Self {
        let [requests, tokens @ .., cost, unpriced_requests, unconfirmed_tokens, unconfirmed_cost] = counters;
        let [input, output, cached, cache_write] = tokens.map(Tokens);
        let usage = Usage { input, output, cached, cache_write, ..Usage::default() };
        Self {
            requests,
            usage,
            cost: NanoUsd(cost),
            unpriced_requests,
            unconfirmed_tokens: Tokens(unconfirmed_tokens),
            unconfirmed_cost: NanoUsd(unconfirmed_cost),
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        let (ours, theirs) = (self.counters(), other.counters());
        *self = std::array::from_fn(|at| ours[at].saturating_add(theirs[at])).into();
    }
}

/// Which calls a report covers. Days are in UTC, and both ends are included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub key: Option<String>,
    pub task: Option<String>,
    /// `provider/model`, or a model of any provider.
    pub model: Option<String>,
    pub since: Option<Date>,
    pub until: Option<Date>,
}

impl Filter {
    pub fn covers_day(&self, day: Date) -> bool {
        self.since.is_none_or(|since| since <= day) && self.until.is_none_or(|until| day <= until)
    }

    fn covers(&self, entry: &UsageEntry<'_>) -> bool {
        let bare_model = entry.model.split_once('/').map(|(_, model)| model);
        self.covers_day(entry.day)
            && self.key.as_deref().is_none_or(|key| key == entry.key)
            && self.model.as_deref().is_none_or(|model| model == entry.model || Some(model) == bare_model)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dimension {
    Day,
    Key,
    Task,
    Model,
}

/// What one row of a report stands for. A dimension that it is not grouped by is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Group {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub group: Group,
    #[serde(flatten)]
    pub totals: Totals,
}

/// One stored line of usage.
pub struct UsageEntry<'a> {
    pub day: Date,
    pub key: &'a str,
    pub task: &'a str,
    pub model: &'a str,
    pub totals: Totals,
}

/// A report being summed. Its store picks the entries of the filter's task; the rest is filtered here.
pub struct ReportBuilder {
    pub filter: Filter,
    group_by: Vec<Dimension>,
    sums: BTreeMap<Group, Totals>,
}

impl ReportBuilder {
    pub fn new(filter: Filter, group_by: &[Dimension]) -> Self {
        let grand_total = group_by.is_empty().then(Default::default);
        Self { filter, group_by: group_by.to_vec(), sums: grand_total.into_iter().collect() }
    }

    /// Whether it needs the entries that are kept for each task, which expire.
    pub fn is_by_task(&self) -> bool {
        self.filter.task.is_some() || self.group_by.contains(&Dimension::Task)
    }

    pub fn add(&mut self, entry: &UsageEntry<'_>) -> Result<(), StateError> {
        // An entry is all zeros once its unconfirmed charge has been taken back.
        if !self.filter.covers(entry) || entry.totals == Totals::default() {
            return Ok(());
        }
        let by =
            |dimension, value: &dyn ToString| self.group_by.contains(&dimension).then(|| value.to_string());
        let group = Group {
            day: by(Dimension::Day, &entry.day),
            key: by(Dimension::Key, &entry.key),
            task: by(Dimension::Task, &entry.task),
            model: by(Dimension::Model, &entry.model),
        };
        *self.sums.entry(group).or_default() += entry.totals;
        if self.sums.len() > MAX_ROWS {
            let advice = "filter it by key, task, model or day";
            return Err(StateError::Failed(format!("the report has over {MAX_ROWS} rows; {advice}")));
        }
        Ok(())
    }

    pub fn rows(self) -> Vec<Row> {
        self.sums.into_iter().map(|(group, totals)| Row { group, totals }).collect()
    }
}
