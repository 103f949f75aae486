//! Converts rows to items.

use jiff::Timestamp;
use orkas_core::run::Scope;
use tokio_postgres::Row;

use super::retry::other;
use crate::memory::Kind;
use crate::memory::{Item, Result};

/// The columns that [`item`] reads.
pub const ITEM: &str =
    "id, kind, text, at, session, role, name, topic, sources, derived_from, superseded_by, uses, used_at";

pub fn item(row: &Row) -> Result<Item> {
    let time = |micros| Timestamp::from_microsecond(micros).map_err(other);
    Ok(Item {
        id: row.get("id"),
        kind: row.get::<_, &str>("kind").parse::<Kind>().map_err(other)?,
        text: row.get("text"),
        at: time(row.get("at"))?,
        session: row.get("session"),
        role: row.get("role"),
        name: row.get("name"),
        topic: row.get("topic"),
        sources: row.get("sources"),
        derived_from: row.get("derived_from"),
        superseded_by: row.get("superseded_by"),
        uses: saturating_u32(row.get("uses")),
        used_at: row.get::<_, Option<i64>>("used_at").map(time).transpose()?,
    })
}

pub fn items(rows: Vec<Row>) -> Result<Vec<Item>> {
    rows.iter().map(item).collect()
}

pub fn scope(row: &Row) -> Result<Scope> {
    row.get::<_, &str>("name").parse::<Scope>().map_err(other)
}

pub fn count(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column).unsigned_abs()
}

pub fn saturating_u32(number: i64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

pub fn limit(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}
