use orkas_core::run::Scope;
use serde_json::json;
use tempfile::TempDir;

use super::testing::turn;
use super::*;
use crate::memory::amend::{Correction, ForgetRequest};
use crate::memory::browse::ItemQuery;
use crate::memory::transfer::{Batch, export_header, export_lines};
use crate::memory::{Item, Kind, MemoryConfig, Query};

struct Fixture {
    memory: Arc<Memory>,
    scope: Scope,
    data: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let (data, unused) =
            (TempDir::new().unwrap(), GatewayClient::new("http://127.0.0.1:0/v1", None).unwrap());
        let memory = Memory::open(&MemoryConfig::default(), data.path(), &unused).unwrap();
        Self { memory, scope: "ann".parse().unwrap(), data }
    }

    async fn imports(&self, items: impl IntoIterator<Item = Item>) {
        let batch = Batch { items: items.into_iter().collect(), consolidate: true, ..Batch::default() };
        self.memory.import_batch(&self.scope, batch).await.unwrap();
    }

    async fn says(&self, items: impl IntoIterator<Item = Item>) {
        self.imports(items).await;
        while self.memory.consolidate_next().await.unwrap() {}
    }

    async fn has(&self, kind: Kind) -> Vec<Item> {
        let listing =
            ItemQuery { kind: Some(kind), as_added: true, limit: Some(1000), ..ItemQuery::default() };
        self.memory.list(&self.scope, listing).await.unwrap().items
    }

    async fn history(&self) -> Vec<String> {
        let [current] = &self.has(Kind::Fact).await[..] else { panic!("{:?}", self.has(Kind::Fact).await) };
        let history = self.memory.detail(&self.scope, &current.id).await.unwrap().history;
        history.into_iter().map(|fact| fact.text.replace("Ann lives in ", "")).collect()
    }

    async fn remembers(&self, key: &str, fact: serde_json::Value) {
        self.memory.remember(&self.scope, "day 1", key, serde_json::from_value(fact).unwrap()).await.unwrap();
    }

    async fn corrects(&self, item: &Item, text: &str) {
        self.memory.correct(&self.scope, &item.id, Correction { text: text.into(), at: None }).await.unwrap();
    }

    async fn is_copied_to(&self, other: &Self) {
        let page = self.memory.list(&self.scope, ItemQuery::for_export(None)).await.unwrap();
        let file = export_header(&self.scope, page.unconsolidated) + &export_lines(&page.items);
        other.memory.import_file(&other.scope, file.into()).await.unwrap();
        other.says([]).await;
    }

    async fn finds(&self, query: &str) -> Vec<Item> {
        let hits = self.memory.search(&self.scope, &Query::new(query, 10)).await.unwrap();
        hits.into_iter().map(|hit| hit.item).collect()
    }
}

/// Three turns, which is enough for a summary.
fn session(number: u32) -> [Item; 3] {
    ["garden", "budget", "violin"].map(|subject| Item {
        session: Some(number.to_string()),
        ..turn(&format!("{subject}{number}"), 1, &format!("The {subject} plan is zq{subject}{number}x."))
    })
}

#[tokio::test]
async fn the_fact_said_last_is_current_in_whatever_order_sessions_come() {
    let said = [
        turn("a", 1, "I live in Paris."),
        turn("b", 2, "I moved to Rome."),
        turn("c", 3, "I moved to Berlin."),
    ];
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1]] {
        let ann = Fixture::new();
        ann.says(order.map(|at| said[at].clone())).await;
        assert_eq!(ann.history().await, ["Paris", "Rome", "Berlin"]);
        assert_eq!(ann.finds("Where does Ann live?").await[0].text, "Ann lives in Berlin");
    }
}

