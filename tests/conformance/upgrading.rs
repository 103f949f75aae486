//! The runs that were stored before there was an index are listed, answered and erased like any other.

use std::fs;
use std::path::Path;

use super::call;
use super::erasure::{delete, fill_several_pages, large, start};
use super::reading::listed;
use crate::harness::backends::{Backends, contains_text, files_in};
use crate::harness::orchestrator::Project;
use crate::harness::temporal::NAMESPACE;
use crate::harness::*;

on_both!(runs_of_the_first_format_are_indexed_and_own_their_values);

const TOKENS: &str = "tokens:
  - { name: root, token: token-of-the-operator, roles: [admin] }
  - { name: acme, token: token-of-acme-0123456789, roles: [admin], grant: { scopes: [acme] } }";

/// Copies the rows into a database of format 1.
fn journal_as_first_written(data: &Path) {
    fs::rename(data.join("runs.db"), data.join("new.db")).unwrap();
    let database = rusqlite::Connection::open(data.join("runs.db")).unwrap();
    database.execute_batch(include_str!("../../orchestrator/src/engine/journal/schema.sql")).unwrap();
    database.execute("ATTACH ? AS newer", [data.join("new.db").to_str()]).unwrap();
    let copy = "PRAGMA user_version = 1;
        INSERT INTO entries SELECT * FROM newer.entries;
        INSERT INTO audit SELECT * FROM newer.audit;
        INSERT INTO runs SELECT key, id, name, parent, started_at, status, ended_at,
            input_tokens, output_tokens, nano_usd, busy, wake_at FROM newer.runs";
    database.execute_batch(copy).unwrap();
    drop(database);
    fs::remove_file(data.join("new.db")).unwrap();
}

/// Takes the index out of the pages, and puts each run on the list that the first release had of all runs.
fn store_as_first_written(root: &Path) {
    for folder in ["labels", "owners"] {
        fs::remove_dir_all(root.join(folder)).unwrap();
    }
    fs::create_dir_all(root.join("lists/all/any")).unwrap();
    for file in files_in(&root.join("journals")) {
        let Ok(Value::Object(mut page)) = serde_json::from_slice(&fs::read(&file).unwrap()) else {
            fs::remove_file(file).unwrap();
            continue;
        };
        page.remove("index");
        let run = page["summary"].as_object_mut().unwrap();
        run.retain(|field, _| !["caller", "scope", "granted_scopes"].contains(&&**field));
        let (falling, id) = (!run["started_at"].as_u64().unwrap(), run["id"].as_str().unwrap());
        fs::write(root.join(format!("lists/all/any/{falling:016x}_{id}_0123456789abcdef_0")), "").unwrap();
        fs::write(file, json!(page).to_string()).unwrap();
    }
}

async fn runs_of_the_first_format_are_indexed_and_own_their_values(backends: Backends) {
    let runs = match &backends {
        Backends::Embedded => json!({}),
        Backends::Scaled { temporal, .. } => {
            json!({"temporal": {"url": format!("http://{}", temporal.port), "namespace": NAMESPACE}})
        }
    };
    let tool = Provider::echo().await;
    let mut daemon = Project::with_tools(&tool, &format!("{TOKENS}\nruns: {runs}")).serve().await;
    let (data, shared) = (daemon.project.path("orkas-state"), large("zqegret"));
    daemon.token = Some("token-of-acme-0123456789");
    let nodes = json!({"big": {"value": shared}, "ask": {"approval": "Go?"}});
    let waiting = start(&daemon, json!({"flow": {"nodes": nodes}})).await;
    daemon.reaches(&waiting, "waiting").await;
    let inbox = daemon.get("/v1/approvals").await.ok().json();
    daemon.token = Some("token-of-the-operator");
    let nodes = json!({
        "find": {"map": ["ann"], "recall": "anything", "memory": {"scope": "{{ item }}"}},
        "send": call("send", &large("zqheron"), &["find"]),
        "big": {"value": shared},
    });
    let ended = start(&daemon, json!({"flow": {"nodes": nodes}})).await;
    daemon.reaches(&ended, "succeeded").await;
    let lists = daemon.get("/v1/runs").await.ok().json();
    daemon.stop().await;
    match backends {
        Backends::Embedded => journal_as_first_written(&data),
        Backends::Scaled { .. } => store_as_first_written(&data.join("values/temporal/v1")),
    }

    daemon.start_again().await;

    assert_eq!(daemon.get("/v1/runs").await.ok().json(), lists);
    assert_eq!(listed(&daemon, "scope=ann").await, [ended]);
    assert_eq!(delete(&daemon, "memory/ann").await.ok().json()["erased"]["values"], 1);
    assert!(!contains_text(&data, "zqheron") && contains_text(&data, "zqegret"));
    assert_eq!(daemon.get("/v1/audit").await.ok().json()["entries"][1]["action"]["tool"], "send");
    daemon.token = Some("token-of-acme-0123456789");
    assert_eq!(daemon.get("/v1/approvals").await.ok().json(), inbox);
    daemon.post(&format!("/v1/runs/{waiting}/nodes/ask/approve"), "{}").await.ok();
    assert_eq!(daemon.reaches(&waiting, "succeeded").await["nodes"]["big"]["output"], shared);
    assert_eq!(listed(&daemon, "status=waiting").await, [] as [&str; 0]);
    assert_eq!(listed(&daemon, "status=succeeded").await, [&*waiting]);
    delete(&daemon, &format!("runs/{waiting}")).await.ok();
    assert!(!contains_text(&data, "zqegret"));
    for folder in ["journals", "labels", "owners", "lists/all/any"] {
        let left = fs::read_dir(data.join("values/temporal/v1").join(folder)).into_iter().flatten();
        assert_eq!(left.count(), 0, "{folder}");
    }
}

#[tokio::test]
async fn the_oldest_run_of_the_first_format_leaves_no_text() {
    let mut daemon = Project::new("").serve().await;
    let data = daemon.project.path("orkas-state");
    let oldest = fill_several_pages(&daemon).await;
    daemon.stop().await;
    journal_as_first_written(&data);
    daemon.start_again().await;

    delete(&daemon, &format!("runs/{oldest}")).await.ok();

    assert!(!contains_text(&data, "zqheron") && contains_text(&data, "zqegret"));
}
