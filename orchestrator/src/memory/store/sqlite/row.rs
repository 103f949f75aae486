//! Converts rows to items.

use jiff::Timestamp;
use rusqlite::Error::FromSqlConversionFailure;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result, Row};
use serde::Serialize;

use crate::memory::{Item, Kind};

/// The columns that [`item`] reads. A query's other columns start at [`FIRST_EXTRA_COLUMN`].
pub const ITEM: &str =
    "id, kind, text, at, session, role, name, topic, sources, derived_from, superseded_by, uses, used_at";
pub const FIRST_EXTRA_COLUMN: usize = 13;

pub fn item(row: &Row) -> Result<Item> {
    let ids = |column| serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(conversion_error(column));
    let time = |column, micros| Timestamp::from_microsecond(micros).map_err(conversion_error(column));
    Ok(Item {
        id: row.get(0)?,
        kind: row.get_ref(1)?.as_str()?.parse::<Kind>().map_err(conversion_error(1))?,
        text: row.get(2)?,
        at: time(3, row.get(3)?)?,
        session: row.get(4)?,
        role: row.get(5)?,
        name: row.get(6)?,
        topic: row.get(7)?,
        sources: ids(8)?,
        derived_from: ids(9)?,
        superseded_by: row.get(10)?,
        uses: row.get(11)?,
        used_at: row.get::<_, Option<i64>>(12)?.map(|micros| time(12, micros)).transpose()?,
    })
}

pub fn by_id(db: &Connection, scope: i64, id: &str) -> Result<Option<Item>> {
    let mut find = db.prepare_cached(&format!("SELECT {ITEM} FROM items WHERE scope = ? AND id = ?"))?;
    find.query_row((scope, id), item).optional()
}

pub fn list(values: &[impl Serialize]) -> String {
    serde_json::json!(values).to_string()
}

pub fn count(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

pub fn conversion_error<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
    column: usize,
) -> impl FnOnce(E) -> rusqlite::Error {
    move |error| FromSqlConversionFailure(column, Type::Text, error.into())
}
