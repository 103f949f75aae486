//! Where long-term memory is kept. A store only looks things up and never tokenizes or ranks, so every store finds the
//! same items. A scope's results never depend on another scope.

pub mod postgres;
pub mod sqlite;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use async_trait::async_trait;
use jiff::Timestamp;
use orkas_core::run::Scope;

use super::{Item, Kind, Result};

/// A store's own number for an item, higher for a later one. Never shown to a caller.
pub type ItemKey = i64;

/// This many full vectors are compared for each result that is asked for.
const SHORTLIST_FACTOR: usize = 4;
/// One model's vectors differ a little between calls and machines.
const SAME_MODEL_COSINE: f32 = 0.995;

pub trait ItemStore: Items + Queue + Words + Vectors {}

impl<T: Items + Queue + Words + Vectors> ItemStore for T {}

#[async_trait]
pub trait Items: Send + Sync {
    /// Applies the change atomically and durably. Returns how many items were new.
    async fn apply(&self, scope: &Scope, change: ItemChange<IndexedItem>) -> Result<usize>;

    /// Returns the items that exist, in the order of `ids`.
    async fn get(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>>;

    async fn list(&self, scope: &Scope, filter: &Filter) -> Result<Vec<Item>>;

    /// Returns every version of the item, oldest first.
    async fn history(&self, scope: &Scope, id: &str) -> Result<Vec<Item>>;

    /// Counts a use of each item.
    async fn touch(&self, scope: &Scope, ids: &[String], now: Timestamp) -> Result<()>;

    /// Returns what [`Items::forget`] would erase, in insertion order.
    async fn with_derived(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>>;

    /// Erases the items and everything derived from them, and returns the erased ids. The ids are kept, so that the
    /// items are not added again. Anything that an erased item had superseded stays superseded.
    async fn forget(&self, scope: &Scope, ids: &[String]) -> Result<Vec<String>>;

    /// Erases every name, id and text of the scope. Returns how many items were erased.
    async fn forget_scope(&self, scope: &Scope) -> Result<usize>;

    /// Returns scopes in order of name, each with its number of items.
    async fn scopes(&self, after: Option<&Scope>, limit: usize) -> Result<Vec<(Scope, u64)>>;
}

/// Sessions that have turns which were not consolidated yet.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Leases the session that has been due longest. No other session of its scope is leased before `until`.
    async fn claim(&self, now: Timestamp, until: Timestamp) -> Result<Option<Lease>>;

    /// Gives a session back, to be tried again at `due`.
    async fn release(&self, lease: &Lease, due: Timestamp) -> Result<()>;

    /// Makes a session due no later than `due`, if it has unconsolidated turns.
    async fn make_due(&self, scope: &Scope, session: &str, due: Timestamp) -> Result<()>;

    /// Counts the queued sessions, whether or not they are due.
    async fn backlog(&self, scope: Option<&Scope>) -> Result<u64>;
}

#[async_trait]
pub trait Words: Send + Sync {
    /// Returns the terms that occur in a current item.
    async fn known(&self, scope: &Scope, terms: &[String]) -> Result<Vec<String>>;

    /// Returns the newest `limit` current items that have each term.
    async fn postings(&self, scope: &Scope, terms: &[String], limit: usize) -> Result<Postings>;

    /// Returns the current items among `keys`, and the turns up to `reach` positions from them, each once.
    async fn around(&self, scope: &Scope, keys: &[ItemKey], reach: u32) -> Result<Vec<Candidate>>;
}

#[async_trait]
pub trait Vectors: Send + Sync {
    async fn spaces(&self) -> Result<Vec<Space>>;

    async fn add_space(&self, model: &str, probe: &[f32]) -> Result<Space>;

    /// Deletes a space and its vectors.
    async fn drop_space(&self, space: &Space) -> Result<()>;

    /// Returns the current items of any scope that lack a vector in this space, oldest first.
    async fn unembedded(&self, space: &Space, limit: usize) -> Result<Vec<(ItemKey, Item)>>;

    async fn count_unembedded(&self, space: &Space) -> Result<u64>;

    /// Stores vectors for a prefix of what `unembedded` returned. `None` marks a text that the model refuses.
    async fn put_vectors(&self, space: &Space, vectors: Vec<(ItemKey, Option<Vec<f32>>)>) -> Result<()>;

