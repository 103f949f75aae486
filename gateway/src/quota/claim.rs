//! What a call asks to reserve, and whose budgets it falls under.

use std::sync::Arc;
use std::time::Duration;

use orkas_gateway_core::pricing::Unpriced;
use orkas_shared::tokens::Tokens;
use twox_hash::{XxHash3_64, XxHash3_128};

use orkas_gateway_core::budget::Team;
use orkas_gateway_core::budget::{Amount, MAX_COUNT, Unit};
use orkas_gateway_core::budget::{Budget, Cap, Limits, Period, Settings};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::key::Caller;

/// A task that has been idle this long loses its budget and its spend. `common.lua` has the same figure.
pub const TASK_LIFETIME: Duration = Duration::from_hours(30 * 24);
/// How long usage is kept by task. By key, model and day it is kept for good.
pub const TASK_USAGE_DAYS: i32 = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub id: String,
    pub budget: Budget,
}

/// Coding agents ask for their model's whole limit on every call, and seldom write more than this.
const MAX_EXPECTED_OUTPUT: Tokens = Tokens(32_000);

/// Identifies a task within its key. It is stored, so the way it is computed must never change.
pub type TaskDigest = u128;

/// The output limit of each answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A limit that cannot be lowered.
    Exactly(Tokens),
    /// The gateway may lower `max` as far as `min`. `is_requested` if the client set it, and not the model.
    Between { min: Tokens, max: Tokens, is_requested: bool },
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub caller: Caller,
    pub team: Option<Arc<Team>>,
    pub task: Option<Task>,
    /// The gateway's count of the input, which `tokens_per_minute` uses.
    pub input: Tokens,
    pub output: Output,
    /// The most that the input can cost.
    pub base: Amount,
    /// The most that one more output token in every answer can cost.
    pub step: Amount,
    /// What the call may cost beyond that, for input and tool use that cannot be foreseen. It is held in full, but a call
    /// that runs alone need not have room for it.
    pub possible: Amount,
    pub unpriced: Option<Unpriced>,
    pub settings: Arc<Settings>,
    /// Whether this is a further attempt of an admitted call, whose earlier reservation was just dropped.
    /// It is not another request, and it takes back the call's concurrency slot even if none is free.
    pub is_retry: bool,
}

/// The kind of owner that a budget has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetScope {
    Key,
    Team,
    Task,
}

impl BudgetScope {
    pub const ALL: [Self; 3] = [Self::Key, Self::Team, Self::Task];

    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Team => "team",
            Self::Task => "task",
        }
    }
}

impl Claim {
    /// Returns the claim of a call that uses one free token.
    pub(super) fn one_token(caller: Caller, team: Option<Arc<Team>>, settings: Arc<Settings>) -> Self {
        Self {
            caller,
            team,
            task: None,
            input: Tokens::ZERO,
            output: Output::Exactly(Tokens::ZERO),
            base: Amount::new(Tokens(1), NanoUsd(0)),
            step: Amount::default(),
            possible: Amount::default(),
            unpriced: None,
            settings,
            is_retry: false,
        }
    }

    /// Whether there is nothing to reserve, and only usage to record.
    pub fn is_unbounded(&self) -> bool {
        let key = &self.caller.key;
        key.limits == Limits::default() && key.budget.is_empty() && self.team.is_none() && self.task.is_none()
    }

    /// Returns the budgets of the call's key and team. Only the store knows a task's budget.
    pub fn caps(&self) -> impl Iterator<Item = (BudgetScope, Cap)> {
        let of_team =
            self.team.iter().flat_map(|team| team.budget.caps()).map(|cap| (BudgetScope::Team, cap));
        self.caller.key.budget.caps().map(|cap| (BudgetScope::Key, cap)).chain(of_team)
    }

    /// Returns the caps that the call's key sets on its task. They are not stored, so an operator can raise them.
    pub fn key_task_caps(&self) -> impl Iterator<Item = Cap> {
        self.caller
            .key
            .task_budget
            .filter(|_| self.task.is_some())
            .into_iter()
            .flat_map(|budget| budget.caps())
    }

    pub fn max_output(&self) -> Tokens {
        let (Output::Exactly(each) | Output::Between { max: each, .. }) = self.output;
        each.min(Tokens(MAX_COUNT))
    }

    pub fn min_output(&self) -> Tokens {
        match self.output {
            Output::Exactly(_) => self.max_output(),
            Output::Between { min, .. } => min.min(self.max_output()),
        }
    }

    pub fn worst_case(&self, each_answer: Tokens) -> Amount {
        self.base + self.step * each_answer.0
    }

    /// Returns the tokens that are taken from `tokens_per_minute` up front. Debouncer corrects the amount.
    pub fn expected(&self) -> Tokens {
        match self.output {
            Output::Exactly(each) | Output::Between { max: each, is_requested: true, .. } => {
                self.input + each.min(MAX_EXPECTED_OUTPUT) * self.step[Unit::Tokens]
            }
            Output::Between { .. } => self.input,
        }
    }

    pub fn task_digest(&self) -> Option<TaskDigest> {
        let task = self.task.as_ref()?;
        let seed =
            self.caller.key.id.as_ref().map_or(self.caller.guest, |id| XxHash3_64::oneshot(id.as_bytes()));
        Some(XxHash3_128::oneshot_with_seed(seed, task.id.as_bytes()))
    }

    pub fn owner(&self, scope: BudgetScope) -> &str {
        match scope {
            BudgetScope::Key => &self.caller.key.name,
            BudgetScope::Team => self.team.as_ref().map_or("", |team| &team.name),
            BudgetScope::Task => self.task.as_ref().map_or("", |task| &task.id),
        }
    }

    pub fn budget_name(&self, scope: BudgetScope, per: Period) -> String {
        let kind = match per {
            Period::Hour => "hourly ",
            Period::Day => "daily ",
            Period::Month => "monthly ",
            Period::Total => "",
        };
        format!("the {kind}budget of {} {:?}", scope.name(), self.owner(scope))
    }
}
