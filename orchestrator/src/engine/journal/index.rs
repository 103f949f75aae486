//! Writes a run's part of the index, inside the caller's transaction.

use std::collections::BTreeSet;

use orkas_core::run::Scope;
use rusqlite::{Connection, Result, params};
use serde_json::json;

use super::write::RunKey;
use crate::engine::index::{IndexLabel, scope_labels};
use crate::engine::values::Hash;
use crate::engine::{PendingApproval, RunSummary, StateFilter};

#[derive(Default)]
pub struct IndexUpdate {
    /// This is `None` if neither the status nor the pending approvals have changed.
    pub state: Option<(RunSummary, Vec<PendingApproval>)>,
    /// The scopes that the run has started to use.
    pub scopes: Vec<Scope>,
    pub values: BTreeSet<Hash>,
}

/// Records the run's caller and scopes, which never change.
pub fn set_owner(database: &Connection, key: RunKey, run: &RunSummary) -> Result<()> {
    let granted = run.granted_scopes.as_ref().map(|scopes| json!(scopes).to_string());
    database
        .prepare_cached("UPDATE runs SET (caller, scope, granted_scopes) = (?, ?, ?) WHERE key = ?")?
        .execute(params![run.caller, run.scope.as_ref().map(Scope::as_str), granted, key])?;
    add_labels(database, key, run.tenant_labels(StateFilter::Any), true)
}

pub fn apply(database: &Connection, key: RunKey, index: &IndexUpdate) -> Result<()> {
    if let Some((run, approvals)) = &index.state {
        let text = (!approvals.is_empty()).then(|| json!(approvals).to_string());
        database
            .prepare_cached("UPDATE runs SET asks = ?1 WHERE key = ?2 AND asks IS NOT ?1")?
            .execute(params![text, key])?;
        database.prepare_cached("DELETE FROM labels WHERE run = ? AND lasting = 0")?.execute([key])?;
        add_labels(database, key, run.states(approvals).flat_map(|state| run.tenant_labels(state)), false)?;
    }
    add_labels(database, key, scope_labels(&index.scopes), true)?;
    for hash in &index.values {
        database.prepare_cached("INSERT OR IGNORE INTO value_owners VALUES (?, ?)")?.execute((hash, key))?;
        database.prepare_cached("DELETE FROM loose_values WHERE hash = ?")?.execute([hash])?;
    }
    Ok(())
}

fn add_labels(
    database: &Connection,
    key: RunKey,
    labels: impl IntoIterator<Item = IndexLabel>,
    is_permanent: bool,
) -> Result<()> {
    for label in labels {
        let mut insert = database.prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)")?;
        insert.execute((label.0, key, is_permanent))?;
    }
    Ok(())
}
