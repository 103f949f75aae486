//! The one writer. Whatever arrives during one sync shares the next.

use std::fs::File;
use std::thread;

use orkas_core::run::{Millis, RunId, RunStatus, Usage};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Row, RowIndex, params};
use tokio::sync::{mpsc, oneshot};

use super::listing::{self, Listing};
use crate::engine::{EngineError, RunSummary};
use crate::enum_name::enum_name;

const MAX_GROUP: usize = 1024;

/// A run's row in the database.
pub type RunKey = i64;
pub type LetterNumber = i64;

/// All of it is stored, or none.
pub struct Change {
    pub id: RunId,
    pub run: Subject,
    pub entries: Vec<PackedEntry>,
    /// Absent if it is as it was.
    pub standing: Option<Standing>,
    pub listing: Listing,
    pub sent: Vec<(RunId, String)>,
    pub received: Vec<LetterNumber>,
}

pub enum Subject {
    New(RunSummary),
    Stored(RunKey),
    /// Letters for a run that does not exist are only struck off.
    Nobody,
}

pub struct PackedEntry {
    pub seq: u64,
    pub body: String,
    pub audited_at: Option<Millis>,
}

/// What lists, timers and a restart need to know of a run without loading it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    pub status: RunStatus,
    pub ended_at: Option<Millis>,
    pub usage: Usage,
    /// Calls are in flight, so a restart must resume it.
    pub busy: bool,
    pub wake_at: Option<Millis>,
}

/// `None` if the run has been erased, and so nothing was stored.
type Committed = rusqlite::Result<Option<RunKey>>;

enum Job {
    Commit(Box<Change>, oneshot::Sender<Committed>),
    Run(Box<dyn FnOnce(&mut Connection) + Send>),
    Close(oneshot::Sender<()>),
}

pub struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    /// The folder stays locked for as long as anything could be written.
    pub fn start(mut connection: Connection, lock: File) -> std::io::Result<Self> {
        // Each run waits for its one change, which bounds the queue.
        let (jobs, mut queue) = mpsc::unbounded_channel();
        thread::Builder::new().name("journal".into()).spawn(move || {
            let (mut jobs, mut closed) = (Vec::new(), None);
            while closed.is_none() && queue.blocking_recv_many(&mut jobs, MAX_GROUP) > 0 {
                let (mut changes, mut waiting) = (Vec::new(), Vec::new());
                for job in jobs.drain(..) {
                    match job {
                        Job::Commit(change, reply) => {
                            changes.push(*change);
                            waiting.push(reply);
                        }
                        Job::Run(work) => work(&mut connection),
                        Job::Close(reply) => closed = Some(reply),
                    }
                }
                for (reply, key) in waiting.into_iter().zip(commit_each(&mut connection, &changes)) {
                    reply.send(key).ok();
                }
            }
            drop((connection, lock));
            closed.map(|reply| reply.send(()))
        })?;
        Ok(Self(jobs))
    }

    /// `None` if the run has been erased.
    pub async fn commit(&self, change: Change) -> Result<Option<RunKey>, EngineError> {
        let (reply, key) = oneshot::channel();
        self.0.send(Job::Commit(Box::new(change), reply)).ok();
        Ok(key.await.map_err(|_| super::stopping())??)
    }

    /// Has the connection to itself, between two commits.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, EngineError> {
        let (reply, outcome) = oneshot::channel();
        self.0.send(Job::Run(Box::new(|connection| drop(reply.send(work(connection)))))).ok();
        Ok(outcome.await.map_err(|_| super::stopping())??)
    }

    /// As `run`, in one transaction.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, EngineError> {
        self.run(|connection| {
            let transaction = connection.transaction()?;
            let outcome = work(&transaction)?;
            transaction.commit().map(|()| outcome)
        })
        .await
    }

    pub async fn close(&self) {
        let (reply, closed) = oneshot::channel();
        self.0.send(Job::Close(reply)).ok();
        closed.await.ok();
    }
}

/// One change that cannot be stored does not fail those that came with it.
fn commit_each(connection: &mut Connection, changes: &[Change]) -> Vec<Committed> {
    match commit_all(connection, changes) {
        Ok(keys) => keys.into_iter().map(Ok).collect(),
        Err(error) if changes.len() == 1 => vec![Err(error)],
        Err(_) => changes.chunks(1).flat_map(|alone| commit_each(connection, alone)).collect(),
    }
}

fn commit_all(connection: &mut Connection, changes: &[Change]) -> rusqlite::Result<Vec<Option<RunKey>>> {
    let transaction = connection.transaction()?;
    let keys = changes.iter().map(|change| apply(&transaction, change)).collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(keys)
}

