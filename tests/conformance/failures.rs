//! Losing a replica in mid-run loses nothing, and repeats no finished node.

use super::{call, called, has_had_calls_one_by_one, keys, post_action};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::Project;
use crate::harness::*;

on_both!(
    only_the_interrupted_call_is_made_again_and_under_its_key,
    an_interrupted_write_that_is_not_idempotent_waits_for_a_person,
    a_long_run_of_child_runs_outlives_a_replica,
);

pub fn chain() -> Value {
    json!({"a": call("send", "a", &[]), "b": call("send", "b", &["a"]), "c": call("send", "c", &["b"])})
}

async fn only_the_interrupted_call_is_made_again_and_under_its_key(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    tool.script([Reply::json(200, 1), Reply::silence()]);
    let run = orkas.begin(chain()).await;
    tool.has_had_calls(2).await;

    orkas.kill_a_replica().await;

    assert_eq!(orkas.reaches(&run, "succeeded").await["nodes"]["b"]["attempts"], 1);
    assert_eq!(called(&tool), ["a", "b", "b", "c"]);
    assert_eq!(keys(&tool).len(), 3);
}

async fn an_interrupted_write_that_is_not_idempotent_waits_for_a_person(backends: Backends) {
    let tool = Provider::echo().await;
    let config =
        format!("tools: {{send: {{http: {{url: '{}'}}, idempotent: false, max_concurrency: 1}}}}", tool.url);
    let mut orkas = backends.serve(|| Project::new(&config)).await;
    tool.script([Reply::json(200, 1), Reply::silence()]);
    let run = orkas.begin(chain()).await;
    tool.has_had_calls(2).await;

    orkas.kill_a_replica().await;

    assert_eq!(orkas.reaches(&run, "waiting").await["nodes"]["b"]["wait"]["for"], "decision");
    assert_eq!(called(&tool), ["a", "b"]);
    post_action(&orkas, &run, "nodes/b/approve").await.ok();
    orkas.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b", "b", "c"]);
}

async fn a_long_run_of_child_runs_outlives_a_replica(backends: Backends) {
    const ITEMS: usize = 32;
    const AT_ONCE: usize = 4;
    let tool = Provider::echo().await;
    let child = json!({
        "name": "child",
        "inputs": {"n": {"type": "integer"}},
        "nodes": {"only": {"tool": "send", "args": {"n": "{{ inputs.n }}"}}},
        "output": "{{ nodes.only.output.n }}",
    });
    let project = || Project::with_tools(&tool, "flows: [child.yaml]").file("child.yaml", &child);
    let mut orkas = backends.serve(project).await;
    orkas.add_replica().await;
    let items = json!((0..ITEMS).collect::<Vec<_>>());
    let each = json!({"map": items, "flow": "child", "args": {"n": "{{ item }}"}});
    let flow = json!({"concurrency": AT_ONCE, "nodes": {"each": each}, "output": "{{ nodes.each.output }}"});
    let run = orkas.begin_flow(flow, json!({})).await;
    has_had_calls_one_by_one(&tool, ITEMS / 3).await;

    orkas.kill_a_replica().await;

    has_had_calls_one_by_one(&tool, ITEMS).await;
    assert_eq!(orkas.reaches(&run, "succeeded").await["output"], items);
    assert_eq!(keys(&tool).len(), ITEMS);
    assert!(tool.calls().len() <= ITEMS + AT_ONCE);
}
