//! Memory finds the right thing, in its own scope alone, with an embedder and without.

use crate::harness::backends::Backends;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::{Provider, Reply, Setup, Value, eventually, json};

on_both!(
    a_turn_is_found_by_its_stems_its_speaker_its_date_and_the_question_before_it,
    a_message_is_stored_once_and_a_much_repeated_text_hides_no_other,
    vectors_catch_up_after_an_outage_and_after_a_change_of_model,
);

const MARCH: &str = "2025-03-01T10:00:00Z";

/// One session, in which Ann and Bob take turns. Each message's id is `NAME` and its number.
async fn talk(daemon: &Daemon, scope: &str, name: &str, at: &str, texts: &[&str]) -> Value {
    let message = |(n, text): (usize, _)| json!({"id": format!("{name}{n}"), "role": "user", "name": (["Ann", "Bob"][n % 2]), "content": text, "at": at});
    let messages: Vec<Value> = texts.iter().enumerate().map(message).collect();
    daemon.post(&format!("/v1/memory/{scope}/import"), json!({"messages": messages})).await.ok().json()
}

async fn turns(daemon: &Daemon, scope: &str, query: &str) -> Vec<Value> {
    let request = json!({"query": query, "kinds": ["turn"]});
    let found = daemon.post(&format!("/v1/memory/{scope}/search"), request).await.ok().json();
    found["results"].as_array().unwrap().clone()
}

async fn best(daemon: &Daemon, query: &str) -> Value {
    turns(daemon, "u", query).await.first().map_or(Value::Null, |turn| turn["id"].clone())
}

async fn a_turn_is_found_by_its_stems_its_speaker_its_date_and_the_question_before_it(backends: Backends) {
    let mut daemon = backends.serve(|| Project::new("")).await;
    talk(&daemon, "u", "a", MARCH, &["I bought a red kayak.", "I bought a blue kayak."]).await;
    talk(&daemon, "u", "b", "2025-06-10T10:00:00Z", &["We baked bread."]).await;
    talk(&daemon, "u", "c", "2025-09-10T10:00:00Z", &["We baked scones."]).await;
    talk(&daemon, "u", "d", MARCH, &["Which instrument do you play?", "The cello, badly."]).await;
    talk(&daemon, "u", "e", MARCH, &["今天的天气真不错", "周五开产品评审会议", "下个月去上海出差"]).await;
    daemon.kill_a_replica().await;
    for (query, id) in [
        ("What did Ann buy?", "a0"),
        ("Bob's kayaks", "a1"),
        ("What was baking in June 2025?", "b0"),
        ("baked on 2025-09-09", "c0"),
        ("What instrument does Bob play?", "d1"),
        ("会议是什么时候？", "e1"),
        ("NEAR(\"scones* AND text:", "c0"),
    ] {
        assert_eq!(best(&daemon, query).await, id, "{query}");
    }
    for nothing in ["zeppelin", "", "?!"] {
        assert_eq!(best(&daemon, nothing).await, Value::Null, "{nothing}");
    }
}

async fn a_message_is_stored_once_and_a_much_repeated_text_hides_no_other(backends: Backends) {
    let daemon = backends.serve(|| Project::new("")).await;
    talk(&daemon, "u", "old", MARCH, &["The locker opens with 4417."]).await;
    let again = talk(&daemon, "u", "old", MARCH, &["The locker opens with 9052."]).await;
    assert_eq!(again, json!({"added": 0, "skipped": 1}));
    talk(&daemon, "u", "m", MARCH, &["Never share a locker code."; 300]).await;
    let found = turns(&daemon, "u", "locker code").await;
    let summary = |turn: &Value| (turn["text"].clone(), turn["sources"].as_array().unwrap().len());
    assert_eq!(
        found.iter().map(summary).collect::<Vec<_>>(),
        [(json!("Never share a locker code."), 300), (json!("The locker opens with 4417."), 1)]
    );
}

#[tokio::test]
async fn bad_input_is_named_and_nothing_of_it_is_stored() {
    let daemon = Project::new("").serve().await;
    let after_a_good_one = |bad: Value| json!({"messages": [{"role": "user", "content": "zeppelin"}, bad]});
    for (path, body, cause) in [
        (
            "u/import",
            after_a_good_one(json!({"role": "user", "content": "x", "at": "soon"})),
            "messages[1].at",
        ),
        ("u/import", after_a_good_one(json!({"role": "user", "content": 7})), "messages[1]: content"),
        ("u/import", after_a_good_one(json!({"id": "", "role": "user", "content": "x"})), "its id"),
        ("u/search", json!({"query": "x", "k": 0}), "k must be from 1 to 1000"),
        ("u::x/search", json!({"query": "x"}), "is not a scope"),
    ] {
        let answer = daemon.post(&format!("/v1/memory/{path}"), body).await.refused(400, "invalid_request");
        assert!(answer.text().contains(cause), "{}", answer.text());
    }
    assert_eq!(best(&daemon, "zeppelin").await, Value::Null);
}

