//! New flows, agents, tools and tokens take over without a restart, and bad ones never do.

use std::fs;

use super::{call, called};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::Project;
use crate::harness::*;

on_both!(a_reload_reaches_the_next_call_and_leaves_the_one_in_flight_alone);

const IS_GOOD: &str = r#"orkas_last_reload_successful{file="config"} 1"#;
const IS_REFUSED: &str = r#"orkas_last_reload_successful{file="config"} 0"#;
const ONE: &str = "name: one\nnodes: {a: {value: 1}}\n";

async fn a_reload_reaches_the_next_call_and_leaves_the_one_in_flight_alone(backends: Backends) {
    let (old, new, answer) = (Provider::echo().await, Provider::echo().await, Gate::default());
    old.script([Reply::json(200, 1).after(&answer)]);
    let orkas = backends.serve(|| Project::with_tools(&old, "")).await;
    let run = orkas.begin(json!({"a": call("send", "a", &[]), "b": call("send", "b", &["a"])})).await;
    old.has_had_calls(1).await;
    let config = fs::read_to_string(orkas.project.path("orkas.yaml")).unwrap().replace(&old.url, &new.url);
    orkas.project.write("one.yaml", ONE);

    orkas.reload(config + "\nflows: [one.yaml]\nagents: {clerk: {model: m, tools: [send]}}\n").await;

    answer.open();
    orkas.reaches(&run, "succeeded").await;
    assert_eq!([called(&old), called(&new)], [["a"], ["b"]]);
    orkas.reaches(&orkas.begin_flow("one".into(), json!({})).await, "succeeded").await;
    assert_eq!(orkas.get("/v1/agents").await.ok().json()["agents"][0]["name"], "clerk");
}

#[tokio::test]
async fn a_new_flow_and_a_rotated_secret_are_noticed_without_a_signal() {
    const OLD: &str = "1234567890123456";
    const NEW: &str = "the-token-that-follows";
    let config = "flows: [flows]\ntokens:\n  - name: ci\n    roles: [admin]\n    token: ${file:ci}\n";
    let project = Project::new(config).file("flows/.keep", "").file("ci", format!("\u{feff}{OLD}\r\n"));
    let mut orkas = project.serve().await;
    orkas.token = Some(OLD);

    orkas.project.write("flows/one.yaml", ONE);
    eventually("the flow starts", async || orkas.submit("one".into(), json!({})).succeeds().await).await;
    orkas.project.write("ci", NEW);
    eventually("the new token works", async || orkas.get("/v1/runs").key(NEW).succeeds().await).await;

    orkas.get("/v1/runs").await.refused(401, "invalid_token");
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_shows_until_it_is_mended() {
    const TOKENS: &str = "tokens: [{name: ci, token: the-one-and-only-token, roles: [admin]}]\n";
    let good = format!("{TOKENS}flows: [one.yaml]\n");
    let project =
        Project::new(&good).file("one.yaml", ONE).file("two.yaml", "name: two\nnodes: {a: {tool: absent}}\n");
    let mut orkas = project.serve().await;
    orkas.token = Some("the-one-and-only-token");

    for (bad, cause) in [
        (format!("{TOKENS}flws: []\n"), "unknown field `flws`"),
        (format!("{TOKENS}flows: [two.yaml]\n"), "two.yaml:2: nodes.a"),
        (format!("{TOKENS}gateway: {{key: '${{file:nowhere}}'}}\n"), "gateway.key: nowhere: No such file"),
        (String::new(), "anyone would be served"),
    ] {
        orkas.reload(bad).await;
        orkas.logs(cause).await;
        assert!(orkas.get("/metrics").await.text().contains(IS_REFUSED));
        orkas.begin_flow("one".into(), json!({})).await;
    }

    orkas.reload(good + "server: {max_body_bytes: 1}\n").await;
    orkas.logs(r#""settings":"server.max_body_bytes""#).await;
    let metrics = orkas.get("/metrics").await.text();
    assert!(metrics.contains(IS_GOOD) && metrics.contains("orkas_settings_awaiting_restart 1"));
    orkas.begin_flow("one".into(), json!({})).await;
}

#[tokio::test]
async fn only_a_changed_mcp_server_is_started_again_and_its_call_in_flight_ends_first() {
    let server =
        format!("command: [python3, '{}']", binary::workspace().join("tests/mcp/awkward.py").display());
    let config = |timeout| format!("mcp: {{same: {{{server}}}, other: {{{server}, timeout: {timeout}}}}}\n");
    let orkas = Project::new(config("1m")).env("PATH", std::env::var_os("PATH").unwrap()).serve().await;
    let pids = async || {
        let run = orkas.begin(json!({"same": {"tool": "same__pid"}, "other": {"tool": "other__pid"}})).await;
        let nodes = orkas.reaches(&run, "succeeded").await["nodes"].take();
        ["same", "other"].map(|node| nodes[node]["output"].as_str().unwrap().to_owned())
    };
    let before = pids().await;
    let slow = orkas.begin(json!({"a": {"tool": "other__block", "args": {"seconds": 3}}})).await;

    orkas.reload(config("2m")).await;

    let after = pids().await;
    assert!(after[0] == before[0] && after[1] != before[1]);
    assert_eq!(orkas.reaches(&slow, "succeeded").await["nodes"]["a"]["output"], "done");
    eventually("the old server ends", async || !binary::is_running(&before[1])).await;
}

#[tokio::test]
async fn a_new_gateway_key_is_sent_with_the_next_call() {
    let model = Provider::start().await;
    let orkas = Project::new("gateway: {key: old}").env("ORKAS_GATEWAY", &model.url).serve().await;

    orkas.reload("gateway: {key: new}").await;

    orkas.reaches(&orkas.begin(json!({"a": {"model": "m", "prompt": "Hi"}})).await, "succeeded").await;
    assert_eq!(model.last_call().header("authorization"), Some("Bearer new"));
}
