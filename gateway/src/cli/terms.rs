//! A key's terms as flags, and as the cells of a table.

use orkas_gateway_core::key::Terms;
use serde_json::{Value, json};

use crate::keys::Changes;

/// The value of a flag that removes a term.
const NONE: &str = "none";

#[derive(clap::Args)]
pub struct TermFlags {
    /// A team from the configuration, whose budgets also cover this key
    #[arg(long)]
    team: Option<String>,
    /// The models that it may ask for: names or globs, with commas between them
    #[arg(long, value_delimiter = ',')]
    models: Vec<String>,
    /// A duration such as 30d, a date or an RFC 3339 time
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// Such as 50usd/day or 2000000tokens, per hour, day, month or in total. Can be repeated
    #[arg(long, value_parser = budget)]
    budget: Vec<Value>,
    /// The most that each task may use, such as 5usd or 200000tokens. Can be given once for each unit
    #[arg(long, value_name = "BUDGET", value_parser = task_budget)]
    task_budget: Vec<Changes>,
    /// Whether it may use audio, images, files and batches, which its budgets do not count
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    unmetered: Option<bool>,
    /// A limit on requests
    #[arg(long, value_name = "N", value_parser = limit)]
    requests_per_minute: Option<Value>,
    /// A limit on input and output tokens
    #[arg(long, value_name = "N", value_parser = limit)]
    tokens_per_minute: Option<Value>,
    /// A limit on calls in flight
    #[arg(long, value_name = "N", value_parser = limit)]
    concurrent: Option<Value>,
}

impl TermFlags {
    pub fn changes(self) -> Changes {
        let text = |text: String| if text == NONE { Value::Null } else { text.into() };
        let list = |items: Vec<Value>| match items[..] {
            [] => None,
            [Value::Null] => Some(Value::Null),
            _ => Some(items.into()),
        };
        let limits = set_fields([
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
            ("concurrent", self.concurrent),
        ]);
        // A unit that is not given is removed, so that an update replaces the whole cap.
        let mut task_budget = set_fields([("tokens", Some(Value::Null)), ("usd", Some(Value::Null))]);
        task_budget
            .extend(self.task_budget.iter().flatten().map(|(unit, limit)| (unit.clone(), limit.clone())));
        let task_budget =
            if task_budget.values().all(Value::is_null) { Value::Null } else { task_budget.into() };
        set_fields([
            ("task_budget", (!self.task_budget.is_empty()).then_some(task_budget)),
            ("team", self.team.map(text)),
            ("models", list(self.models.into_iter().map(text).collect())),
            ("expires", self.expires.map(text)),
            ("budget", list(self.budget)),
            ("unmetered", self.unmetered.map(Value::from)),
            ("limits", Some(limits.into())),
        ])
    }
}

fn set_fields<const N: usize>(fields: [(&str, Option<Value>); N]) -> Changes {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn limit(text: &str) -> Result<Value, &'static str> {
    if text == NONE {
        return Ok(Value::Null);
    }
    text.parse::<std::num::NonZeroU64>().map(|count| json!(count)).map_err(|_| "must be 1 or more, or `none`")
}

fn budget(text: &str) -> Result<Value, &'static str> {
    let text = text.to_lowercase().replace(' ', "");
    if text == NONE {
        return Ok(Value::Null);
    }
    let (amount, per) = text.split_once('/').unwrap_or((&text, "total"));
    let in_unit = |unit: &str| {
        let number: serde_json::Number = amount.strip_suffix(unit)?.parse().ok()?;
        Some(json!({ unit: number, "per": per }))
    };
    in_unit("usd").or_else(|| in_unit("tokens")).ok_or("must be like 50usd/day, 2000000tokens/month or 5usd")
}

fn task_budget(text: &str) -> Result<Changes, &'static str> {
    match budget(text) {
        Ok(Value::Null) => Ok(Changes::new()),
        Ok(Value::Object(fields)) if !text.contains('/') => {
            Ok(fields.into_iter().filter(|(name, _)| name != "per").collect())
        }
        _ => Err("must be like 5usd or 200000tokens"),
    }
}

pub const HEADINGS: [&str; 5] = ["team", "models", "expires", "budget", "limits"];

pub fn cells(terms: &Terms) -> [String; 5] {
    let budgets = terms.budget.caps().map(|cap| format!("{}/{}", cap.unit.show(cap.limit), cap.per.name()));
    let of_tasks = terms.task_budget.iter().flat_map(|budget| budget.caps());
    let budgets = budgets.chain(of_tasks.map(|cap| format!("{}/task", cap.unit.show(cap.limit))));
    let limits = [
        terms.limits.requests_per_minute.map(|count| format!("{count} requests/min")),
        terms.limits.tokens_per_minute.map(|count| format!("{count} tokens/min")),
        terms.limits.concurrent.map(|count| format!("{count} at once")),
    ];
    [
        terms.team.clone().unwrap_or_default(),
        terms.models.clone().map(Vec::from).unwrap_or_default().join(", "),
        terms.expires.map(|at| at.to_string()).unwrap_or_default(),
        budgets.chain(terms.unmetered.then(|| "unmetered calls".to_owned())).collect::<Vec<_>>().join(", "),
        limits.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}
