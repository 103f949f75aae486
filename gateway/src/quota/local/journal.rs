//! A write-ahead log of the calls under a budget, so that their spend survives `kill -9`.
//!
//! An entry is one numbered line of JSON, appended with one write and no sync. Entries go to one of two files.
//! A save switches to the other file, stores the number of the last entry that it covers, and empties the first.

use std::fs::{self, File};
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::quota::receipt::{OpenCall, Receipt};
use crate::state::{Folder, OpenError};
use crate::usage::Counters;

/// The format of the entries is in the names.
const FILES: [&str; 2] = ["usage.v1.a.log", "usage.v1.b.log"];

/// Times are in Unix seconds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JournalEntry {
    /// The number of this entry is the call's id.
    Opened(OpenCall),
    Settled {
        id: u64,
        at: i64,
        model: String,
        counters: Counters,
    },
    /// A call of an earlier process has ended, and its usage replaces its unconfirmed charge.
    Confirmed {
        receipt: Box<Receipt>,
        at: i64,
        counters: Counters,
    },
}

/// What a save must store for the entries up to `last_entry` to be no longer needed.
#[derive(Default)]
pub struct JournalChanges {
    pub last_entry: u64,
    pub opened: Vec<(u64, OpenCall)>,
    /// The calls that an earlier save stored as open, and that have ended since.
    pub closed: Vec<u64>,
    /// The unconfirmed charges to take back.
    pub refunds: Vec<OpenCall>,
}

pub struct Journal {
    files: [File; 2],
    active: usize,
    last_entry: u64,
    /// The number of the last entry that [`Self::take_changes`] has covered.
    last_taken: u64,
    open_calls: foldhash::HashMap<u64, OpenCall>,
    changes: JournalChanges,
    line: Vec<u8>,
}

impl Journal {
    /// Also returns the entries after `last_saved` in order, with their numbers.
    pub fn open(folder: &Folder, last_saved: u64) -> Result<(Self, Vec<(u64, JournalEntry)>), OpenError> {
        let mut entries: Vec<(u64, JournalEntry)> = Vec::new();
        let mut open = |name| {
            let path = folder.file(name);
            let failed = |error| OpenError::Unreadable(path.clone(), error);
            let file = File::options().create(true).append(true).open(&path).map_err(failed)?;
            // A line that does not parse was cut short by a full disk or a power cut.
            let text = fs::read(&path).map_err(failed)?;
            entries.extend(
                text.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()),
            );
            Ok::<_, OpenError>(file)
        };
        let files = [open(FILES[0])?, open(FILES[1])?];
        entries.retain(|(number, _)| *number > last_saved);
        entries.sort_by_key(|(number, _)| *number);
        let last_entry = entries.last().map_or(last_saved, |(number, _)| *number);
        let (open_calls, changes, line) = Default::default();
        Ok((
            Self { files, active: 0, last_entry, last_taken: last_saved, open_calls, changes, line },
            entries,
        ))
    }

    /// Returns the call's id. After an error, the call must not be sent.
    pub fn open_call(&mut self, call: OpenCall) -> io::Result<u64> {
        let entry = JournalEntry::Opened(call);
        self.append(&entry)?;
        if let JournalEntry::Opened(call) = entry {
            self.open_calls.insert(self.last_entry, call);
        }
        Ok(self.last_entry)
    }

    pub fn find(&self, id: u64) -> Option<&OpenCall> {
        self.open_calls.get(&id)
    }

    pub fn close(&mut self, id: u64) {
        self.open_calls.remove(&id);
        if id <= self.last_taken {
            self.changes.closed.push(id);
        }
    }

    pub fn refund(&mut self, call: OpenCall) {
        self.changes.refunds.push(call);
    }

    pub fn append(&mut self, entry: &JournalEntry) -> io::Result<()> {
        self.last_entry += 1;
        // The line break goes first, so that an entry never continues a line that was cut short.
        self.line.clear();
        self.line.push(b'\n');
        serde_json::to_writer(&mut self.line, &(self.last_entry, entry))?;
        self.files[self.active].write_all(&self.line)
    }

    /// Starts a save. Later entries go to the other file.
    pub fn take_changes(&mut self) -> JournalChanges {
        let is_new = |id: u64| id > self.last_taken;
        let opened = self.open_calls.iter().filter(|(id, _)| is_new(**id));
        let opened = opened.map(|(id, call)| (*id, call.clone())).collect();
        (self.last_taken, self.active) = (self.last_entry, 1 - self.active);
        JournalChanges { last_entry: self.last_entry, opened, ..std::mem::take(&mut self.changes) }
    }

    /// Returns the file that may be emptied once the changes last taken are saved.
    pub fn inactive_file(&self) -> io::Result<File> {
        self.files[1 - self.active].try_clone()
    }
}
