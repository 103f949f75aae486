//! The arguments that the scripts share, as `common.lua` reads them. Lua's indexes start at 1.

use jiff::civil::Date;
use orkas_gateway_core::budget::{Amount, Cap, Limits, MAX_COUNT};
use redis::{FromRedisValue, Script, ScriptInvocation};
use serde::Serialize;

use super::Fleet;
use super::restore::Checkpoint;
use crate::quota::claim::{BudgetScope, Claim};
use crate::state::StateError;

/// A lease's number, which is unique within its replica.
pub type LeaseId = u64;

/// The account names of a call's key, team and task. A missing team or task is an empty string.
#[derive(Clone, Serialize)]
pub struct AccountNames([String; 3]);

impl AccountNames {
    pub fn of(claim: &Claim) -> Self {
        let key = &claim.caller.key.name;
        Self([
            format!("key:{key}"),
            claim.team.as_ref().map(|team| format!("team:{}", team.name)).unwrap_or_default(),
            claim.task_digest().map(|digest| format!("task:{key}:{digest:032x}")).unwrap_or_default(),
        ])
    }
}

/// Where a call's usage is reported.
#[derive(Clone, Serialize)]
pub struct UsageLine {
    day: String,
    /// The day, key and model, as JSON.
    line: String,
    task: String,
}

impl UsageLine {
    pub fn of(claim: &Claim, day: Date, model: &str) -> Self {
        let (day, task) = (day.to_string(), claim.task.as_ref().map(|task| task.id.clone()));
        Self { line: json(&[&day, &claim.caller.key.name, model]), day, task: task.unwrap_or_default() }
    }
}

/// What Redis charges for a call if its lease expires.
#[derive(Clone, Serialize)]
pub struct UnconfirmedCharge {
    #[serde(flatten)]
    pub line: UsageLine,
    pub amount: Amount,
}

/// Returns each budget's scope, unit, period, limit and alert threshold.
pub fn caps(claim: &Claim) -> Vec<[u64; 5]> {
    claim.caps().map(|(scope, own)| cap(scope, own)).collect()
}

pub fn cap(scope: BudgetScope, cap: Cap) -> [u64; 5] {
    [scope as u64 + 1, cap.unit as u64 + 1, cap.per as u64 + 1, cap.limit, cap.alert]
}

/// Returns the limits on tokens and requests a minute, with 0 for none.
pub fn rates(limits: &Limits) -> [u64; 2] {
    [limits.tokens_per_minute, limits.requests_per_minute.map(Into::into)]
        .map(|limit| limit.map_or(0, |limit| limit.get().min(MAX_COUNT)))
}

pub fn unreadable() -> StateError {
    StateError::Failed("Redis holds quota data that this gateway cannot read".to_owned())
}

impl Fleet {
    /// One hash tag keeps a key, its team and its leases in the slot where one script can reach them all.
    pub(super) fn key(&self, name: &str) -> String {
        self.redis.key(format_args!("{{quota}}:{name}"))
    }

    pub fn lease_name(&self, lease: LeaseId) -> String {
        format!("{}:{lease}", self.replica)
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        request: &str,
    ) -> Result<T, StateError> {
        self.redis.script(&self.invocation(script, request)).await
    }

    /// Prepares a script with this replica's name and checkpoint.
    pub(super) fn invocation<'s>(&self, script: &'s Script, request: &str) -> ScriptInvocation<'s> {
        let mut call = self.invocation_as(&self.replica, script, request);
        match self.checkpoint.load().as_deref() {
            Some(Checkpoint { epoch, replica, batch }) => call.arg(epoch).arg(replica).arg(batch),
            None => call.arg(&[""; 3]),
        };
        call
    }

    pub(super) fn invocation_as<'s>(
        &self,
        replica: &str,
        script: &'s Script,
        request: &str,
    ) -> ScriptInvocation<'s> {
        let mut call = script.key(self.key(""));
        let time = self.clock.for_redis().map(|time| time.to_string());
        call.arg(request).arg(replica).arg(time.unwrap_or_default());
        call
    }
}

pub fn json(request: &impl Serialize) -> String {
    serde_json::to_string(request).expect("numbers, text and lists of them are JSON")
}
