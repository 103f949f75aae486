//! What is particular to memory on PostgreSQL.

use futures_util::future::join_all;

use super::{call, called, post_action};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::postgres::{PASSWORD, Postgres};
use crate::harness::*;

on_scaled!(a_restart_under_two_replicas_loses_nothing_and_repeats_no_node);

fn say(daemon: &Daemon, number: usize) -> Request {
    let message = json!({"id": format!("m{number}"), "role": "user", "content": format!("Note {number}")});
    daemon.post("/v1/memory/ann/import", json!({"messages": [message]}))
}

async fn a_restart_under_two_replicas_loses_nothing_and_repeats_no_node(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    orkas.add_replica().await;
    let say_all = async |numbers: std::ops::Range<usize>| {
        let answers = join_all(numbers.map(|number| say(&orkas.replicas[number % 2], number).into_future()));
        answers.await.into_iter().for_each(|answer| drop(answer.ok()));
    };
    let nodes = json!({
        "first": call("send", "first", &[]),
        "ask": {"needs": ["first"], "approval": "Go on?"},
        "keep": {"needs": ["ask"], "remember": "Prefers aisle seats.", "memory": {"scope": "ann"}},
        "find": {"needs": ["keep"], "recall": "seats", "memory": {"scope": "ann"}},
    });
    let run = orkas.begin(nodes).await;
    orkas.reaches(&run, "waiting").await;
    say_all(0..10).await;

    orkas.postgres().kill();
    post_action(orkas.newest(), &run, "nodes/ask/approve").await.ok();
    let restart = async {
        eventually("the node has begun", async || {
            orkas.run(&run).await["nodes"]["keep"]["status"] == "running"
        })
        .await;
        orkas.postgres().start_again("");
    };
    tokio::join!(say_all(10..20), restart);

    let ended = orkas.reaches(&run, "succeeded").await;
    assert_eq!(ended["nodes"]["find"]["output"]["results"][0]["text"], "Prefers aisle seats.");
    assert_eq!(called(&tool), ["first"]);
    for replica in &orkas.replicas {
        let turns = async || replica.get("/v1/memory/ann/items?kind=turn").await.ok().json();
        assert_eq!(turns().await["items"].as_array().unwrap().len(), 20);
    }
}

#[tokio::test]
#[ignore = "`make conformance` runs it"]
async fn scaled_memory_speaks_tls_only_to_a_server_that_it_trusts() {
    let (server, ours, other) = (Postgres::start(), Authority::generate(), Authority::generate());
    server.restart_with_tls(ours.server_files().path());
    let project = |query: &str| Project::new(format!("memory: {{postgres: '{}?{query}'}}", server.url()));
    let trusting =
        |authority: &Authority| format!("sslmode=verify-full&sslrootcert={}", authority.file().display());

    say(&project(&trusting(&ours)).serve().await, 1).await.ok();
    say(&project("sslmode=require").env("SSL_CERT_FILE", ours.file()).serve().await, 2).await.ok();

    assert_eq!(server.ask("SELECT count(*) FROM memory_items WHERE kind = 'turn'"), "2");

    for (query, cause) in [(&*trusting(&other), "invalid peer certificate"), ("", "no encryption")] {
        let listen = Port::reserve();
        let stderr = project(query).orkas(&format!("serve --listen {listen}")).await.error_output();
        assert!(stderr.contains(cause) && !stderr.contains(PASSWORD), "{stderr}");
    }
}

#[tokio::test]
async fn a_bad_url_is_named_without_its_password() {
    for (url, cause) in [
        ("mysql://u:secret@127.0.0.1/db", "must be postgres://"),
        ("postgres://u:secret@/db?nonsense=1", "nonsense"),
        ("postgres://u:secret@127.0.0.1/db?sslmode=prefer", "sslmode must be"),
    ] {
        let stderr =
            Project::new(format!("memory: {{postgres: '{url}'}}")).orkas("check").await.error_output();
        assert!(stderr.contains("memory.postgres") && stderr.contains(cause), "{stderr}");
        assert!(!stderr.contains("secret"), "{stderr}");
    }
}

#[tokio::test]
#[ignore = "`make conformance` runs it"]
async fn scaled_metrics_come_within_a_scrape_while_postgres_is_down() {
    let server = Postgres::start();
    let daemon = Project::new(format!("memory: {{postgres: '{}'}}", server.url())).serve().await;
    server.kill();

    let asked = std::time::Instant::now();
    assert!(daemon.get("/metrics").await.ok().text().contains("orkas_runs_open"));
    assert!(asked.elapsed().as_secs() < 10);
}

#[tokio::test]
#[ignore = "`make conformance` runs it"]
async fn scaled_memory_commands_need_neither_a_daemon_nor_a_data_folder() {
    let server = Postgres::start();
    let project = Project::new(format!("memory: {{postgres: '{}', permanent: rules}}", server.url()))
        .file("log.jsonl", json!({"role": "user", "content": "I play the xylophone."}));
    project.orkas("memory import ann log.jsonl").await.printed();

    let search = project.orkas("memory search ann xylophone").await;

    assert!(search.stderr.contains("this uses PostgreSQL"), "{}", search.stderr);
    assert!(search.printed().contains("I play the xylophone."));
    assert!(!project.path("orkas-state").exists());
}
