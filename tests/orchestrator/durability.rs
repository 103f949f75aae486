//! Runs outlive crashes, stops and failing disks, and finished work is never done again.

use std::collections::BTreeSet;
use std::fs;

use crate::conformance::{call, called, keys};
use crate::harness::backends::files_in;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

fn done() -> Reply {
    Reply::json(200, json!({"done": true}))
}

async fn serve(tool: &Provider) -> Daemon {
    Project::with_tools(tool, "server: {shutdown_timeout: 100ms}")
        .env("ORKAS_ORCHESTRATOR_DATA", "data")
        .serve()
        .await
}

async fn approve(daemon: &Daemon, run: &str, node: &str) -> ClientReply {
    daemon.post(&format!("/v1/runs/{run}/nodes/{node}/approve"), "{}").await
}

#[tokio::test]
async fn only_the_interrupted_call_is_made_again_and_under_its_key() {
    let tool = Provider::echo().await;
    let mut daemon = serve(&tool).await;
    tool.script([done(), Reply::silence(), Reply::silence()]);
    let nodes =
        json!({"a": call("send", "a", &[]), "b": call("send", "b", &["a"]), "c": call("send", "c", &["b"])});
    let run = daemon.begin(nodes).await;

    tool.has_had_calls(2).await;
    daemon.crash().await;
    tool.has_had_calls(3).await;
    daemon.stop().await;
    daemon.start_again().await;

    daemon.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b", "b", "b", "c"]);

    assert_eq!(keys(&tool).len(), 3);
}

#[tokio::test]
async fn crashes_among_child_runs_lose_no_start_and_no_result() {
    const ITEMS: usize = 60;
    let tool = Provider::echo().await;
    let child = json!({
        "name": "child",
        "inputs": {"n": {"type": "integer"}},
        "nodes": {"only": {"tool": "send", "args": {"n": "{{ inputs.n }}"}}},
        "output": "{{ nodes.only.output.n }}",
    });
    let project = Project::with_tools(&tool, "flows: [flows]").file("flows/child.yaml", child);
    let mut daemon = project.serve().await;
    let items = json!((0..ITEMS).collect::<Vec<_>>());
    let each = json!({"map": items, "flow": "child", "args": {"n": "{{ item }}"}});
    let flow = json!({"concurrency": 4, "nodes": {"each": each}, "output": "{{ nodes.each.output }}"});
    let run = daemon.begin_flow(flow, json!({})).await;

    for calls in (1..ITEMS).step_by(12) {
        tool.has_had_calls(calls).await;
        daemon.crash().await;
    }

    assert_eq!(daemon.reaches(&run, "succeeded").await["output"], items);

    assert_eq!(keys(&tool).len(), ITEMS);
}

#[tokio::test]
async fn a_timer_fires_for_a_run_that_is_not_in_memory() {
    let tool = Provider::echo().await;
    let mut daemon = serve(&tool).await;
    let nap = |time| json!({"nap": {"timer": time}, "then": call("send", time, &["nap"])});
    let (late, soon) = (daemon.begin(nap("1h")).await, daemon.begin(nap("1s")).await);
    daemon.crash().await;
    let evicted = daemon.begin(nap("1100ms")).await;

    daemon.reaches(&soon, "succeeded").await;
    daemon.reaches(&evicted, "succeeded").await;
    assert_eq!(daemon.run(&late).await["status"], "waiting");
}

#[tokio::test]
async fn starts_with_one_key_make_one_run_also_across_a_crash() {
    let tool = Provider::echo().await;
    let mut daemon = serve(&tool).await;
    let start = |daemon: &Daemon| {
        let flow = json!({"nodes": {"a": call("send", "a", &[])}});
        daemon.submit(flow, json!({})).header("idempotency-key", "order-7").spawn()
    };
    let mut ids = BTreeSet::new();
    for answer in [(); 8].map(|()| start(&daemon)) {
        ids.insert(answer.await.unwrap().json()["id"].as_str().unwrap().to_owned());
    }
    daemon.reaches(ids.first().unwrap(), "succeeded").await;
    daemon.crash().await;
    ids.insert(start(&daemon).await.unwrap().json()["id"].as_str().unwrap().to_owned());

    assert_eq!((ids.len(), called(&tool).len()), (1, 1));
}

#[tokio::test]
async fn a_second_process_is_refused_the_folder() {
    let daemon = serve(&Provider::echo().await).await;
    let port = Port::reserve();
    let stderr = daemon.project.orkas(&format!("serve --listen {port}")).await.error_output();
    assert!(stderr.contains("is in use by another orkas"), "{stderr}");
}