#[tokio::test]
async fn a_fact_can_become_true_again_within_one_session() {
    let ann = Fixture::new();
    let said = [("a", "I live in Paris."), ("b", "I moved to Rome."), ("c", "I moved back to Paris.")];
    ann.says(said.map(|(id, text)| turn(id, 1, text))).await;
    ann.says([turn("d", 2, "I don't live in Rome anymore.")]).await;
    assert_eq!(ann.history().await, ["Paris", "Rome", "Paris"]);
}

#[tokio::test]
async fn a_repeat_adds_its_source_and_outweighs_what_was_said_before_it() {
    let ann = Fixture::new();
    ann.says([turn("a", 1, "I live in Paris."), turn("c", 9, "i still live in paris!")]).await;
    ann.says([turn("b", 5, "I live in Rome.")]).await;
    assert_eq!(ann.history().await, ["Rome", "Paris"]);
    assert_eq!(ann.has(Kind::Fact).await[0].sources, ["a", "c"]);
}

#[tokio::test]
async fn a_correction_stands_against_anything_said_before_it() {
    let ann = Fixture::new();
    ann.says([turn("a", 1, "I live in Paris.")]).await;
    let correction = Correction { text: "Ann lives in Lyon".into(), at: None };
    ann.memory.correct(&ann.scope, &ann.has(Kind::Fact).await[0].id, correction).await.unwrap();
    ann.says([turn("b", 2, "I live in Rome.")]).await;
    assert_eq!(ann.history().await, ["Paris", "Rome", "Lyon"]);
}

#[tokio::test]
async fn summaries_roll_up_and_a_forgotten_message_leaves_no_trace_in_any_file() {
    let ann = Fixture::new();
    ann.says((0..65).flat_map(session)).await;
    let at_level = async |number| {
        let summaries = ann.has(Kind::Summary).await.into_iter();
        summaries.filter(|summary| summary.topic == Some(digest::level(number))).collect::<Vec<_>>()
    };
    assert_eq!([at_level(1).await.len(), at_level(2).await.len(), at_level(3).await.len()], [65, 8, 1]);
    assert_eq!(at_level(3).await[0].sources.len(), 64 * 3);
    let is_on_disk = || {
        let files = std::fs::read_dir(ann.data.path())
            .unwrap()
            .filter_map(|file| std::fs::read(file.unwrap().path()).ok());
        files.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains("zqviolin7x"))
    };
    assert!(is_on_disk());

    let erased_ids =
        ann.memory.forget(&ann.scope, ForgetRequest { ids: vec!["violin7".into()], sources: false }).await;

    assert_eq!(erased_ids.unwrap().forgotten, 4, "the message, and a summary at each level");
    ann.says(session(7).into_iter().chain(session(65))).await;
    assert!(!is_on_disk());
    assert_eq!(at_level(3).await.len(), 1, "the rest is rolled up again");
}

#[tokio::test]
async fn a_dead_workers_session_is_done_once_its_lease_runs_out_and_only_once() {
    let ann = Fixture::new();
    ann.imports((0..100).map(|n| turn(&n.to_string(), 1, &format!("I love tune {n}.")))).await;
    let stale = ann.memory.store.claim(Timestamp::now(), Timestamp::UNIX_EPOCH).await.unwrap().unwrap();
    ann.says([]).await;

    assert!(matches!(chunk::consolidate(&ann.memory, &stale, None).await, Err(MemoryError::LeaseLost)));
    assert_eq!((ann.has(Kind::Fact).await.len(), ann.has(Kind::Summary).await.len()), (100, 3));
}

#[tokio::test]
async fn of_two_equal_matches_the_unused_one_sinks() {
    let ann = Fixture::new();
    let said = |id: &str, at: &str| Item {
        at: at.parse().unwrap(),
        session: Some(id.into()),
        ..turn(id, 1, &format!("The kettle is {id}."))
    };
    ann.imports([said("red", "2020-01-01T00:00:00Z"), said("blue", "2021-01-01T00:00:00Z")]).await;
    assert_eq!(ann.finds("kettle").await[0].id, "blue");
    ann.memory.store.touch(&ann.scope, &["red".into()], Timestamp::now()).await.unwrap();
    assert_eq!(ann.finds("kettle").await[0].id, "red");
}

