//! What a key may do. It is written the same way in the file, on the admin port and in the store.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::budget::{Budgets, Limits, TaskBudget};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Terms {
    pub team: Option<String>,
    pub models: Option<Models>,
    pub expires: Option<Moment>,
    pub limits: Limits,
    pub budget: Budgets,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_budget: Option<TaskBudget>,
    /// Whether it reaches endpoints that are not metered even while under a budget.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unmetered: bool,
}

/// Names and globs, matched against the model that the client asks for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Models(Vec<WildMatch>);

impl Models {
    pub fn include(&self, model: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(model))
    }
}

impl TryFrom<Vec<String>> for Models {
    type Error = &'static str;

    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        if patterns.is_empty() || patterns.iter().any(|pattern| pattern.trim().is_empty()) {
            return Err("must name at least one model and no blank one; leave it out to allow all");
        }
        Ok(Self(patterns.iter().map(|pattern| WildMatch::new(pattern.trim())).collect()))
    }
}

impl From<Models> for Vec<String> {
    fn from(models: Models) -> Self {
        models.0.iter().map(WildMatch::pattern).collect()
    }
}

/// An RFC 3339 time, or a date, which stands for its start in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Moment(pub Timestamp);

impl Moment {
    pub fn has_passed(self, now: Timestamp) -> bool {
        self.0 <= now
    }
}

impl TryFrom<String> for Moment {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A time with no offset would also parse as a date, and lose its hours.
        let date = text.parse::<Date>().ok().filter(|_| text.len() == "2030-01-31".len());
        let moment = date.map_or_else(|| text.parse(), |date| Offset::UTC.to_timestamp(date.into()));
        moment
            .map(Self)
            .map_err(|_| format!("{text:?} is not a time such as 2030-01-31 or 2030-01-31T09:00:00Z"))
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        moment.0.to_string()
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}
