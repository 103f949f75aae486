//! Permanent memory: who may change it, the audit log, the command line and a real S3.

use futures_util::future::join_all;

use crate::harness::minio::Minio;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

const ADMIN: &str = "token-of-the-admin";
const RUNNER: &str = "token-of-the-runner";
const APPROVER: &str = "token-of-the-approver";
const OUTSIDER: &str = "token-of-the-outsider";

fn write(daemon: &Daemon, scope: &str, text: &str) -> Request {
    daemon
        .get(&format!("/v1/memory/{scope}/documents/tone"))
        .sending("PUT", json!({"kind": "rule", "text": text}))
}

async fn note(daemon: &Daemon, scope: &str) -> String {
    let note =
        daemon.post(&format!("/v1/memory/{scope}/recall"), json!({"query": "Hello"})).await.ok().json();
    note["text"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn only_an_admin_or_an_approval_writes_and_every_change_is_audited() {
    let config = format!(
        "tokens:
  - {{ name: ada, token: {ADMIN}, roles: [admin] }}
  - {{ name: bot, token: {RUNNER}, roles: [runner] }}
  - {{ name: pat, token: {APPROVER}, roles: [approver] }}
  - {{ name: out, token: {OUTSIDER}, roles: [approver], grant: {{ scopes: [other] }} }}"
    );
    let mut daemon = Project::new(config).serve().await;
    daemon.token = Some(ADMIN);
    for token in [RUNNER, APPROVER] {
        write(&daemon, "ann", "Shout.").key(token).await.refused(403, "forbidden");
    }
    write(&daemon, "ann", "Be brief.").await.ok();
    let suggestion = json!({"name": "tone", "kind": "rule", "text": "Be warm."});
    let id = daemon.post("/v1/memory/ann/proposals", suggestion).key(RUNNER).await.ok().json()["id"].take();
    let approve = format!("/v1/memory/ann/proposals/{}/approve", id.as_str().unwrap());
    for token in [RUNNER, OUTSIDER] {
        daemon.post(&approve, "").key(token).await.refused(403, "forbidden");
    }
    assert_eq!(daemon.get("/v1/memory-proposals").key(OUTSIDER).await.ok().json()["proposals"], json!([]));
    assert!(!note(&daemon, "ann").await.contains("Be warm."));

    daemon.post(&approve, "").key(APPROVER).await.ok();
    daemon.post(&approve, "").key(APPROVER).await.refused(409, "conflict");
    daemon.crash().await;

    let given = note(&daemon, "ann").await;
    assert!(given.contains("Be warm.") && !given.contains("Be brief."), "{given}");
    let log = daemon.get("/v1/audit").await.ok().json();
    let lines: Vec<_> =
        log["entries"].as_array().unwrap().iter().map(|it| json!([it["caller"], it["type"]])).collect();
    assert_eq!(
        json!(lines),
        json!([["pat", "memory_approved"], ["bot", "memory_proposed"], ["ada", "memory_written"]])
    );
}

#[tokio::test]
async fn a_document_reaches_other_scopes_only_through_a_star() {
    let daemon = Project::new("").serve().await;
    write(&daemon, "acme", "For acme alone.").await.ok();
    write(&daemon, "acme:*", "For all of acme.").await.ok();

    let given = note(&daemon, "acme:ann:reporter").await;

    assert!(given.contains("For all of acme.") && !given.contains("alone"), "{given}");
    assert_eq!(note(&daemon, "acme2:ann").await, "");
}

#[tokio::test]
async fn the_command_line_writes_reviews_and_erases() {
    let daemon = Project::new("").file("tone.md", "\u{feff}Be brief.\r\nBe kind.\r\n").serve().await;
    let orkas = async |words: &str| daemon.project.orkas(words).await.printed();
    orkas("permanent write ann tone --kind Rule --file tone.md").await;
    let suggestion = json!({"name": "tone", "kind": "rule", "text": "Be \u{1b}[2Jloud."});
    let id = daemon.post("/v1/memory/ann/proposals", suggestion).await.ok().json()["id"].take();

    let waiting = orkas("permanent proposals").await;
    assert!(waiting.contains("replaces version 1") && !waiting.contains('\u{1b}'), "{waiting}");
    assert!(orkas(&format!("permanent approve ann {}", id.as_str().unwrap())).await.contains("version 2"));
    assert!(orkas("permanent history ann tone").await.ends_with("    Be brief.\n    Be kind."));

    orkas("permanent retire ann tone --erase").await;
    assert_eq!(orkas("permanent list ann").await, "");
    assert_eq!(orkas("permanent history ann tone").await.matches("(erased)").count(), 2);
    assert!(orkas("audit").await.contains(r#"erased "tone" in ann"#));
}

#[tokio::test]
async fn replicas_on_one_bucket_lose_no_version_and_see_each_others() {
    let minio = Minio::start().await;
    let replica = || minio.serving(Project::new("memory: { permanent: 's3://memory/orkas' }")).serve();
    let replicas = [replica().await, replica().await];

    let writes = (0..10).map(|n| write(&replicas[n % 2], "ann", &format!("Rule {n}.")).into_future());
    let mut numbers: Vec<_> =
        join_all(writes).await.into_iter().map(|it| it.ok().json()["version"].as_u64()).collect();
    numbers.sort();
    assert!(numbers.into_iter().flatten().eq(1..=10));

    write(&replicas[0], "ann", "The last word.").await.ok();
    eventually("the other replica has it", async || {
        note(&replicas[1], "ann").await.contains("The last word.")
    })
    .await;
    assert!(!replicas[0].project.path("orkas-state/permanent").exists());
}

#[tokio::test]
async fn no_daemon_starts_without_its_rules_on_a_mistyped_bucket_or_key() {
    let minio = Minio::start().await;
    let on =
        |bucket: &str| minio.serving(Project::new(format!("memory: {{ permanent: 's3://{bucket}/orkas' }}")));

    for (project, cause) in [
        (on("typo"), "NoSuchBucket"),
        (on("memory").env("AWS_SECRET_ACCESS_KEY", "mistyped"), "SignatureDoesNotMatch"),
    ] {
        let listen = Port::reserve();
        let stderr = project.orkas(&format!("serve --listen {listen}")).await.error_output();
        assert!(stderr.contains("memory.permanent") && stderr.contains(cause), "{stderr}");
    }
}
