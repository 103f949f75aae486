//! Stores a fact that an agent or a flow states explicitly.

use jiff::Timestamp;
use orkas_core::run::Scope;
use serde::Deserialize;

use super::digest::{self, Claim, ClaimRelation, speaker};
use super::reconcile;
use crate::memory::store::{Filter, Order};
use crate::memory::{Item, Kind, Memory, Query, Result, check_range};

const MAX_FACT_BYTES: usize = 4096;
const MAX_TURNS_SEARCHED: usize = 20;
const MAX_SIMILAR_FACTS: usize = 5;

#[derive(Deserialize)]
pub struct Fact {
    text: String,
    topic: Option<String>,
    about: Option<String>,
}

impl Memory {
    /// Returns the fact's id. Its source is the user's last turn in `session`, so it is forgotten with that turn.
    pub async fn remember(&self, scope: &Scope, session: &str, key: &str, fact: Fact) -> Result<String> {
        let (text, topic) = (fact.text.trim(), non_empty(fact.topic.as_deref()));
        check_range("a fact's length in bytes", text.len(), MAX_FACT_BYTES)?;
        let (said, unnamed) = (self.last_from_user(scope, session).await?, Item::default());
        let about = non_empty(fact.about.as_deref());
        let subject = about.unwrap_or(speaker(said.as_ref().unwrap_or(&unnamed)));
        let built = digest::fact(text, subject, topic.unwrap_or_default(), &Vec::from_iter(&said));
        let id = Item::derive_id("fact", &["remembered", key]);
        let item = Item {
            id: id.clone(),
            at: Timestamp::now(),
            session: Some(session.to_owned()),
            role: Some("remembered".to_owned()),
            name: built.name.filter(|_| about.or(topic).is_some()),
            topic: built.topic.filter(|_| topic.is_some()),
            ..built
        };
        let similar = self
            .search(scope, &Query { kinds: vec![Kind::Fact], ..Query::new(text, MAX_SIMILAR_FACTS) })
            .await?;
        let similar = similar.into_iter().map(|hit| hit.item).collect();
        let claims = vec![Claim { item, relation: ClaimRelation::None }];
        let change = reconcile::with_stored(self, scope, claims, similar).await?;
        let id = change.merge.first().map_or(id, |(repeated, _)| repeated.clone());
        self.apply(scope, change).await.map(|_| id)
    }

    /// Reads long-term memory, because a restart or an outage can empty the session.
    async fn last_from_user(&self, scope: &Scope, session: &str) -> Result<Option<Item>> {
        let (kind, session) = (Some(Kind::Turn), Some(session.to_owned()));
        let last =
            Filter { kind, session, order: Order::Newest, limit: MAX_TURNS_SEARCHED, ..Filter::default() };
        Ok(self.store.list(scope, &last).await?.into_iter().find(|turn| turn.role.as_deref() == Some("user")))
    }
}

fn non_empty(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}