/// Erasure deletes a run's row, and the letter that was to start a child.
fn was_erased(database: &Connection, change: &Change) -> rusqlite::Result<bool> {
    let (sql, number) = match (&change.run, change.received.last()) {
        (Subject::Stored(key), _) => ("SELECT 1 FROM runs WHERE key = ? AND id = ?", key),
        (_, Some(letter)) => ("SELECT 1 FROM letters WHERE number = ? AND recipient = ?", letter),
        (_, None) => return Ok(false),
    };
    Ok(!database.prepare_cached(sql)?.exists(params![number, change.id.0])?)
}

fn apply(database: &Connection, change: &Change) -> Committed {
    if was_erased(database, change)? {
        return Ok(None);
    }
    let key = match &change.run {
        Subject::Stored(key) => *key,
        Subject::Nobody => 0,
        Subject::New(run) => {
            let parent = run.parent.as_ref().map(|parent| &parent.0);
            let key = database
                .prepare_cached(
                    "INSERT INTO runs (id, name, parent, started_at, indexed) VALUES (?, ?, ?, ?, 1)",
                )?
                .insert(params![run.id.0, run.name, parent, signed(run.started_at)])?;
            listing::set_owner(database, key, run).map(|()| key)?
        }
    };
    listing::apply(database, key, &change.listing)?;
    let mut append = database.prepare_cached("INSERT INTO entries VALUES (?, ?, ?)")?;
    for PackedEntry { seq, body, audited_at } in &change.entries {
        append.execute(params![key, signed(*seq), body])?;
        if let Some(at) = audited_at {
            let mut audit = database.prepare_cached("INSERT INTO audit VALUES (?, ?, ?)")?;
            audit.execute([signed(*at), key, signed(*seq)])?;
        }
    }
    if let Some(Standing { status, ended_at, usage, busy, wake_at }) = change.standing {
        let mut update = database.prepare_cached(
            "UPDATE runs SET (status, ended_at, input_tokens, output_tokens, nano_usd, busy, wake_at)
             = (?, ?, ?, ?, ?, ?, ?) WHERE key = ?",
        )?;
        let [input, output, cost] = [usage.input_tokens, usage.output_tokens, usage.nano_usd].map(signed);
        update.execute(params![
            enum_name(&status),
            ended_at.map(signed),
            input,
            output,
            cost,
            busy,
            wake_at.map(signed),
            key
        ])?;
    }
    for number in &change.received {
        database.prepare_cached("DELETE FROM letters WHERE number = ?")?.execute([number])?;
    }
    for (recipient, body) in &change.sent {
        let mut send =
            database.prepare_cached("INSERT INTO letters (recipient, body, sender) VALUES (?, ?, ?)")?;
        send.execute(params![recipient.0, body, key])?;
    }
    Ok(Some(key))
}

/// SQLite's integers are signed, and a provider or a flow can name any number.
pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn id_in(row: &Row, column: impl RowIndex) -> rusqlite::Result<RunId> {
    row.get(column).map(RunId)
}

pub fn status_in(row: &Row) -> rusqlite::Result<RunStatus> {
    let name = row.get_ref("status")?.as_str()?;
    Ok(serde_json::from_value(name.into()).map_err(FromSqlError::other)?)
}

#[cfg(test)]
mod tests {
    use super::super::folder::Folder;
    use super::*;

    fn change(run: RunKey, bytes: usize) -> Change {
        let entries = vec![PackedEntry { seq: 1, body: "x".repeat(bytes), audited_at: None }];
        let (id, run) = (RunId(run.to_string().into()), Subject::Stored(run));
        let (listing, sent, received) = Default::default();
        Change { id, run, entries, standing: None, listing, sent, received }
    }

    #[test]
    fn a_change_that_does_not_fit_fails_alone_and_can_be_tried_again() {
        let data = tempfile::tempdir().unwrap();
        let mut connection = Folder::open(data.path()).unwrap().connection;
        let runs = "INSERT INTO runs (id, name, started_at) VALUES ('1', '', 0), ('2', '', 0), ('3', '', 0)";
        connection.execute(runs, []).unwrap();
        connection.pragma_update(None, "max_page_count", 50).unwrap();

        let results = commit_each(&mut connection, &[change(1, 10), change(2, 1 << 20), change(3, 10)]);
        let errors: Vec<_> = results.iter().map(|it| it.as_ref().err().map(ToString::to_string)).collect();
        assert_eq!(errors, [None, Some("database or disk is full".into()), None]);

        connection.pragma_update(None, "max_page_count", 5000).unwrap();
        assert!(commit_each(&mut connection, &[change(2, 1 << 20)])[0].is_ok());
        assert_eq!(connection.query_row("SELECT count(*) FROM entries", [], |row| row.get(0)), Ok(3));
    }
}
