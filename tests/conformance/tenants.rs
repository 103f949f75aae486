//! Lists and the inbox come from the index, and a token with some scopes learns nothing of other tenants.

use super::call;
use super::erasure::{delete, start};
use super::reading::listed;
use crate::harness::backends::Backends;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

on_both!(
    each_token_lists_its_own_runs_by_status_scope_and_short_id,
    another_tenants_run_looks_missing_on_every_route
);

const ROOT: &str = "token-of-the-operator";
const ACME: &str = "token-of-acme-0123456789";
const ANN: &str = "token-of-ann-0123456789";
const GLOBEX: &str = "token-of-globex-0123456789";
const BOTH: &str = "token-of-both-0123456789";

fn project(tool: &Provider) -> Project {
    let token = |name, token, scopes: Value| json!({"name": name, "token": token, "roles": ["admin"], "grant": {"scopes": scopes}});
    let mut tokens = json!([
        token("root", ROOT, Value::Null),
        token("acme", ACME, json!(["acme"])),
        token("ann", ANN, json!(["acme:ann"])),
        token("globex", GLOBEX, json!(["globex"])),
        token("both", BOTH, json!(["acme", "acme:ann", "globex"])),
    ]);
    tokens[3]["grant"]["tools"] = json!(["echo"]);
    Project::with_tools(tool, &format!("tokens: {tokens}"))
}

async fn run_as(daemon: &mut Daemon, token: &'static str, request: Value, status: &str) -> String {
    daemon.token = Some(token);
    let run = start(daemon, request).await;
    daemon.reaches(&run, status).await;
    run
}

async fn each_token_lists_its_own_runs_by_status_scope_and_short_id(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| project(&tool)).await;
    let daemon = &mut orkas.replicas[0];
    let asking = json!({"name": "refund", "nodes": {"ask": {"approval": "Go?"}}});
    let recalling = json!({"nodes": {"find": {"recall": "x", "memory": {"scope": "acme:bob"}}}});
    let roots = run_as(daemon, ROOT, json!({"flow": recalling}), "succeeded").await;
    let acmes =
        run_as(daemon, ACME, json!({"flow": asking, "memory": {"scope": "acme:bob"}}), "waiting").await;
    let anns = run_as(daemon, ANN, json!({"flow": {"nodes": {"a": {"value": 1}}}}), "succeeded").await;
    let globexs = run_as(daemon, GLOBEX, json!({"flow": asking}), "waiting").await;
    let boths = run_as(daemon, BOTH, json!({"flow": asking}), "waiting").await;

    for (token, query, expected) in [
        (ROOT, "scope=acme", vec![&anns, &acmes, &roots]),
        (ROOT, "scope=acme:bob&status=succeeded", vec![&roots]),
        (ROOT, "scope=acm", vec![]),
        (ACME, "", vec![&anns, &acmes]),
        (ACME, "status=waiting", vec![&acmes]),
        (ACME, "status=running", vec![]),
        (ACME, "name=refund", vec![&acmes]),
        (ACME, "scope=acme:bob", vec![&acmes]),
        (ACME, "scope=globex", vec![]),
        (ANN, "scope=acme", vec![&anns]),
        (ANN, "scope=acme:bob", vec![]),
        (BOTH, "scope=acme", vec![&anns, &acmes]),
        (BOTH, "", vec![&boths, &globexs, &anns, &acmes]),
        (BOTH, &format!("limit=2&after={boths}"), vec![&globexs, &anns]),
    ] {
        daemon.token = Some(token);
        assert_eq!(Vec::from_iter(&listed(daemon, query).await), expected, "{token} {query}");
    }
    daemon.token = Some(ACME);
    let inbox = daemon.get("/v1/approvals").await.ok().json()["approvals"].take();
    let [ask] = &inbox.as_array().unwrap()[..] else { panic!("{inbox}") };
    let fields = ["run", "name", "caller", "scope", "node"].map(|field| ask[field].as_str().unwrap());
    assert_eq!(fields, [&acmes, "refund", "acme", "acme:bob", "ask"]);
    let short = acmes[28..].to_uppercase();
    daemon.post(&format!("/v1/runs/{short}/nodes/ask/approve"), "{}").await.ok();
    assert_eq!(daemon.reaches(&short, "succeeded").await["id"], acmes);
    assert_eq!(daemon.get("/v1/approvals").await.ok().json()["approvals"], json!([]));
    assert_eq!(listed(daemon, "status=succeeded").await, [anns, acmes]);
}

async fn another_tenants_run_looks_missing_on_every_route(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| project(&tool)).await;
    let daemon = &mut orkas.replicas[0];
    let nodes = json!({"a": call("send", "zqheron", &[]), "ask": {"needs": ["a"], "approval": "zqheron?"}});
    let run = run_as(daemon, ACME, json!({"flow": {"name": "zqheron", "nodes": nodes}}), "waiting").await;
    let snapshot = daemon.post(&format!("/v1/runs/{run}/export"), "").await.ok().text();
    delete(daemon, &format!("runs/{run}/export")).await.ok();
    daemon.token = Some(GLOBEX);

    let none = "01890000-0000-7000-8000-000000000000";
    for (method, path) in [
        ("GET", "/v1/runs/ID"),
        ("GET", "/v1/runs/ID/spec"),
        ("GET", "/v1/runs/ID/events"),
        ("GET", "/v1/runs?after=ID"),
        ("GET", "/v1/approvals?after=ID"),
        ("POST", "/v1/runs/ID/cancel"),
        ("POST", "/v1/runs/ID/retry"),
        ("POST", "/v1/runs/ID/nodes/ask/approve"),
        ("POST", "/v1/runs/ID/nodes/ask/reject"),
        ("POST", "/v1/runs/ID/nodes/ask/callback"),
        ("POST", "/v1/runs/ID/export"),
        ("DELETE", "/v1/runs/ID/export"),
        ("DELETE", "/v1/runs/ID"),
    ] {
        let mut answers = Vec::new();
        for id in [&run, &run[28..], none] {
            let answer = daemon.get(&path.replace("ID", id)).sending(method, "").await;
            answers.push((answer.status, answer.text().replace(id, "ID")));
        }
        assert!(
            answers.iter().all(|answer| answer.0.is_client_error() && *answer == answers[2]),
            "{path}: {answers:?}"
        );
    }
    for path in ["/v1/runs?children=true", "/v1/approvals", "/v1/audit", "/v1/memory-proposals"] {
        let text = daemon.get(path).await.ok().text();
        assert!(!text.contains("zqheron") && !text.contains(&run), "{path}: {text}");
    }
    for path in ["/metrics", "/v1/gateway", "/v1/memory", "/v1/memory-index"] {
        daemon.get(path).await.refused(403, "forbidden");
    }
    let tools = daemon.get("/v1/tools").await.ok().json()["tools"].take();
    assert_eq!(Vec::from_iter(tools.as_array().unwrap().iter().map(|tool| &tool["name"])), ["echo"]);
    daemon.post("/v1/runs/import", &snapshot).await.refused(403, "forbidden");
    daemon.post("/v1/runs/import", snapshot.replace(&run, none)).await.refused(403, "forbidden");
    for token in [ACME, GLOBEX] {
        let request = json!({"flow": {"nodes": {"a": {"value": token}}}});
        assert_eq!(
            daemon.post("/v1/runs", request).key(token).header("idempotency-key", "7").await.status,
            201
        );
    }
}
