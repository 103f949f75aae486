//! The arguments that the scripts share, as `common.lua` reads them. Lua's indexes start at 1.

use orkas_gateway_core::budget::Limits;
use orkas_gateway_core::budget::MAX_COUNT;
use redis::{FromRedisValue, Script};
use serde::Serialize;

use super::Fleet;
use crate::quota::claim::Claim;
use crate::state::StateError;

/// A lease's number, which is unique within its replica.
pub type Lease = u64;

/// The account names of a call's key, team and task. A missing team or task is an empty string.
#[derive(Clone, Serialize)]
pub struct Owners([String; 3]);

impl Owners {
    pub fn of(claim: &Claim) -> Self {
        let key = &claim.caller.key.name;
        Self([
            format!("key:{key}"),
            claim.team.as_ref().map(|team| format!("team:{}", team.name)).unwrap_or_default(),
            claim.task_digest().map(|digest| format!("task:{key}:{digest:032x}")).unwrap_or_default(),
        ])
    }
}

/// Returns each budget's scope, unit, period, limit and alert threshold.
pub fn caps(claim: &Claim) -> Vec<[u64; 5]> {
    let caps = claim.caps();
    caps.map(|(scope, cap)| [scope as u64 + 1, cap.unit as u64 + 1, cap.per as u64 + 1, cap.limit, cap.alert])
        .collect()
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

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        request: &str,
    ) -> Result<T, StateError> {
        self.run_as(&self.replica, script, request).await
    }

    pub(super) async fn run_as<T: FromRedisValue>(
        &self,
        replica: &str,
        script: &Script,
        request: &str,
    ) -> Result<T, StateError> {
        let mut call = script.key(self.key(""));
        call.arg(request).arg(replica).arg(self.clock.for_redis());
        self.redis.script(&call).await
    }
}

pub fn json(request: &impl Serialize) -> String {
    serde_json::to_string(request).expect("numbers, text and lists of them are JSON")
}
