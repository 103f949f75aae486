//! Copies a journal beside its running daemon: one snapshot of the database, and the large values that it names.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use orkas_core::run::{Hash, References};
use rusqlite::{Connection, OpenFlags};

use super::{BackupError, copy_database, copy_file};
use crate::engine::journal::{DATABASE, VALUES};
use crate::engine::value_path;
use crate::error::FileError;

const MAX_SNAPSHOTS: usize = 10;

/// Gives the values that the journal names and the data folder has lost.
///
/// A run can be deleted between the snapshot and the copy of its values. The snapshot is then taken again, and
/// the values that are copied by now are kept, so each try is quicker than the last.
pub fn copy_with_values(data: &Path, target: &Path) -> Result<BTreeSet<Hash>, BackupError> {
    let file = |folder: &Path, hash: &Hash| folder.join(VALUES).join(value_path(hash).as_ref());
    let (mut copied, mut missing_before) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..MAX_SNAPSHOTS {
        copy_database(&data.join(DATABASE), &target.join(DATABASE))?;
        let mut unread = named_in(&target.join(DATABASE)).map_err(FileError::at(target))?;
        let (mut needed, mut missing) = (BTreeSet::new(), BTreeSet::new());
        while let Some(hash) = unread.pop() {
            if !needed.insert(hash.clone()) {
                continue;
            }
            if copied.contains(&hash) || copy_file(&file(data, &hash), &file(target, &hash))? {
                unread.extend(named_by(&fs::read(file(target, &hash))?));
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

fn named_in(database: &Path) -> rusqlite::Result<Vec<Hash>> {
    let database = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut bodies = database.prepare("SELECT body FROM entries UNION ALL SELECT body FROM letters")?;
    let (mut rows, mut named) = (bodies.query([])?, BTreeSet::new());
    while let Some(row) = rows.next()? {
        named.extend(named_by(row.get_ref(0)?.as_bytes()?));
    }
    Ok(named.into_iter().collect())
}

/// A damaged document names nothing, and is copied as it is.
fn named_by(packed: &[u8]) -> impl Iterator<Item = Hash> + use<> {
    let line = str::from_utf8(packed).ok().and_then(|text| text.split_once('\n'));
    let references: Option<References> = line.and_then(|(_, line)| serde_json::from_str(line).ok());
    references.unwrap_or_default().into_values()
}
