//! Limits and budgets as they are configured.

mod amount;
mod team;

use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};

use http::Uri;
use jiff::Timestamp;
use jiff::tz::Offset;
use orkas_shared::tokens::Tokens;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub use amount::{Amount, MAX_COUNT, Unit};
pub use team::{Team, Teams};

use crate::catalogue::NanoUsd;

/// The most output in one answer that is charged for an attempt whose outcome is unknown.
pub const MAX_UNCONFIRMED_OUTPUT: Tokens = Tokens(32_000);
const MAX_USD: NanoUsd = NanoUsd(9_000_000_000_000_000);
const MILLION: u32 = 1_000_000;

/// The `budgets:` section: how all budgets behave.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "BudgetSettings")]
pub struct Settings {
    /// How much more input is held where the gateway's count is an estimate.
    pub estimate_margin: Share,
    pub without_redis: WithoutRedis,
    pub alert_webhook: Option<Webhook>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { estimate_margin: Share(MILLION / 4), without_redis: WithoutRedis::Refuse, alert_webhook: None }
    }
}

/// What becomes of a call under a budget while Redis does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WithoutRedis {
    Refuse,
    Serve,
}

/// A per-minute limit allows a burst of its full size, and refills evenly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU64>,
    pub concurrent: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Budget {
    /// Input and output together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<NanoUsd>,
    pub per: Period,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert_at: Option<Share>,
}

/// The most that each of a key's tasks may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TaskBudget {
    /// Input and output together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<NanoUsd>,
}

impl TaskBudget {
    pub fn caps(self) -> impl Iterator<Item = Cap> {
        Budget { tokens: self.tokens, usd: self.usd, ..Budget::default() }.caps()
    }
}

/// One budget in one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cap {
    pub unit: Unit,
    pub per: Period,
    pub limit: u64,
    /// The spend at which the alert fires.
    pub alert: u64,
}

impl Budget {
    const DEFAULT_ALERT: Share = Share(MILLION / 5 * 4);

    pub fn caps(self) -> impl Iterator<Item = Cap> {
        let limits = [self.tokens.map(|tokens| tokens.0), self.usd.map(|usd| usd.0)];
        Unit::ALL.into_iter().zip(limits).filter_map(move |(unit, limit)| {
            // A limit stays below `MAX_COUNT`, so that a saturated count exceeds it.
            let limit = limit?.min(MAX_COUNT - 1);
            Some(Cap {
                unit,
                per: self.per,
                limit,
                alert: self.alert_at.unwrap_or(Self::DEFAULT_ALERT).of(limit),
            })
        })
    }
}

/// Written as one budget or a list of them. A call must fit in all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Budgets(#[schemars(schema_with = "one_or_many")] Vec<Budget>);

fn one_or_many(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [generator.subschema_for::<Budget>(), generator.subschema_for::<Option<Vec<Budget>>>()]})
}

impl Budgets {
    pub fn new(budgets: Vec<Budget>) -> Result<Self, &'static str> {
        if budgets.iter().any(|budget| budget.caps().next().is_none()) {
            return Err("a budget needs `tokens` or `usd`");
        }
        if budgets.iter().any(|budget| budget.usd > Some(MAX_USD)) {
            return Err("a budget can be at most 9,000,000 usd");
        }
        Ok(Self(budgets))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn caps(&self) -> impl Iterator<Item = Cap> {
        self.0.iter().copied().flat_map(Budget::caps)
    }
}

impl<'de> Deserialize<'de> for Budgets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An untagged enum would hide which field is misspelt.
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Budgets;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a budget such as { usd: 50, per: day }, or a list of them")
            }

            fn visit_unit<E>(self) -> Result<Budgets, E> {
                Ok(Budgets::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Budgets, A::Error> {
                Budgets::new(vec![Budget::deserialize(MapAccessDeserializer::new(map))?])
                    .map_err(de::Error::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Budgets, A::Error> {
                Budgets::new(Vec::deserialize(SeqAccessDeserializer::new(list))?).map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}

/// A fraction from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Share(
    /// In millionths.
    u32,
);

impl Share {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(MILLION);

    pub const fn percent(percent: u32) -> Self {
        Self(MILLION / 100 * percent)
    }

    /// Returns this share of `whole`, rounded up.
    pub fn of(self, whole: u64) -> u64 {
        let (parts, million) = (u64::from(self.0), u64::from(MILLION));
        whole / million * parts + (whole % million * parts).div_ceil(million)
    }
}

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(share: f64) -> Result<Self, String> {
        if !(0.0..=1.0).contains(&share) {
            return Err(format!("{share} is not a share from 0 to 1; 80% is written 0.8"));
        }
        Ok(Self((share * f64::from(MILLION)).round() as u32))
    }
}

impl From<Share> for f64 {
    fn from(share: Share) -> Self {
        f64::from(share.0) / f64::from(MILLION)
    }
}

/// Calendar periods, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Hour,
    Day,
    Month,
    #[default]
    Total,
}

impl Period {
    pub const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Month, Self::Total];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
            Self::Total => "total",
        }
    }

    /// Returns the number of the period that contains `now`. Later periods have larger numbers.
    pub fn containing(self, now: Timestamp) -> i64 {
        match self {
            Self::Hour => now.as_second().div_euclid(3600),
            Self::Day => now.as_second().div_euclid(86_400),
            Self::Month => {
                let date = Offset::UTC.to_datetime(now);
                i64::from(date.year()) * 12 + i64::from(date.month())
            }
            Self::Total => 0,
        }
    }
}

/// A webhook's URL often holds its credential, so no log or message shows it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Webhook(pub Uri);

impl TryFrom<String> for Webhook {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let is_callable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|host| !host.as_str().contains('@'))
        };
        let url = url.trim().parse().ok().filter(is_callable);
        url.map(Self).ok_or("must be an http:// or https:// URL with no user name")
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<webhook>")
    }
}
