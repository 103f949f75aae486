//! Lets a person correct and forget what is remembered.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::browse::{LONGEST_PAGE, time};
use super::consolidate::revise;
use super::permanent::Author;
use super::{Item, Kind, Memory, MemoryError, Result, Scope};
use crate::engine::Erased;

#[derive(Debug, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    /// What it should say
    pub text: String,
    /// For an event, when it happened
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Forgetting {
    pub ids: Vec<String>,
    /// Also forgets the messages that they rest on.
    #[serde(default)]
    pub sources: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Forgotten {
    /// How many items were erased.
    pub forgotten: usize,
    /// The messages that the named items rested on, which are still there.
    pub sources_kept: Vec<String>,
    /// After a whole scope, the first of those under it, which are still there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes_kept: Vec<String>,
    /// After a whole scope, how many permanent documents were erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub documents: usize,
    /// After a whole scope, how many open sessions were erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sessions: usize,
    /// After a whole scope, what went with its runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: Erased,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Forgotten {
    /// Takes in a further forgetting of the same scope.
    pub fn add(&mut self, more: Self) {
        self.forgotten += more.forgotten;
        self.documents += more.documents;
        self.sessions += more.sessions;
        self.scopes_kept = more.scopes_kept;
    }
}

impl Memory {
    /// Gives the item that supersedes it. That keeps its sources, so that it is forgotten with them.
    pub async fn correct(&self, scope: &Scope, id: &str, correction: Correction) -> Result<Item> {
        let (old, text) = (self.item(scope, id).await?, correction.text.trim());
        let at = time("at", correction.at.as_deref())?;
        let new_id = Item::derive_id(old.kind.as_str(), &["correction", id, text]);
        let refusal = match (old.kind, &old.superseded_by) {
            (_, Some(successor)) if *successor == new_id => return self.item(scope, &new_id).await,
            (_, Some(successor)) => Some(format!("{id:?} was superseded; correct {successor:?}")),
            (Kind::Turn, _) => Some("a message is kept as it was said; forget it, or correct a fact".into()),
            _ if text.is_empty() => Some("a correction needs a text; to remove an item, forget it".into()),
            (Kind::Fact | Kind::Summary, _) if at.is_some() => Some("only an event's time can be set".into()),
            _ => None,
        };
        if let Some(cause) = refusal {
            return Err(MemoryError::Invalid(cause));
        }
        let new = Item {
            id: new_id.clone(),
            text: text.to_owned(),
            // A fact is as of now, so that nothing said earlier can supersede it.
            at: if old.kind == Kind::Fact { Timestamp::now().max(old.at) } else { at.unwrap_or(old.at) },
            role: Some("correction".to_owned()),
            ..old.clone()
        };
        self.apply(scope, revise::replacing(self, scope, &old, new).await?).await?;
        self.item(scope, &new_id).await
    }

    /// With all that was derived from them. If one of them is unknown, none goes.
    pub async fn forget(
        &self,
        scope: &Scope,
        Forgetting { mut ids, sources }: Forgetting,
    ) -> Result<Forgotten> {
        if !(1..=LONGEST_PAGE).contains(&ids.len()) {
            return Err(MemoryError::Invalid(format!("name from 1 to {LONGEST_PAGE} ids")));
        }
        let mut rested_on = Vec::new();
        for id in &ids {
            rested_on.extend(self.item(scope, id).await?.sources);
        }
        if sources {
            ids.append(&mut rested_on);
        }
        // First, so that if it fails the ids are still known to a second try.
        self.short.forget(scope, &ids).await?;
        let gone = self.store.forget(scope, &ids).await?;
        let mut seen: HashSet<String> = gone.iter().cloned().collect();
        rested_on.retain(|id| seen.insert(id.clone()));
        Ok(Forgotten { forgotten: gone.len(), sources_kept: rested_on, ..Forgotten::default() })
    }

    /// In all three tiers. The caller has erased the scope's runs.
    pub async fn forget_scope(&self, author: Author, scope: &Scope) -> Result<Forgotten> {
        let documents = self.permanent.erase_scope(author, scope).await?;
        let sessions = self.short.forget_scope(scope).await?;
        let forgotten = self.store.forget_scope(scope).await?;
        let scopes_kept = self.scopes_under(scope).await?;
        Ok(Forgotten { forgotten, documents, sessions, scopes_kept, ..Forgotten::default() })
    }

    /// In order of name, `ann2` comes between `ann` and `ann:reporter`.
    async fn scopes_under(&self, scope: &Scope) -> Result<Vec<String>> {
        let (mut under, mut after) = (Vec::new(), Some(scope.clone()));
        while after.is_some() && under.is_empty() {
            let page = self.store.scopes(after.as_ref(), LONGEST_PAGE).await?;
            let names = page.into_iter().map(|(name, _)| name);
            after = names.clone().next_back().filter(|last| last.as_str().starts_with(scope.as_str()));
            under.extend(names.filter(|name| scope.covers(name)).map(|name| name.to_string()));
        }
        Ok(under)
    }
}
