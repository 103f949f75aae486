//! Vectors, compared by pgvector: first by their signs alone, then the closest few in full.
//!
//! An HNSW index would span all scopes, and so find too little in a small one.

use async_trait::async_trait;
use deadpool_postgres::Transaction;
use orkas_core::run::Scope;
use pgvector::Vector;
use tokio_postgres::Row;

use super::row::{self, ITEM};
use super::{Attempt, Postgres, SCOPE, run, with_retries};
use crate::memory::store::{ItemKey, SHORTLIST_FACTOR, Space, Vectors};
use crate::memory::{Item, Result};

const SPACES: &str = "SELECT id, model, probe FROM memory_spaces ORDER BY id";
/// Item writes are blocked while spaces change, so that every item is queued for a vector in every space.
const BLOCK_WRITES: &str = "LOCK TABLE memory_items IN SHARE ROW EXCLUSIVE MODE";

#[async_trait]
impl Vectors for Postgres {
    async fn spaces(&self) -> Result<Vec<Space>> {
        Ok(self.query(SPACES, &[]).await?.iter().map(space).collect())
    }

    /// Replicas that see a new model at the same time get the same space.
    async fn add_space(&self, model: &str, probe: &[f32]) -> Result<Space> {
        let add = "WITH added AS (INSERT INTO memory_spaces (model, probe) VALUES ($1, $2) RETURNING *),
            waiting AS (
                INSERT INTO memory_unembedded SELECT added.id, key FROM added, memory_items WHERE superseded_by IS NULL)
            TABLE added";
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            db.batch_execute(BLOCK_WRITES).await?;
            let known: Vec<Space> = run(&db, SPACES, &[]).await?.iter().map(space).collect();
            if let Some(known) = known.into_iter().find(|space| space.has(probe)) {
                return Ok(known);
            }
            let added = space(&run(&db, add, &[&model, &probe]).await?[0]);
            db.commit().await?;
            Ok(added)
        })
        .await
    }

    async fn drop_space(&self, space: &Space) -> Result<()> {
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            db.batch_execute(BLOCK_WRITES).await?;
            run(&db, "DELETE FROM memory_spaces WHERE id = $1", &[&space.id]).await?;
            Ok(db.commit().await?)
        })
        .await
    }

    async fn unembedded(&self, space: &Space, limit: usize) -> Result<Vec<(ItemKey, Item)>> {
        let sql = format!(
            "SELECT {ITEM}, key FROM memory_items WHERE key = ANY (ARRAY (
                 SELECT item FROM memory_unembedded WHERE space = $1 ORDER BY item LIMIT $2)) ORDER BY key"
        );
        let rows = self.query(&sql, &[&space.id, &row::limit(limit)]).await?;
        rows.iter().map(|row| Ok((row.get("key"), row::item(row)?))).collect()
    }

    async fn count_unembedded(&self, space: &Space) -> Result<u64> {
        let sql = "SELECT count(*) FROM memory_unembedded WHERE space = $1";
        Ok(row::count(&self.query(sql, &[&space.id]).await?[0], "count"))
    }

    async fn put_vectors(&self, space: &Space, vectors: Vec<(ItemKey, Option<Vec<f32>>)>) -> Result<()> {
        let (keys, vectors): (Vec<ItemKey>, Vec<Option<Vector>>) =
            vectors.into_iter().map(|(key, vector)| (key, vector.map(Vector::from))).unzip();
        let lock_scopes = "SELECT FROM memory_scopes
            WHERE number IN (SELECT scope FROM memory_items WHERE key = ANY ($1)) ORDER BY number FOR UPDATE";
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            run(&db, lock_scopes, &[&keys]).await?;
            put(&db, space.id, &keys, &vectors).await?;
            Ok(db.commit().await?)
        })
        .await
    }

    async fn nearest(
        &self,
        scope: &Scope,
        space: &Space,
        vector: &[f32],
        limit: usize,
    ) -> Result<Vec<(ItemKey, f32)>> {
        let sql = format!(
            "SELECT item, (1 - (embedding <=> $3))::real AS cosine FROM memory_vectors
             WHERE space = $2 AND item = ANY (ARRAY (
                 SELECT item FROM memory_vectors WHERE space = $2 AND scope = {SCOPE}
                 ORDER BY signs <~> (SELECT binary_quantize($3)), item LIMIT $4))
             ORDER BY cosine DESC, item LIMIT $5"
        );
        let (vector, shortlist) = (Vector::from(vector.to_vec()), row::limit(limit * SHORTLIST_FACTOR));
        let rows =
            self.query(&sql, &[&scope.as_str(), &space.id, &vector, &shortlist, &row::limit(limit)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }
}

/// Stores vectors, and skips the items that no longer need one.
pub async fn put(
    db: &Transaction<'_>,
    space: i64,
    keys: &[ItemKey],
    vectors: &[Option<Vector>],
) -> Attempt<()> {
    let sql = "WITH done AS (DELETE FROM memory_unembedded WHERE space = $1 AND item = ANY ($2) RETURNING item)
        INSERT INTO memory_vectors
        SELECT item, $1, (SELECT scope FROM memory_items WHERE key = item), binary_quantize(embedding), embedding
        FROM done JOIN unnest($2, $3::vector[]) AS given (item, embedding) USING (item) WHERE embedding IS NOT NULL";
    run(db, sql, &[&space, &keys, &vectors]).await.map(drop)
}

fn space(row: &Row) -> Space {
    Space { id: row.get("id"), model: row.get("model"), probe: row.get("probe") }
}
