//! The audit log: an empty mark for each entry, whose name sorts newest first and points into a journal.
//!
//! When the run is erased, an object of the same name in another folder keeps the entry's facts.

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use orkas_core::run::{Entry, Millis, RunId};

use super::Shared;
use super::index::{PAST, falling, place};
use super::store::TRANSFERS_AT_ONCE;
use crate::engine::{AuditEntry, EngineError, storage};

const MARKS: &str = "audit";
const FACTS: &str = "erased-audit";
const DELETES_AT_ONCE: usize = 500;

type Result<T> = std::result::Result<T, EngineError>;

pub fn audit_mark(run: &RunId, entry: &Entry) -> Path {
    Path::from(MARKS).join(name(run, entry))
}

fn name(run: &RunId, entry: &Entry) -> String {
    format!("{}_{}", place(entry.at, run), falling(entry.seq))
}

impl Shared {
    /// A page runs on to the end of its last millisecond, since the next one starts before that.
    pub async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>> {
        let after = before.map(|before| format!("{}{PAST}", falling(before))).unwrap_or_default();
        let names = self.store.names(&MARKS.into(), &after).await?;
        let mut marked = names.map_ok(|name| self.audited(name)).try_buffered(TRANSFERS_AT_ONCE);
        let mut page: Vec<AuditEntry> = Vec::new();
        while let Some(audited) = marked.try_next().await? {
            let Some(audited) = audited else { continue };
            if page.len() >= limit && page.last().is_none_or(|last| last.entry.at != audited.entry.at) {
                break;
            }
            page.push(audited);
        }
        Ok(page)
    }

    async fn audited(&self, mark: String) -> Result<Option<AuditEntry>> {
        let [_, run, seq] = mark.split('_').collect::<Vec<_>>()[..] else { return Ok(None) };
        let (run, seq) = (RunId(run.into()), !u64::from_str_radix(seq, 16).unwrap_or_default());
        if let Some(body) = self.packed_entry(&run, seq).await? {
            match self.values.unpack_entry(&body).await {
                Ok(entry) if name(&run, &entry) == mark => {
                    let caller = self.spec(&run).await.ok().map(|spec| spec.caller.clone());
                    return Ok(Some(AuditEntry { run, caller, erased_by: None, entry }));
                }
                Ok(_) => {}
                Err(error) => tracing::error!(%run, %error, "an entry of the audit log is unreadable"),
            }
        }
        let facts = self.store.get(&Path::from(FACTS).join(mark)).await?;
        facts.map(|facts| serde_json::from_slice(&facts).map_err(storage)).transpose()
    }

    pub async fn keep_audit_facts(&self, facts: AuditEntry) -> Result<()> {
        let path = Path::from(FACTS).join(name(&facts.run, &facts.entry));
        self.store.create(&path, serde_json::to_string(&facts).map_err(storage)?).await.map(drop)
    }

    pub async fn expire_audit(&self, before: Millis) -> Result<()> {
        let names = self.store.names(&FACTS.into(), &format!("{}{PAST}", falling(before))).await?;
        let mut batches = names.chunks(DELETES_AT_ONCE);
        while let Some(names) = batches.next().await {
            let names: Vec<String> = names.into_iter().collect::<Result<_>>()?;
            for folder in [MARKS, FACTS] {
                self.store
                    .delete(names.iter().map(|name| Path::from(folder).join(&**name)).collect())
                    .await?;
            }
        }
        Ok(())
    }
}
