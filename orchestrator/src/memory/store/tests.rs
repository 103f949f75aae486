//! What every store promises. Each check takes any [`ItemStore`], and uses scopes of its own.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use jiff::{SignedDuration, Timestamp};

use super::sqlite::Sqlite;
use super::*;
use crate::memory::search::{search, terms_of};
use crate::memory::{MemoryError, Query};

#[path = "../../../../tests/harness/port.rs"]
mod port;
#[expect(dead_code, reason = "the black-box tests use the rest")]
#[path = "../../../../tests/harness/postgres.rs"]
mod server;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn later(minutes: i64) -> Timestamp {
    NOW + SignedDuration::from_mins(minutes)
}

fn scope(name: &str) -> Scope {
    name.parse().unwrap()
}

fn turn(id: &str, text: &str) -> Item {
    Item {
        id: id.into(),
        text: text.into(),
        session: Some("s".into()),
        sources: vec![id.into()],
        ..Item::default()
    }
}

fn fact(id: &str, text: &str, source: &str) -> Item {
    Item { kind: Kind::Fact, sources: vec![source.into()], ..turn(id, text) }
}

fn adding(items: impl IntoIterator<Item = Item>) -> ItemChange<IndexedItem> {
    let add = items.into_iter().map(|item| IndexedItem { terms: terms_of(&item), item }).collect();
    ItemChange { add, due: Some(Due { at: NOW, max_waiting_turns: 100 }), ..ItemChange::default() }
}

fn ids(items: Vec<Item>) -> Vec<String> {
    items.into_iter().map(|item| item.id).collect()
}

async fn found(store: &dyn ItemStore, scope: &Scope, query: &str) -> Vec<(String, f32)> {
    let hits = search(store, None, scope, &Query::new(query, 10), NOW).await.unwrap();
    hits.into_iter().map(|hit| (hit.item.id, hit.score)).collect()
}

async fn another_scope_changes_no_score(store: &dyn ItemStore) {
    let (ann, bob) = (scope("scores:ann"), scope("scores:bob"));
    store.apply(&ann, adding([turn("1", "The merger is secret"), turn("2", "Lunch?")])).await.unwrap();
    let before = found(store, &ann, "merger lunch").await;
    store.apply(&bob, adding((0..50).map(|n| turn(&n.to_string(), "merger merger")))).await.unwrap();
    assert_eq!(before.len(), 2);
    assert_eq!(found(store, &ann, "merger lunch").await, before);
}

async fn a_superseded_fact_is_history_and_is_not_found(store: &dyn ItemStore) {
    let ann = scope("history");
    let mut change = adding([fact("old", "Lives in Paris", "1"), fact("new", "Lives in Berlin", "2")]);
    change.supersede.push(("old".into(), "new".into()));
    change.merge.push(("new".into(), vec!["2".into(), "3".into()]));
    store.apply(&ann, change).await.unwrap();
    assert_eq!(found(store, &ann, "Paris").await, []);
    for id in ["old", "new"] {
        assert_eq!(ids(store.history(&ann, id).await.unwrap()), ["old", "new"]);
    }
    let current = store.list(&ann, &Filter { limit: 9, ..Filter::default() }).await.unwrap();
    assert_eq!(current.iter().map(|item| &item.sources).collect::<Vec<_>>(), [&["2", "3"]]);
}

async fn what_is_forgotten_takes_its_derivatives_and_stays_away(store: &dyn ItemStore) {
    let ann = scope("forgetting");
    let summary = Item { derived_from: vec!["f".into()], ..fact("sum", "About xylophones", "2") };
    let all = [turn("1", "xylophones"), turn("2", "drums"), fact("f", "Plays xylophones", "1"), summary];
    store.apply(&ann, adding(all.clone())).await.unwrap();
    assert_eq!(store.forget(&ann, &["1".into()]).await.unwrap(), ["1", "f", "sum"]);
    assert_eq!(store.apply(&ann, adding(all.clone())).await.unwrap(), 0);
    assert_eq!(store.apply(&ann, adding([fact("late", "xylophones", "1")])).await.unwrap(), 0);
    assert_eq!(found(store, &ann, "xylophones").await, []);
    assert_eq!(store.forget_scope(&ann).await.unwrap(), 1);
    assert_eq!(store.apply(&ann, adding(all)).await.unwrap(), 4);
    store.forget_scope(&ann).await.unwrap();
}

