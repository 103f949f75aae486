//! The store in PostgreSQL, for any number of replicas.
//!
//! A write first locks its scope's row, so a scope's writes follow one another, as they do in SQLite.

mod address;
mod fault;
mod items;
mod queue;
mod restore;
mod row;
mod vectors;
mod words;
mod write;

use deadpool_postgres::{GenericClient, Object, Pool, Transaction};
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

pub use address::Address;
use fault::{Attempt, persevering, storage};
use orkas_core::run::Scope;

use crate::memory::Result;

/// Each takes the format from the version that is its index to the next.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql"), include_str!("moved.sql")];

/// The number of the scope that `$1` names.
const SCOPE: &str = "(SELECT number FROM memory_scopes WHERE name = $1)";

type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Postgres {
    pool: Pool,
    migrated: OnceCell<()>,
}

impl Postgres {
    /// The first use connects, and brings the tables up to date.
    pub fn open(address: &Address) -> Result<Self> {
        Ok(Self { pool: address.pool().map_err(storage)?, migrated: OnceCell::new() })
    }

    async fn connection(&self) -> Attempt<Object> {
        let mut connection = self.pool.get().await?;
        self.migrated.get_or_try_init(|| migrate(&mut connection)).await?;
        Ok(connection)
    }

    /// One statement, which is a transaction of its own.
    async fn ask(&self, sql: &str, values: Values<'_>) -> Result<Vec<Row>> {
        persevering(|| async { run(&self.connection().await?, sql, values).await }).await
    }
}

async fn run(db: &impl GenericClient, sql: &str, values: Values<'_>) -> Attempt<Vec<Row>> {
    Ok(db.query(&db.prepare_cached(sql).await?, values).await?)
}

/// The scope's number, if it was ever written to.
async fn lock(db: &Transaction<'_>, scope: &Scope) -> Attempt<Option<i64>> {
    let rows =
        run(db, "SELECT number FROM memory_scopes WHERE name = $1 FOR UPDATE", &[&scope.as_str()]).await?;
    Ok(rows.first().map(|row| row.get(0)))
}

async fn lock_or_create(db: &Transaction<'_>, scope: &Scope) -> Attempt<i64> {
    let sql = "INSERT INTO memory_scopes (name) VALUES ($1)
        ON CONFLICT (name) DO UPDATE SET items = memory_scopes.items RETURNING number";
    Ok(run(db, sql, &[&scope.as_str()]).await?[0].get(0))
}

/// Replicas that start together take turns, and all but the first find nothing to do.
async fn migrate(connection: &mut Object) -> Attempt<()> {
    let db = connection.transaction().await?;
    let encoding: String = db.query_one("SELECT current_setting('server_encoding')", &[]).await?.get(0);
    // The second keeps whatever bytes it is given.
    if !matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
        return Err(storage(format!("the database is in {encoding}; create one with ENCODING 'UTF8'")).into());
    }
    db.batch_execute(
        "SET LOCAL client_min_messages = warning;
         SELECT pg_advisory_xact_lock(hashtext('orkas memory'));
         CREATE TABLE IF NOT EXISTS memory_migrations (version integer PRIMARY KEY)",
    )
    .await?;
    let found: i32 =
        db.query_one("SELECT coalesce(max(version), 0) FROM memory_migrations", &[]).await?.get(0);
    if found as usize > MIGRATIONS.len() {
        return Err(storage(format!(
            "its tables were made by a newer orkas (format {found}); upgrade orkas"
        ))
        .into());
    }
    for (next, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        db.batch_execute(migration).await?;
        db.execute("INSERT INTO memory_migrations VALUES ($1)", &[&next]).await?;
    }
    Ok(db.commit().await?)
}
