//! A write-ahead log of the calls under a budget, so that their spend survives `kill -9`.
//!
//! Entries go to one of two files, with no sync. A save switches to the other file, and stores the calls that
//! are still open and the number of the last entry that it covers. The first file can then be reused.

use std::io;

use bytes::{Buf, BufMut};
use orkas_gateway_core::budget::{Amount, Budget, Unit};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_shared::tokens::Tokens;

use super::journal_file::JournalFile;
use crate::quota::claim::Claim;
use crate::quota::receipt::{OpenCall, Payer, Receipt};
use crate::state::{Folder, OpenError};
use crate::usage::Counters;

/// The format of the entries is in the names.
const FILES: [&str; 2] = ["usage.v1.a.log", "usage.v1.b.log"];

/// An entry is one of these kinds, then its time in Unix seconds, its numbers, and its strings with their lengths.
const OPENED: u8 = 1;
const SETTLED: u8 = 2;
const CONFIRMED: u8 = 3;
const NO_LIMIT: u64 = u64::MAX;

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

/// What a save must store so that the entries up to `last_entry` are no longer needed.
#[derive(Default)]
pub struct JournalChanges {
    /// Earlier entries belong to an earlier save, or were replayed at the start.
    first_entry: u64,
    pub last_entry: u64,
    pub opened: Vec<(u64, OpenCall)>,
    /// The calls that have ended and may be stored as open.
    pub closed: Vec<u64>,
    /// The unconfirmed charges to take back.
    pub refunds: Vec<OpenCall>,
}

pub struct Journal {
    file: JournalFile,
    changes: JournalChanges,
}

/// Entries in order, with their numbers.
pub type JournalEntries = Vec<(u64, JournalEntry)>;

impl Journal {
    /// Also returns the file that is not in use, and the entries after `last_saved`.
    pub fn open(folder: &Folder, last_saved: u64) -> Result<(Self, JournalFile, JournalEntries), OpenError> {
        let open = |name| {
            JournalFile::open(&folder.file(name)).map_err(|it| OpenError::Unreadable(folder.file(name), it))
        };
        let (file, spare) = (open(FILES[0])?, open(FILES[1])?);
        let unsaved = file.records().chain(spare.records()).filter(|(number, _)| *number > last_saved);
        let mut entries: Vec<_> =
            unsaved.filter_map(|(number, payload)| Some((number, decode(payload)?))).collect();
        entries.sort_by_key(|(number, _)| *number);
        let last_entry = entries.last().map_or(last_saved, |(number, _)| *number);
        Ok((Self { file, changes: JournalChanges::after(last_entry) }, spare, entries))
    }

    /// Returns the call's id. After an error, the call must not be sent.
    pub fn open_call(&mut self, claim: &Claim, at: i64, amount: Amount) -> io::Result<u64> {
        let (key, task) = (&claim.caller.key, claim.task.as_ref());
        let task_tokens = task.and_then(|task| task.budget.tokens).map_or(NO_LIMIT, |tokens| tokens.0);
        let task_usd = task.and_then(|task| task.budget.usd).map_or(NO_LIMIT, |usd| usd.0);
        let numbers = [amount[Unit::Tokens], amount[Unit::Usd], claim.caller.guest, task_tokens, task_usd];
        let team = claim.team.as_ref().map_or("", |team| &team.name);
        let strings = [
            key.name.as_str(),
            key.id.as_deref().unwrap_or_default(),
            team,
            task.map_or("", |task| &task.id),
        ];
        self.append(OPENED, at, &[&numbers], &strings)
    }

    /// If neither this entry nor the next save can be written, the next start charges the call as unconfirmed.
    pub fn settle_call(&mut self, id: u64, at: i64, model: &str, counters: Counters) {
        if self.append(SETTLED, at, &[&[id], &counters], &[model]).is_err() {
            self.close(id);
        }
    }

    /// If this entry cannot be written, the next save still stores the change.
    pub fn confirm_call(&mut self, receipt: &Receipt, at: i64, counters: Counters) {
        let _ = self.append(CONFIRMED, at, &[&counters], &[&serde_json::json!(receipt).to_string()]);
    }

