//! Every kind of node, started on one replica and answered on another.

use super::{call, called, keys, post_action};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::Project;
use crate::harness::*;

on_both!(
    a_flow_goes_through_calls_an_approval_a_callback_and_a_timer,
    cancelling_a_run_hangs_up_on_its_childs_call,
    a_retry_reopens_a_child_and_repeats_no_finished_node,
    values_over_two_megabytes_pass_through_inputs_calls_children_and_callbacks,
    max_concurrency_holds_across_runs_and_replicas,
    a_cancelled_run_gives_up_its_turn_at_a_limited_tool,
    a_run_moves_in_and_out_as_a_snapshot,
);

pub const CHILD: &str = "name: child
inputs: { text: { type: string } }
nodes:
  first: { tool: send, args: { name: first, text: '{{ inputs.text }}' } }
  sign: { needs: [first], approval: Go on? }
output: '{{ nodes.first.output.text }}'";

pub fn with_child(tool: &Provider) -> Project {
    Project::with_tools(tool, "flows: [child.yaml]").file("child.yaml", CHILD)
}

pub fn parent() -> Value {
    let inner = json!({"flow": "child", "args": {"text": "{{ inputs.text }}"}});
    let inputs = json!({"text": {"type": "string", "default": "hello"}});
    json!({"inputs": inputs, "nodes": {"inner": inner}, "output": "{{ nodes.inner.output }}"})
}

pub fn child_of(run: &Value) -> String {
    run["nodes"]["inner"]["action"]["run"].as_str().unwrap().to_owned()
}

async fn a_flow_goes_through_calls_an_approval_a_callback_and_a_timer(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    orkas.add_replica().await;
    tool.script([Reply::error(503, "busy")]);
    let nodes = json!({
        "a": {"tool": "echo", "args": {"name": "a"}, "retry": {"max": 1, "backoff": "10ms"}},
        "ask": {"needs": ["a"], "approval": "Go on?"},
        "hook": {"needs": ["ask"], "callback": true},
        "unanswered": {"needs": ["hook"], "approval": "Well?", "timeout": "50ms", "on_failure": "continue"},
        "nap": {"needs": ["unanswered"], "timer": "300ms"},
        "b": call("send", "{{ nodes.hook.output }}", &["nap"]),
    });
    let run = orkas.begin(nodes).await;
    orkas.newest().reaches(&run, "waiting").await;

    post_action(orkas.newest(), &run, "nodes/hook/callback").await.refused(409, "conflict");
    post_action(orkas.newest(), &run, "nodes/ghost/approve").await.refused(404, "not_found");
    post_action(orkas.newest(), &run, "nodes/ask/approve").await.ok();
    orkas.post(&format!("/v1/runs/{run}/nodes/hook/callback"), json!("paid")).await.ok();

    let nodes = orkas.reaches(&run, "succeeded").await["nodes"].take();
    assert_eq!(called(&tool), ["a", "a", "paid"]);
    assert_eq!(nodes["unanswered"]["status"], "timed_out");
    assert!(nodes["nap"]["ended_at"].as_u64().unwrap() >= nodes["nap"]["started_at"].as_u64().unwrap() + 300);
    post_action(&orkas, &run, "cancel").await.refused(409, "conflict");
}

async fn cancelling_a_run_hangs_up_on_its_childs_call(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| with_child(&tool)).await;
    tool.script([Reply::silence()]);
    let run = orkas.begin_flow(parent(), json!({})).await;
    tool.has_had_calls(1).await;
    orkas.add_replica().await;

    post_action(orkas.newest(), &run, "cancel").await.ok();

    let cancelled = orkas.run(&run).await;
    assert_eq!(cancelled["status"], "cancelled");
    orkas.reaches(&child_of(&cancelled), "cancelled").await;
    tool.has_seen_hang_ups(1).await;
}

async fn a_retry_reopens_a_child_and_repeats_no_finished_node(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| with_child(&tool)).await;
    let run = orkas.begin_flow(parent(), json!({})).await;
    let child = child_of(&orkas.reaches(&run, "waiting").await);
    post_action(&orkas, &child, "nodes/sign/reject").await.ok();
    orkas.reaches(&run, "failed").await;
    orkas.kill_a_replica().await;

    post_action(&orkas, &run, "retry").await.ok();
    orkas.reaches(&run, "waiting").await;
    post_action(&orkas, &child, "nodes/sign/approve").await.ok();

    assert_eq!(orkas.reaches(&run, "succeeded").await["output"], "hello");
    assert_eq!(called(&tool), ["first"]);
}

