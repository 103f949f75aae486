//! The store in one SQLite file: one connection writes, and a few read beside it.

mod dump;
mod forget;
mod items;
mod queue;
mod row;
mod vectors;
mod words;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orkas_core::run::Scope;
use orkas_shared::sqlite;
use rusqlite::auto_extension::{RawAutoExtension, register_auto_extension};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::sync::{Mutex, Semaphore};

use crate::error::FileError;
use crate::memory::{MemoryError, Result, blocking, storage};

/// Migration `n` takes format `n` to format `n + 1`.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
const MAX_READERS: usize = 4;

pub struct Sqlite {
    file: PathBuf,
    writer: Arc<Mutex<Connection>>,
    idle_readers: Arc<parking_lot::Mutex<Vec<Connection>>>,
    read_permits: Arc<Semaphore>,
}

impl From<rusqlite::Error> for MemoryError {
    fn from(error: rusqlite::Error) -> Self {
        storage(error)
    }
}

impl Sqlite {
    pub fn open(file: &Path) -> Result<Self> {
        let folder = file.parent().unwrap_or(Path::new(""));
        sqlite::create_private_folder(folder).map_err(FileError::at(folder)).map_err(storage)?;
        register_sqlite_vec()?;
        let writer = sqlite::open(file, MIGRATIONS, configure).map_err(storage)?;
        Ok(Self {
            file: file.to_owned(),
            writer: Arc::new(Mutex::new(writer)),
            idle_readers: Arc::default(),
            read_permits: Arc::new(Semaphore::new(MAX_READERS)),
        })
    }

    /// Runs `work` in one transaction.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut writer = self.writer.clone().lock_owned().await;
        blocking(move || {
            let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
        .await
    }

    /// Runs `work` on one snapshot.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.read_permits.clone().acquire_owned().await;
        let (idle, file) = (self.idle_readers.clone(), self.file.clone());
        blocking(move || {
            let reader = idle.lock().pop();
            let connect = || Connection::open(&file).and_then(|reader| configure(&reader).map(|()| reader));
            let mut reader = reader.map_or_else(connect, Ok)?;
            let outcome = work(&*reader.transaction()?);
            idle.lock().push(reader);
            drop(permit);
            outcome
        })
        .await
    }

    /// `work` gets the scope's number. If the scope does not exist, the result is the default value.
    async fn read_in<T: Default + Send + 'static>(
        &self,
        scope: &Scope,
        work: impl FnOnce(&Connection, i64) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read(within(scope, work)).await
    }

    async fn write_in<T: Default + Send + 'static>(
        &self,
        scope: &Scope,
        work: impl FnOnce(&Connection, i64) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write(within(scope, work)).await
    }
}

fn within<T: Default, W: FnOnce(&Connection, i64) -> Result<T>>(
    scope: &Scope,
    work: W,
) -> impl FnOnce(&Connection) -> Result<T> + use<T, W> {
    let scope = scope.clone();
    move |db| scope_number(db, &scope)?.map_or_else(|| Ok(T::default()), |number| work(db, number))
}

fn scope_number(db: &Connection, scope: &Scope) -> Result<Option<i64>> {
    let mut find = db.prepare_cached("SELECT number FROM scopes WHERE name = ?")?;
    Ok(find.query_row([scope.as_str()], |row| row.get(0)).optional()?)
}

fn configure(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(64);
    // `secure_delete` overwrites what is forgotten and, in the bundled SQLite, the old copy of a row that is moved.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;
         PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16000",
    )
}

#[expect(unsafe_code, reason = "a C extension has no safe way in")]
fn register_sqlite_vec() -> rusqlite::Result<()> {
    let declared: unsafe extern "C" fn() = sqlite_vec::sqlite3_vec_init;
    // SAFETY: the crate declares the function without parameters, but in C it is an extension's entry
    // point, which is this type. It opens and closes no database.
    unsafe {
        register_auto_extension(std::mem::transmute::<unsafe extern "C" fn(), RawAutoExtension>(declared))
    }
}