    /// Notes the end of a call that has no entry for it.
    pub fn close(&mut self, id: u64) {
        self.changes.closed.push(id);
    }

    pub fn refund(&mut self, call: OpenCall) {
        self.changes.refunds.push(call);
    }

    /// Starts a save. Later entries go to the spare file, and `spare` becomes the file that was in use.
    pub fn switch(&mut self, spare: &mut JournalFile) -> JournalChanges {
        std::mem::swap(&mut self.file, spare);
        let next = JournalChanges::after(self.changes.last_entry);
        std::mem::replace(&mut self.changes, next)
    }

    fn append(&mut self, kind: u8, at: i64, numbers: &[&[u64]], strings: &[&str]) -> io::Result<u64> {
        self.file.append(self.changes.last_entry + 1, |payload| {
            payload.put_u8(kind);
            payload.put_i64_le(at);
            numbers.iter().copied().flatten().for_each(|number| payload.put_u64_le(*number));
            for string in strings {
                payload.put_u32_le(string.len() as u32);
                payload.put_slice(string.as_bytes());
            }
        })?;
        self.changes.last_entry += 1;
        Ok(self.changes.last_entry)
    }
}

impl JournalChanges {
    fn after(last_entry: u64) -> Self {
        Self { first_entry: last_entry + 1, last_entry, ..Self::default() }
    }

    /// Adds the calls that `file` shows as opened or closed. Only those that are still open are decoded.
    pub fn read_calls(&mut self, file: &JournalFile) {
        let mut opened = foldhash::HashMap::default();
        for (number, payload) in file.records().filter(|(number, _)| *number >= self.first_entry) {
            match header(payload) {
                Some((OPENED, ..)) => _ = opened.insert(number, payload),
                Some((SETTLED, _, mut rest)) => {
                    self.closed.extend(rest.try_get_u64_le().ok().filter(|id| opened.remove(id).is_none()));
                }
                _ => {}
            }
        }
        for (id, payload) in opened {
            if let Some(JournalEntry::Opened(call)) = decode(payload) {
                self.opened.push((id, call));
            }
        }
    }
}

/// Returns an entry's kind, its time and the rest of it.
fn header(mut payload: &[u8]) -> Option<(u8, i64, &[u8])> {
    Some((payload.try_get_u8().ok()?, payload.try_get_i64_le().ok()?, payload))
}

fn decode(payload: &[u8]) -> Option<JournalEntry> {
    let (kind, at, mut rest) = header(payload)?;
    let rest = &mut rest;
    match kind {
        OPENED => {
            let [tokens, cost, guest, task_tokens, task_usd] = read_numbers(rest)?;
            let key = read_string(rest)?;
            let mut optional = || read_string(rest).filter(|string| !string.is_empty());
            let (key_id, team, task) = (optional(), optional(), optional());
            let limit = |limit| Some(limit).filter(|limit| *limit != NO_LIMIT);
            let budget = Budget {
                tokens: limit(task_tokens).map(Tokens),
                usd: limit(task_usd).map(NanoUsd),
                ..Budget::default()
            };
            let payer = Payer { key, key_id, guest, team, task: task.map(|id| (id, budget)) };
            Some(JournalEntry::Opened(OpenCall {
                payer,
                at,
                amount: Amount::new(Tokens(tokens), NanoUsd(cost)),
            }))
        }
        SETTLED => {
            let ([id], counters) = (read_numbers(rest)?, read_numbers(rest)?);
            Some(JournalEntry::Settled { id, at, model: read_string(rest)?, counters })
        }
        CONFIRMED => {
            let counters = read_numbers(rest)?;
            Some(JournalEntry::Confirmed {
                receipt: serde_json::from_str(&read_string(rest)?).ok()?,
                at,
                counters,
            })
        }
        _ => None,
    }
}

fn read_numbers<const N: usize>(rest: &mut &[u8]) -> Option<[u64; N]> {
    (rest.len() >= N * size_of::<u64>()).then(|| std::array::from_fn(|_| rest.get_u64_le()))
}

fn read_string(rest: &mut &[u8]) -> Option<String> {
    let length = rest.try_get_u32_le().ok()?;
    String::from_utf8(rest.split_off(..length as usize)?.to_vec()).ok()
}
