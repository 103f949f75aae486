//! Lets a person correct and forget what is remembered.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use orkas_core::run::Scope;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::browse::{MAX_PAGE_SIZE, parse_optional_time};
use super::consolidate::revise;
use super::permanent::Author;
use super::{Item, Kind, Memory, MemoryInputError, Result, check_range};
use crate::erasure::ErasedCounts;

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
#[schema(as = Forgetting)]
pub struct ForgetRequest {
    pub ids: Vec<String>,
    /// Also forgets their source messages.
    #[serde(default)]
    pub sources: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ForgetPreview {
    /// Every item that would be erased.
    pub erased: Vec<Item>,
    /// Items that would stay and may say the same thing: source messages, other items derived from them, and other
    /// versions.
    pub kept: Vec<Item>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Forgotten {
    /// How many items were erased.
    pub forgotten: usize,
    /// The source messages of the erased items that are still stored.
    pub sources_kept: Vec<String>,
    /// When a whole scope is forgotten, the first page of its sub-scopes, which are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes_kept: Vec<String>,
    /// When a whole scope is forgotten, the number of permanent documents erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub documents: usize,
    /// When a whole scope is forgotten, the number of open sessions erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sessions: usize,
    /// When a whole scope is forgotten, what was erased with its runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: ErasedCounts,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Forgotten {
    /// Adds the counts of another pass over the same scope.
    pub fn add(&mut self, more: Self) {
        self.forgotten += more.forgotten;
        self.documents += more.documents;
        self.sessions += more.sessions;
        self.scopes_kept = more.scopes_kept;
    }
}

impl Memory {
    /// Returns the new item that supersedes `id`. It has the same sources, so it is forgotten with them.
    pub async fn correct(&self, scope: &Scope, id: &str, correction: Correction) -> Result<Item> {
        let (old, text) = (self.item(scope, id).await?, correction.text.trim());
        let at = parse_optional_time("at", correction.at.as_deref())?;
        let (text, at) = match old.kind {
            Kind::Event => redate(text, at, old.at)?,
            _ => (text.to_owned(), at),
        };
        let time_given = at.map(|at| at.to_string());
        let parts: Vec<&str> = ["correction", id, &text].into_iter().chain(time_given.as_deref()).collect();
        let new_id = Item::derive_id(old.kind.as_str(), &parts);
        match (old.kind, old.superseded_by.clone()) {
            (_, Some(successor)) if successor == new_id => return self.item(scope, &new_id).await,
            (_, Some(successor)) => Err(MemoryInputError::Superseded { id: id.to_owned(), successor }),
            (Kind::Turn, _) => Err(MemoryInputError::CorrectedTurn),
            _ if text.is_empty() => Err(MemoryInputError::EmptyCorrection),
            (Kind::Fact | Kind::Summary, _) if at.is_some() => Err(MemoryInputError::NotAnEvent),
            _ => Ok(()),
        }?;
        let new = Item {
            id: new_id.clone(),
            text,
            // A corrected fact is dated now, so that nothing said earlier can supersede it.
            at: if old.kind == Kind::Fact { Timestamp::now().max(old.at) } else { at.unwrap_or(old.at) },
            role: Some("correction".to_owned()),
            ..old.clone()
        };
        self.apply(scope, revise::replacing(self, scope, &old, new).await?).await?;
        self.item(scope, &new_id).await
    }

    /// Erases the items and everything derived from them. If any id is unknown, nothing is erased.
    pub async fn forget(
        &self,
        scope: &Scope,
        ForgetRequest { mut ids, sources }: ForgetRequest,
    ) -> Result<Forgotten> {
        let mut source_ids = self.sources_of(scope, &ids).await?;
        if sources {
            ids.append(&mut source_ids);
        }
        // Sessions are cleaned first, so that a retry after a failure still finds the ids.
        self.short.forget(scope, &ids).await?;
        let erased_ids = self.store.forget(scope, &ids).await?;
        let mut seen: HashSet<String> = erased_ids.iter().cloned().collect();
        source_ids.retain(|id| seen.insert(id.clone()));
        Ok(Forgotten { forgotten: erased_ids.len(), sources_kept: source_ids, ..Forgotten::default() })
    }

    /// Says what [`Memory::forget`] would do now, and changes nothing.
    pub async fn preview_forget(&self, scope: &Scope, forgetting: &ForgetRequest) -> Result<ForgetPreview> {
        let ForgetRequest { ids, sources } = forgetting;
        let with_sources = [ids.clone(), self.sources_of(scope, ids).await?].concat();
        let erased = self.store.with_derived(scope, if *sources { &with_sources } else { ids }).await?;
        let mut kept = self.store.with_derived(scope, &with_sources).await?;
        for id in ids {
            kept.extend(self.store.history(scope, id).await?);
        }
        let mut seen: HashSet<String> = erased.iter().map(|item| item.id.clone()).collect();
        kept.retain(|item| seen.insert(item.id.clone()));
        Ok(ForgetPreview { erased, kept })
    }

    /// Returns the ids of these items' source messages. Fails if one of the items is unknown.
    async fn sources_of(&self, scope: &Scope, ids: &[String]) -> Result<Vec<String>> {
        check_range("the number of ids", ids.len(), MAX_PAGE_SIZE)?;
        let mut sources = Vec::new();
        for id in ids {
            sources.extend(self.item(scope, id).await?.sources);
        }
        Ok(sources)
    }

    /// Erases the scope's documents, sessions and long-term items. The caller has erased its runs.
    pub async fn forget_scope(&self, author: Author, scope: &Scope) -> Result<Forgotten> {
        let documents = self.permanent.erase_scope(author, scope).await?;
        let sessions = self.short.forget_scope(scope).await?;
        let forgotten = self.store.forget_scope(scope).await?;
        let mut under = BTreeSet::from_iter(self.scopes_with_items_under(scope).await?);
        under.extend(self.permanent.scopes_under(scope));
        under.extend(self.short.scopes_under(scope).await?);
        let scopes_kept = under.iter().take(MAX_PAGE_SIZE).map(Scope::to_string).collect();
        Ok(Forgotten { forgotten, documents, sessions, scopes_kept, ..Forgotten::default() })
    }

    /// Sub-scopes may be several pages away, because `ann2` sorts between `ann` and `ann:reporter`.
    async fn scopes_with_items_under(&self, scope: &Scope) -> Result<Vec<Scope>> {
        let (mut under, mut after) = (Vec::new(), Some(scope.clone()));
        while after.is_some() && under.is_empty() {
            let page = self.store.scopes(after.as_ref(), MAX_PAGE_SIZE).await?;
            let names = page.into_iter().map(|(name, _)| name);
            after = names.clone().next_back().filter(|last| last.as_str().starts_with(scope.as_str()));
            under.extend(names.filter(|name| scope.covers(name)));
        }
        Ok(under)
    }
}

/// An event's text starts with its date. If either that date or its time is corrected, this updates the other.
fn redate(text: &str, at: Option<Timestamp>, old_at: Timestamp) -> Result<(String, Option<Timestamp>)> {
    let dated = text.split_once(": ").and_then(|(day, rest)| Some((Date::strptime("%F", day).ok()?, rest)));
    let Some((written, rest)) = dated else { return Ok((text.to_owned(), at)) };
    let day_of = |time| TimeZone::UTC.to_datetime(time).date();
    let is_rewritten = written != day_of(old_at);
    match at.map(day_of) {
        Some(day) if is_rewritten && day != written => {
            Err(MemoryInputError::DatesDiffer { written, day }.into())
        }
        Some(day) => Ok((format!("{day}: {rest}"), at)),
        None if is_rewritten => {
            Ok((text.to_owned(), parse_optional_time("text", Some(&written.to_string()))?))
        }
        None => Ok((text.to_owned(), None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_events_text_and_time_name_the_same_day() {
        let may = |day: u8| format!("2026-05-{day:02}T00:00:00Z").parse::<Timestamp>().unwrap();
        for (text, at, expected) in [
            ("2026-05-03: Ran", Some(4), Some(("2026-05-04: Ran", Some(4)))),
            ("2026-05-04: Ran", None, Some(("2026-05-04: Ran", Some(4)))),
            ("2026-05-04: Ran", Some(4), Some(("2026-05-04: Ran", Some(4)))),
            ("2026-05-03: Swam", None, Some(("2026-05-03: Swam", None))),
            ("Note: ran", Some(4), Some(("Note: ran", Some(4)))),
            ("2026-05-04: Ran", Some(5), None),
        ] {
            let expected = expected.map(|(text, at): (&str, Option<u8>)| (text.to_owned(), at.map(may)));
            assert_eq!(redate(text, at.map(may), may(3)).ok(), expected, "{text} {at:?}");
        }
    }
}