async fn values_over_two_megabytes_pass_through_inputs_calls_children_and_callbacks(backends: Backends) {
    let (tool, text) = (Provider::echo().await, "bulk ".repeat(450_000));
    let mut orkas = backends.serve(|| with_child(&tool)).await;
    let mut flow = parent();
    flow["nodes"]["hook"] = json!({"callback": true});
    flow["output"] = json!(["{{ nodes.inner.output }}", "{{ nodes.hook.output }}"]);
    let run = orkas.begin_flow(flow, json!({"text": text})).await;
    let child = child_of(&orkas.reaches(&run, "waiting").await);
    orkas.kill_a_replica().await;

    orkas.post(&format!("/v1/runs/{run}/nodes/hook/callback"), json!(text)).await.ok();
    post_action(&orkas, &child, "nodes/sign/approve").await.ok();

    assert!(orkas.reaches(&run, "succeeded").await["output"] == json!([text, text]));
}

pub fn with_limit(tool: &Provider, limit: usize) -> Project {
    Project::new(format!(
        "tools: {{scarce: {{http: {{url: '{}'}}, timeout: 5m, max_concurrency: {limit}}}}}",
        tool.url
    ))
}

async fn max_concurrency_holds_across_runs_and_replicas(backends: Backends) {
    const CALLS: usize = 40;
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| with_limit(&tool, 2)).await;
    orkas.add_replica().await;
    let gates = [(); CALLS].map(|()| Gate::default());
    tool.script(gates.iter().map(|gate| Reply::json(200, 1).after(gate)));
    let each = json!({"each": {"map": (0..CALLS / 4).collect::<Vec<_>>(), "tool": "scarce"}});
    let mut runs = Vec::new();
    for replica in [&*orkas, orkas.newest()].repeat(2) {
        runs.push(replica.begin(each.clone()).await);
    }

    tool.has_had_calls(2).await;
    for (ended, gate) in gates.iter().enumerate() {
        tool.has_had_calls(ended + 1).await;
        assert!(tool.calls().len() <= ended + 2);
        gate.open();
    }

    for run in runs {
        orkas.reaches(&run, "succeeded").await;
    }
    assert_eq!((tool.calls().len(), keys(&tool).len()), (CALLS, CALLS));
}

async fn a_cancelled_run_gives_up_its_turn_at_a_limited_tool(backends: Backends) {
    let tool = Provider::echo().await;
    let orkas = backends.serve(|| with_limit(&tool, 1)).await;
    let begin = |name| orkas.begin(json!({"a": call("scarce", name, &[])}));
    tool.script([Reply::silence()]);
    let holder = begin("holder").await;
    tool.has_had_calls(1).await;
    let (queued, last) = (begin("queued").await, begin("last").await);

    post_action(&orkas, &queued, "cancel").await.ok();
    post_action(&orkas, &holder, "cancel").await.ok();

    orkas.reaches(&last, "succeeded").await;
    assert_eq!(called(&tool), ["holder", "last"]);
}

async fn a_run_moves_in_and_out_as_a_snapshot(backends: Backends) {
    let tool = Provider::echo().await;
    let (orkas, elsewhere) = tokio::join!(backends.serve(|| with_child(&tool)), with_child(&tool).serve());
    let run = elsewhere.begin_flow(parent(), json!({})).await;
    let child = child_of(&elsewhere.reaches(&run, "waiting").await);

    for (from, to) in [(&elsewhere, &*orkas), (&*orkas, &elsewhere), (&elsewhere, &*orkas)] {
        let snapshot = from.post(&format!("/v1/runs/{run}/export"), "").await.ok().text();
        assert_eq!(to.post("/v1/runs/import", snapshot).await.status, 201);
        eventually("the child goes on", async || to.run(&child).await["exported_by"].is_null()).await;
    }

    post_action(&orkas, &child, "nodes/sign/approve").await.ok();
    assert_eq!(orkas.reaches(&run, "succeeded").await["output"], "hello");
    assert_eq!(called(&tool), ["first"]);
}
