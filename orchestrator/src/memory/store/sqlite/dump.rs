//! Dumps a scope, for a migration to another store.

use orkas_core::run::Scope;

use super::row::{self, FIRST_EXTRA_COLUMN, ITEM};
use super::{Sqlite, vectors};
use crate::memory::Result;
use crate::memory::store::{DumpedItem, DumpedSession, IndexedItem, ItemKey};

const PAGE_ITEMS: usize = 500;
const PAGE_BYTES: usize = 4 << 20;

impl Sqlite {
    /// Returns the next page of items in insertion order, which is empty at the end.
    pub async fn dump_items(&self, scope: &Scope, after: ItemKey) -> Result<Vec<DumpedItem>> {
        self.read_in(scope, move |db, scope| {
            let mut next = db.prepare_cached(&format!(
                "SELECT {ITEM}, key, place, terms FROM items WHERE scope = ? AND key > ? ORDER BY key"
            ))?;
            let mut of_item = db.prepare_cached("SELECT space, vector FROM vectors WHERE item = ?")?;
            let (mut rows, mut page, mut bytes) = (next.query((scope, after))?, Vec::new(), 0);
            while page.len() < PAGE_ITEMS
                && bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let (key, position) = (row.get(FIRST_EXTRA_COLUMN)?, row.get(FIRST_EXTRA_COLUMN + 1)?);
                let indexed = IndexedItem { item: row::item(row)?, terms: row.get(FIRST_EXTRA_COLUMN + 2)? };
                let vectors = of_item
                    .query_map([key], |row| Ok((row.get(0)?, vectors::floats(row.get_ref(1)?.as_blob()?))))?;
                bytes += indexed.item.text.len();
                page.push(DumpedItem { key, position, indexed, vectors: vectors.collect::<Result<_, _>>()? });
            }
            Ok(page)
        })
        .await
    }

    pub async fn forgotten(&self, scope: &Scope) -> Result<Vec<String>> {
        self.read_in(scope, |db, scope| {
            let mut all = db.prepare_cached("SELECT id FROM forgotten WHERE scope = ?")?;
            Ok(all.query_map([scope], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
        .await
    }

    pub async fn sessions(&self, scope: &Scope) -> Result<Vec<DumpedSession>> {
        self.read_in(scope, |db, scope| {
            let mut all = db.prepare_cached(
                "SELECT name, turns, consolidated, due FROM sessions WHERE scope = ? ORDER BY rowid",
            )?;
            let sessions = all.query_map([scope], |row| {
                Ok(DumpedSession {
                    name: row.get(0)?,
                    turns: row.get(1)?,
                    consolidated: row.get(2)?,
                    due: row.get(3)?,
                })
            })?;
            Ok(sessions.collect::<Result<_, _>>()?)
        })
        .await
    }
}
