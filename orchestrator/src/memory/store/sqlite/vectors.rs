//! Vectors, compared by `sqlite-vec`: first by their signs alone, then the closest few in full.

use async_trait::async_trait;
use orkas_core::run::Scope;
use rusqlite::Row;

use super::Sqlite;
use super::row::{self, FIRST_EXTRA_COLUMN, ITEM};
use crate::memory::store::{ItemKey, SHORTLIST_FACTOR, Space, Vectors};
use crate::memory::{Item, Result};

/// Keys grow in commit order, so one key records how far a space has been embedded.
const UNEMBEDDED: &str =
    "FROM items WHERE key > (SELECT embedded_through FROM spaces WHERE id = ?) AND superseded_by IS NULL";

#[async_trait]
impl Vectors for Sqlite {
    async fn spaces(&self) -> Result<Vec<Space>> {
        self.read(|db| {
            let mut all = db.prepare_cached("SELECT id, model, probe FROM spaces ORDER BY id")?;
            Ok(all.query_map([], space)?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn add_space(&self, model: &str, probe: &[f32]) -> Result<Space> {
        let (model, probe) = (model.to_owned(), probe.to_vec());
        self.write(move |db| {
            let mut insert = db.prepare("INSERT INTO spaces (model, probe) VALUES (?, ?)")?;
            Ok(Space { id: insert.insert((&model, bytes(&probe)))?, model, probe })
        })
        .await
    }

    async fn drop_space(&self, space: &Space) -> Result<()> {
        let space = space.id;
        self.write(move |db| Ok(db.execute("DELETE FROM spaces WHERE id = ?", [space]).map(drop)?)).await
    }

    async fn unembedded(&self, space: &Space, limit: usize) -> Result<Vec<(ItemKey, Item)>> {
        let space = space.id;
        self.read(move |db| {
            let mut next =
                db.prepare_cached(&format!("SELECT {ITEM}, key {UNEMBEDDED} ORDER BY key LIMIT ?"))?;
            let items = next.query_map((space, limit as i64), |row| {
                Ok((row.get(FIRST_EXTRA_COLUMN)?, row::item(row)?))
            })?;
            Ok(items.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn count_unembedded(&self, space: &Space) -> Result<u64> {
        let space = space.id;
        self.read(move |db| {
            let mut count = db.prepare_cached(&format!("SELECT count(*) {UNEMBEDDED}"))?;
            Ok(count.query_row([space], |row| row::count(row, 0))?)
        })
        .await
    }

    async fn put_vectors(&self, space: &Space, vectors: Vec<(ItemKey, Option<Vec<f32>>)>) -> Result<()> {
        let space = space.id;
        self.write(move |db| {
            let mut advance = db.prepare_cached(
                "UPDATE spaces SET embedded_through = ?1 WHERE id = ?2 AND embedded_through < ?1",
            )?;
            let mut put = db.prepare_cached(
                "INSERT INTO vectors SELECT key, ?, ? FROM items WHERE key = ? AND superseded_by IS NULL",
            )?;
            let mut put_signs =
                db.prepare_cached("INSERT INTO signs SELECT ?, scope, key, ? FROM items WHERE key = ?")?;
            for (key, vector) in vectors {
                if advance.execute((key, space))? == 1
                    && let Some(vector) = vector
                    && put.execute((space, bytes(&vector), key))? == 1
                {
                    put_signs.execute((space, signs(&vector), key))?;
                }
            }
            Ok(())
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
        let (space, signs, vector) = (space.id, signs(vector), bytes(vector));
        self.read_in(scope, move |db, scope| {
            let mut nearest = db.prepare_cached(
                "SELECT item, 1 - vec_distance_cosine(vector, ?4) AS cosine
                 FROM (SELECT item FROM signs WHERE space = ?1 AND scope = ?2
                       ORDER BY vec_distance_hamming(vec_bit(bits), vec_bit(?3)) LIMIT ?5)
                 CROSS JOIN vectors USING (item) WHERE space = ?1 ORDER BY cosine DESC, item LIMIT ?6",
            )?;
            let values = (space, scope, signs, vector, (limit * SHORTLIST_FACTOR) as i64, limit as i64);
            Ok(nearest.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
        })
        .await
    }
}

fn space(row: &Row) -> rusqlite::Result<Space> {
    Ok(Space { id: row.get(0)?, model: row.get(1)?, probe: floats(row.get_ref(2)?.as_blob()?) })
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn bytes(vector: &[f32]) -> Vec<u8> {
    vector.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Packs the signs into whole 64-bit words, which `sqlite-vec` compares fastest.
fn signs(vector: &[f32]) -> Vec<u8> {
    let word = |values: &[f32]| values.iter().fold(0_u64, |bits, value| bits << 1 | u64::from(*value > 0.0));
    vector.chunks(64).flat_map(|values| word(values).to_le_bytes()).collect()
}
