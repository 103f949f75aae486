//! Describes a call in a form that can be stored, so that another process can charge it.

use std::sync::Arc;

use jiff::Timestamp;
use orkas_gateway_core::budget::{Amount, Budget, Budgets, Team, Unit};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::key::{Caller, Key};
use orkas_shared::tokens::Tokens;
use serde::{Deserialize, Serialize};

use super::claim::{Claim, Task};
use crate::usage::Totals;

/// The key, team and task that a call is charged to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payer {
    pub key: String,
    pub key_id: Option<String>,
    pub guest: u64,
    pub team: Option<String>,
    pub task: Option<(String, Budget)>,
}

impl Payer {
    pub fn of(claim: &Claim) -> Self {
        Self {
            key: claim.caller.key.name.clone(),
            key_id: claim.caller.key.id.clone(),
            guest: claim.caller.guest,
            team: claim.team.as_ref().map(|team| team.name.clone()),
            task: claim.task.as_ref().map(|task| (task.id.clone(), task.budget)),
        }
    }

    /// Returns a claim on the same accounts. It has no budgets of a key or team, so it triggers no alert.
    pub fn claim(&self) -> Claim {
        let Self { key, key_id, guest, team, task } = self.clone();
        let caller = Caller { key: Arc::new(Key { name: key, id: key_id, ..Key::default() }), guest };
        let team = team.map(|name| Arc::new(Team { name, budget: Budgets::default() }));
        let task = task.map(|(id, budget)| Task { id, budget });
        Claim { task, ..Claim::one_token(caller, team, Arc::default()) }
    }
}

/// A call in flight under a budget, and what it is charged if the process dies before it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenCall {
    pub payer: Payer,
    /// When it was admitted, in Unix seconds.
    pub at: i64,
    pub amount: Amount,
}

impl OpenCall {
    pub fn time(&self) -> Timestamp {
        Timestamp::from_second(self.at).unwrap_or_default()
    }

    pub fn totals(&self) -> Totals {
        Totals {
            requests: 1,
            unconfirmed_tokens: Tokens(self.amount[Unit::Tokens]),
            unconfirmed_cost: NanoUsd(self.amount[Unit::Usd]),
            ..Totals::default()
        }
    }
}

/// What [`super::Quota::confirm`] needs in order to settle a call whose process has ended.
/// It has no version of its own, so whoever stores it must give it one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub(super) payer: Payer,
    pub(super) model: String,
    /// On one machine, the charge that the next start makes for the call, if it is under a budget.
    pub(super) open_call: Option<OpenCall>,
    /// In a fleet, the full name of the call's lease, if it has one.
    pub(super) lease: Option<String>,
}
