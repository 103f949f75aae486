//! Consolidation, and what a person can do with its results: `orkas memory`, with a daemon and without.

use crate::harness::backends::Backends;
use crate::harness::chat::{completion, usage};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::{Provider, Reply, Setup, Value, eventually, json};

on_both!(
    every_command_works_through_the_daemon,
    a_model_consolidates_across_a_restart_and_rules_stand_in_when_it_fails,
);

const LOG: &str = "\u{feff}\
{\"session\": \"s1\", \"id\": \"m1\", \"role\": \"user\", \"name\": \"Ann\", \"content\": \"I live in Paris.\", \"at\": \"2026-01-05\"}\r
\r
{\"session\": \"s2\", \"id\": \"m/2\", \"role\": \"User\", \"name\": \"Ann\", \"content\": \"I moved to Berlin yesterday.\\u001b[2J\", \"at\": 1772359200}\r
";

async fn memory(project: &Project, words: &str) -> Value {
    project.orkas(&format!("memory {words} --json")).await.printed().parse().unwrap()
}

fn texts(items: &Value) -> Vec<&str> {
    items.as_array().unwrap().iter().map(|item| item["text"].as_str().unwrap()).collect()
}

async fn facts(project: &Project) -> Value {
    let mut page = Value::Null;
    eventually("every session is consolidated", async || {
        page = memory(project, "list ann --kind fact").await;
        page["unconsolidated"] == 0
    })
    .await;
    page["items"].take()
}

async fn a_person_sees_corrects_moves_and_forgets_memories(project: &Project) {
    project.write("log.jsonl", LOG);
    let import = project.orkas("memory import ann log.jsonl").await;
    assert!(import.stderr.contains("2/2 items stored"), "{}", import.stderr);
    assert_eq!(memory(project, "import ann log.jsonl").await, json!({"added": 0, "skipped": 2}));
    let berlin = facts(project).await[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(memory(project, "search ann where does Ann live").await["results"][0]["id"], berlin);
    let moves = memory(project, "events ann --kind move --since 2026-02-28 --until 2026-03-01").await;
    assert_eq!(moves["items"][0]["sources"], json!(["m/2"]));
    for other in ["--kind travel", "--since 2026-03-01", "--until 2026-02-28"] {
        assert_eq!(memory(project, &format!("events ann {other}")).await["items"], json!([]), "{other}");
    }

    let bonn = project.orkas(&format!("memory correct ann {berlin} Bonn")).await.printed();
    let shown = memory(project, &format!("show ann {bonn}")).await;
    assert_eq!(texts(&shown["history"]), ["Ann lives in Paris", "Ann lives in Berlin", "Bonn"]);
    assert_eq!(shown["sources"][0]["id"], "m/2");
    assert!(project.orkas("memory show ann m/2").await.printed().contains("yesterday.\\u001b[2J"));
    assert!(project.orkas("memory show bob m/2").await.error_output().contains("has no item"));

    let export = project.orkas("memory export ann").await.printed();
    project.write("ann.jsonl", &export);
    memory(project, "import copy ann.jsonl").await;
    assert_eq!(
        project.orkas("memory export copy").await.printed(),
        export.replacen("\"ann\"", "\"copy\"", 1)
    );
    assert_eq!(memory(project, "forget copy --all").await["forgotten"], 6);

    let alone = memory(project, &format!("forget ann {bonn} --dry-run")).await;
    assert_eq!(texts(&alone["erased"]), ["Bonn"]);
    assert!(alone["kept"].as_array().unwrap().iter().any(|item| item["id"] == "m/2"), "{alone}");
    let with_sources = memory(project, &format!("forget ann {bonn} --sources --dry-run")).await;
    assert_eq!(with_sources["erased"].as_array().unwrap().len(), 4);
    assert_eq!(texts(&with_sources["kept"]), ["Ann lives in Paris"]);
    assert_eq!(memory(project, &format!("forget ann {bonn} --sources")).await["forgotten"], 4);
    assert_eq!(memory(project, "import ann log.jsonl ann.jsonl").await["added"], 0);
    assert_eq!(memory(project, "scopes").await["scopes"], json!([{"scope": "ann", "items": 2}]));
    for file in std::fs::read_dir(project.path("orkas-state")).into_iter().flatten() {
        let bytes = std::fs::read(file.as_ref().unwrap().path()).unwrap_or_default().to_ascii_lowercase();
        assert!(!String::from_utf8_lossy(&bytes).contains("berlin"), "{file:?}");
    }

    project.write("bad.jsonl", format!("{LOG}{{\"role\": "));
    let stderr = project.orkas("memory import bob log.jsonl bad.jsonl").await.error_output();
    assert!(stderr.contains("bad.jsonl: line 4: this is not JSON"), "{stderr}");
    assert_eq!(memory(project, "list bob").await["items"], json!([]));

    project
        .write("other.jsonl", json!({"id": "m1", "role": "user", "content": "Another first."}).to_string());
    let stderr = project.orkas("memory import bob log.jsonl other.jsonl").await.error_output();
    assert!(stderr.contains("with another text: [\"m1\"]"), "{stderr}");
}

#[tokio::test]
async fn every_command_works_with_no_daemon() {
    let project = Project::new("{}");
    assert!(project.orkas("memory forget ann --all").await.error_output().contains("give --data"));
    a_person_sees_corrects_moves_and_forgets_memories(&project).await;
}

async fn every_command_works_through_the_daemon(backends: Backends) {
    let daemon = backends.serve(|| Project::new("")).await;
    a_person_sees_corrects_moves_and_forgets_memories(&daemon.project).await;

    let export = daemon.get("/v1/memory/ann/export").await.ok().text();
    assert_eq!(export.trim_end(), daemon.project.orkas("memory export ann").await.printed());
    assert_eq!(daemon.post("/v1/memory/eve/upload", export).await.ok().json()["added"], 2);
}

async fn say(daemon: &Daemon, id: &str, text: &str) {
    let messages = json!([{"id": id, "role": "user", "name": "Ann", "content": text}]);
    daemon.post("/v1/memory/ann/import", json!({"messages": messages})).await.ok();
}

async fn a_model_consolidates_across_a_restart_and_rules_stand_in_when_it_fails(backends: Backends) {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("retry: {max: 0}").start().await;
    let answer = |fact: Value| {
        let events =
            [json!({"text": "Left for Oslo", "kind": "move", "date": "2026-02-01", "messages": [1]})];
        let digest = json!({"summary": "Of Oslo.", "facts": [fact], "events": events});
        Reply::json(200, completion(&digest.to_string(), usage(9, 9)))
    };
    provider.script([
        Reply::error(500, "down"),
        Reply::silence(),
        answer(json!({"text": "Ann is settled in Oslo", "topic": "city", "messages": [1], "replaces": 1})),
        answer(json!({"text": "Oslo is her home", "topic": "town", "messages": [1], "repeats": 1})),
    ]);
    let mut daemon = backends
        .serve(|| Project::new("memory: { consolidation: { model: small } }").gateway(&gateway))
        .await;

    say(&daemon, "m1", "I live in Paris.").await;
    assert_eq!(texts(&facts(&daemon.project).await), ["Ann lives in Paris"]);
    say(&daemon, "m2", "Greetings from the new flat in Oslo").await;
    provider.has_had_calls(2).await;
    daemon.replicas[0].stop().await;
    daemon.replicas[0].start_again().await;
    say(&daemon, "m3", "Home sweet Oslo").await;

    let facts = facts(&daemon.project).await;
    assert_eq!((texts(&facts), &facts[0]["sources"]), (vec!["Ann is settled in Oslo"], &json!(["m2", "m3"])));
    let events = daemon.get("/v1/memory/ann/events?kind=move").await.ok().json();
    assert_eq!(texts(&events["items"]), ["2026-02-01: Left for Oslo"]);
    let counts = ["consolidations_total{outcome=\"model\"} 2\n", "unconsolidated_sessions 0\n"];
    eventually("both chunks since the restart are counted", async || {
        let metrics = daemon.get("/metrics").await.ok().text();
        counts.iter().all(|count| metrics.contains(&format!("orkas_memory_{count}")))
    })
    .await;
    let log = daemon.replicas[0].stop().await;
    assert!(log.contains("rules consolidate instead") && !log.contains("Paris"), "{log}");
}
