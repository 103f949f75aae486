//! Builds the note that a model call gets, and records the turns afterwards.

mod note;

use jiff::Timestamp;
use orkas_core::run::{RecallRequest, recall_limits};

pub use note::{Note, entry};

use orkas_core::run::Scope;

use super::short::Session;
use super::store::{Due, ItemChange};
use super::{Memory, MemoryError, MemoryInputError, Message, Query, Result, blocking, message};
use note::NoteContents;

pub(super) const MAX_PENDING_USE_COUNTS: usize = 256;
const MAX_KNOWN_TEXTS: usize = 200;
/// A session with this many new turns is consolidated without waiting for its end.
const MAX_UNCONSOLIDATED_TURNS: u32 = 20;
/// A last segment of `*` stands for the parent scope and all scopes under it.
const WILDCARD: &str = "*";

impl Memory {
    pub async fn note(
        &self,
        scope: &Scope,
        RecallRequest { query, session, mut known, k, budget }: RecallRequest,
    ) -> Result<Note> {
        let (k, budget) =
            recall_limits(k, budget).map_err(|error| MemoryInputError::RecallLimits(error.into()))?;
        if known.len() > MAX_KNOWN_TEXTS {
            return Err(
                MemoryInputError::TooLarge { what: "`known`", max: MAX_KNOWN_TEXTS, unit: "texts" }.into()
            );
        }
        // More items are fetched than needed, because some will be messages that the model has already.
        let wanted = Query::new(&query, 2 * k + known.len());
        let scopes = document_scopes(scope);
        let (approved, session, hits) = tokio::try_join!(
            self.permanent.for_call(&scopes, &wanted.query, k),
            self.session_or_none(scope, session.as_deref()),
            self.search(scope, &wanted),
        )?;
        known.push(query);
        let found = hits.into_iter().map(|hit| hit.item).collect();
        let compose =
            move || Ok(note::compose(NoteContents { approved, session, found, known: &known }, k, budget));
        let note = blocking(compose).await?;
        self.count_uses(scope, note.items.clone());
        Ok(note)
    }

    /// Adds turns to an open session and to long-term memory. Returns how many were new.
    pub async fn record_turns(&self, scope: &Scope, session: &str, messages: Vec<Message>) -> Result<usize> {
        let now = Timestamp::now();
        let turns = message::turns(Some(session), messages, now)?;
        let due = Due { at: now + self.short.ttl, max_waiting_turns: MAX_UNCONSOLIDATED_TURNS };
        let added = self
            .apply(scope, ItemChange { add: turns.clone(), due: Some(due), ..ItemChange::default() })
            .await?;
        // The turns are read back, because a forgotten one is not stored again.
        let mut stored =
            self.store.get(scope, &Vec::from_iter(turns.into_iter().map(|turn| turn.id))).await?;
        stored.retain(|turn| turn.session.as_deref() == Some(session));
        if let Err(error) = self.short.add_turns(scope, session, &stored).await {
            tracing::warn!(%error, "turns are in long-term memory, but not in their session");
        }
        Ok(added)
    }

    /// Drops the session's short-term memory, and makes it due for consolidation now.
    pub async fn end_session(&self, scope: &Scope, session: &str) -> Result<()> {
        self.short.end(scope, session).await?;
        self.store.make_due(scope, session, Timestamp::now()).await
    }

    /// Counts uses in the background. Under heavy load, some are not counted.
    pub(super) fn count_uses(&self, scope: &Scope, ids: Vec<String>) {
        let Some(permit) =
            self.pending_use_counts.clone().try_acquire_owned().ok().filter(|_| !ids.is_empty())
        else {
            return;
        };
        let (store, scope) = (self.store.clone(), scope.clone());
        self.tasks.spawn(async move {
            if let Err(error) = store.touch(&scope, &ids, Timestamp::now()).await {
                tracing::warn!(%error, "uses of memory were not counted");
            }
            drop(permit);
        });
    }

    /// A storage error gives an empty session, because the turns are also in long-term memory.
    async fn session_or_none(&self, scope: &Scope, name: Option<&str>) -> Result<Session> {
        let Some(name) = name else { return Ok(Session::default()) };
        match self.short.session(scope, name).await {
            Err(MemoryError::Storage(cause)) => {
                tracing::warn!(%cause, "a call goes without its session");
                Ok(Session::default())
            }
            outcome => outcome,
        }
    }
}

/// Returns the scopes whose documents apply. For `acme:ann`, they are `*`, `acme:*`, `acme:ann:*` and itself.
pub(super) fn document_scopes(scope: &Scope) -> Vec<Scope> {
    let parts: Vec<_> = scope.as_str().split(':').collect();
    let wide = (0..=parts.len()).map(|depth| [&parts[..depth], &[WILDCARD]].concat().join(":"));
    wide.filter_map(|name| name.parse().ok()).filter(|wide| wide != scope).chain([scope.clone()]).collect()
}
