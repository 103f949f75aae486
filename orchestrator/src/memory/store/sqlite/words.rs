//! The word index. FTS5 keeps the posting lists; its own ranking counts across scopes, and is not used.

use std::collections::BTreeSet;

use async_trait::async_trait;
use orkas_core::run::Scope;
use rusqlite::{Connection, Row};

use super::Sqlite;
use super::row::{self, FIRST_EXTRA_COLUMN, ITEM};
use crate::memory::Result;
use crate::memory::store::{Candidate, ItemKey, PostingList, Postings, Words};

#[async_trait]
impl Words for Sqlite {
    async fn known(&self, scope: &Scope, terms: &[String]) -> Result<Vec<String>> {
        let terms = terms.to_vec();
        self.read_in(scope, move |db, scope| {
            let mut any = db.prepare_cached("SELECT 1 FROM words WHERE words MATCH ?")?;
            let mut known = Vec::new();
            for term in terms {
                if any.exists([phrase(scope, &term)])? {
                    known.push(term);
                }
            }
            Ok(known)
        })
        .await
    }

    async fn postings(&self, scope: &Scope, terms: &[String], limit: usize) -> Result<Postings> {
        let terms = terms.to_vec();
        self.read_in(scope, move |db, scope| {
            let mut size = db.prepare_cached("SELECT items FROM scopes WHERE number = ?")?;
            Ok(Postings {
                items: size.query_row([scope], |row| row::count(row, 0))?,
                lists: terms.iter().map(|term| posting(db, scope, term, limit)).collect::<Result<_>>()?,
            })
        })
        .await
    }

    async fn around(&self, scope: &Scope, keys: &[ItemKey], reach: u32) -> Result<Vec<Candidate>> {
        let keys = row::list(keys);
        self.read_in(scope, move |db, scope| {
            let mut near = db.prepare_cached(&format!(
                "SELECT {ITEM}, key, place, terms FROM items NOT INDEXED
                 WHERE scope = ?1 AND superseded_by IS NULL AND key IN (
                     SELECT value FROM json_each(?2)
                     UNION ALL
                     SELECT near.key FROM json_each(?2) AS wanted
                     CROSS JOIN items AS seed ON seed.key = wanted.value
                     CROSS JOIN items AS near INDEXED BY items_by_session
                         ON near.scope = ?1 AND near.session = seed.session
                         AND near.place BETWEEN seed.place - ?3 AND seed.place + ?3)"
            ))?;
            Ok(near.query_map((scope, keys, reach), candidate)?.collect::<Result<_, _>>()?)
        })
        .await
    }
}

fn candidate(row: &Row) -> rusqlite::Result<Candidate> {
    Ok(Candidate {
        item: row::item(row)?,
        key: row.get(FIRST_EXTRA_COLUMN)?,
        position: row.get(FIRST_EXTRA_COLUMN + 1)?,
        terms: row.get(FIRST_EXTRA_COLUMN + 2)?,
    })
}

fn phrase(scope: i64, term: &str) -> String {
    format!("\"{scope}_{}\"", term.replace('"', "\"\""))
}

fn posting(db: &Connection, scope: i64, term: &str, limit: usize) -> Result<PostingList> {
    let phrase = phrase(scope, term);
    let mut newest = db.prepare_cached("SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC")?;
    let keys: Vec<ItemKey> =
        newest.query_map([&phrase], |row| row.get(0))?.take(limit).collect::<Result<_, _>>()?;
    if keys.len() < limit {
        return Ok(PostingList { count: keys.len() as u64, keys });
    }
    let mut all = db.prepare_cached("SELECT count(*) FROM words WHERE words MATCH ?")?;
    Ok(PostingList { count: all.query_row([&phrase], |row| row::count(row, 0))?, keys })
}

pub fn index(db: &Connection, scope: i64, key: ItemKey, terms: &str) -> Result<()> {
    db.prepare_cached("INSERT INTO words (rowid, terms) VALUES (?, ?)")?
        .execute((key, scoped(scope, terms)))?;
    Ok(())
}

pub fn unindex(db: &Connection, scope: i64, key: ItemKey, terms: &str) -> Result<()> {
    db.prepare_cached("INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)")?
        .execute((key, scoped(scope, terms)))?;
    Ok(())
}

fn scoped(scope: i64, terms: &str) -> String {
    let prefix = format!(" {scope}_");
    let distinct: BTreeSet<&str> = terms.split_ascii_whitespace().collect();
    distinct.into_iter().flat_map(|term| [&prefix, term]).collect()
}
