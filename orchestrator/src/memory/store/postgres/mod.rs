//! The store in PostgreSQL, for any number of replicas.
//!
//! A write first locks its scope's row, so a scope's writes follow one another, as they do in SQLite.

mod address;
mod items;
mod queue;
mod restore;
mod retry;
mod row;
mod vectors;
mod words;
mod write;

use deadpool_postgres::{GenericClient, Object, Pool, Transaction};
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

pub use address::PostgresAddress;
use orkas_core::run::Scope;
use retry::{Attempt, PostgresError, with_retries};

use crate::memory::Result;
use crate::memory::storage;

/// Migration `n` takes format `n` to format `n + 1`.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql"), include_str!("moved.sql")];

/// The number of the scope that `$1` names.
const SCOPE: &str = "(SELECT number FROM memory_scopes WHERE name = $1)";

type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Postgres {
    pool: Pool,
    migrated: OnceCell<()>,
}

impl Postgres {
    /// The first use connects, and brings the tables up to date.
    pub fn open(address: &PostgresAddress) -> Result<Self> {
        Ok(Self { pool: address.pool()?, migrated: OnceCell::new() })
    }

    async fn connection(&self) -> Attempt<Object> {
        let mut connection = self.pool.get().await?;
        self.migrated.get_or_try_init(|| migrate(&mut connection)).await?;
        Ok(connection)
    }

    /// Runs one statement in its own transaction.
    async fn query(&self, sql: &str, values: Params<'_>) -> Result<Vec<Row>> {
        with_retries(|| async { run(&self.connection().await?, sql, values).await }).await
    }
}

async fn run(db: &impl GenericClient, sql: &str, values: Params<'_>) -> Attempt<Vec<Row>> {
    Ok(db.query(&db.prepare_cached(sql).await?, values).await?)
}

/// Locks the scope's row and returns its number, if the scope exists.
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

/// An advisory lock serializes replicas that start together, so only the first one migrates.
async fn migrate(connection: &mut Object) -> Attempt<()> {
    let db = connection.transaction().await?;
    let encoding: String = db.query_one("SELECT current_setting('server_encoding')", &[]).await?.get(0);
    // `SQL_ASCII` stores any bytes unchanged.
    if !matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
        return Err(storage(PostgresError::Encoding { encoding }).into());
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
        return Err(storage(PostgresError::NewerFormat { found }).into());
    }
    for (next, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        db.batch_execute(migration).await?;
        db.execute("INSERT INTO memory_migrations VALUES ($1)", &[&next]).await?;
    }
    Ok(db.commit().await?)
}