#[tokio::test]
async fn a_token_reaches_its_own_scopes_and_the_runs_held_to_them() {
    let tokens = "tokens:
  - { name: acme, token: acme-0123456789ab, roles: [runner], grant: { scopes: [acme] } }
  - { name: ann, token: ann-0123456789abc, roles: [viewer], grant: { scopes: ['acme:ann'] } }
  - { name: rival, token: rival-0123456789a, roles: [admin], grant: { scopes: [acme2] } }";
    let mut daemon = Project::new(tokens).serve().await;
    daemon.token = Some("acme-0123456789ab");
    talk(&daemon, "acme:ann", "m", MARCH, &["My locker code is 4417."]).await;
    assert_eq!(turns(&daemon, "acme:ann", "locker").await.len(), 1);
    for other in ["acme", "acme:bob", "acme:ann:reporter"] {
        assert!(turns(&daemon, other, "locker").await.is_empty(), "{other}");
    }
    let run = format!("/v1/runs/{}", daemon.begin(json!({"ask": {"approval": "Go?"}})).await);
    daemon.post(&format!("{run}/cancel"), "").await.ok();

    daemon.token = Some("ann-0123456789abc");
    assert_eq!(turns(&daemon, "acme:ann", "locker").await.len(), 1);
    daemon.post("/v1/memory/acme:ann/import", json!({"messages": []})).await.refused(403, "forbidden");
    daemon.post("/v1/memory/acme/search", json!({"query": "locker"})).await.refused(403, "forbidden");

    daemon.token = Some("rival-0123456789a");
    daemon.post("/v1/memory/acme:ann/search", json!({"query": "locker"})).await.refused(403, "forbidden");
    assert_eq!(daemon.get("/v1/audit").await.ok().json()["entries"], json!([]));
    daemon.get("/v1/memory-index").await.refused(403, "forbidden");
    daemon.get(&run).await.refused(404, "not_found");
    daemon.post(&format!("{run}/cancel"), "").await.refused(404, "not_found");
    assert_eq!(daemon.get("/v1/runs").await.ok().json()["runs"], json!([]));
}

/// A model that puts pets on one axis and everything else on another, and refuses a text with "taboo".
fn embed_as(provider: &Provider, pets: [f32; 2], others: [f32; 2]) {
    provider.answer_with(move |call| {
        let input = call.json()["input"].clone();
        if input.to_string().contains("taboo") {
            return Reply::error(400, "invalid_input");
        }
        let entry = |(index, text): (usize, &Value)| {
            let is_pet = ["greyhound", "dog"].iter().any(|word| text.to_string().contains(word));
            json!({"index": index, "embedding": if is_pet { pets } else { others }})
        };
        let data: Vec<Value> = input.as_array().unwrap().iter().enumerate().map(entry).collect();
        Reply::json(200, json!({"object": "list", "data": data, "usage": {"prompt_tokens": 1}}))
    });
}

async fn index(daemon: &Daemon) -> Value {
    daemon.get("/v1/memory-index").await.ok().json()
}

async fn vectors_catch_up_after_an_outage_and_after_a_change_of_model(backends: Backends) {
    let provider = Provider::start().await;
    provider.always(Reply::error(503, "down"));
    let gateway = Setup::to(&[&provider]).route("retry: { max: 0 }").route("breaker: { cooldown: 10ms }");
    let gateway = gateway.start().await;
    let config = "memory: { embedder: { model: small, timeout: 1m } }";
    let daemon = backends.serve(|| Project::new(config).gateway(&gateway)).await;
    for (name, text) in
        [("tax", "Taxes are due."), ("odd", "A taboo topic."), ("pet", "Our greyhound snores.")]
    {
        talk(&daemon, "u", name, MARCH, &[text]).await;
    }
    talk(&daemon, "other", "theirs", MARCH, &["Their greyhound barks."]).await;
    assert_eq!(best(&daemon, "taxes").await, "tax0");
    eventually("the outage shows", async || index(&daemon).await["outage"].is_string()).await;

    embed_as(&provider, [1.0, 0.0], [0.0, 1.0]);
    eventually("all is embedded", async || index(&daemon).await["pending"] == 0).await;
    eventually("meaning finds it", async || best(&daemon, "dog").await == "pet0").await;
    assert!(turns(&daemon, "u", "dog").await.iter().all(|turn| turn["id"] != "theirs0"));
    assert_eq!(best(&daemon, "taboo").await, "odd0");

    // The model changes under the same name. Against the old vectors, a dog would now be nearest to taxes.
    embed_as(&provider, [0.0, 1.0], [1.0, 0.0]);
    // This search wakes the indexer, which may finish first.
    let found = best(&daemon, "dog").await;
    assert!(found.is_null() || found == "pet0", "{found}");
    eventually("it is indexed anew", async || best(&daemon, "dog").await == "pet0").await;
}