async fn only_the_latest_lease_finishes_a_session(store: &dyn ItemStore) {
    let ann = scope("leases");
    let finishing =
        |lease: &Lease| ItemChange { finish: Some((lease.clone(), lease.positions.end)), ..adding([]) };
    store.apply(&ann, adding([turn("1", "one"), turn("2", "two")])).await.unwrap();
    let first = store.claim(NOW, later(1)).await.unwrap().unwrap();
    assert!(store.claim(NOW, later(1)).await.unwrap().is_none());
    let second = store.claim(later(2), later(3)).await.unwrap().unwrap();
    store.apply(&ann, adding([turn("3", "three")])).await.unwrap();
    assert!(matches!(store.apply(&ann, finishing(&first)).await, Err(MemoryError::LeaseLost)));
    store.apply(&ann, finishing(&second)).await.unwrap();
    let third = store.claim(later(2), later(3)).await.unwrap().unwrap();
    assert_eq!((second.attempts, third.attempts, third.positions.clone()), (2, 1, 2..3));
    store.apply(&ann, finishing(&third)).await.unwrap();
    assert_eq!(store.backlog(Some(&ann)).await.unwrap(), 0);
}

async fn pages_follow_on_in_either_order(store: &dyn ItemStore) {
    let ann = scope("pages");
    let items = [("a", 2), ("b", 1), ("c", 2)].map(|(id, minute)| Item { at: later(minute), ..turn(id, id) });
    store.apply(&ann, adding(items)).await.unwrap();
    for (order, after, rest) in [(Order::Added, "a", ["b", "c"]), (Order::Newest, "c", ["a", "b"])] {
        let filter = Filter { order, after: Some(after.into()), limit: 9, ..Filter::default() };
        assert_eq!(ids(store.list(&ann, &filter).await.unwrap()), rest);
    }
}

async fn a_session_is_due_at_its_time_or_when_enough_turns_wait(store: &dyn ItemStore) {
    let (ann, far) = (scope("due"), Timestamp::now() + SignedDuration::from_hours(9));
    let say =
        async |id: &str, due| store.apply(&ann, ItemChange { due, ..adding([turn(id, id)]) }).await.unwrap();
    let claim = async || store.claim(Timestamp::now(), far).await.unwrap();
    let due = Some(Due { at: far, max_waiting_turns: 2 });
    say("never", None).await;
    say("first", due).await;
    assert!(claim().await.is_none());
    say("second", due).await;
    let lease = claim().await.unwrap();
    let filter = Filter { session: Some("s".into()), positions: Some(lease.positions.clone()), ..listing() };
    assert_eq!(ids(store.list(&ann, &filter).await.unwrap()), ["first", "second"]);
    store.release(&lease, far).await.unwrap();
    assert!(claim().await.is_none());
    store.make_due(&ann, "s", NOW).await.unwrap();
    assert_eq!(claim().await.unwrap().attempts, 2);
}

async fn an_item_is_underived_again_when_its_derivative_is_forgotten(store: &dyn ItemStore) {
    let ann = scope("heirs");
    let derived = Item { derived_from: vec!["a".into(), "a".into()], ..fact("heir", "Both", "2") };
    let underived = async || ids(store.list(&ann, &Filter { underived: true, ..listing() }).await.unwrap());
    store.apply(&ann, adding([fact("a", "One", "1"), derived])).await.unwrap();
    assert_eq!(underived().await, ["heir"]);
    store.forget(&ann, &["heir".into()]).await.unwrap();
    assert_eq!(underived().await, ["a"]);
}

async fn the_longest_text_is_found_by_its_last_word(store: &dyn ItemStore) {
    let (ann, text) = (scope("long"), String::from_iter((0..140_000).map(|n| format!("{n} "))));
    store.apply(&ann, adding([turn("long", &(text + "zeppelin"))])).await.unwrap();
    assert_eq!(found(store, &ann, "zeppelin").await[0].0, "long");
}

async fn concurrent_writers_give_each_turn_its_own_position(store: &dyn ItemStore) {
    let ann = scope("writers");
    let writes = (0..20).map(|n| store.apply(&ann, adding([turn(&(n / 2).to_string(), "Hello")])));
    assert_eq!(try_join_all(writes).await.unwrap().iter().sum::<usize>(), 10);
    let keys = store.postings(&ann, &["hello".into()], 99).await.unwrap().lists.remove(0).keys;
    let mut positions: Vec<_> =
        store.around(&ann, &keys, 0).await.unwrap().iter().map(|it| it.position).collect();
    positions.sort();
    assert!(positions.into_iter().eq((0..10).map(Some)));
    assert_eq!(store.scopes(None, 9).await.unwrap(), [(ann, 10)]);
}

