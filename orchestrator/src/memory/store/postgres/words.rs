//! The word index. GIN keeps the posting lists; PostgreSQL's own parsing and ranking are not used.

use std::collections::BTreeSet;

use async_trait::async_trait;
use deadpool_postgres::Transaction;
use orkas_core::run::Scope;

use super::row::{self, ITEM};
use super::{Attempt, Postgres, SCOPE, run};
use crate::memory::Result;
use crate::memory::store::{Candidate, ItemKey, PostingList, Postings, Words};

/// This many terms fit in a tsvector, even if all have the maximum length.
const MAX_TERMS_PER_ROW: usize = 2000;

#[async_trait]
impl Words for Postgres {
    async fn known(&self, scope: &Scope, terms: &[String]) -> Result<Vec<String>> {
        let Postings { lists, .. } = self.postings(scope, terms, 0).await?;
        Ok(terms.iter().zip(lists).filter(|(_, list)| list.count > 0).map(|(term, _)| term.clone()).collect())
    }

    async fn postings(&self, scope: &Scope, terms: &[String], limit: usize) -> Result<Postings> {
        let sql = "SELECT items, count, coalesce(keys[:$3], '{}') AS keys
            FROM memory_scopes, unnest($2::text[]) WITH ORDINALITY AS asked (term, turn), LATERAL (
                SELECT count(*), array_agg(item ORDER BY item DESC) FILTER (WHERE $3 > 0) AS keys FROM memory_words
                WHERE words @@ array_to_tsvector(ARRAY[number || '_' || term])::text::tsquery) AS found
            WHERE name = $1 ORDER BY turn";
        let limit = i32::try_from(limit).unwrap_or(i32::MAX);
        let rows = self.query(sql, &[&scope.as_str(), &terms, &limit]).await?;
        Ok(Postings {
            items: rows.first().map_or(0, |row| row::count(row, "items")),
            lists: rows
                .iter()
                .map(|row| PostingList { count: row::count(row, "count"), keys: row.get("keys") })
                .collect(),
        })
    }

    async fn around(&self, scope: &Scope, keys: &[ItemKey], reach: u32) -> Result<Vec<Candidate>> {
        // The query is nested so that each step has one index to use, whatever the planner's statistics say.
        let sql = format!(
            "WITH found AS MATERIALIZED (
                 SELECT * FROM memory_items WHERE key = ANY ($2 || ARRAY (
                     SELECT unnest(ARRAY (
                         SELECT key FROM memory_items AS near WHERE near.scope = seed.scope
                         AND near.session = seed.session AND near.place BETWEEN seed.place - $3 AND seed.place + $3))
                     FROM memory_items AS seed WHERE key = ANY ($2))))
             SELECT {ITEM}, key, place, terms FROM found WHERE scope = {SCOPE} AND superseded_by IS NULL ORDER BY key"
        );
        let rows = self.query(&sql, &[&scope.as_str(), &keys, &i64::from(reach)]).await?;
        let candidates = rows.iter().map(|row| {
            let position = row.get::<_, Option<i64>>("place").map(row::saturating_u32);
            Ok(Candidate { key: row.get("key"), position, item: row::item(row)?, terms: row.get("terms") })
        });
        candidates.collect()
    }
}

pub async fn index(db: &Transaction<'_>, scope: i64, keys: &[ItemKey], terms: &[&str]) -> Attempt<()> {
    let (mut items, mut lists) = (Vec::new(), Vec::new());
    for (key, terms) in keys.iter().zip(terms) {
        let distinct: BTreeSet<&str> = terms.split_ascii_whitespace().collect();
        let scoped: Vec<String> = distinct.into_iter().map(|term| format!("{scope}_{term}")).collect();
        for chunk in scoped.chunks(MAX_TERMS_PER_ROW) {
            items.push(*key);
            lists.push(chunk.join(" "));
        }
    }
    let sql = "INSERT INTO memory_words SELECT item, array_to_tsvector(string_to_array(list, ' '))
        FROM unnest($1::bigint[], $2::text[]) AS given (item, list)";
    run(db, sql, &[&items, &lists]).await.map(drop)
}
