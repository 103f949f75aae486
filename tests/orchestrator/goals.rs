//! Goals, planned by a scripted model behind the real gateway.

use crate::harness::orchestrator::Project;
use crate::harness::*;

fn plan(nodes: Value, output: &str) -> Reply {
    let arguments = json!({"nodes": nodes, "output": output}).to_string();
    let mut completion = chat::completion("", chat::usage(100, 20));
    completion["choices"][0]["message"]["tool_calls"] =
        json!([{"id": "1", "type": "function", "function": {"name": "submit_plan", "arguments": arguments}}]);
    Reply::json(200, completion)
}

async fn parts() -> (Provider, Provider, Gateway, Project) {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let gateway = Setup::to(&[&model]).route("retry: {max: 0}").start().await;
    let project = Project::with_tools(&tool, "planner: {model: gpt-4o}").gateway(&gateway);
    (model, tool, gateway, project)
}

#[tokio::test]
async fn a_plan_is_repaired_within_the_named_tools_and_saved_as_a_flow_that_runs_again() {
    let (model, tool, _gateway, project) = parts().await;
    let awkward = json!(["007", "true", "null", "1e3", "a: b #c", " x\n\ty \n", "", "word ".repeat(40)]);
    let args = json!({"who": "{{ inputs.who }}", "1": awkward});
    model.script(
        ["send", "echo"]
            .map(|tool| plan(json!({"a": {"tool": tool, "args": args}}), "{{ nodes.a.output.who }}")),
    );

    let ran = project.orkas("run --goal Greet --tool echo --input who=ann --save greet.yaml").await;

    assert_eq!(ran.printed(), "ann");
    let repair = model.last_call().json();
    assert_eq!(repair["tool_choice"]["function"]["name"], "submit_plan");
    assert!(repair["messages"][1]["content"].as_str().unwrap().contains("there is no tool \"send\""));
    assert_eq!(project.orkas("run greet.yaml --input who=bob").await.printed(), "bob");
    assert_eq!((tool.last_call().json(), model.calls().len()), (json!({"who": "bob", "1": awkward}), 2));
    assert!(project.orkas("run --goal Greet --save greet.yaml").await.error_output().contains("exists"));
}

#[tokio::test]
async fn a_plan_that_is_shown_or_held_calls_nothing_until_it_is_approved() {
    let (model, tool, _gateway, project) = parts().await;
    model.always(plan(json!({"a": {"tool": "send"}}), "sent"));

    assert!(project.orkas("run --goal Send --plan-only").await.printed().contains("tool: send"));
    let held = project.orkas("run --goal Send --review").await.error_output();
    assert!(held.contains("tool: send") && tool.calls().is_empty(), "{held}");
    assert!(held.contains("waiting   review.1  Run this plan? nodes:"), "{held}");

    let approve = held.lines().last().unwrap().trim().strip_prefix("orkas ").unwrap();
    assert_eq!((project.orkas(approve).await.printed().as_str(), model.calls().len()), ("sent", 2));
}

#[tokio::test]
async fn a_daemon_that_is_killed_while_it_replans_goes_on_and_writes_once() {
    let (model, tool, gateway, project) = parts().await;
    let first = json!({"a": {"tool": "send"}, "b": {"needs": ["a"], "tool": "echo"}, "c": {"needs": ["b"], "value": 1}});
    let second = json!({"d": {"needs": ["a"], "value": "{{ nodes.a.output.ticket }}"}});
    model.script([plan(first, "x"), Reply::silence(), plan(second, "{{ nodes.d.output }}")]);
    tool.script([Reply::json(200, json!({"ticket": 7})), Reply::error(400, "no")]);
    let mut daemon = project.serve().await;

    let started = daemon.post("/v1/runs", json!({"goal": "File it"})).await.json();
    let id = started["id"].as_str().unwrap();
    model.has_had_calls(2).await;
    daemon.crash().await;

    let run = daemon.reaches(id, "succeeded").await;
    assert_eq!(
        (&run["output"], tool.calls().len(), &run["usage"]["input_tokens"]),
        (&json!(7), 2, &json!(200))
    );
    let names = |nodes: &Value| nodes.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!([&run["nodes"], &run["plan"]["nodes"]].map(names), ["a b d plan.1 plan.2", "a d"]);
    assert_eq!(gateway.usage(&format!("?task={id}"), 3).await["requests"], 3);
}

#[tokio::test]
async fn a_bad_or_overreaching_request_is_refused_before_a_model_is_asked() {
    let (model, _tool, _gateway, project) = parts().await;
    let daemon = project.serve().await;
    let wider = json!({"domains": ["dangerous"]});
    for (request, cause) in [
        (json!({"goal": " "}), "a goal is some text"),
        (json!({"goal": "x", "flow": "y"}), "neither can be combined with a flow"),
        (json!({"goal": "x", "inputs": 1}), "must be an object"),
        (json!({"goal": "x", "planner": {"max_replans": 11}}), "at most 10"),
        (json!({"goal": "x", "planner": {"tools": ["wipe"]}, "grant": wider}), "was not granted"),
    ] {
        let answer = daemon.post("/v1/runs", request).await;
        assert!(answer.status == 400 && answer.text().contains(cause), "{}", answer.text());
    }
    assert!(model.calls().is_empty());
}