    /// Returns current items with their cosine to `vector`, nearest first. All vectors have length 1.
    async fn nearest(
        &self,
        scope: &Scope,
        space: &Space,
        vector: &[f32],
        limit: usize,
    ) -> Result<Vec<(ItemKey, f32)>>;
}

pub struct ItemChange<T = Item> {
    /// Items to add, in order. One is skipped if its id exists, or if it or one of its origins was forgotten.
    pub add: Vec<T>,
    /// Pairs of an item's id and further source messages for it.
    pub merge: Vec<(String, Vec<String>)>,
    /// Pairs of an item's id and its replacement's. A pair is skipped unless both exist.
    pub supersede: Vec<(String, String)>,
    /// When the sessions that gain turns become due for consolidation. With `None`, those turns are never consolidated.
    pub due: Option<Due>,
    /// Ends a lease, with the session consolidated up to this many turns. If the lease has passed to
    /// someone else, nothing is changed and the error is `LeaseLost`.
    pub finish: Option<(Lease, u32)>,
}

impl<T> Default for ItemChange<T> {
    fn default() -> Self {
        Self { add: Vec::new(), merge: Vec::new(), supersede: Vec::new(), due: None, finish: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Due {
    /// Each new turn postpones consolidation to this time.
    pub at: Timestamp,
    /// Once this many turns are waiting, the session is due at once.
    pub max_waiting_turns: u32,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub scope: Scope,
    pub session: String,
    /// The positions of the waiting turns in their session, counted from 0.
    pub positions: std::ops::Range<u32>,
    /// How often the session was leased since it last finished, including this lease.
    pub attempts: u32,
    pub token: String,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub kind: Option<Kind>,
    pub session: Option<String>,
    /// Selects the turns at these positions in their session.
    pub positions: Option<std::ops::Range<u32>>,
    pub topic: Option<String>,
    pub since: Option<Timestamp>,
    /// This bound is exclusive.
    pub until: Option<Timestamp>,
    /// Also lists superseded items.
    pub superseded: bool,
    /// Selects the items that no other item lists in `derived_from`.
    pub underived: bool,
    pub order: Order,
    /// The id of the last item of the previous page.
    pub after: Option<String>,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Insertion order, in which an item comes after those that it was derived from.
    #[default]
    Added,
    /// Descending order of `at`.
    Newest,
}

pub struct IndexedItem {
    pub item: Item,
    /// Terms separated by spaces, with repeats. A term may have letters, digits, `@`, `#` and any non-ASCII character.
    pub terms: String,
}

#[derive(Default)]
pub struct Postings {
    /// How many items the scope has.
    pub items: u64,
    pub lists: Vec<PostingList>,
}

#[derive(Default)]
pub struct PostingList {
    /// How many items have the term, which may be more than `keys` holds.
    pub count: u64,
    pub keys: Vec<ItemKey>,
}

pub struct Candidate {
    pub key: ItemKey,
    /// A turn's position in its session.
    pub position: Option<u32>,
    pub item: Item,
    pub terms: String,
}

/// The vectors of one embedding model.
#[derive(Clone, Debug, PartialEq)]
pub struct Space {
    pub id: i64,
    pub model: String,
    /// The model's vector for a fixed sentence, which identifies the model whatever its name.
    pub probe: Vec<f32>,
}

impl Space {
    /// Whether this probe came from the space's model.
    pub fn has(&self, probe: &[f32]) -> bool {
        self.probe.len() == probe.len() && dot(&self.probe, probe) >= SAME_MODEL_COSINE
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// An item with everything that a store keeps about it, for a migration.
pub struct DumpedItem {
    pub key: ItemKey,
    pub position: Option<u32>,
    pub indexed: IndexedItem,
    /// The vectors are keyed by the id of their space.
    pub vectors: HashMap<i64, Vec<f32>>,
}

/// How far a session is consolidated, for a migration.
#[derive(serde::Serialize)]
pub struct DumpedSession {
    pub name: String,
    pub turns: u32,
    pub consolidated: u32,
    /// The time is in microseconds since the Unix epoch.
    pub due: Option<i64>,
}
