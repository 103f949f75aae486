//! What a person, a tool or a caller says reaches its place unchanged, or is refused.

use crate::harness::backends::Backends;
use crate::harness::chat::{calling, saying};
use crate::harness::orchestrator::Project;
use crate::harness::*;

on_both!(
    an_approvers_arguments_reach_the_tool_if_they_fit_its_schema,
    a_second_answer_that_differs_is_refused,
    numbers_keep_their_digits_through_tools_restarts_and_snapshots,
    a_sub_flows_budget_counts_calls_that_time_out,
);

async fn an_approvers_arguments_reach_the_tool_if_they_fit_its_schema(backends: Backends) {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let config = format!(
        "tools: {{refund: {{http: {{url: '{}'}}, parameters: {{type: object, properties: {{usd: {{maximum: 100}}}}}}}}}}
agents: {{clerk: {{model: m, tools: [refund], approve: [refund]}}}}",
        tool.url
    );
    let orkas = backends.serve(|| Project::new(&config).env("ORKAS_GATEWAY", &model.url)).await;
    model.script([calling(&[("refund", json!({"usd": 84.5}))]), saying("Done.")]);
    let run = orkas.project.orkas("start --agent clerk --prompt Go").await.printed();
    let asking = orkas.reaches(&run, "waiting").await;
    assert_eq!(asking["nodes"]["step1"]["items"]["0"]["wait"]["args"], json!({"usd": 84.5}));

    for (data, cause) in [
        (json!({"usd": 500}), "does not fit its schema"),
        (json!("ten"), "must be an object"),
        (json!({"note": "fine"}), "names none of them"),
    ] {
        let answer =
            orkas.post(&format!("/v1/runs/{run}/nodes/step1[0]/approve"), json!({"data": data})).await;
        assert!(answer.refused(400, "invalid_request").text().contains(cause));
    }
    orkas.project.orkas(&format!(r#"approve {run} --with {{"usd":10}}"#)).await.printed();

    orkas.reaches(&run, "succeeded").await;
    assert_eq!((tool.calls().len(), tool.last_call().json()), (1, json!({"usd": 10})));
    let told = model.last_call().json()["messages"][3]["content"].take();
    assert!(told.as_str().unwrap().ends_with(r#"only with other arguments: {"usd":10}"#), "{told}");
}

async fn a_second_answer_that_differs_is_refused(backends: Backends) {
    let orkas = backends.serve(|| Project::new("flows: []")).await;
    let run = orkas.begin(json!({"a": {"approval": "How much?"}, "b": {"callback": true}})).await;
    for path in ["a/approve", "b/callback"] {
        let answer = |usd: u32| orkas.post(&format!("/v1/runs/{run}/nodes/{path}"), json!({"data": usd}));

        answer(80).await.ok();

        answer(80).await.ok();
        assert!(answer(10).await.refused(409, "conflict").text().contains("with another answer"));
    }
}

async fn numbers_keep_their_digits_through_tools_restarts_and_snapshots(backends: Backends) {
    const NUMBERS: &str =
        "[89014103211118510720,-123456789012345678901234567890123456789012,0.12345678901234567890123]";
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    let yaml = format!(
        "inputs: {{n: {{}}}}
nodes:
  a: {{tool: echo, args: {{given: '{{{{ inputs.n }}}}', written: {NUMBERS}, large: {}}}}}
  wait: {{needs: [a], approval: Go}}
output: '{{{{ [nodes.a.output.given, nodes.a.output.written | list] }}}}'",
        "x".repeat(20_000)
    );
    let request = json!({"yaml": yaml, "inputs": {"n": NUMBERS.parse::<Value>().unwrap()}});
    let run = orkas.post("/v1/runs", request).await.json()["id"].as_str().unwrap().to_owned();
    orkas.reaches(&run, "waiting").await;
    orkas.kill_a_replica().await;
    let snapshot = orkas.post(&format!("/v1/runs/{run}/export"), "").await.ok().text();
    let other = Project::with_tools(&tool, "").serve().await;

    assert_eq!(other.post("/v1/runs/import", snapshot).await.status, 201);
    other.post(&format!("/v1/runs/{run}/nodes/wait/approve"), "").await.ok();

    assert_eq!(
        other.reaches(&run, "succeeded").await["output"].to_string(),
        format!("[{NUMBERS},{NUMBERS}]")
    );
}

async fn a_sub_flows_budget_counts_calls_that_time_out(backends: Backends) {
    let model = Provider::start().await;
    model.always(Reply::silence());
    let think = json!({
        "map": (0..10).collect::<Vec<_>>(), "model": "m", "prompt": "Go.", "max_tokens": 4000,
        "timeout": "500ms", "on_failure": "continue",
    });
    let child = json!({"name": "child", "budget": {"tokens": 10_000}, "nodes": {"think": think}, "output": "{{ nodes.think.status }}"});
    let project = || Project::new("flows: [c.json]").file("c.json", &child).env("ORKAS_GATEWAY", &model.url);
    let orkas = backends.serve(project).await;

    orkas.reaches(&orkas.begin(json!({"c": {"flow": "child"}})).await, "succeeded").await;

    let limit = |header: Option<&str>| header.unwrap().parse::<u64>().unwrap();
    let allowed: u64 = model.calls().iter().map(|call| limit(call.header("x-orkas-output-budget"))).sum();
    assert!((1..=10_000).contains(&allowed), "{allowed}");
}
