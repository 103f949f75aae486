//! How a call ended, and what it cost.

use serde::{Deserialize, Serialize};

use super::Json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub result: Result<Json, RunError>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, utoipa::ToSchema)]
#[error("{cause}")]
#[schema(as = Failure)]
pub struct RunError {
    pub kind: RunErrorKind,
    pub cause: String,
    /// A write that is not idempotent reported an error, and may have taken effect first. No `retry` applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_have_written: bool,
    /// A model's reply broke off, so the provider may bill the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub broke_off: bool,
}

impl RunError {
    pub fn new(kind: RunErrorKind, cause: impl ToString) -> Self {
        Self { kind, cause: cause.to_string(), may_have_written: false, broke_off: false }
    }

    pub fn refused(cause: impl ToString) -> Self {
        Self::new(RunErrorKind::Refused, cause)
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self::new(RunErrorKind::Failed, cause)
    }

    pub fn timed_out(cause: impl ToString) -> Self {
        Self::new(RunErrorKind::TimedOut, cause)
    }

    /// Returns the same error with `place` before its cause.
    pub fn at(&self, place: impl std::fmt::Display) -> Self {
        Self { cause: format!("{place}: {self}"), ..*self }
    }

    pub fn set_aside() -> Self {
        let cause = "the run was set aside, because the daemon died three times in a row while it worked for it; \
            retry it once the cause is fixed, such as too little memory, or cancel it";
        Self::new(RunErrorKind::SetAside, cause)
    }
}

/// Decisions are made on the kind, and never on the wording of the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = FailureKind)]
pub enum RunErrorKind {
    /// It was never tried, and trying again cannot help: bad arguments, no grant, a broken template.
    Refused,
    /// It was tried and gave an error.
    Failed,
    /// A 5xx or a lost connection, where another try is safe.
    Unavailable,
    /// It took too long, and another try is safe.
    TimedOut,
    /// A writing tool that is not idempotent may have acted. Only a person can say.
    Uncertain,
    BudgetSpent,
    /// The daemon kept dying while it worked for the run.
    SetAside,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub nano_usd: u64,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub fn beyond(&self, counted: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(counted.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(counted.output_tokens),
            nano_usd: self.nano_usd.saturating_sub(counted.nano_usd),
        }
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.nano_usd = self.nano_usd.saturating_add(more.nano_usd);
    }
}