async fn only_current_items_have_vectors_and_only_in_their_scope(store: &dyn ItemStore) {
    let (ann, bob) = (scope("vectors:ann"), scope("vectors:bob"));
    store.apply(&ann, adding(["old", "near"].map(|id| fact(id, id, "1")))).await.unwrap();
    let space = store.add_space("small", &[1.0, 0.0]).await.unwrap();
    store.apply(&ann, adding(["far", "refused"].map(|id| fact(id, id, "1")))).await.unwrap();
    store.apply(&bob, adding([fact("theirs", "theirs", "1")])).await.unwrap();
    let keys: Vec<ItemKey> = store.unembedded(&space, 9).await.unwrap().iter().map(|(key, _)| *key).collect();
    let (near, far) = (Some(vec![1.0, 0.0]), Some(vec![0.0, 1.0]));
    let vectors = keys.iter().copied().zip([near.clone(), near.clone(), far, None, near]);
    for _twice in 0..2 {
        store.put_vectors(&space, vectors.clone().collect()).await.unwrap();
    }
    store
        .apply(&ann, ItemChange { supersede: vec![("old".into(), "near".into())], ..adding([]) })
        .await
        .unwrap();
    assert_eq!(store.nearest(&ann, &space, &[1.0, 0.0], 9).await.unwrap(), [(keys[1], 1.0), (keys[2], 0.0)]);
    assert_eq!(store.count_unembedded(&space).await.unwrap(), 0);
}

fn listing() -> Filter {
    Filter { limit: 9, ..Filter::default() }
}

macro_rules! on_every_store {
    ($($check:ident),*) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $check() {
                let folder = tempfile::tempdir().unwrap();
                super::$check(&super::Sqlite::open(&folder.path().join("memory.db")).unwrap()).await;
            })*
        }
        mod scaled {
            $(#[tokio::test]
            #[ignore = "`make conformance` runs it"]
            async fn $check() {
                let server = super::server::Postgres::start();
                super::$check(&super::on(&server)).await;
            })*
        }
    };
}

on_every_store!(
    another_scope_changes_no_score,
    a_superseded_fact_is_history_and_is_not_found,
    what_is_forgotten_takes_its_derivatives_and_stays_away,
    only_the_latest_lease_finishes_a_session,
    pages_follow_on_in_either_order,
    a_session_is_due_at_its_time_or_when_enough_turns_wait,
    an_item_is_underived_again_when_its_derivative_is_forgotten,
    the_longest_text_is_found_by_its_last_word,
    concurrent_writers_give_each_turn_its_own_position,
    only_current_items_have_vectors_and_only_in_their_scope
);

fn on(server: &server::Postgres) -> postgres::Postgres {
    postgres::Postgres::open(&server.url().try_into().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "`make conformance` runs it"]
async fn scaled_replicas_that_start_together_share_one_schema_one_space_and_no_lease() {
    let server = server::Postgres::start();
    let replicas: Vec<_> = (0..6).map(|_| on(&server)).collect();

    let spaces = try_join_all(replicas.iter().map(|it| it.add_space("small", &[1.0, 0.0]))).await.unwrap();
    replicas[0].apply(&scope("ann"), adding([turn("1", "one")])).await.unwrap();
    let leases = try_join_all(replicas.iter().map(|it| it.claim(NOW, later(1)))).await.unwrap();

    assert!(spaces.iter().all(|space| *space == spaces[0]));
    assert_eq!(leases.iter().flatten().count(), 1);
    server.ask("INSERT INTO memory_migrations VALUES (99)");
    let error = on(&server).spaces().await.unwrap_err().to_string();
    assert!(error.contains("made by a newer orkas (format 99)"), "{error}");
}

#[tokio::test]
#[ignore = "`make conformance` runs it"]
async fn scaled_memory_refuses_a_database_that_cannot_hold_every_script() {
    let server = server::Postgres::start();
    server.ask("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let address = format!("{}?dbname=latin", server.url()).try_into().unwrap();
    let error = postgres::Postgres::open(&address).unwrap().spaces().await.unwrap_err().to_string();
    assert!(error.contains("the database is in LATIN1"), "{error}");
}

#[tokio::test]
async fn no_file_holds_a_forgotten_word() {
    let (folder, ann) = (tempfile::tempdir().unwrap(), scope("ann"));
    let store = Sqlite::open(&folder.path().join("memory.db")).unwrap();
    let word = regex::bytes::Regex::new("zq([0-9]+)qz").unwrap();
    let words_on_disk = || {
        let files =
            std::fs::read_dir(&folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        let bytes = Vec::from_iter(files).concat();
        BTreeSet::from_iter(
            word.captures_iter(&bytes).map(|found| String::from_utf8_lossy(&found[1]).into_owned()),
        )
    };
    let turns = (0..300).map(|n| turn(&n.to_string(), &format!("zq{n}qz ").repeat(1 + n % 7)));
    store.apply(&ann, adding(turns)).await.unwrap();
    // Scattered deletions move the surviving rows between pages. Older versions of SQLite left copies of those.
    let mut kept = Vec::from_iter((0..300).map(|n| (n * 77 % 300).to_string()));
    while !kept.is_empty() {
        store.forget(&ann, &Vec::from_iter(kept.drain(..30))).await.unwrap();
        assert_eq!(words_on_disk(), BTreeSet::from_iter(kept.clone()));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let error = Sqlite::open(file.path()).err().unwrap().to_string();
    assert!(error.contains("written by a newer version of Orkas (format 99;"), "{error}");
}
