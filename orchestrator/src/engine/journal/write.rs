//! The only writer. It uses group commit: all changes that arrive during one sync share the next.

use std::fs::File;
use std::thread;

use orkas_core::run::{Millis, RunId, RunStatus, Usage};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Row, RowIndex, params};
use tokio::sync::{mpsc, oneshot};

use super::index::{self, IndexUpdate};
use crate::engine::{Result, RunStorageError, RunSummary};
use crate::enum_name::enum_name;

const MAX_BATCH_JOBS: usize = 1024;

/// The primary key of a run's row.
pub type RunKey = i64;
pub type MessageKey = i64;

/// The changes of one run, which are stored atomically.
pub struct RunChange {
    pub id: RunId,
    pub run: RowTarget,
    pub entries: Vec<PackedEntry>,
    /// This is `None` if the row has not changed.
    pub row: Option<RunRow>,
    pub index: IndexUpdate,
    pub sent: Vec<(RunId, String)>,
    pub received: Vec<MessageKey>,
}

pub enum RowTarget {
    New(RunSummary),
    Stored(RunKey),
    /// The run does not exist, so its messages are only deleted.
    Missing,
}

pub struct PackedEntry {
    pub seq: u64,
    pub body: String,
    pub audited_at: Option<Millis>,
}

/// What lists, timers and a restart need to know of a run without loading it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RunRow {
    pub status: RunStatus,
    pub ended_at: Option<Millis>,
    pub usage: Usage,
    /// Calls are in flight, so a restart must resume it.
    pub busy: bool,
    pub wake_at: Option<Millis>,
}

/// The key is `None` if the run has been erased, in which case nothing was stored.
type Committed = rusqlite::Result<Option<RunKey>>;

pub enum Job {
    Commit(Box<RunChange>, oneshot::Sender<Committed>),
    Run(Box<dyn FnOnce(&mut Connection) + Send>),
    Close(oneshot::Sender<()>),
}

pub struct Writer(pub mpsc::UnboundedSender<Job>);

impl Writer {
    /// The folder stays locked for as long as anything could be written.
    pub fn start(mut connection: Connection, lock: File) -> std::io::Result<Self> {
        // Each run waits for its one change, which bounds the queue.
        let (jobs, mut queue) = mpsc::unbounded_channel();
        thread::Builder::new().name("journal".into()).spawn(move || {
            let (mut jobs, mut closed) = (Vec::new(), None);
            while closed.is_none() && queue.blocking_recv_many(&mut jobs, MAX_BATCH_JOBS) > 0 {
                closed = run_jobs(&mut connection, &mut jobs);
            }
            drop((connection, lock));
            closed.map(|reply| reply.send(()))
        })?;
        Ok(Self(jobs))
    }

    /// Returns `None` if the run has been erased.
    pub async fn commit(&self, change: RunChange) -> Result<Option<RunKey>> {
        let (reply, key) = oneshot::channel();
        self.0.send(Job::Commit(Box::new(change), reply)).ok();
        Ok(key.await.map_err(|_| RunStorageError::Stopping)??)
    }

    /// Gives `work` exclusive use of the connection, between two commits.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.0.send(Job::Run(Box::new(|connection| drop(reply.send(work(connection)))))).ok();
        Ok(outcome.await.map_err(|_| RunStorageError::Stopping)??)
    }

    /// Like `run`, but in one transaction.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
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

/// Empties `jobs`, and commits their changes together. Returns the reply to a `Close`, if there was one.
pub fn run_jobs(connection: &mut Connection, jobs: &mut Vec<Job>) -> Option<oneshot::Sender<()>> {
    let (mut changes, mut replies, mut closed) = (Vec::new(), Vec::new(), None);
    for job in jobs.drain(..) {
        match job {
            Job::Commit(change, reply) => {
                changes.push(*change);
                replies.push(reply);
            }
            Job::Run(work) => work(connection),
            Job::Close(reply) => closed = Some(reply),
        }
    }
    for (reply, key) in replies.into_iter().zip(commit_each(connection, &changes)) {
        reply.send(key).ok();
    }
    closed
}

/// If the group fails, each change is tried alone, so that one bad change does not fail the others.
fn commit_each(connection: &mut Connection, changes: &[RunChange]) -> Vec<Committed> {
    match commit_all(connection, changes) {
        Ok(keys) => keys.into_iter().map(Ok).collect(),
        Err(error) if changes.len() == 1 => vec![Err(error)],
        Err(_) => changes.chunks(1).flat_map(|alone| commit_each(connection, alone)).collect(),
    }
}

fn commit_all(connection: &mut Connection, changes: &[RunChange]) -> rusqlite::Result<Vec<Option<RunKey>>> {
    let transaction = connection.transaction()?;
    let keys = changes.iter().map(|change| apply(&transaction, change)).collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(keys)
}

/// Erasure deletes a run's row and, for a child that has not started yet, the message that would start it.
fn was_erased(database: &Connection, change: &RunChange) -> rusqlite::Result<bool> {
    let (sql, number) = match (&change.run, change.received.last()) {
        (RowTarget::Stored(key), _) => ("SELECT 1 FROM runs WHERE key = ? AND id = ?", key),
        (_, Some(message)) => ("SELECT 1 FROM letters WHERE number = ? AND recipient = ?", message),
        (_, None) => return Ok(false),
    };
    Ok(!database.prepare_cached(sql)?.exists(params![number, change.id.0])?)
}

fn apply(database: &Connection, change: &RunChange) -> Committed {
    if was_erased(database, change)? {
        return Ok(None);
    }
    let key = match &change.run {
        RowTarget::Stored(key) => *key,
        RowTarget::Missing => 0,
        RowTarget::New(run) => {
            let parent = run.parent.as_ref().map(|parent| &parent.0);
            let sql = "INSERT INTO runs (id, name, parent, started_at, indexed) VALUES (?, ?, ?, ?, 1)";
            let key = database.prepare_cached(sql)?.insert((
                &run.id.0,
                &run.name,
                parent,
                signed(run.started_at),
            ))?;
            index::set_owner(database, key, run).map(|()| key)?
        }
    };
    index::apply(database, key, &change.index)?;
    let mut append = database.prepare_cached("INSERT INTO entries VALUES (?, ?, ?)")?;
    for PackedEntry { seq, body, audited_at } in &change.entries {
        append.execute(params![key, signed(*seq), body])?;
        if let Some(at) = audited_at {
            let mut audit = database.prepare_cached("INSERT INTO audit VALUES (?, ?, ?)")?;
            audit.execute([signed(*at), key, signed(*seq)])?;
        }
    }
    if let Some(RunRow { status, ended_at, usage, busy, wake_at }) = change.row {
        let mut update = database.prepare_cached(
            "UPDATE runs SET (status, ended_at, input_tokens, output_tokens, nano_usd, busy, wake_at)
             = (?, ?, ?, ?, ?, ?, ?) WHERE key = ?",
        )?;
        let (status, ended_at, wake_at) = (enum_name(&status), ended_at.map(signed), wake_at.map(signed));
        let [input, output, cost] = [usage.input_tokens, usage.output_tokens, usage.nano_usd].map(signed);
        update.execute(params![status, ended_at, input, output, cost, busy, wake_at, key])?;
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

    fn change(run: RunKey, bytes: usize) -> RunChange {
        let entries = vec![PackedEntry { seq: 1, body: "x".repeat(bytes), audited_at: None }];
        let (id, run) = (RunId(run.to_string().into()), RowTarget::Stored(run));
        let (index, sent, received) = Default::default();
        RunChange { id, run, entries, row: None, index, sent, received }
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
