//! Reads and erases items, and hands their other changes to `write`.

use async_trait::async_trait;
use deadpool_postgres::Transaction;
use jiff::Timestamp;
use orkas_core::run::Scope;
use tokio_postgres::types::ToSql;

use super::row::{self, ITEM};
use super::{Attempt, Postgres, SCOPE, lock, run, with_retries, write};
use crate::memory::store::{Filter, IndexedItem, ItemChange, Items, Order};
use crate::memory::{Item, MemoryError, Result};

#[async_trait]
impl Items for Postgres {
    async fn apply(&self, scope: &Scope, change: ItemChange<IndexedItem>) -> Result<usize> {
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let added = write::apply(&db, scope, &change).await?;
            db.commit().await?;
            Ok(added)
        })
        .await
    }

    async fn get(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>> {
        let sql = format!(
            "SELECT {ITEM} FROM unnest($2::text[]) WITH ORDINALITY AS asked (wanted, turn)
             JOIN memory_items ON scope = {SCOPE} AND id = wanted ORDER BY turn"
        );
        row::items(self.query(&sql, &[&scope.as_str(), &ids]).await?)
    }

    async fn list(&self, scope: &Scope, filter: &Filter) -> Result<Vec<Item>> {
        let (name, kind) = (scope.as_str(), filter.kind.map(|kind| kind.as_str()));
        let (first, end) =
            filter.positions.as_ref().map(|it| (i64::from(it.start), i64::from(it.end))).unzip();
        let [since, until] = [filter.since, filter.until].map(|time| time.map(Timestamp::as_microsecond));
        let (last_at, last_key) = self.cursor_of(scope, filter.after.as_deref()).await?.unzip();
        let mut sql = format!("SELECT {ITEM} FROM memory_items WHERE scope = {SCOPE}");
        let limit = row::limit(filter.limit);
        let mut values: Vec<&(dyn ToSql + Sync)> = vec![&name, &limit];
        let conditions = [
            ("kind =", given(&kind)),
            ("session =", given(&filter.session)),
            ("place >=", given(&first)),
            ("place <", given(&end)),
            ("topic =", given(&filter.topic)),
            ("at >=", given(&since)),
            ("at <", given(&until)),
        ];
        for (condition, value) in conditions.into_iter().filter_map(|(sql, value)| Some((sql, value?))) {
            values.push(value);
            sql += &format!(" AND {condition} ${}", values.len());
        }
        let next = values.len() + 1;
        match filter.order {
            _ if filter.after.is_none() => {}
            Order::Added => {
                sql += &format!(" AND key > ${next}");
                values.push(&last_key);
            }
            Order::Newest => {
                sql += &format!(" AND (at, key) < (${next}, ${})", next + 1);
                values.push(&last_at);
                values.push(&last_key);
            }
        }
        if !filter.superseded {
            sql += " AND superseded_by IS NULL";
        }
        if filter.underived {
            sql += " AND heirs = 0";
        }
        sql += match filter.order {
            // This gives the same order, but uses the index that selects the rows.
            Order::Added if filter.positions.is_some() => " ORDER BY place LIMIT $2",
            Order::Added => " ORDER BY key LIMIT $2",
            Order::Newest => " ORDER BY at DESC, key DESC LIMIT $2",
        };
        row::items(self.query(&sql, &values).await?)
    }

    async fn history(&self, scope: &Scope, id: &str) -> Result<Vec<Item>> {
        let sql = format!(
            "WITH RECURSIVE line (member) AS (
                 SELECT $2::text COLLATE \"C\"
                 UNION SELECT next FROM line, LATERAL (
                     SELECT superseded_by FROM memory_items WHERE scope = {SCOPE} AND id = member
                     UNION ALL SELECT id FROM memory_items WHERE scope = {SCOPE} AND superseded_by = member
                 ) AS either (next))
             SELECT {ITEM} FROM memory_items WHERE scope = {SCOPE} AND id = ANY (ARRAY (TABLE line))
             ORDER BY superseded_by IS NULL, at, key"
        );
        row::items(self.query(&sql, &[&scope.as_str(), &id]).await?)
    }

    async fn touch(&self, scope: &Scope, ids: &[String], now: Timestamp) -> Result<()> {
        let sql = "UPDATE memory_items SET uses = uses + 1, used_at = $3
            WHERE scope = (SELECT number FROM memory_scopes WHERE name = $1 FOR UPDATE) AND id = ANY ($2)";
        self.query(sql, &[&scope.as_str(), &ids, &now.as_microsecond()]).await.map(drop)
    }

    async fn with_derived(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>> {
        let sql = format!(
            "WITH RECURSIVE family (member) AS (
                 SELECT unnest($2::text[]) COLLATE \"C\"
                 UNION SELECT unnest(ARRAY (
                     SELECT (SELECT id FROM memory_items WHERE key = item)
                     FROM memory_origins WHERE scope = {SCOPE} AND origin = member)) FROM family)
             SELECT {ITEM} FROM memory_items WHERE scope = {SCOPE} AND id = ANY (ARRAY (TABLE family))
             ORDER BY key"
        );
        row::items(self.query(&sql, &[&scope.as_str(), &ids]).await?)
    }

    async fn forget(&self, scope: &Scope, ids: &[String]) -> Result<Vec<String>> {
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let Some(scope) = lock(&db, scope).await? else { return Ok(Vec::new()) };
            let rows = erase(&db, scope, ids).await?;
            db.commit().await?;
            Ok(rows)
        })
        .await
    }

    async fn forget_scope(&self, scope: &Scope) -> Result<usize> {
        let sql = "DELETE FROM memory_scopes WHERE name = $1 RETURNING items";
        Ok(self
            .query(sql, &[&scope.as_str()])
            .await?
            .first()
            .map_or(0, |row| row::count(row, "items") as usize))
    }

    async fn scopes(&self, after: Option<&Scope>, limit: usize) -> Result<Vec<(Scope, u64)>> {
        let sql = "SELECT name, items FROM memory_scopes WHERE name > $1 ORDER BY name LIMIT $2";
        let rows = self.query(sql, &[&after.map_or("", Scope::as_str), &row::limit(limit)]).await?;
        rows.iter().map(|row| Ok((row::scope(row)?, row::count(row, "items")))).collect()
    }
}

