//! What the SQLite databases of runs and of memory have in common.

use std::path::Path;

use rusqlite::Connection;

/// Has SQLite overwrite what it deletes. A `VACUUM` needs this too: without it, each table's root page keeps
/// copies of the first rows, which outlast their deletion.
pub fn overwrite_deleted(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "secure_delete", true)
}

/// Writes the database anew from its rows. Only this removes the old copies that SQLite leaves in its pages
/// when it moves rows. The working copy goes beside the file, since a container may have no other room.
pub fn rewrite(connection: &Connection, file: &Path) -> rusqlite::Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    overwrite_deleted(connection)?;
    let temp_store: i64 = connection.pragma_query_value(None, "temp_store", |row| row.get(0))?;
    connection.pragma_update(None, "temp_store_directory", folder.to_string_lossy())?;
    connection.pragma_update(None, "temp_store", "FILE")?;
    let rewritten = connection.execute_batch("VACUUM");
    connection.pragma_update(None, "temp_store", temp_store).and(rewritten)
}
