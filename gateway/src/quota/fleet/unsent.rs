//! Usage that Redis had not taken when a replica stopped. It waits in the data folder for the next start.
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
use super::sync::{SYNC, SYNC_INTERVAL, SyncReply};
use crate::state::{Folder, OpenError, State, StateError};

const FORMAT: u32 = 1;
const EXTENSION: &str = "unsent";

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
    pub(super) async fn write_unsent_file(&self, data: PathBuf, requests: u64, batches: Vec<String>) {
        let (fleet, replica) = (self.key(""), self.replica.clone());
        let unsent = Unsent { format: FORMAT, fleet, replica, requests, batches };
        let written = spawn_blocking(move || unsent.write(&data)).await;
        match written.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => tracing::warn!(requests, "usage that Redis has not taken waits in the data folder"),
            Err(error) => tracing::error!(requests, cause = %error, "usage that Redis has not taken is lost"),
        }
    }

    /// Sends stopped replicas' usage, before any call is admitted if Redis is up. Call it outside any runtime.
    pub fn send_unsent_files(
        self: &Arc<Self>,
        State { data, background, .. }: &State,
    ) -> Result<(), OpenError> {
        // With Redis, there need be no data folder.
        let paths = fs::read_dir(data).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)) {
            let unsent = match Unsent::read(&path) {
                Ok(unsent) if unsent.fleet == self.key("") => unsent,
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(OpenError::Unreadable(path, error));
                }
                // It is another fleet's, or a replica that shares the folder has just sent it.
                _ => continue,
            };
            if background.block_on(self.send_unsent(&unsent, &path)).is_ok() {
                continue;
            }
            let fleet = self.clone();
            fleet.inherited_requests.fetch_add(unsent.requests, Ordering::Relaxed);
            background.spawn_detached(async move {
                while fleet.send_unsent(&unsent, &path).await.is_err() {
                    tokio::time::sleep(SYNC_INTERVAL).await;
                }
                fleet.inherited_requests.fetch_sub(unsent.requests, Ordering::Relaxed);
            });
        }
        Ok(())
    }

    async fn send_unsent(&self, unsent: &Unsent, path: &Path) -> Result<(), StateError> {
        for batch in &unsent.batches {
            self.run_as::<SyncReply>(&unsent.replica, &SYNC, batch).await?;
        }
        tracing::info!(requests = unsent.requests, "Redis has taken the usage of a stopped replica");
        let path = path.to_owned();
        if let Ok(Err(error)) = spawn_blocking(move || fs::remove_file(path)).await
            && error.kind() != ErrorKind::NotFound
        {
            tracing::error!(cause = %error, "delete {}.{EXTENSION} from the data folder", unsent.replica);
        }
        Ok(())
    }
}