/// A large output goes through two calls, with an approval between them.
async fn begin_bulky(daemon: &Daemon, tool: &Provider, reply: Reply) -> String {
    tool.script([reply]);
    let pass_on = json!({"needs": ["ask"], "tool": "echo", "args": {"text": "{{ nodes.big.output.text }}"}});
    let ask = json!({"needs": ["big"], "approval": "Go on?"});
    daemon.begin(json!({"big": call("send", "big", &[]), "ask": ask, "pass_on": pass_on})).await
}

fn bulk() -> Value {
    json!({"text": "bulk ".repeat(40_000)})
}

#[tokio::test]
async fn a_large_output_is_stored_once() {
    let tool = Provider::echo().await;
    let mut daemon = serve(&tool).await;
    let run = begin_bulky(&daemon, &tool, Reply::json(200, bulk())).await;
    daemon.reaches(&run, "waiting").await;
    daemon.crash().await;
    approve(&daemon, &run, "ask").await;

    assert_eq!(daemon.reaches(&run, "succeeded").await["nodes"]["pass_on"]["output"], bulk());
    daemon.stop().await;
    let values = files_in(&daemon.project.path("data/values"));
    assert!(
        (200_000..250_000).contains(&values.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>())
    );
    assert!(daemon.project.path("data/runs.db").metadata().unwrap().len() < 200_000);
}

#[tokio::test]
async fn a_result_that_cannot_be_stored_waits_and_holds_up_no_other_run() {
    let tool = Provider::echo().await;
    let daemon = serve(&tool).await;
    let obstacle = daemon.project.path("data/values/v1");
    fs::write(&obstacle, "").unwrap();
    let run = begin_bulky(&daemon, &tool, Reply::json(200, bulk())).await;
    daemon.logs("held up").await;

    let bulky_start = daemon.submit(json!({"nodes": {"a": {"value": bulk()}}}), json!({})).await;
    assert!(bulky_start.status.is_server_error(), "{}", bulky_start.text());
    daemon.reaches(&daemon.begin(json!({"a": call("send", "other", &[])})).await, "succeeded").await;
    assert_eq!(daemon.run(&run).await["nodes"]["big"]["status"], "running");

    fs::remove_file(obstacle).unwrap();
    assert_eq!(daemon.reaches(&run, "waiting").await["nodes"]["big"]["output"], bulk());
    assert_eq!(called(&tool), ["big", "other"]);
}

#[tokio::test]
async fn an_unreadable_run_is_named_and_goes_on_once_it_is_repaired() {
    let tool = Provider::echo().await;
    let mut daemon = serve(&tool).await;
    let damaged = begin_bulky(&daemon, &tool, Reply::json(200, bulk())).await;
    let sound = daemon.begin(json!({"ask": {"approval": "Go on?"}})).await;
    daemon.reaches(&damaged, "waiting").await;
    daemon.stop().await;
    let file = files_in(&daemon.project.path("data/values")).remove(0);
    let backup = fs::read(&file).unwrap();
    fs::write(&file, &backup[..1000]).unwrap();
    daemon.start_again().await;

    let error = approve(&daemon, &damaged, "ask").await.text();
    assert!(error.contains(&damaged) && error.contains("is damaged"), "{error}");
    assert_eq!(daemon.get("/v1/approvals").await.ok().json()["approvals"][0]["run"], sound);
    approve(&daemon, &sound, "ask").await;
    daemon.reaches(&sound, "succeeded").await;

    fs::write(&file, backup).unwrap();
    approve(&daemon, &damaged, "ask").await;
    daemon.reaches(&damaged, "succeeded").await;
}

#[tokio::test]
async fn one_run_from_the_command_line_leaves_the_folders_other_runs_alone() {
    let tool = Provider::echo().await;
    let mut daemon = serve(&tool).await;
    tool.script([Reply::silence()]);
    daemon.begin(json!({"a": call("send", "interrupted", &[])})).await;
    tool.has_had_calls(1).await;
    daemon.stop().await;

    let nodes = json!({"nap": {"timer": "700ms"}, "a": call("send", "own", &["nap"])});
    daemon.project.write("own.yaml", json!({"nodes": nodes}));
    daemon.project.orkas("run own.yaml").await.printed();

    assert_eq!(called(&tool), ["interrupted", "own"]);
}
