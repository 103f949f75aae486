//! Any replica shows any run.

use super::flows::{child_of, parent, with_child};
use super::{call, called, post_action};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

on_both!(
    events_stream_live_and_resume_with_no_gap,
    lists_counts_and_the_audit_log_cover_every_run,
    starts_with_one_key_make_one_run,
);

async fn events_stream_live_and_resume_with_no_gap(backends: Backends) {
    let mut orkas = backends.serve(|| Project::new("")).await;
    let run =
        orkas.begin(json!({"hook": {"callback": true}, "nap": {"needs": ["hook"], "timer": "10ms"}})).await;
    let seen = orkas.reaches(&run, "waiting").await["seq"].as_u64().unwrap() - 1;
    orkas.add_replica().await;
    let path = format!("/v1/runs/{run}/events");

    let resumed = orkas.newest().get(&path).header("last-event-id", seen).open().await;
    post_action(&orkas, &run, "nodes/hook/callback").await.ok();

    let (resumed, all) = (resumed.finish().await.events(), orkas.get(&path).await.events());
    assert_eq!(resumed, all[seen as usize..]);
    assert!(all.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(all.last().unwrap()["type"], "run_ended");
    for id in ["nope", "..", &"x".repeat(300), "01890000-0000-7000-8000-000000000000"] {
        orkas.get(&format!("/v1/runs/{id}")).await.refused(404, "not_found");
        post_action(&orkas, id, "cancel").await.refused(404, "not_found");
    }
}

pub async fn listed(daemon: &Daemon, query: &str) -> Vec<String> {
    let runs = daemon.get(&format!("/v1/runs?{query}")).await.ok().json()["runs"].take();
    runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().to_owned()).collect()
}

async fn lists_counts_and_the_audit_log_cover_every_run(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| with_child(&tool)).await;
    orkas.add_replica().await;
    let ended = orkas.begin(json!({"a": call("send", "a", &[])})).await;
    orkas.reaches(&ended, "succeeded").await;
    let waiting = orkas.begin_flow(parent(), json!({})).await;
    let child = child_of(&orkas.reaches(&waiting, "waiting").await);
    let cancelled = orkas.begin(json!({"nap": {"timer": "1000years"}})).await;
    post_action(&orkas, &cancelled, "cancel").await.ok();

    let reader = orkas.newest();
    for (query, expected) in [
        ("", vec![&cancelled, &waiting, &ended]),
        ("children=true", vec![&cancelled, &child, &waiting, &ended]),
        ("status=waiting", vec![&waiting]),
        ("status=running&children=true", vec![]),
        ("name=test", vec![&cancelled, &ended]),
        ("name=child&children=true", vec![&child]),
        (&format!("limit=1&after={cancelled}"), vec![&waiting]),
    ] {
        assert_eq!(Vec::from_iter(&listed(reader, query).await), expected, "{query}");
    }
    eventually("one run is counted", async || {
        reader.get("/metrics").await.text().contains("orkas_runs_open{status=\"waiting\"} 1\n")
    })
    .await;

    let (mut audited, mut query) = (Vec::new(), "limit=2".to_owned());
    loop {
        let page = reader.get(&format!("/v1/audit?{query}")).await.ok().json();
        audited.extend(page["entries"].as_array().unwrap().iter().map(|entry| entry["run"].clone()));
        let Some(next) = page["next"].as_u64() else { break };
        query = format!("limit=2&before={next}");
    }
    assert_eq!(json!(audited), json!([cancelled, child, child, ended, ended]));
}

async fn starts_with_one_key_make_one_run(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    orkas.add_replica().await;
    let flow = json!({"nodes": {"a": call("send", "a", &[])}});
    let start =
        |daemon: &Daemon| daemon.submit(flow.clone(), json!({})).header("idempotency-key", "7").spawn();

    let mut statuses = Vec::new();
    for answer in [&*orkas, orkas.newest(), &*orkas, orkas.newest()].map(start) {
        statuses.push(answer.await.unwrap().status.as_u16());
    }

    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 201]);
    let [run] = &listed(&orkas, "").await[..] else { panic!("there is not one run") };
    orkas.reaches(run, "succeeded").await;
    assert_eq!(called(&tool), ["a"]);
}
