//! Writes a run's part of the index, inside the caller's transaction.

use std::collections::BTreeSet;

use orkas_core::run::Scope;
use rusqlite::{Connection, Result, params};
use serde_json::json;

use super::write::RunKey;
use crate::engine::index::{Label, scope_labels};
use crate::engine::values::Hash;
use crate::engine::{PendingApproval, RunSummary, StateFilter};

/// What a commit changes in the index.
#[derive(Default)]
pub struct Listing {
    /// Absent if the run's status and its asks are as they were.
    pub state: Option<(RunSummary, Vec<PendingApproval>)>,
    /// Those that the run has come to use.
    pub scopes: Vec<Scope>,
    pub values: BTreeSet<Hash>,
}

/// Records whose run it is, which never changes.
pub fn set_owner(database: &Connection, key: RunKey, run: &RunSummary) -> Result<()> {
    let granted = run.granted_scopes.as_ref().map(|scopes| json!(scopes).to_string());
    database
        .prepare_cached("UPDATE runs SET (caller, scope, granted_scopes) = (?, ?, ?) WHERE key = ?")?
        .execute(params![run.caller, run.scope.as_ref().map(Scope::as_str), granted, key])?;
    add_labels(database, key, run.tenant_labels(StateFilter::Any), true)
}

pub fn apply(database: &Connection, key: RunKey, listing: &Listing) -> Result<()> {
    if let Some((run, asks)) = &listing.state {
        let text = (!asks.is_empty()).then(|| json!(asks).to_string());
        database
            .prepare_cached("UPDATE runs SET asks = ?1 WHERE key = ?2 AND asks IS NOT ?1")?
            .execute(params![text, key])?;
        database.prepare_cached("DELETE FROM labels WHERE run = ? AND lasting = 0")?.execute([key])?;
        add_labels(database, key, run.states(asks).flat_map(|state| run.tenant_labels(state)), false)?;
    }
    add_labels(database, key, scope_labels(&listing.scopes), true)?;
    for hash in &listing.values {
        database.prepare_cached("INSERT OR IGNORE INTO value_owners VALUES (?, ?)")?.execute((hash, key))?;
        database.prepare_cached("DELETE FROM loose_values WHERE hash = ?")?.execute([hash])?;
    }
    Ok(())
}

fn add_labels(
    database: &Connection,
    key: RunKey,
    labels: impl IntoIterator<Item = Label>,
    lasting: bool,
) -> Result<()> {
    for label in labels {
        let mut insert = database.prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)")?;
        insert.execute((label.0, key, lasting))?;
    }
    Ok(())
}
