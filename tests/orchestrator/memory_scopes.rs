//! Nothing crosses between scopes, and a scope that is forgotten is gone from every tier.

use crate::harness::backends::contains_text;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

const ANN: &str = "token-of-ann-0123456789";
const BOB: &str = "token-of-bob-0123456789";
const READER: &str = "token-of-the-reader";

async fn start() -> Daemon {
    let config = format!(
        "tokens:
  - {{ name: ann, token: {ANN}, roles: [admin], grant: {{ scopes: [ann] }} }}
  - {{ name: bob, token: {BOB}, roles: [admin], grant: {{ scopes: [bob] }} }}
  - {{ name: reader, token: {READER}, roles: [viewer] }}"
    );
    let mut daemon = Project::new(config).serve().await;
    daemon.token = Some(ANN);
    daemon
}

/// Puts `word` in each tier, under names that every scope uses alike.
async fn fill(daemon: &Daemon, scope: &str, word: &str) {
    let at = |path: &str| format!("/v1/memory/{scope}{path}");
    let message = json!({"id": "m", "role": "user", "content": format!("My door code is {word}.")});
    daemon.post(&at("/turns"), json!({"session": "s", "messages": [message]})).await.ok();
    daemon.get(&at("/sessions/s")).sending("PATCH", json!({"push": word})).await.ok();
    daemon.get(&at("/documents/d")).sending("PUT", json!({"kind": "profile", "text": word})).await.ok();
    daemon.post(&at("/proposals"), json!({"name": "p", "kind": "rule", "text": word})).await.ok();
}

async fn note(daemon: &Daemon, scope: &str) -> String {
    let ask = json!({"query": "door code", "session": "s"});
    daemon.post(&format!("/v1/memory/{scope}/recall"), ask).await.ok().json()["text"].as_str().unwrap().into()
}

#[tokio::test]
async fn every_route_refuses_a_token_of_another_scope_and_every_change_a_viewer() {
    let daemon = start().await;
    fill(&daemon, "ann", "zqheron").await;
    let (document, text) = (json!({"kind": "rule", "text": "x"}), json!({"text": "x"}));
    let changes = [
        ("POST", "/import", json!({"messages": []})),
        ("POST", "/turns", json!({"session": "s", "messages": []})),
        ("POST", "/items", json!({"items": []})),
        ("POST", "/upload", json!([])),
        ("POST", "/items/m/correct", text),
        ("POST", "/forget", json!({"ids": ["m"]})),
        ("PATCH", "/sessions/s", json!({})),
        ("DELETE", "/sessions/s", json!({})),
        ("PUT", "/documents/d", document),
        ("DELETE", "/documents/d", json!({})),
        ("POST", "/proposals", json!({"name": "p", "kind": "rule", "text": "x"})),
        ("POST", "/proposals/p/approve", json!({})),
        ("POST", "/proposals/p/reject", json!({"reason": "x"})),
        ("DELETE", "", json!({})),
    ];
    let at = |path: &str| daemon.get(&format!("/v1/memory/ann{path}"));
    for (method, path, body) in changes {
        for token in [BOB, READER] {
            at(path).sending(method, body.clone()).key(token).await.refused(403, "forbidden");
        }
    }
    for path in ["/items", "/items/m", "/events", "/export", "/sessions/s", "/documents", "/documents/d"] {
        at(path).key(BOB).await.refused(403, "forbidden");
        at(path).key(READER).await.ok();
    }
    for path in ["/search", "/recall"] {
        at(path).sending("POST", json!({"query": "door"})).key(BOB).await.refused(403, "forbidden");
    }
    for path in ["/v1/memory", "/v1/gateway"] {
        daemon.get(path).key(BOB).await.refused(403, "forbidden");
    }
    for (path, list) in [("/v1/memory-proposals?scope=ann", "proposals"), ("/v1/audit", "entries")] {
        assert_eq!(daemon.get(path).key(BOB).await.ok().json()[list], json!([]), "{path}");
    }
}

#[tokio::test]
async fn a_run_with_no_scope_is_hidden_from_other_tenants() {
    let daemon = start().await;
    let grant = json!({"domains": ["read_only"], "scopes": []});
    let run = json!({"flow": {"nodes": {"ask": {"approval": "Go?"}}}, "grant": grant});
    let run = format!("/v1/runs/{}", daemon.post("/v1/runs", run).await.json()["id"].as_str().unwrap());

    daemon.get(&run).await.ok();
    daemon.get(&format!("{run}/spec")).await.ok();
    for part in ["", "/spec", "/events"] {
        daemon.get(&format!("{run}{part}")).key(BOB).await.refused(404, "not_found");
    }
    assert_eq!(daemon.get("/v1/approvals").key(BOB).await.ok().json()["approvals"], json!([]));
    daemon.post(&format!("{run}/cancel"), "").key(BOB).await.refused(404, "not_found");
    assert_eq!(daemon.get("/v1/runs").key(BOB).await.ok().json()["runs"], json!([]));
}

#[tokio::test]
async fn forgetting_reaches_every_tier_of_its_scope_and_no_other() {
    let daemon = start().await;
    let files = daemon.project.path("orkas-state");
    for (scope, word) in [("ann", "zqheron"), ("ann:reporter", "zqegret")] {
        fill(&daemon, scope, word).await;
    }
    let whole = note(&daemon, "ann").await;
    assert!(whole.matches("zqheron").count() == 3 && !whole.contains("zqegret"), "{whole}");

    daemon.post("/v1/memory/ann/forget", json!({"ids": ["m"]})).await.ok();
    assert_eq!(daemon.get("/v1/memory/ann/sessions/s").await.ok().json()["turns"], json!([]));
    assert!(contains_text(&files, "zqheron"));

    let gone = daemon.get("/v1/memory/ann").sending("DELETE", "").await.ok().json();

    assert_eq!(gone["scopes_kept"], json!(["ann:reporter"]));
    assert_eq!(note(&daemon, "ann").await, "");
    for path in ["/v1/memory/ann/documents/d", "/v1/memory-proposals"] {
        assert!(!daemon.get(path).await.ok().text().contains("zqheron"), "{path}");
    }
    assert!(!contains_text(&files, "zqheron"));
    assert_eq!(note(&daemon, "ann:reporter").await.matches("zqegret").count(), 3);
}
