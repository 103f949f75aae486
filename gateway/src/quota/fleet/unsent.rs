//! Usage that Redis had not taken when a replica ended. It waits in the data folder for the next start: in a file
//! that any replica may send after a clean stop, and in the replica's backup after a kill.
//!
//! Its batches keep their replica's name and their numbers, so Redis applies each once, whoever sends it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::Fleet;
use super::sync::{SYNC, SYNC_INTERVAL};
use crate::state::{Folder, OpenError, State, StateError};

const FORMAT: u32 = 1;
const EXTENSION: &str = "unsent";
const BACKUP_KIND: &str = "unsent";

#[derive(Serialize, Deserialize)]
struct Unsent {
    format: u32,
    /// The prefix of its fleet's keys in Redis.
    fleet: String,
    replica: String,
    requests: u64,
    batches: Vec<String>,
}

impl Unsent {
    fn write(&self, data: &Path) -> io::Result<()> {
        Folder::visit(data).map_err(io::Error::other)?;
        let partial = data.join(&self.replica).with_extension("partial");
        let mut file = File::create(&partial)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(&partial, partial.with_extension(EXTENSION))
    }

    fn read(path: &Path) -> io::Result<Self> {
        match serde_json::from_slice(&fs::read(path)?)? {
            unsent @ Self { format: FORMAT, .. } => Ok(unsent),
            Self { format, .. } => Err(io::Error::other(format!("it has format {format}, not {FORMAT}"))),
        }
    }
}

impl Fleet {
    fn unsent(&self, requests: u64, batches: Vec<String>) -> Unsent {
        Unsent { format: FORMAT, fleet: self.key(""), replica: self.replica.clone(), requests, batches }
    }

    /// Replaces this replica's waiting requests and their batches in its backup.
    pub(super) async fn back_up_unsent(&self, waiting: Option<(u64, Vec<String>)>) {
        let unsent = waiting.map(|(requests, batches)| self.unsent(requests, batches));
        if let Err(error) = self.backup.save(BACKUP_KIND, vec![(self.replica.clone(), unsent)]).await {
            tracing::debug!(cause = %error, "usage that Redis has not taken is only in memory");
        }
    }

    pub(super) async fn write_unsent_file(&self, data: PathBuf, requests: u64, batches: Vec<String>) {
        if batches.is_empty() {
            return;
        }
        let unsent = self.unsent(requests, batches);
        let written = spawn_blocking(move || unsent.write(&data)).await;
        match written.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => {
                self.back_up_unsent(None).await;
                tracing::warn!(requests, "usage that Redis has not taken waits in the data folder");
            }
            Err(error) => {
                tracing::error!(requests, cause = %error, "usage that Redis has not taken may be lost")
            }
        }
    }

    /// Sends earlier replicas' usage, before any call is admitted if Redis is up. Call it outside any runtime.
    pub fn send_inherited_usage(self: &Arc<Self>, state: &State) -> Result<(), OpenError> {
        let mut inherited: Vec<_> =
            self.backup.load(BACKUP_KIND)?.into_iter().map(|(_, it)| (it, None)).collect();
        // With Redis, there need be no data folder.
        let paths = fs::read_dir(&state.data).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)) {
            match Unsent::read(&path) {
                Ok(unsent) if unsent.fleet == self.key("") => inherited.push((unsent, Some(path))),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(OpenError::Unreadable(path, error));
                }
                // It is another fleet's, or a replica that shares the folder has just sent it.
                _ => {}
            }
        }
        for (unsent, path) in inherited {
            if state.background.block_on(self.send_unsent(&unsent, path.clone())).is_ok() {
                continue;
            }
            let fleet = self.clone();
            fleet.inherited_requests.fetch_add(unsent.requests, Ordering::Relaxed);
            state.background.spawn_detached(async move {
                while fleet.send_unsent(&unsent, path.clone()).await.is_err() {
                    tokio::time::sleep(SYNC_INTERVAL).await;
                }
                fleet.inherited_requests.fetch_sub(unsent.requests, Ordering::Relaxed);
            });
        }
        Ok(())
    }

    /// `path` is `None` for usage from the backup.
    async fn send_unsent(&self, unsent: &Unsent, path: Option<PathBuf>) -> Result<(), StateError> {
        // If Redis has lost data, this usage must be added after the restore, or the restore would hide it.
        self.sync().await?;
        for batch in &unsent.batches {
            self.redis.script::<()>(&self.invocation_as(&unsent.replica, &SYNC, batch)).await?;
        }
        tracing::info!(requests = unsent.requests, "Redis has taken the usage of an earlier replica");
        let Some(path) = path else {
            return self.backup.save(BACKUP_KIND, vec![(unsent.replica.clone(), None::<Unsent>)]).await;
        };
        if let Ok(Err(error)) = spawn_blocking(move || fs::remove_file(path)).await
            && error.kind() != ErrorKind::NotFound
        {
            tracing::error!(cause = %error, "delete {}.{EXTENSION} from the data folder", unsent.replica);
        }
        Ok(())
    }
}
