//! Copies a journal while its daemon runs: one snapshot of the database, and the large values that it refers to.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use orkas_core::run::Hash;
use rusqlite::{Connection, OpenFlags};

use super::{BackupError, copy_database, copy_file};
use crate::engine::journal::{DATABASE, VALUES};
use crate::engine::{references_in, value_path};
use crate::error::FileError;

const MAX_SNAPSHOTS: usize = 10;

/// Returns the values that the journal refers to but the data folder lacks.
///
/// If a run is deleted between the snapshot and the copy of its values, the snapshot is taken again. Values that were
/// already copied are kept, so each attempt is faster than the last.
pub fn copy_with_values(data: &Path, target: &Path) -> Result<BTreeSet<Hash>, BackupError> {
    let file = |folder: &Path, hash: &Hash| folder.join(VALUES).join(value_path(hash).as_ref());
    let (mut copied, mut missing_before) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..MAX_SNAPSHOTS {
        copy_database(&data.join(DATABASE), &target.join(DATABASE))?;
        let mut unread = references_in_database(&target.join(DATABASE)).map_err(FileError::at(target))?;
        let (mut needed, mut missing) = (BTreeSet::new(), BTreeSet::new());
        while let Some(hash) = unread.pop() {
            if !needed.insert(hash.clone()) {
                continue;
            }
            if copied.contains(&hash) || copy_file(&file(data, &hash), &file(target, &hash))? {
                unread.extend(references_in(&String::from_utf8_lossy(&fs::read(file(target, &hash))?)));
                copied.insert(hash);
            } else {
                missing.insert(hash);
            }
        }
        if missing.is_subset(&missing_before) {
            copied.difference(&needed).try_for_each(|hash| fs::remove_file(file(target, hash)))?;
            return Ok(missing);
        }
        missing_before = missing;
        fs::remove_file(target.join(DATABASE))?;
    }
    Err(BackupError::TooManyDeletions)
}

fn references_in_database(database: &Path) -> rusqlite::Result<Vec<Hash>> {
    let database = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut bodies = database.prepare("SELECT body FROM entries UNION ALL SELECT body FROM letters")?;
    let (mut rows, mut hashes) = (bodies.query([])?, BTreeSet::new());
    while let Some(row) = rows.next()? {
        hashes.extend(references_in(&String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?)));
    }
    Ok(hashes.into_iter().collect())
}
