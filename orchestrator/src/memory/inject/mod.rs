//! Memory around a model call: the note before it, and the record after it.

mod note;

use jiff::Timestamp;
use orkas_core::run::{RecallRequest, recall_limits};

pub use note::{Note, entry};

use orkas_core::run::Scope;

use super::short::Session;
use super::store::{Change, Due};
use super::{Memory, MemoryError, Message, Query, Result, blocking, message};
use note::Material;

pub(super) const MOST_COUNTING: usize = 256;
const MOST_KNOWN: usize = 200;
/// A session that has grown by so many turns is consolidated without waiting for its end.
const GROWN_TURNS: u32 = 20;
/// In a scope, stands for the scope before it and all under that.
const EVERYONE: &str = "*";

impl Memory {
    pub async fn note(
        &self,
        scope: &Scope,
        RecallRequest { query, session, mut known, k, budget }: RecallRequest,
    ) -> Result<Note> {
        let (k, budget) = recall_limits(k, budget).map_err(MemoryError::Invalid)?;
        if known.len() > MOST_KNOWN {
            return Err(MemoryError::Invalid(format!("`known` may have at most {MOST_KNOWN} texts")));
        }
        // Some of the best will be messages that the model has already.
        let wanted = Query::new(&query, 2 * k + known.len());
        let shelves = shelves_of(scope);
        let (approved, session, hits) = tokio::try_join!(
            self.permanent.for_call(&shelves, &wanted.query, k),
            self.session_or_none(scope, session.as_deref()),
            self.search(scope, &wanted),
        )?;
        known.push(query);
        let found = hits.into_iter().map(|hit| hit.item).collect();
        let compose =
            move || Ok(note::compose(Material { approved, session, found, known: &known }, k, budget));
        let note = blocking(compose).await?;
        self.count_uses(scope, note.items.clone());
        Ok(note)
    }

    /// Adds turns to a session that goes on, in both tiers. Gives the number that were new.
    pub async fn converse(&self, scope: &Scope, session: &str, messages: Vec<Message>) -> Result<usize> {
        let now = Timestamp::now();
        let turns = message::turns(Some(session), messages, now).map_err(MemoryError::Invalid)?;
        let due = Due { at: now + self.short.ttl, or_turns: GROWN_TURNS };
        let added =
            self.apply(scope, Change { add: turns.clone(), due: Some(due), ..Change::default() }).await?;
        // Read back, since one that was forgotten is not stored again.
        let mut stored =
            self.store.get(scope, &Vec::from_iter(turns.into_iter().map(|turn| turn.id))).await?;
        stored.retain(|turn| turn.session.as_deref() == Some(session));
        if let Err(error) = self.short.say(scope, session, &stored).await {
            tracing::warn!(%error, "turns are in long-term memory, but not in their session");
        }
        Ok(added)
    }

    /// Drops its short-term memory, and has it consolidated now.
    pub async fn end_session(&self, scope: &Scope, session: &str) -> Result<()> {
        self.short.end(scope, session).await?;
        self.store.hasten(scope, session, Timestamp::now()).await
    }

    /// Nobody waits for it, and under a flood some uses go uncounted.
    pub(super) fn count_uses(&self, scope: &Scope, ids: Vec<String>) {
        let Some(seat) = self.counting.clone().try_acquire_owned().ok().filter(|_| !ids.is_empty()) else {
            return;
        };
        let (store, scope) = (self.store.clone(), scope.clone());
        self.tasks.spawn(async move {
            if let Err(error) = store.touch(&scope, &ids, Timestamp::now()).await {
                tracing::warn!(%error, "uses of memory were not counted");
            }
            drop(seat);
        });
    }

    /// Its turns are in long-term memory too, so a call does without it rather than fail.
    async fn session_or_none(&self, scope: &Scope, name: Option<&str>) -> Result<Session> {
        let Some(name) = name else { return Ok(Session::default()) };
        match self.short.session(scope, name).await {
            Err(MemoryError::Storage(cause)) => {
                tracing::warn!(cause, "a call goes without its session");
                Ok(Session::default())
            }
            outcome => outcome,
        }
    }
}

/// The scopes whose documents apply: for `acme:ann`, they are `*`, `acme:*`, `acme:ann:*` and itself.
pub(super) fn shelves_of(scope: &Scope) -> Vec<Scope> {
    let parts: Vec<_> = scope.as_str().split(':').collect();
    let wide = (0..=parts.len()).map(|depth| [&parts[..depth], &[EVERYONE]].concat().join(":"));
    wide.filter_map(|name| name.parse().ok()).filter(|wide| wide != scope).chain([scope.clone()]).collect()
}
