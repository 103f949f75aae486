//! Reads the index of runs.

use std::collections::BTreeMap;

use orkas_core::run::{RunId, RunStatus};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql};
use serde::de::DeserializeOwned;

use super::read::run_row;
use super::write::{RunKey, RunRow, id_in};
use crate::engine::index::IndexLabel;
use crate::engine::{PendingApproval, RunFilter, RunIndexKey, RunSummary, StateFilter};
use crate::enum_name::enum_name;

const COLUMNS: &str = "key, id, name, status, caller, scope, granted_scopes, parent, started_at, ended_at,
    input_tokens, output_tokens, nano_usd, busy, wake_at, asks IS NOT NULL AS is_asking";

pub fn summary(database: &Connection, id: &RunId) -> Result<Option<RunSummary>> {
    let mut find = database.prepare_cached(&format!("SELECT {COLUMNS} FROM runs WHERE id = ?"))?;
    find.query_row([&id.0], summary_of).optional()
}

pub fn approvals(database: &Connection, id: &RunId) -> Result<Vec<PendingApproval>> {
    let mut find = database.prepare_cached("SELECT asks FROM runs WHERE id = ?")?;
    Ok(find.query_row([&id.0], |row| json(row, "asks")).optional()?.flatten().unwrap_or_default())
}

pub fn count(database: &Connection, status: RunStatus) -> Result<u64> {
    let sql = "SELECT count(*) FROM runs INDEXED BY runs_by_status WHERE status = ? AND parent IS NULL";
    database.prepare_cached(sql)?.query_row([enum_name(&status)], |row| row.get(0)).map(i64::cast_unsigned)
}

pub fn list(database: &Connection, filter: &RunFilter) -> Result<Vec<RunSummary>> {
    let labels = match &filter.key {
        None => filter.tenant_labels(),
        Some(RunIndexKey::ShortId(_)) => None,
        Some(key) => Some(filter.key_labels(key)),
    };
    let mut runs = BTreeMap::new();
    match labels {
        Some(labels) => labels.iter().try_for_each(|label| read(database, filter, Some(label), &mut runs))?,
        None => read(database, filter, None, &mut runs)?,
    }
    Ok(runs.into_values().rev().take(filter.limit).collect())
}

/// Adds a page of the runs that have `label`, or of all runs.
fn read(
    database: &Connection,
    filter: &RunFilter,
    label: Option<&IndexLabel>,
    runs: &mut BTreeMap<RunKey, RunSummary>,
) -> Result<()> {
    let (source, order) = match (label, &filter.key, filter.state) {
        (Some(_), ..) => ("labels CROSS JOIN runs ON key = run", "run"),
        (_, Some(RunIndexKey::ShortId(_)), _) => ("runs INDEXED BY runs_by_short_id", "key"),
        (_, _, StateFilter::AwaitsApproval) => ("runs INDEXED BY asking_runs", "key"),
        _ => ("runs", "key"),
    };
    let status = if let StateFilter::Status(status) = filter.state { Some(enum_name(&status)) } else { None };
    let short_id = if let Some(RunIndexKey::ShortId(id)) = &filter.key { Some(id) } else { None };
    let conditions: [(&str, Option<&dyn ToSql>); 5] = [
        ("label = ?", label.map(|label| &label.0 as _)),
        ("substr(id, -8) = ?", short_id.map(|id| id as _)),
        ("status = ?", status.as_ref().map(|status| status as _)),
        ("name = ?", filter.name.as_ref().map(|name| name as _)),
        (
            &format!("{order} < (SELECT key FROM runs WHERE id = ?)"),
            filter.after.as_ref().map(|run| &run.0 as _),
        ),
    ];
    let (mut sql, mut values) = (format!("SELECT {COLUMNS} FROM {source} WHERE true"), Vec::new());
    for (condition, value) in conditions.into_iter().filter(|(_, value)| value.is_some()) {
        sql += &format!(" AND {condition}");
        values.extend(value);
    }
    if filter.state == StateFilter::AwaitsApproval {
        sql += " AND asks IS NOT NULL";
    }
    if !filter.children {
        sql += " AND parent IS NULL";
    }
    let mut query = database.prepare_cached(&format!("{sql} ORDER BY {order} DESC"))?;
    let (mut rows, mut found) = (query.query(&*values)?, 0);
    while found < filter.limit
        && let Some(row) = rows.next()?
    {
        let run = summary_of(row)?;
        if filter.matches(&run, row.get("is_asking")?) {
            runs.insert(row.get("key")?, run);
            found += 1;
        }
    }
    Ok(())
}

fn summary_of(row: &Row) -> Result<RunSummary> {
    let RunRow { status, ended_at, usage, .. } = run_row(row)?;
    Ok(RunSummary {
        id: id_in(row, "id")?,
        name: row.get("name")?,
        status,
        caller: row.get("caller")?,
        scope: row.get::<_, Option<String>>("scope")?.and_then(|scope| scope.parse().ok()),
        granted_scopes: json(row, "granted_scopes")?,
        parent: row.get::<_, Option<_>>("parent")?.map(RunId),
        started_at: i64::cast_unsigned(row.get("started_at")?),
        ended_at,
        usage,
    })
}

fn json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>> {
    let damaged = |error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, Box::new(error));
    row.get::<_, Option<String>>(column)?.map(|text| serde_json::from_str(&text).map_err(damaged)).transpose()
}
