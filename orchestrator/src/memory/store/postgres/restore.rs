//! Takes in what another store held. It adds to what is here, so doing it twice does no more than once.

use std::collections::HashMap;

use orkas_core::run::Scope;
use pgvector::Vector;

use super::write::{self, Fate};
use super::{Postgres, items, lock_or_create, persevering, run, vectors};
use crate::memory::store::{Held, Progress};
use crate::memory::{Item, Result};

impl Postgres {
    /// Comes first, with the ids of what the other store has forgotten. False, with nothing changed, for a
    /// scope that came here before and was then forgotten whole.
    pub async fn restore_scope(&self, scope: &Scope, ids: &[String]) -> Result<bool> {
        let arrive = "INSERT INTO memory_moved VALUES (sha256(convert_to($1::text, 'UTF8')), $2)
            ON CONFLICT (digest) DO UPDATE SET scope = memory_moved.scope RETURNING scope IS NULL";
        let note = "INSERT INTO memory_forgotten SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING";
        persevering(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let number = lock_or_create(&db, scope).await?;
            let was_forgotten: bool = run(&db, arrive, &[&scope.as_str(), &number]).await?[0].get(0);
            if was_forgotten {
                db.rollback().await?;
                return Ok(false);
            }
            items::erase(&db, number, ids).await?;
            run(&db, note, &[&number, &ids]).await?;
            db.commit().await?;
            Ok(true)
        })
        .await
    }

    /// Says of each whether it was forgotten here, and so left out. `spaces` leads from their ids to ours.
    pub async fn restore(
        &self,
        scope: &Scope,
        page: &[Held],
        spaces: &HashMap<i64, i64>,
    ) -> Result<Vec<bool>> {
        let offered: Vec<&Item> = page.iter().map(|held| &held.indexed.item).collect();
        persevering(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let scope = lock_or_create(&db, scope).await?;
            let fates = write::fates(&db, scope, &offered).await?;
            let (mut new, mut places, mut taken) = (Vec::new(), Vec::new(), Vec::new());
            let mut embedded = Vec::new();
            for (held, fate) in page.iter().zip(&fates) {
                match fate {
                    Fate::New => {
                        new.push(&held.indexed);
                        places.push(held.place);
                        embedded.push(&held.vectors);
                    }
                    Fate::Taken => taken.push(&held.indexed.item),
                    Fate::Forgotten => {}
                }
            }
            let keys = write::add(&db, scope, &new, &places).await?;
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
            Ok(fates.iter().map(|fate| *fate == Fate::Forgotten).collect())
        })
        .await
    }

    /// After their turns, since a replica may begin to consolidate them at once.
    pub async fn restore_sessions(&self, scope: &Scope, sessions: &[Progress]) -> Result<()> {
        let sql = "INSERT INTO memory_sessions AS ours (scope, name, turns, consolidated, due)
            SELECT (SELECT number FROM memory_scopes WHERE name = $1 FOR UPDATE), name, turns, consolidated, due
            FROM json_populate_recordset(NULL::memory_sessions, $2)
            ON CONFLICT (scope, name) DO UPDATE SET
                turns = greatest(ours.turns, excluded.turns),
                consolidated = greatest(ours.consolidated, excluded.consolidated),
                due = CASE WHEN greatest(ours.turns, excluded.turns) > greatest(ours.consolidated, excluded.consolidated)
                      THEN coalesce(ours.due, excluded.due) END";
        self.ask(sql, &[&scope.as_str(), &serde_json::json!(sessions)]).await.map(drop)
    }
}
