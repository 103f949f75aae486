//! Where long-term memory is kept. A store looks things up; it neither reads text nor ranks, so that every
//! store finds the same things. Nothing that it says of one scope depends on another.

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
pub type Key = i64;

/// How many vectors are read in full for each one that is asked for.
const SHORTLIST: usize = 4;
/// One model's answers differ a little between calls and machines.
const SAME_MODEL_COSINE: f32 = 0.995;

pub trait Store: Items + Queue + Words + Vectors {}

impl<T: Items + Queue + Words + Vectors> Store for T {}

#[async_trait]
pub trait Items: Send + Sync {
    /// All or nothing, and durable on return. Gives the number of items that were new.
    async fn apply(&self, scope: &Scope, change: Change<Indexed>) -> Result<usize>;

    /// Those that exist, in the order of `ids`.
    async fn get(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>>;

    async fn list(&self, scope: &Scope, filter: &Filter) -> Result<Vec<Item>>;

    /// The item, with all that it superseded and that superseded it, oldest first.
    async fn history(&self, scope: &Scope, id: &str) -> Result<Vec<Item>>;

    /// Counts a use of each.
    async fn touch(&self, scope: &Scope, ids: &[String], now: Timestamp) -> Result<()>;

    /// What [`Items::forget`] would erase: these and all that was derived from them, as they were added.
    async fn with_derived(&self, scope: &Scope, ids: &[String]) -> Result<Vec<Item>>;

    /// Erases these and all that was derived from them, and gives the ids of what went. The ids alone are
    /// kept, so that they are not added again. What an erased item had superseded stays superseded.
    async fn forget(&self, scope: &Scope, ids: &[String]) -> Result<Vec<String>>;

    /// Leaves no name, id or text of the scope, and gives the number of items that went.
    async fn forget_scope(&self, scope: &Scope) -> Result<usize>;

    /// Scopes in order of name, each with its number of items.
    async fn scopes(&self, after: Option<&Scope>, limit: usize) -> Result<Vec<(Scope, u64)>>;
}

/// Sessions that have turns which were not consolidated yet.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Takes the session that has been due longest. Nobody else gets one of its scope before `until`.
    async fn claim(&self, now: Timestamp, until: Timestamp) -> Result<Option<Lease>>;

    /// Gives a session back, to be tried again at `due`.
    async fn release(&self, lease: &Lease, due: Timestamp) -> Result<()>;

    /// Makes a session due by `due`, if it has such turns.
    async fn hasten(&self, scope: &Scope, session: &str, due: Timestamp) -> Result<()>;

    /// How many there are, due or not.
    async fn backlog(&self, scope: Option<&Scope>) -> Result<u64>;
}

#[async_trait]
pub trait Words: Send + Sync {
    /// Those of the terms that a current item has.
    async fn known(&self, scope: &Scope, terms: &[String]) -> Result<Vec<String>>;

    /// For each term, the newest `limit` current items that have it.
    async fn postings(&self, scope: &Scope, terms: &[String], limit: usize) -> Result<Postings>;

    /// The current items among `keys`, and the turns up to `reach` places from them, each once.
    async fn around(&self, scope: &Scope, keys: &[Key], reach: u32) -> Result<Vec<Candidate>>;
}

#[async_trait]
pub trait Vectors: Send + Sync {
    async fn spaces(&self) -> Result<Vec<Space>>;

    async fn add_space(&self, model: &str, probe: &[f32]) -> Result<Space>;

    /// With its vectors.
    async fn drop_space(&self, space: &Space) -> Result<()>;

    /// Current items of any scope that lack a vector in this space, oldest first.
    async fn unembedded(&self, space: &Space, limit: usize) -> Result<Vec<(Key, Item)>>;

    async fn count_unembedded(&self, space: &Space) -> Result<u64>;

    /// Takes a leading part of what `unembedded` gave. `None` is for a text that the model refuses.
    async fn put_vectors(&self, space: &Space, vectors: Vec<(Key, Option<Vec<f32>>)>) -> Result<()>;

