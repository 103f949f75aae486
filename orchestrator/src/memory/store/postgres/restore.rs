//! Restores a dump of another store. It only adds to what is here, and is safe to repeat.

use std::collections::HashMap;

use orkas_core::run::Scope;
use pgvector::Vector;

use super::write::{self, InsertOutcome};
use super::{Postgres, items, lock_or_create, run, vectors, with_retries};
use crate::memory::store::{DumpedItem, DumpedSession};
use crate::memory::{Item, Result};

impl Postgres {
    /// Creates the scope, given the ids that the other store has forgotten. Returns false and changes nothing if the
    /// scope was migrated before and then forgotten here.
    pub async fn restore_scope(&self, scope: &Scope, ids: &[String]) -> Result<bool> {
        let mark_migrated = "INSERT INTO memory_moved VALUES (sha256(convert_to($1::text, 'UTF8')), $2)
            ON CONFLICT (digest) DO UPDATE SET scope = memory_moved.scope RETURNING scope IS NULL";
        let mark_forgotten =
            "INSERT INTO memory_forgotten SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING";
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let number = lock_or_create(&db, scope).await?;
            let was_forgotten: bool = run(&db, mark_migrated, &[&scope.as_str(), &number]).await?[0].get(0);
            if was_forgotten {
                db.rollback().await?;
                return Ok(false);
            }
            items::erase(&db, number, ids).await?;
            run(&db, mark_forgotten, &[&number, &ids]).await?;
            db.commit().await?;
            Ok(true)
        })
        .await
    }

    /// Returns, for each item, whether it was skipped as forgotten. `spaces` maps the dump's space ids to this store's.
    pub async fn restore(
        &self,
        scope: &Scope,
        page: &[DumpedItem],
        spaces: &HashMap<i64, i64>,
    ) -> Result<Vec<bool>> {
        let offered: Vec<&Item> = page.iter().map(|dumped| &dumped.indexed.item).collect();
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let scope = lock_or_create(&db, scope).await?;
            let insert_outcomes = write::insert_outcomes(&db, scope, &offered).await?;
            let (mut new, mut positions, mut taken) = (Vec::new(), Vec::new(), Vec::new());
            let mut embedded = Vec::new();
            for (dumped, outcome) in page.iter().zip(&insert_outcomes) {
                match outcome {
                    InsertOutcome::New => {
                        new.push(&dumped.indexed);
                        positions.push(dumped.position);
                        embedded.push(&dumped.vectors);
                    }
                    InsertOutcome::Exists => taken.push(&dumped.indexed.item),
                    InsertOutcome::Forgotten => {}
                }
            }
            let keys = write::add(&db, scope, &new, &positions).await?;
            for (theirs, ours) in spaces {
                let (mut owners, mut given) = (Vec::new(), Vec::new());
                for (key, vectors) in keys.iter().zip(&embedded) {
                    if let Some(vector) = vectors.get(theirs) {
                        owners.push(*key);
                        given.push(Some(Vector::from(vector.clone())));
                    }
                }
                vectors::put(&db, *ours, &owners, &given).await?;
            }
            for item in taken {
                if item.sources != [item.id.as_str()] {
                    write::merge(&db, scope, &item.id, &item.sources).await?;
                }
                if let Some(successor) = &item.superseded_by {
                    write::supersede(&db, scope, &item.id, successor).await?;
                }
            }
            db.commit().await?;
            Ok(insert_outcomes.iter().map(|outcome| *outcome == InsertOutcome::Forgotten).collect())
        })
        .await
    }

    /// Call this after restoring the turns, because a replica may start to consolidate the sessions at once.
    pub async fn restore_sessions(&self, scope: &Scope, sessions: &[DumpedSession]) -> Result<()> {
        let sql = "INSERT INTO memory_sessions AS ours (scope, name, turns, consolidated, due)
            SELECT (SELECT number FROM memory_scopes WHERE name = $1 FOR UPDATE), name, turns, consolidated, due
            FROM json_populate_recordset(NULL::memory_sessions, $2)
            ON CONFLICT (scope, name) DO UPDATE SET
                turns = greatest(ours.turns, excluded.turns),
                consolidated = greatest(ours.consolidated, excluded.consolidated),
                due = CASE WHEN greatest(ours.turns, excluded.turns) > greatest(ours.consolidated, excluded.consolidated)
                      THEN coalesce(ours.due, excluded.due) END";
        self.query(sql, &[&scope.as_str(), &serde_json::json!(sessions)]).await.map(drop)
    }
}
