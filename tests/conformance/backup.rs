//! Sessions outlive a restart, and a backup holds all that the data folder does.

use std::fs;

use super::erasure::{delete, fill_several_pages};
use super::post_action;
use crate::harness::backends::{Backends, contains_text};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

on_both!(a_session_outlives_a_crash_and_is_in_a_backup_that_names_what_it_lacks);

const SESSION: &str = "/v1/memory/ann/sessions/trip";

async fn restore(daemon: &mut Daemon) {
    daemon.stop().await;
    fs::remove_dir_all(daemon.project.path("orkas-state")).unwrap();
    fs::rename(daemon.project.path("copy"), daemon.project.path("orkas-state")).unwrap();
    daemon.start_again().await;
}

async fn a_session_outlives_a_crash_and_is_in_a_backup_that_names_what_it_lacks(backends: Backends) {
    let is_scaled = matches!(backends, Backends::Scaled { .. });
    let mut orkas = backends.serve(|| Project::new("")).await;
    let turn = json!({"session": "trip", "messages": [{"role": "user", "content": "Plan Rome."}]});
    orkas.post("/v1/memory/ann/turns", turn).await.ok();
    let session =
        orkas.get(SESSION).sending("PATCH", json!({"push": "hotel", "set": {"nights": 3}})).await.ok().json();
    assert_eq!(session["turns"][0]["text"], "Plan Rome.");

    orkas.replicas[0].crash().await;
    assert_eq!(orkas.get(SESSION).await.ok().json(), session);

    let backup = orkas.project.orkas("backup copy").await;
    for key in ["runs.temporal", "runs.store", "memory.postgres", "memory.permanent"] {
        assert_eq!(backup.stderr.contains(&format!("since {key} is set")), is_scaled, "{}", backup.stderr);
    }
    backup.printed();
    restore(&mut orkas.replicas[0]).await;
    assert_eq!(orkas.get(SESSION).await.ok().json(), session);
}

#[tokio::test]
async fn a_backup_under_load_has_whole_runs_memory_and_rules() {
    let mut orkas = Project::new("runs: {keep: 1s}").file("one.yaml", "nodes: {a: {value: 1}}").serve().await;
    let messages = json!({"messages": [{"role": "user", "content": "I live in Berlin."}]});
    orkas.post("/v1/memory/ann/import", messages).await.ok();
    let rule = json!({"kind": "rule", "text": "Never refund over 100."});
    orkas.get("/v1/memory/ann/documents/cap").sending("PUT", rule).await.ok();
    let local = orkas.project.orkas("run one.yaml --json").await.printed();
    let large = |n: usize| json!({"pages": [format!("{n:03}").repeat(9000)]});
    let waiting =
        orkas.begin(json!({"a": {"value": large(0)}, "go": {"needs": ["a"], "approval": "Go?"}})).await;
    orkas.reaches(&waiting, "waiting").await;
    let load = async {
        for n in 1.. {
            orkas.begin(json!({"a": {"value": large(n)}})).await;
        }
    };

    tokio::select! {
        backup = orkas.project.orkas("backup copy") => assert_eq!((backup.success, &*backup.stderr), (true, "")),
        () = load => {}
    }

    orkas.project.write("orkas.yaml", "");
    restore(&mut orkas).await;
    let note = orkas.post("/v1/memory/ann/recall", json!({"query": "Where do I live?"})).await.ok().text();
    assert!(note.contains("Berlin") && note.contains("Never refund"), "{note}");
    post_action(&orkas, &waiting, "nodes/go/approve").await.ok();
    for run in orkas.get("/v1/runs?limit=1000").await.ok().json()["runs"].as_array().unwrap() {
        let run = orkas.reaches(run["id"].as_str().unwrap(), "succeeded").await;
        assert!(run["nodes"]["a"]["output"]["pages"][0].as_str().unwrap().len() >= 27_000);
    }
    let local: Value = serde_json::from_str(&local).unwrap();
    orkas.project.orkas(&format!("show {}", local["id"].as_str().unwrap())).await.printed();
}

#[tokio::test]
async fn a_backup_needs_no_secret_and_overwrites_nothing() {
    let project = Project::new("").file("one.yaml", "nodes: {a: {value: 1}}").file("used/mine", "kept");
    assert!(
        project.orkas("backup copy").await.error_output().contains("orkas-state holds no runs and no memory")
    );
    project.orkas("run one.yaml").await.printed();
    project.write("orkas.yaml", "gateway: {key: '${NOT_SET}'}");

    assert!(project.orkas("backup used").await.error_output().contains("used is not empty"));
    assert!(project.orkas("backup orkas-state/copy").await.error_output().contains("inside the data folder"));
    assert!(project.path("used/mine").exists() && !project.path("orkas-state/copy").exists());
    project.orkas("backup copy").await.printed();
}

#[tokio::test]
async fn the_oldest_run_of_a_restored_backup_leaves_no_text() {
    let mut daemon = Project::new("").serve().await;
    let data = daemon.project.path("orkas-state");
    let oldest = fill_several_pages(&daemon).await;
    daemon.project.orkas("backup copy").await.printed();
    restore(&mut daemon).await;

    delete(&daemon, &format!("runs/{oldest}")).await.ok();

    assert!(!contains_text(&data, "zqheron") && contains_text(&data, "zqegret"));
}
