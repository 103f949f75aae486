//! The peer: one FTS5 table with its own tokenizer and BM25, in this process.

use anyhow::Result;
use rusqlite::Connection;
use serde_json::Value;

use super::{K, text};

pub struct PlainFts(Connection);

impl PlainFts {
    /// The database is a temporary file.
    pub fn new() -> Result<Self> {
        let db = Connection::open("")?;
        db.execute_batch(
            "PRAGMA cache_size = -16000; CREATE VIRTUAL TABLE turns USING fts5(id UNINDEXED, text)",
        )?;
        Ok(Self(db))
    }

    pub fn import(&mut self, messages: &[Value]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for message in messages {
            let said = format!("{}: {}", text(&message["name"]), text(&message["content"]));
            transaction
                .prepare_cached("INSERT INTO turns VALUES (?, ?)")?
                .execute((text(&message["id"]), said))?;
        }
        Ok(transaction.commit()?)
    }

    pub fn find(&self, query: &str) -> Result<Vec<String>> {
        let words = query.split(|c: char| !c.is_alphanumeric());
        let any: Vec<String> = words.map(|word| format!("\"{word}\"")).collect();
        let mut best = self.0.prepare_cached("SELECT id FROM turns(?) ORDER BY rank LIMIT ?")?;
        Ok(best.query_map((any.join(" OR "), K as i64), |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
