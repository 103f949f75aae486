//! Deletes rows that hold text, and leaves no copy of any text in the database's file.
//!
//! `secure_delete` overwrites a deleted row. But when SQLite then balances the page against its siblings, it can
//! leave an old copy of a *surviving* row in a page's unused middle, which that row's own deletion would miss.

use std::collections::{BTreeMap, BTreeSet};

use orkas_core::run::RunId;
use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};
use serde_json::json;

use super::read::rows;
use super::write::RunKey;

const PAGE_BYTES: usize = 4096;

/// A balance reaches two pages beyond the row's own.
const REACH_BYTES: usize = 3 * PAGE_BYTES;

/// A row that may spill into overflow pages keeps at least this much in its own.
const MIN_SPILLED_BYTES: usize = 480;

/// Deletes entries, and blanks their neighbours while SQLite may move them. No other write moves an entry, since an
/// append and an update of the same length are both made in place.
pub fn entries(database: &Connection, deleted: Vec<i64>) -> Result<()> {
    let deleted = BTreeSet::from_iter(deleted);
    let mut neighbours = BTreeMap::new();
    for row in &deleted {
        for sql in [
            "SELECT rowid, body FROM entries WHERE rowid < ? ORDER BY rowid DESC",
            "SELECT rowid, body FROM entries WHERE rowid > ? ORDER BY rowid",
        ] {
            let mut query = database.prepare_cached(sql)?;
            let (mut side, mut bytes) = (query.query([row])?, 0);
            while bytes < REACH_BYTES
                && let Some(next) = side.next()?
                // Rows beyond another deleted row are covered as that row's neighbours.
                && !deleted.contains(&next.get(0)?)
            {
                let body = next.get_ref(1)?.as_str()?;
                bytes += if body.len() + 64 < PAGE_BYTES { body.len() } else { MIN_SPILLED_BYTES };
                neighbours.entry(next.get::<_, i64>(0)?).or_insert_with(|| body.to_owned());
            }
        }
    }
    let mut overwrite = database.prepare_cached("UPDATE entries SET body = ? WHERE rowid = ?")?;
    for (row, body) in &neighbours {
        overwrite.execute((" ".repeat(body.len()), row))?;
    }
    let blank = "UPDATE entries SET body = format('%*s', octet_length(body), '') WHERE rowid = ?";
    for sql in [blank, "DELETE FROM entries WHERE rowid = ?"] {
        let mut statement = database.prepare_cached(sql)?;
        deleted.iter().try_for_each(|row| statement.execute([row]).map(drop))?;
    }
    neighbours.iter().try_for_each(|(row, body)| overwrite.execute((body, row)).map(drop))
}

/// Deletes the messages from and to these runs. The table is small, so it is rewritten whole.
pub fn messages(database: &Connection, senders: &[RunKey], recipients: &[RunId]) -> Result<()> {
    let sql = "SELECT number, recipient, body, sender FROM letters
        WHERE coalesce(sender, 0) NOT IN (SELECT value FROM json_each(?))
            AND recipient NOT IN (SELECT value FROM json_each(?))";
    let (senders, recipients) = (json!(senders).to_string(), json!(recipients).to_string());
    let kept: Vec<Vec<Value>> =
        rows(database, sql, &[&senders, &recipients], |row| (0..4).map(|column| row.get(column)).collect())?;
    database.execute("DELETE FROM letters", [])?;
    let mut insert = database.prepare_cached("INSERT INTO letters VALUES (?, ?, ?, ?)")?;
    kept.into_iter().try_for_each(|message| insert.execute(params_from_iter(message)).map(drop))
}

#[cfg(test)]
mod tests {
    use super::super::folder::Folder;
    use super::*;

    /// With a plain `DELETE`, about one run in a hundred leaves a copy.
    #[test]
    fn no_copy_of_a_deleted_entry_stays_in_the_file_and_the_others_are_unchanged() {
        const RUNS: i64 = 600;
        let (data, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let Folder { mut connection, database, .. } = Folder::open(data.path()).unwrap();
        connection.pragma_update(None, "synchronous", "OFF").unwrap();
        let (mut expected, filling) = (BTreeMap::new(), connection.transaction().unwrap());
        for (seq, run) in (0..8_i64).flat_map(|seq| (0..RUNS).map(move |run| (seq, run))) {
            let body = format!("<é{run:04}>").repeat([10, 20, 40, 100, 300, 700][random.usize(..6)]);
            filling.execute("INSERT INTO entries VALUES (?, ?, ?)", (run, seq, &body)).unwrap();
            expected.insert((run, seq), body);
        }
        filling.commit().unwrap();
        let mut order = Vec::from_iter(0..RUNS);
        random.shuffle(&mut order);

        let erasing = connection.transaction().unwrap();
        for run in &order[..400] {
            let sql = "SELECT rowid FROM entries WHERE run = ?";
            entries(&erasing, rows(&erasing, sql, &[run], |row| row.get(0)).unwrap()).unwrap();
        }
        erasing.commit().unwrap();

        expected.retain(|(run, _), _| order[400..].contains(run));
        let left = rows(&connection, "SELECT * FROM entries", &[], |row| {
            Ok(((row.get(0)?, row.get(1)?), row.get::<_, String>(2)?))
        });
        assert!(BTreeMap::from_iter(left.unwrap()) == expected);
        drop(connection);
        let file = std::fs::read(database).unwrap();
        let file = String::from_utf8_lossy(&file);
        let found = file.split("<é").filter_map(|rest| rest.get(..5)?.strip_suffix('>')?.parse::<i64>().ok());
        assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(order[400..].iter().copied()));
    }
}