impl Postgres {
    /// Returns an item's time and key, from which a page continues.
    async fn cursor_of(&self, scope: &Scope, id: Option<&str>) -> Result<Option<(i64, i64)>> {
        let Some(id) = id else { return Ok(None) };
        let sql = format!("SELECT at, key FROM memory_items WHERE scope = {SCOPE} AND id = $2");
        match self.query(&sql, &[&scope.as_str(), &id]).await?.first() {
            Some(row) => Ok(Some((row.get(0), row.get(1)))),
            None => Err(MemoryError::not_found("item", id)),
        }
    }
}

fn given<T: ToSql + Sync>(value: &Option<T>) -> Option<&(dyn ToSql + Sync)> {
    value.as_ref().map(|value| value as _)
}

pub async fn erase(db: &Transaction<'_>, scope: i64, ids: &[String]) -> Attempt<Vec<String>> {
    let sql = "WITH RECURSIVE doomed (member) AS (
            SELECT unnest($2::text[]) COLLATE \"C\"
            UNION SELECT unnest(ARRAY (
                SELECT (SELECT id FROM memory_items WHERE key = item)
                FROM memory_origins WHERE scope = $1 AND origin = member)) FROM doomed),
        gone AS (
            DELETE FROM memory_items WHERE scope = $1 AND id = ANY (ARRAY (TABLE doomed))
            RETURNING key, id, derived_from),
        noted AS (INSERT INTO memory_forgotten SELECT $1, id FROM gone ON CONFLICT DO NOTHING),
        counted AS (UPDATE memory_scopes SET items = items - (SELECT count(*) FROM gone) WHERE number = $1)
        SELECT id, derived_from FROM gone ORDER BY key";
    let rows = run(db, sql, &[&scope, &ids]).await?;
    let parents: Vec<Vec<String>> = rows.iter().map(|row| row.get(1)).collect();
    write::update_derived_counts(db, scope, parents.iter().map(Vec::as_slice).collect(), -1).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
