//! Lets a person see what is remembered, and why.

use jiff::Timestamp;
use orkas_core::run::Scope;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::store::{Filter, Order};
use super::transfer::read_time;
use super::{Item, Kind, Memory, MemoryError, MemoryInputError, Result, check_range};

pub const MAX_PAGE_SIZE: usize = 1000;
const DEFAULT_PAGE_SIZE: usize = 50;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ItemQuery {
    #[arg(long, ignore_case = true)]
    #[param(inline)]
    pub kind: Option<Kind>,
    #[arg(long)]
    pub session: Option<String>,
    /// What a fact settles, the kind of an event, or the level of a summary
    #[arg(long)]
    pub topic: Option<String>,
    /// From this day or time on
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Before this day or time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// Also list what was superseded
    #[arg(long)]
    #[serde(default)]
    pub superseded: bool,
    /// In the order in which they were added, not the newest first
    #[arg(long)]
    #[serde(default)]
    pub as_added: bool,
    /// The last id of the page before
    #[arg(long, value_name = "ID")]
    pub after: Option<String>,
    /// From 1 to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// Such as travel or meeting
    #[arg(long)]
    kind: Option<String>,
    /// From this day or time on
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this day or time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The last id of the page before
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// From 1 to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl From<EventQuery> for ItemQuery {
    fn from(EventQuery { kind, since, until, after, limit }: EventQuery) -> Self {
        let topic = kind.map(|kind| kind.to_lowercase());
        Self { kind: Some(Kind::Event), topic, since, until, after, limit, ..Self::default() }
    }
}

impl ItemQuery {
    /// Lists one page of an export.
    pub fn for_export(after: Option<String>) -> Self {
        Self { superseded: true, as_added: true, after, limit: Some(200), ..Self::default() }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryPage)]
pub struct ItemPage {
    pub items: Vec<Item>,
    /// The next page's `after`.
    pub next: Option<String>,
    /// How many of the scope's sessions have turns that are not consolidated yet.
    pub unconsolidated: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryDetail)]
pub struct ItemDetail {
    pub item: Item,
    /// The messages that it came from.
    pub sources: Vec<Item>,
    pub derived_from: Vec<Item>,
    /// Every version of it, oldest first.
    pub history: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ScopePage {
    pub scopes: Vec<ScopeSize>,
    /// The next page's `after`.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ScopeSize {
    pub scope: String,
    pub items: u64,
}

impl Memory {
    pub async fn list(&self, scope: &Scope, listing: ItemQuery) -> Result<ItemPage> {
        let limit = listing.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        check_range("limit", limit, MAX_PAGE_SIZE)?;
        let filter = Filter {
            kind: listing.kind,
            session: listing.session,
            topic: listing.topic,
            since: parse_optional_time("since", listing.since.as_deref())?,
            until: parse_optional_time("until", listing.until.as_deref())?,
            superseded: listing.superseded,
            order: if listing.as_added { Order::Added } else { Order::Newest },
            after: listing.after,
            limit: limit + 1,
            ..Filter::default()
        };
        // The backlog is read before the items, so that 0 means that the items are complete.
        let unconsolidated = self.store.backlog(Some(scope)).await?;
        let mut items = self.store.list(scope, &filter).await?;
        let next = (items.len() > limit).then(|| items[limit - 1].id.clone());
        items.truncate(limit);
        Ok(ItemPage { items, next, unconsolidated })
    }

    pub async fn detail(&self, scope: &Scope, id: &str) -> Result<ItemDetail> {
        let item = self.item(scope, id).await?;
        let sources = item.sources.iter().filter(|source| *source != id).take(MAX_PAGE_SIZE);
        Ok(ItemDetail {
            sources: self.store.get(scope, &sources.cloned().collect::<Vec<_>>()).await?,
            derived_from: self.store.get(scope, &item.derived_from).await?,
            history: self.store.history(scope, id).await?,
            item,
        })
    }

    pub async fn scopes(&self, after: Option<&Scope>, limit: usize) -> Result<ScopePage> {
        let found = self.store.scopes(after, limit).await?;
        let next = found.last().filter(|_| found.len() == limit).map(|(scope, _)| scope.to_string());
        let scopes = found.into_iter().map(|(scope, items)| ScopeSize { scope: scope.to_string(), items });
        Ok(ScopePage { scopes: scopes.collect(), next })
    }

    pub(super) async fn item(&self, scope: &Scope, id: &str) -> Result<Item> {
        let found = self.store.get(scope, &[id.to_owned()]).await?.pop();
        found.ok_or_else(|| MemoryError::not_found("item", id))
    }
}

pub(super) fn parse_optional_time(field: &'static str, text: Option<&str>) -> Result<Option<Timestamp>> {
    Ok(text.map(read_time).transpose().map_err(|source| MemoryInputError::Time { field, source })?)
}
