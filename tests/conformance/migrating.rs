//! `orkas migrate`, from an embedded installation to the other back ends.

use super::{call, called, post_action};
use crate::harness::backends::{Backends, contains_text};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

on_scaled!(the_api_shows_the_same_data_after_each_migration);

const EMBEDDER: &str = "memory: { embedder: { model: small, timeout: 1m } }";

fn say(daemon: &Daemon, id: &str, text: &str) -> Request {
    let message =
        json!({"id": id, "role": "user", "name": "Ann", "content": text, "at": "2026-03-01T10:00:00Z"});
    daemon.post("/v1/memory/ann/import", json!({"session": "s", "messages": [message]}))
}

fn rule(daemon: &Daemon, text: &str) -> Request {
    daemon.get("/v1/memory/ann/documents/tone").sending("PUT", json!({"kind": "rule", "text": text}))
}

async fn wait_for_indexing(daemon: &Daemon) {
    eventually("memory is consolidated and embedded", async || {
        daemon.get("/v1/memory/ann/items").await.ok().json()["unconsolidated"] == 0
            && daemon.get("/v1/memory-index").await.ok().json()["pending"] == 0
    })
    .await;
}

async fn shown(daemon: &Daemon, runs: &[String]) -> Vec<String> {
    let paths =
        ["memory", "memory/ann/export", "memory/ann/documents", "runs?status=succeeded"].map(String::from);
    let mut texts = Vec::new();
    for path in paths.into_iter().chain(runs.iter().map(|run| format!("runs/{run}"))) {
        texts.push(daemon.get(&format!("/v1/{path}")).await.ok().text());
    }
    texts
}

async fn the_api_shows_the_same_data_after_each_migration(backends: Backends) {
    let (tool, model) = (Provider::echo().await, Provider::start().await);
    model.answer_with(|call| {
        let vectors = (0..call.json()["input"].as_array().unwrap().len())
            .map(|n| json!({"index": n, "embedding": [1, 0]}));
        Reply::json(200, json!({"data": Value::from_iter(vectors), "usage": {"prompt_tokens": 1}}))
    });
    let gateway = Setup::to(&[&model]).start().await;
    let tools = format!("tools: {{send: {{http: {{url: '{}'}}, domain: business_write}}}}", tool.url);
    let inner = json!({"name": "inner", "nodes": {"send": call("send", "child", &[])}});
    let config = format!("{EMBEDDER}\n{tools}\nflows: [inner.json]");
    let project = || Project::new(&config).file("inner.json", &inner).gateway(&gateway);
    let mut old = project().serve().await;
    for (id, text) in [("m1", "I live in Paris."), ("m2", "My PIN is 4417."), ("m3", "I moved to Berlin.")] {
        say(&old, id, text).await.ok();
        wait_for_indexing(&old).await;
    }
    old.project.orkas("memory forget ann m2").await.printed();
    rule(&old, "Be brief.").await.ok();
    rule(&old, "Be kind.").await.ok();
    let done = old.begin(json!({"big": {"value": "bulk ".repeat(10_000)}, "child": {"flow": "inner"}})).await;
    let waiting = old.begin(json!({"ask": {"approval": "Go on?"}})).await;
    old.reaches(&done, "succeeded").await;
    wait_for_indexing(&old).await;
    let mut runs = vec![done];
    let before = shown(&old, &runs).await;

    let (new, words) = (
        backends.configure(project()),
        format!("migrate --data {}", old.project.path("orkas-state").display()),
    );
    assert!(new.orkas(&words).await.error_output().contains("is in use by another orkas"));
    old.stop().await;
    let asked = model.calls().len();
    let report = new.orkas(&words).await.printed();
    assert!(
        report.contains("runs: 1 verified") && report.contains(&format!("{waiting} has not ended")),
        "{report}"
    );
    let mut new = new.serve().await;
    wait_for_indexing(&new).await;
    assert_eq!(shown(&new, &runs).await, before);
    assert!(model.calls()[asked..].iter().all(|call| !call.json().to_string().contains("Berlin")));
    assert_eq!(say(&new, "m2", "My PIN is 4417.").await.ok().json()["added"], 0);
    new.stop().await;

    old.start_again().await;
    post_action(&old, &waiting, "nodes/ask/approve").await.ok();
    old.reaches(&waiting, "succeeded").await;
    runs.push(waiting);
    say(&old, "m4", "I moved to Oslo.").await.ok();
    rule(&old, "Be fair.").await.ok();
    wait_for_indexing(&old).await;
    let before = shown(&old, &runs).await;
    old.stop().await;
    assert!(new.project.orkas(&words).await.printed().contains("runs: 2 verified"));
    new.start_again().await;
    assert_eq!(shown(&new, &runs).await, before);

    new.project.orkas("memory forget ann m4").await.printed();
    assert!(new.project.orkas(&words).await.printed().contains("were forgotten there, and stay so"));
    assert!(!new.get("/v1/memory/ann/export").await.ok().text().contains("Oslo"));

    new.project.orkas("memory forget ann --all").await.printed();
    new.project.orkas(&format!("delete {}", runs[0])).await.printed();
    let report = new.project.orkas(&words).await.printed();
    assert!(
        report.contains("scope ann was forgotten there") && report.contains("1 more were erased"),
        "{report}"
    );
    new.get(&format!("/v1/runs/{}", runs[0])).await.refused(404, "not_found");
    let Backends::Scaled { s3, .. } = &backends else { unreachable!() };
    assert!(!contains_text(&s3.bucket(), "bulk bulk"));
    assert_eq!(new.get("/v1/memory").await.ok().json()["scopes"], json!([]));
    assert_eq!(called(&tool), ["child"]);
}

#[tokio::test]
async fn another_history_of_permanent_memory_is_refused_and_left_as_it_is() {
    let (mut old, other) = (Project::new("").serve().await, Project::new("").serve().await);
    rule(&old, "Be brief.").await.ok();
    rule(&other, "Be kind.").await.ok();
    old.stop().await;
    assert!(old.project.orkas("migrate").await.error_output().contains("nowhere to move to"));
    assert!(
        old.project.orkas("migrate --data typo").await.error_output().contains("there is no folder typo")
    );

    let theirs = other.project.path("orkas-state/permanent");
    old.project.write("orkas.yaml", format!("memory: {{permanent: '{}'}}", theirs.display()));

    assert!(
        old.project.orkas("migrate --data .").await.error_output().contains("holds no runs and no memory")
    );
    assert!(old.project.orkas("migrate").await.error_output().contains("holds another history"));
    assert!(other.get("/v1/memory/ann/documents").await.ok().text().contains("Be kind."));
}

#[tokio::test]
async fn a_closed_stdout_does_not_stop_a_migration() {
    let mut old = Project::new("").serve().await;
    rule(&old, "Be brief.").await.ok();
    old.stop().await;
    old.project.write("orkas.yaml", "memory: {permanent: moved}");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);

    assert!(old.project.command("migrate").stdout(writer).status().await.unwrap().success());
    assert!(old.project.path("moved/v1/log/0000000000.json").exists());
}
