//! Reads items, and hands their changes to `write` and `forget`.

use async_trait::async_trait;
use jiff::Timestamp;
use orkas_core::run::Scope;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use super::row::{self, ITEM};
use super::{Sqlite, forget, write};
use crate::memory::store::{Filter, IndexedItem, ItemChange, Items, Order};
use crate::memory::{Item, MemoryError, Result};

#[async_trait]
impl Items for Sqlite {
    async fn apply(&self, scope: &Scope, change: ItemChange<IndexedItem>) -> Result<usize> {
        let scope = scope.clone();
        self.write(move |db| write::apply(db, &scope, change)).await
    }

    async fn get(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>> {
        let ids = ids.to_vec();
        self.read_in(scope, move |db, scope| {
            Ok(ids.iter().filter_map(|id| row::by_id(db, scope, id).transpose()).collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn list(&self, scope: &Scope, filter: &Filter) -> Result<Vec<Item>> {
        let filter = filter.clone();
        self.read_in(scope, move |db, scope| list(db, scope, filter)).await
    }

    async fn history(&self, scope: &Scope, id: &str) -> Result<Vec<Item>> {
        let id = id.to_owned();
        self.read_in(scope, move |db, scope| {
            let mut line = db.prepare_cached(&format!(
                "WITH RECURSIVE line (member) AS (
                     VALUES (?2)
                     UNION SELECT superseded_by FROM line CROSS JOIN items ON scope = ?1 AND id = member
                     UNION SELECT id FROM line CROSS JOIN items ON scope = ?1 AND superseded_by = member)
                 SELECT {ITEM} FROM line CROSS JOIN items ON scope = ?1 AND id = member
                 ORDER BY superseded_by IS NULL, at, key"
            ))?;
            Ok(line.query_map((scope, id), row::item)?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn touch(&self, scope: &Scope, ids: &[String], now: Timestamp) -> Result<()> {
        let ids = row::list(ids);
        self.write_in(scope, move |db, scope| {
            db.prepare_cached(
                "UPDATE items SET uses = min(uses + 1, 0xffffffff), used_at = ?
                 WHERE scope = ? AND id IN (SELECT value FROM json_each(?))",
            )?
            .execute((now.as_microsecond(), scope, ids))?;
            Ok(())
        })
        .await
    }

    async fn with_derived(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>> {
        let ids = row::list(ids);
        self.read_in(scope, move |db, scope| {
            let mut family = db.prepare_cached(&format!(
                "WITH RECURSIVE family (member) AS (
                     SELECT value FROM json_each(?2)
                     UNION SELECT id FROM family
                         CROSS JOIN origins ON origins.scope = ?1 AND origin = member
                         CROSS JOIN items ON key = item)
                 SELECT {ITEM} FROM family CROSS JOIN items ON scope = ?1 AND id = member ORDER BY key"
            ))?;
            Ok(family.query_map((scope, ids), row::item)?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn forget(&self, scope: &Scope, ids: &[String]) -> Result<Vec<String>> {
        let ids = ids.to_vec();
        let erased_ids = self.write_in(scope, move |db, scope| forget::items(db, scope, ids)).await?;
        self.truncate_wal().await.map(|()| erased_ids)
    }

    async fn forget_scope(&self, scope: &Scope) -> Result<usize> {
        let erased = self.write_in(scope, forget::scope).await?;
        self.rewrite().await?;
        self.truncate_wal().await.map(|()| erased)
    }

    async fn scopes(&self, after: Option<&Scope>, limit: usize) -> Result<Vec<(Scope, u64)>> {
        let after = after.map(Scope::to_string).unwrap_or_default();
        self.read(move |db| {
            let mut page =
                db.prepare_cached("SELECT name, items FROM scopes WHERE name > ? ORDER BY name LIMIT ?")?;
            let scopes = page.query_map((after, limit as i64), |row| {
                Ok((
                    row.get_ref(0)?.as_str()?.parse::<Scope>().map_err(row::conversion_error(0))?,
                    row::count(row, 1)?,
                ))
            })?;
            Ok(scopes.collect::<Result<_, _>>()?)
        })
        .await
    }
}

fn list(db: &Connection, scope: i64, filter: Filter) -> Result<Vec<Item>> {
    // Without a hint, SQLite would scan the whole scope to avoid a sort.
    let index = match &filter {
        Filter { session: Some(_), .. } => "INDEXED BY items_by_session",
        Filter { topic: Some(_), underived: true, .. } => "INDEXED BY items_underived",
        Filter { topic: Some(_), since: None, .. } => "INDEXED BY items_by_topic",
        Filter { kind: Some(_), since: Some(_), .. } => "INDEXED BY items_by_kind",
        _ => "",
    };
    let mut sql = format!("SELECT {ITEM} FROM items {index} WHERE scope = ?");
    let mut values = vec![Value::from(scope)];
    let micros = |time: Timestamp| Value::from(time.as_microsecond());
    let conditions = [
        ("kind = ?", filter.kind.map(|kind| kind.as_str().to_owned().into())),
        ("session = ?", filter.session.map(Value::from)),
        ("place >= ?", filter.positions.as_ref().map(|positions| positions.start.into())),
        ("place < ?", filter.positions.as_ref().map(|positions| positions.end.into())),
        ("topic = ?", filter.topic.map(Value::from)),
        ("at >= ?", filter.since.map(micros)),
        ("at < ?", filter.until.map(micros)),
    ];
    for (condition, value) in conditions.into_iter().filter_map(|(sql, value)| Some((sql, value?))) {
        sql += &format!(" AND {condition}");
        values.push(value);
    }
    if !filter.superseded {
        sql += " AND superseded_by IS NULL";
    }
    if filter.underived {
        sql += " AND heirs = 0";
    }
    if let Some(after) = filter.after {
        let mut find = db.prepare_cached("SELECT at, key FROM items WHERE scope = ? AND id = ?")?;
        let (at, key) = (find.query_row((scope, &after), |row| row.try_into()).optional()?)
            .ok_or_else(|| MemoryError::not_found("item", &after))?;
        let (condition, bounds) = match filter.order {
            Order::Added => (" AND key > ?", vec![key]),
            Order::Newest => (" AND (at, key) < (?, ?)", vec![at, key]),
        };
        sql += condition;
        values.extend(bounds.into_iter().map(Value::Integer));
    }
    sql += match filter.order {
        // This gives the same order, but uses the index that selects the rows.
        Order::Added if filter.positions.is_some() => " ORDER BY place LIMIT ?",
        Order::Added => " ORDER BY key LIMIT ?",
        Order::Newest => " ORDER BY at DESC, key DESC LIMIT ?",
    };
    values.push(i64::try_from(filter.limit).unwrap_or(i64::MAX).into());
    Ok(db.prepare_cached(&sql)?.query_map(params_from_iter(values), row::item)?.collect::<Result<_, _>>()?)
}
