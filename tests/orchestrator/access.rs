//! Tokens, roles and grants, and what keeps a daemon without tokens to its own machine.

use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::{Provider, Request, json};

const TOKENS: &str = "tokens:
  - { name: ci, token: runner-0123456789, roles: [runner] }
  - { name: lead, token: approver-0123456789, roles: [approver] }
  - { name: board, token: viewer-0123456789, roles: [viewer] }
  - { name: hook, token: callback-0123456789, roles: [callback] }
  - { name: ops, token: admin-0123456789, roles: [admin], grant: { domains: [dangerous] } }";

/// Every route in the OpenAPI document, and whether it says that it is open to all.
async fn documented(daemon: &Daemon) -> Vec<(String, Request, bool)> {
    let document = daemon.get("/openapi.json").await.ok().json();
    let mut routes = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = daemon.get(&path.replace(['{', '}'], "")).sending(&method.to_uppercase(), "");
            routes.push((format!("{method} {path}"), request, operation["security"] == json!([{}])));
        }
    }
    assert!(routes.len() > 15);
    routes
}

#[tokio::test]
async fn every_documented_route_needs_a_token_unless_it_says_otherwise() {
    let daemon = Project::new(TOKENS).serve().await;
    for (name, request, is_open) in documented(&daemon).await {
        assert_eq!(request.key("wrong-0123456789").await.status, if is_open { 200 } else { 401 }, "{name}");
    }
}

#[tokio::test]
async fn without_tokens_no_route_obeys_another_sites_page() {
    let daemon = Project::new("").serve().await;
    for (header, value) in [
        ("origin", "https://other.example"),
        ("origin", "http://localhost:3000"),
        ("origin", "null"),
        ("host", "rebound.example"),
        ("sec-fetch-site", "cross-site"),
    ] {
        for (name, request, is_open) in documented(&daemon).await {
            assert_eq!(request.header(header, value).await.status, if is_open { 200 } else { 403 }, "{name}");
        }
    }
    daemon.get("/v1/runs").header("origin", daemon.url()).key("ignored").await.ok();
}

#[tokio::test]
async fn each_role_does_its_own_part_alone() {
    let mut daemon = Project::new(TOKENS).serve().await;
    daemon.token = Some("runner-0123456789");
    let id = daemon.begin(json!({"ask": {"approval": "Go?"}, "hook": {"callback": true}})).await;
    daemon.reaches(&id, "waiting").await;
    let run = format!("/v1/runs/{id}");
    let start = json!({"flow": {"nodes": {"a": {"value": 1}}}}).to_string();

    for (method, path, body, allowed) in [
        ("GET", run.clone(), "", "viewer runner approver admin"),
        ("GET", "/metrics".into(), "", "viewer runner approver admin"),
        ("GET", "/v1/audit".into(), "", "admin"),
        ("POST", "/v1/runs".into(), &start, "runner admin"),
        ("POST", format!("{run}/nodes/ask/approve"), "", "approver admin"),
        ("POST", format!("{run}/nodes/hook/callback"), "", "callback runner admin"),
        ("POST", format!("{run}/cancel"), "", "runner admin"),
    ] {
        for role in ["viewer", "callback", "runner", "approver", "admin"] {
            let answer = daemon.get(&path).sending(method, body).key(&format!("{role}-0123456789")).await;
            assert_eq!(answer.status != 403, allowed.contains(role), "{role} at {path}: {}", answer.text());
        }
    }
    let view = daemon.run(&id).await;
    assert_eq!((&view["caller"], &view["nodes"]["ask"]["answered_by"]), (&json!("ci"), &json!("lead")));
    assert!(!daemon.stop().await.contains("0123456789"));
}

#[tokio::test]
async fn no_request_or_retry_widens_a_tokens_grant() {
    let tool = Provider::echo().await;
    tool.script([crate::harness::Reply::error(400, "no")]);
    let mut daemon = Project::with_tools(&tool, TOKENS).serve().await;
    let wipe = json!({"flow": {"nodes": {"a": {"tool": "wipe"}}}, "grant": {"domains": ["dangerous"]}});

    daemon.post("/v1/runs", &wipe).key("runner-0123456789").await.refused(400, "invalid_flow");
    daemon.token = Some("admin-0123456789");
    let id = daemon.begin_flow(wipe["flow"].clone(), json!({})).await;
    daemon.reaches(&id, "failed").await;
    daemon.post(&format!("/v1/runs/{id}/retry"), "").key("runner-0123456789").await.refused(403, "forbidden");

    assert_eq!(tool.calls().len(), 1);
}

#[tokio::test]
async fn an_unsafe_start_is_refused() {
    let open = Project::new("").orkas("serve --listen 0.0.0.0:0").await.error_output();
    let weak = Project::new("tokens:\n  - { name: a, token: hunter2, roles: [admin] }")
        .orkas("check")
        .await
        .error_output();

    assert!(open.contains("add `tokens`"), "{open}");
    assert!(weak.contains("orkas.yaml:2: tokens[0].token") && !weak.contains("hunter2"), "{weak}");
}
