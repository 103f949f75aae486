//! The settings that choose back ends.

use super::post_action;
use crate::harness::minio::Minio;
use crate::harness::orchestrator::Project;
use crate::harness::*;

#[tokio::test]
async fn the_embedded_engine_keeps_large_values_on_s3() {
    let (s3, text) = (Minio::start().await, "bulk ".repeat(10_000));
    let mut daemon = s3.serving(Project::new("runs: {store: 's3://memory/runs'}")).serve().await;
    let run = daemon.begin(json!({"big": {"value": text}, "ask": {"approval": "Go on?"}})).await;

    daemon.crash().await;
    post_action(&daemon, &run, "nodes/ask/approve").await.ok();

    assert_eq!(daemon.reaches(&run, "succeeded").await["nodes"]["big"]["output"], text);
    assert!(!daemon.project.path("orkas-state/values").exists());
}

#[tokio::test]
async fn a_daemon_whose_bucket_is_missing_says_so() {
    let (s3, listen) = (Minio::start().await, Port::reserve());
    let project = s3.serving(Project::new("runs: {store: 's3://missing/runs'}"));

    let stderr = project.orkas(&format!("serve --listen {listen}")).await.error_output();

    assert!(stderr.contains("cannot use s3://missing/runs") && stderr.contains("NoSuchBucket"), "{stderr}");
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    for (runs, expected) in [
        ("{store: 'gs://bucket'}", "runs.store: must be a folder, or s3://"),
        ("{temporal: {url: 'temporal:7233'}}", "runs.temporal.url: must be http://"),
        ("{temporal: {url: 'http://127.0.0.1', tls: {}}}", "runs.temporal.tls: needs a `url`"),
        ("{temporal: {url: 'https://127.0.0.1', tls: {cert: a}}}", "give both `cert` and `key`"),
        (
            r#"{temporal: {url: 'http://127.0.0.1', api_key: "a\nb"}}"#,
            "runs.temporal.api_key: has a character",
        ),
    ] {
        let stderr = Project::new(format!("runs: {runs}")).orkas("check").await.error_output();
        assert!(stderr.contains(expected), "{stderr}");
    }
}

#[tokio::test]
async fn a_daemon_that_cannot_reach_temporal_says_so() {
    let (nobody, listen) = (Port::reserve(), Port::reserve());
    let project = Project::new(format!("runs: {{temporal: {{url: 'http://{nobody}'}}}}"));

    let stderr = project.orkas(&format!("serve --listen {listen}")).await.error_output();

    assert!(stderr.contains(&format!("cannot use Temporal at http://{nobody}")), "{stderr}");
}

#[tokio::test]
async fn an_api_key_is_sent_without_the_newline_of_its_file() {
    let (server, listen) = (Provider::start().await, Port::reserve());
    let temporal = json!({"url": server.url.trim_end_matches("/v1"), "api_key": "secret\n"});
    server.always(Reply::error(401, "no"));

    Project::new(json!({"runs": {"temporal": temporal}}))
        .orkas(&format!("serve --listen {listen}"))
        .await
        .error_output();

    assert_eq!(server.last_call().header("authorization"), Some("Bearer secret"));
}
