//! The audit log is read from two places: the runs' journals, and permanent memory's log.

use std::cmp::Reverse;

use orkas_core::run::{Millis, Scope};
use serde::{Deserialize, Serialize};

use super::{Result, Service, require};
use crate::access::{Caller, Role};
use crate::engine::AuditEntry;
use crate::memory::permanent::DocumentChange;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum AuditLine {
    Memory(DocumentChange),
    Run(AuditEntry),
}

impl AuditLine {
    pub fn at(&self) -> Millis {
        match self {
            Self::Memory(change) => change.at,
            Self::Run(audited) => audited.entry.at,
        }
    }

    /// Keeps the newest `limit` lines and any others from the last one's millisecond. Returns that time if the page is
    /// full.
    pub fn make_page(lines: &mut Vec<Self>, limit: usize) -> Option<Millis> {
        lines.sort_by_key(|line| Reverse(line.at()));
        let last = lines.get(limit.saturating_sub(1)).map(Self::at);
        lines.retain(|line| Some(line.at()) >= last);
        last
    }
}

impl Service {
    pub async fn audit(
        &self,
        caller: &Caller,
        before: Option<Millis>,
        limit: usize,
    ) -> Result<Vec<AuditLine>> {
        require(caller, Role::Admin)?;
        let runs =
            if caller.grant.scopes.is_none() { self.engine.audit(before, limit).await? } else { Vec::new() };
        let runs = runs.into_iter().map(AuditLine::Run);
        let is_permitted = |scope: &Scope| caller.grant.permits_scope(scope).is_ok();
        let changes = self.memory.permanent.audit(is_permitted, before, limit).await?;
        let mut lines = runs.chain(changes.into_iter().map(AuditLine::Memory)).collect();
        AuditLine::make_page(&mut lines, limit);
        Ok(lines)
    }
}
