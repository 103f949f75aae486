//! Opens a SQLite file and migrates it. A file's `user_version` is the version of its format.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, TransactionBehavior};

#[derive(Debug, thiserror::Error)]
pub enum SqliteOpenError {
    #[error(
        "{file} was written by a newer version of Orkas (format {found}; this one reads up to {supported}); \
         upgrade Orkas, or choose another folder with --data"
    )]
    NewerFormat { file: PathBuf, found: u32, supported: usize },
    #[error("cannot open {file}: {source}")]
    Sqlite { file: PathBuf, source: rusqlite::Error },
}

/// Creates a data folder and its parents, readable only by their owner.
pub fn create_private_folder(path: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn format_version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Opens or creates `file` in WAL mode, and brings it up to date in one transaction.
/// A damaged file, or one in a newer format, is left untouched.
///
/// Migration `n` takes format `n` to format `n + 1`, and never changes once it is released.
/// `configure` runs before the migrations, and sets the caller's pragmas.
pub fn open(
    file: &Path,
    migrations: &[&str],
    configure: impl FnOnce(&Connection) -> rusqlite::Result<()>,
) -> Result<Connection, SqliteOpenError> {
    let failed = |source| SqliteOpenError::Sqlite { file: file.to_owned(), source };
    let mut connection = Connection::open(file).map_err(failed)?;
    let (found, supported) = (format_version(&connection).map_err(failed)?, migrations.len());
    if found as usize > supported {
        return Err(SqliteOpenError::NewerFormat { file: file.to_owned(), found, supported });
    }
    connection.execute_batch("PRAGMA journal_mode = WAL").map_err(failed)?;
    configure(&connection).map_err(failed)?;
    if (found as usize) < supported {
        migrate(&mut connection, migrations).map_err(failed)?;
    }
    Ok(connection)
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // The version is read again under the write lock, because another process may have migrated the file.
    for (version, migration) in (1_u32..).zip(migrations).skip(format_version(&transaction)? as usize) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIGRATIONS: &[&str] =
        &["CREATE TABLE t (a); INSERT INTO t VALUES (7);", "ALTER TABLE t ADD b DEFAULT 1"];

    #[test]
    fn an_older_format_is_upgraded_and_a_newer_one_refused() {
        let folder = tempfile::tempdir().unwrap();
        let open_as = |format| open(&folder.path().join("t.db"), &MIGRATIONS[..format], |_| Ok(()));
        open_as(1).unwrap();
        assert_eq!(open_as(2).unwrap().query_row("SELECT a + b FROM t", [], |row| row.get(0)), Ok(8));
        let error = open_as(1).unwrap_err().to_string();
        assert!(error.contains("t.db was written by a newer version of Orkas (format 2;"), "{error}");
    }

    #[test]
    fn a_damaged_file_is_named_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("t.db");
        std::fs::write(&file, "not a database").unwrap();
        assert!(open(&file, MIGRATIONS, |_| Ok(())).unwrap_err().to_string().contains("t.db"));
        assert_eq!(std::fs::read(file).unwrap(), b"not a database");
    }
}
