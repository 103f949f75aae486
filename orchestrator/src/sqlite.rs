//! Keeps erased text out of SQLite files.

use std::path::Path;

use rusqlite::Connection;

/// Makes SQLite overwrite what it deletes. A `VACUUM` needs this too, or each table's root page keeps copies of the
/// first rows after they are deleted.
pub fn overwrite_deleted(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "secure_delete", true)
}

/// Rebuilds the database from its rows, which removes any text that was left in the unused parts of its pages.
/// The temporary copy goes beside the file, because a container may have no other space.
pub fn rewrite(connection: &Connection, file: &Path) -> rusqlite::Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    overwrite_deleted(connection)?;
    let temp_store: i64 = connection.pragma_query_value(None, "temp_store", |row| row.get(0))?;
    connection.pragma_update(None, "temp_store_directory", folder.to_string_lossy())?;
    connection.pragma_update(None, "temp_store", "FILE")?;
    let rewritten = connection.execute_batch("VACUUM");
    connection.pragma_update(None, "temp_store", temp_store).and(rewritten)
}
