//! Loads a run from the database, and commits its changes.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_core::run::RunId;

use super::EngineState;
use super::index::IndexUpdate;
use super::write::{MessageKey, PackedEntry, RowTarget, RunChange, RunKey, RunRow};
use crate::engine::active::{ActiveRun, AfterCommit};
use crate::engine::crashes::{CrashGuard, sets_aside};
use crate::engine::entry::{SplitEntry, ValuePart};
use crate::engine::values::{Hash, split};
use crate::engine::{EngineError, Result, blocking};

pub struct LoadedRun {
    pub active: ActiveRun,
    /// This is `None` until the first commit.
    stored: Option<(RunKey, RunRow)>,
    /// This is set from the load until the run makes progress.
    pub guard: Option<CrashGuard>,
    /// The run has started a process on this machine since it was loaded.
    has_local_call: bool,
}

impl LoadedRun {
    pub fn begin(active: ActiveRun) -> Self {
        Self { active, stored: None, guard: None, has_local_call: false }
    }

    /// Resumes the run if it had calls in flight, which are now lost. `is_retried` means that a request to retry it is
    /// waiting.
    pub async fn load(engine: &Arc<EngineState>, id: &RunId, is_retried: bool) -> Result<Option<Self>> {
        let Some(stored) = engine.storage.read_run(id, 0).await? else { return Ok(None) };
        let id = id.clone();
        let mut guard = engine.crashes.guard(&id, None).await;
        let stays_set_aside = stored.entries.last().is_some_and(|last| sets_aside(last))
            && !is_retried
            && !engine.messages(&id).await?.0.iter().any(|(_, message)| message.reopens());
        let is_set_aside = stays_set_aside || guard.is_crash_loop();
        let limit = engine.effects.run_limit(is_set_aside);
        guard.begin_work().await;
        let _permit = engine.restores.acquire().await;
        let engine = engine.clone();
        let restored =
            blocking(move || ActiveRun::restore(&engine.storage.values, id, &stored.entries, limit));
        let mut active = restored.await??;
        if is_set_aside {
            active.end_as_set_aside();
        } else if stored.row.busy {
            active.resume();
        }
        Ok(Some(Self { stored: Some((stored.key, stored.row)), guard: Some(guard), ..Self::begin(active) }))
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Commits everything, wakes the recipients of messages, and returns the calls to start or cancel.
    /// It can be retried after any error except `NoSuchRun`, which means that the run was erased.
    pub async fn commit(
        &mut self,
        engine: &Arc<EngineState>,
        received: &[MessageKey],
    ) -> Result<AfterCommit> {
        let (row, entries, messages) = (self.row(), self.active.uncommitted(), self.active.unsent());
        let has_new_row = self.stored.is_none_or(|(_, stored)| stored != row);
        let has_entries = !entries.is_empty();
        if has_new_row || has_entries || !messages.is_empty() || !received.is_empty() {
            let (change, parts) = self.change(has_new_row.then_some(row), received)?;
            let _guard = engine.storage.store_values(parts).await?;
            let key = engine.storage.writer.commit(change).await?;
            self.stored = Some((key.ok_or_else(|| EngineError::NoSuchRun(self.active.id().clone()))?, row));
        }
        let has_progressed = self.active.has_progressed();
        let committed = self.active.take_committed();
        if let Some(guard) = self.guard.take_if(|_| has_progressed) {
            guard.clear().await;
        } else if let Some(guard) = &mut self.guard {
            self.has_local_call |= committed.requests.iter().any(|request| engine.effects.is_local(request));
            if !self.has_local_call {
                guard.pause_work().await;
            }
        }
        if !committed.new_entries.is_empty() {
            (engine.observer)(self.active.id(), &committed.new_entries);
        }
        if has_entries {
            engine.watchers.notify(self.active.id());
        }
        committed.messages.iter().for_each(|(recipient, _)| engine.wake(recipient));
        Ok(committed)
    }

    fn row(&self) -> RunRow {
        let (core, ended_at, usage) = (self.active.core(), self.active.ended_at(), self.active.usage());
        RunRow { status: core.status(), ended_at, usage, busy: !core.is_idle(), wake_at: core.wake_at() }
    }

    /// Also returns the large values that the commit refers to.
    fn change(
        &self,
        row: Option<RunRow>,
        received: &[MessageKey],
    ) -> serde_json::Result<(RunChange, HashMap<Hash, ValuePart>)> {
        let (mut entries, mut sent, mut parts) = (Vec::new(), Vec::new(), HashMap::new());
        for (entry, audited) in self.active.uncommitted() {
            let (body, own) = SplitEntry::split(entry)?;
            parts.extend(own);
            entries.push(PackedEntry { seq: entry.seq, body, audited_at: audited.then_some(entry.at) });
        }
        for (recipient, message) in self.active.unsent() {
            let (body, own) = split(message)?;
            parts.extend(own.into_iter().map(|(hash, text)| (hash, ValuePart::Packed(text))));
            sent.push((recipient.clone(), body));
        }
        let active = &self.active;
        let run =
            self.stored.map_or_else(|| RowTarget::New(active.summary()), |(key, _)| RowTarget::Stored(key));
        let has_new_status = self.stored.is_none_or(|(_, stored)| stored.status != active.core().status());
        let index = IndexUpdate {
            state: (has_new_status || active.have_approvals_changed())
                .then(|| (active.summary(), active.approvals())),
            scopes: active.unindexed_scopes(),
            values: parts.keys().cloned().collect(),
        };
        let (id, received) = (active.id().clone(), received.to_vec());
        Ok((RunChange { id, run, entries, row, index, sent, received }, parts))
    }
}