#[tokio::test]
async fn remembered_and_consolidated_facts_supersede_each_other() {
    let ann = Fixture::new();
    ann.says([turn("a", 1, "I live in Paris.")]).await;
    let rome = json!({"text": "Ann lives in Rome", "topic": "Home"});
    ann.remembers("first", rome.clone()).await;
    ann.remembers("second", json!({"text": "Ann lives in Oslo", "topic": "ann: home", "about": "Ann"})).await;
    ann.remembers("first", rome).await;
    assert_eq!(ann.history().await, ["Paris", "Rome", "Oslo"], "a call that is repeated acts once");
    assert_eq!(ann.has(Kind::Fact).await[0].sources, ["a"]);

    ann.says([Item { at: Timestamp::now(), ..turn("b", 2, "I moved to Bonn.") }]).await;
    assert_eq!(ann.history().await, ["Paris", "Rome", "Oslo", "Bonn"]);
    ann.remembers("third", json!({"text": "Bob lives in Rome", "topic": "home", "about": "Bob"})).await;
    assert_eq!(ann.has(Kind::Fact).await.len(), 2);
}

#[tokio::test]
async fn a_correction_reaches_the_summaries_at_every_level() {
    let ann = Fixture::new();
    let told =
        Item { session: Some("7".into()), ..turn("a", 1, "I live in Paris near the old river harbour.") };
    ann.says((0..8).flat_map(session).chain([told])).await;
    let content_words = async |word: &str| {
        let summaries = ann.has(Kind::Summary).await.into_iter().filter(|it| it.text.contains(word));
        summaries.collect::<Vec<_>>()
    };
    assert_eq!(content_words("Paris").await.len(), 2);

    ann.corrects(&ann.has(Kind::Fact).await[0], "Ann lives in Lyon").await;
    assert_eq!((content_words("Paris").await.len(), content_words("Lyon").await.len()), (0, 2));
    let first = content_words("Lyon").await.remove(0);
    assert!(first.text.contains("zqviolin7x"), "{first:?}");

    ann.corrects(&first, &first.text.replace("Lyon", "Nice")).await;
    assert_eq!((content_words("Lyon").await.len(), content_words("Nice").await.len()), (0, 2));
    ann.says((8..15).flat_map(session)).await;
    assert_eq!(ann.has(Kind::Summary).await.len(), 16, "nothing is rolled up twice");

    ann.memory.forget(&ann.scope, ForgetRequest { ids: vec!["a".into()], sources: false }).await.unwrap();
    let left = ann.memory.list(&ann.scope, ItemQuery::for_export(None)).await.unwrap().items;
    assert!(!["Paris", "Lyon", "Nice"].iter().any(|city| export_lines(&left).contains(city)));
}

#[tokio::test]
async fn turns_that_were_exported_before_their_consolidation_get_it_after_the_import() {
    let (ann, copy) = (Fixture::new(), Fixture::new());
    ann.says([turn("a", 1, "I live in Paris."), turn("b", 1, "I moved to Rome.")]).await;
    ann.imports([turn("c", 1, "I moved to Berlin.")]).await;
    ann.is_copied_to(&copy).await;
    assert_eq!(copy.history().await, ["Paris", "Rome", "Berlin"]);
}

#[tokio::test]
async fn a_later_export_brings_an_earlier_copy_up_to_date() {
    let (ann, copy) = (Fixture::new(), Fixture::new());
    for (id, day, city) in [("a", 1, "Paris"), ("b", 2, "Rome"), ("c", 3, "Rome")] {
        ann.says([turn(id, day, &format!("I live in {city}."))]).await;
        ann.is_copied_to(&copy).await;
    }
    assert_eq!(copy.history().await, ["Paris", "Rome"]);
    assert_eq!(copy.has(Kind::Fact).await[0].sources, ["b", "c"]);
}