    /// Current items with their cosine to `vector`, nearest first. All vectors have length 1.
    async fn nearest(
        &self,
        scope: &Scope,
        space: &Space,
        vector: &[f32],
        limit: usize,
    ) -> Result<Vec<(Key, f32)>>;
}

pub struct Change<T = Item> {
    /// In order. One is skipped if its id is taken, or if it or one of its origins was forgotten.
    pub add: Vec<T>,
    /// An item's id, and more messages that it rests on.
    pub merge: Vec<(String, Vec<String>)>,
    /// An item's id, and that of the item that replaces it. Skipped unless both exist.
    pub supersede: Vec<(String, String)>,
    /// When the sessions that gain turns are to be consolidated. With `None`, those turns never are.
    pub due: Option<Due>,
    /// Ends a lease, with the session consolidated up to this many turns. If the lease has passed to
    /// someone else, nothing is changed and the error is `LeaseLost`.
    pub finish: Option<(Lease, u32)>,
}

impl<T> Default for Change<T> {
    fn default() -> Self {
        Self { add: Vec::new(), merge: Vec::new(), supersede: Vec::new(), due: None, finish: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Due {
    /// Each new turn puts it off to this time,
    pub at: Timestamp,
    /// until this many turns wait, when it is due at once.
    pub or_turns: u32,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub scope: Scope,
    pub session: String,
    /// The places of the turns that wait, counted from 0. See [`Filter::places`].
    pub places: std::ops::Range<u32>,
    /// Claims since the last one that finished, with this one.
    pub attempts: u32,
    pub token: String,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub kind: Option<Kind>,
    pub session: Option<String>,
    /// Only the turns at these places in their session.
    pub places: Option<std::ops::Range<u32>>,
    pub topic: Option<String>,
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    /// Also lists superseded items.
    pub superseded: bool,
    /// Only items that no other lists in `derived_from`.
    pub underived: bool,
    pub order: Order,
    /// The id of the last item of the previous page.
    pub after: Option<String>,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// As they were added, so an item comes after those that it was made from.
    #[default]
    Added,
    /// By `at`.
    Newest,
}

pub struct Indexed {
    pub item: Item,
    /// Separated by spaces, with repeats. A term has letters, digits, `@` and `#`, and any non-ASCII.
    pub terms: String,
}

#[derive(Default)]
pub struct Postings {
    /// How many items the scope has.
    pub items: u64,
    pub lists: Vec<Posting>,
}

#[derive(Default)]
pub struct Posting {
    /// How many items have the term, beyond the limit too.
    pub count: u64,
    pub keys: Vec<Key>,
}

pub struct Candidate {
    pub key: Key,
    /// A turn's place in its session.
    pub place: Option<u32>,
    pub item: Item,
    pub terms: String,
}

/// The vectors of one embedding model.
#[derive(Clone, Debug, PartialEq)]
pub struct Space {
    pub id: i64,
    pub model: String,
    /// What the model makes of a fixed sentence. It tells models apart, whatever they are called.
    pub probe: Vec<f32>,
}

impl Space {
    /// Whether the model that made this probe is the space's.
    pub fn has(&self, probe: &[f32]) -> bool {
        self.probe.len() == probe.len() && dot(&self.probe, probe) >= SAME_MODEL_COSINE
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// An item with all that a store keeps about it, on its way to another store.
pub struct Held {
    pub key: Key,
    pub place: Option<u32>,
    pub indexed: Indexed,
    /// By the id of their space.
    pub vectors: HashMap<i64, Vec<f32>>,
}

/// How far a session is consolidated, on its way to another store.
#[derive(serde::Serialize)]
pub struct Progress {
    pub name: String,
    pub turns: u32,
    pub consolidated: u32,
    /// In microseconds since the Unix epoch.
    pub due: Option<i64>,
}
