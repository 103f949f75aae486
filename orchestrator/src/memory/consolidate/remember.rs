//! Keeps a fact that an agent or a flow states on purpose.

use jiff::Timestamp;
use orkas_core::run::Scope;
use serde::Deserialize;

use super::digest::{self, Bearing, Claim, speaker};
use super::weigh;
use crate::memory::store::{Filter, Order};
use crate::memory::{Item, Kind, Memory, MemoryError, Query, Result};

const MAX_FACT_BYTES: usize = 4096;
const LAST_TURNS: usize = 20;
const ALIKE: usize = 5;

#[derive(Deserialize)]
pub struct Fact {
    text: String,
    topic: Option<String>,
    about: Option<String>,
}

impl Memory {
    /// Gives the fact's id. It rests on the user's last turn in `session`, and is forgotten with that.
    pub async fn remember(&self, scope: &Scope, session: &str, key: &str, fact: Fact) -> Result<String> {
        let (text, topic) = (fact.text.trim(), given(fact.topic.as_deref()));
        if !(1..=MAX_FACT_BYTES).contains(&text.len()) {
            return Err(MemoryError::Invalid(format!("a fact has 1 to {MAX_FACT_BYTES} bytes of text")));
        }
        let (said, unnamed) = (self.last_from_user(scope, session).await?, Item::default());
        let about = given(fact.about.as_deref());
        let whose = about.unwrap_or(speaker(said.as_ref().unwrap_or(&unnamed)));
        let made = digest::fact(text, whose, topic.unwrap_or_default(), &Vec::from_iter(&said));
        let id = Item::derive_id("fact", &["remembered", key]);
        let item = Item {
            id: id.clone(),
            at: Timestamp::now(),
            session: Some(session.to_owned()),
            role: Some("remembered".to_owned()),
            name: made.name.filter(|_| about.or(topic).is_some()),
            topic: made.topic.filter(|_| topic.is_some()),
            ..made
        };
        let alike = self.search(scope, &Query { kinds: vec![Kind::Fact], ..Query::new(text, ALIKE) }).await?;
        let alike = alike.into_iter().map(|hit| hit.item).collect();
        let claims = vec![Claim { item, bearing: Bearing::None }];
        let change = weigh::against_known(self, scope, claims, alike).await?;
        let id = change.merge.first().map_or(id, |(repeated, _)| repeated.clone());
        self.apply(scope, change).await.map(|_| id)
    }

    /// From long-term memory, since a restart or an outage can empty the session.
    async fn last_from_user(&self, scope: &Scope, session: &str) -> Result<Option<Item>> {
        let (kind, session) = (Some(Kind::Turn), Some(session.to_owned()));
        let last = Filter { kind, session, order: Order::Newest, limit: LAST_TURNS, ..Filter::default() };
        Ok(self.store.list(scope, &last).await?.into_iter().find(|turn| turn.role.as_deref() == Some("user")))
    }
}

fn given(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}
