//! The audit log: an empty marker for each entry, whose name sorts newest first and points into a journal.
//!
//! When the run is erased, the redacted entry is stored under the same name in another folder.

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use orkas_core::run::{Entry, Millis, RunId};

use super::Replica;
use super::index::{descending, older_than, sort_key};
use super::store::MAX_TRANSFERS;
use crate::engine::{AuditEntry, Result};

const MARKERS: &str = "audit";
const REDACTED: &str = "erased-audit";
const DELETE_BATCH_SIZE: usize = 500;

pub fn audit_marker(run: &RunId, entry: &Entry) -> Path {
    Path::from(MARKERS).join(name(run, entry))
}

fn name(run: &RunId, entry: &Entry) -> String {
    format!("{}_{}", sort_key(entry.at, run), descending(entry.seq))
}

impl Replica {
    /// A page includes all of its last millisecond, since the next page starts before that time.
    pub async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>> {
        let after = before.map(older_than).unwrap_or_default();
        let names = self.store.names(&MARKERS.into(), &after).await?;
        let mut entries = names.map_ok(|name| self.audit_entry(name)).try_buffered(MAX_TRANSFERS);
        let mut page: Vec<AuditEntry> = Vec::new();
        while let Some(audit_entry) = entries.try_next().await? {
            let Some(audit_entry) = audit_entry else { continue };
            if page.len() >= limit && page.last().is_none_or(|last| last.entry.at != audit_entry.entry.at) {
                break;
            }
            page.push(audit_entry);
        }
        Ok(page)
    }

    async fn audit_entry(&self, marker: String) -> Result<Option<AuditEntry>> {
        let [_, run, seq] = marker.split('_').collect::<Vec<_>>()[..] else { return Ok(None) };
        let (run, seq) = (RunId(run.into()), !u64::from_str_radix(seq, 16).unwrap_or_default());
        if let Some(body) = self.packed_entry(&run, seq).await? {
            match self.values.unpack_entry(&body).await {
                Ok(entry) if name(&run, &entry) == marker => {
                    let caller = self.spec(&run).await.ok().map(|spec| spec.caller.clone());
                    return Ok(Some(AuditEntry { run, caller, erased_by: None, entry }));
                }
                Ok(_) => {}
                Err(error) => tracing::error!(%run, %error, "an entry of the audit log is unreadable"),
            }
        }
        let redacted = self.store.get(&Path::from(REDACTED).join(marker)).await?;
        Ok(redacted.map(|redacted| serde_json::from_slice(&redacted)).transpose()?)
    }

    pub async fn store_redacted(&self, redacted: AuditEntry) -> Result<()> {
        let path = Path::from(REDACTED).join(name(&redacted.run, &redacted.entry));
        self.store.create(&path, serde_json::to_string(&redacted)?).await.map(drop)
    }

    pub async fn expire_audit(&self, before: Millis) -> Result<()> {
        let names = self.store.names(&REDACTED.into(), &older_than(before)).await?;
        let mut batches = names.chunks(DELETE_BATCH_SIZE);
        while let Some(names) = batches.next().await {
            let names: Vec<String> = names.into_iter().collect::<Result<_>>()?;
            for folder in [MARKERS, REDACTED] {
                let paths = names.iter().map(|name| Path::from(folder).join(&**name));
                self.store.delete(paths.collect()).await?;
            }
        }
        Ok(())
    }
}
