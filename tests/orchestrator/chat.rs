//! An agent or a flow stands where a model was: for an SDK, and behind a gateway's route.

use tokio::process::Command;

use crate::harness::chat::{self, GREETING, INPUT_TOKENS, OUTPUT_TOKENS};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

const CONFIG: &str = "agents: { helper: { model: gpt-4o, instructions: Be useful., tools: [echo] } }
flows: [flows]";

fn project(tool: &Provider) -> Project {
    let flow = |name, inputs, nodes| {
        format!("{{name: {name}, inputs: {inputs}, nodes: {nodes}, output: '{{{{ inputs }}}}'}}")
    };
    Project::with_tools(tool, CONFIG)
        .file("flows/a.yaml", flow("one", "{topic: {type: string}}", "{a: {tool: echo}}"))
        .file("flows/b.yaml", flow("two", "{x: {type: integer}, y: {type: integer}}", "{a: {tool: echo}}"))
        .file(
            "flows/c.yaml",
            flow("talk", "{prompt: {type: string}, messages: {type: array}}", "{a: {tool: echo}}"),
        )
        .file(
            "flows/d.yaml",
            flow("broken", "{}", "{a: {tool: send}, b: {needs: [a], timer: '{{ nodes.a.output }}'}}"),
        )
}

fn ask(model: &str, text: &str) -> Value {
    chat::with(chat::ask(text), "model", model)
}

fn complete(daemon: &Daemon, request: Value) -> Request {
    daemon.post("/v1/chat/completions", request)
}

async fn only_run(daemon: &Daemon) -> String {
    let runs = daemon.get("/v1/runs").await.json()["runs"].take();
    assert_eq!(runs.as_array().unwrap().len(), 1);
    runs[0]["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_python_sdk_works_unchanged_and_does_not_repeat_a_failed_run() {
    let (tool, model) = (Provider::echo().await, Provider::start().await);
    let gateway = Setup::to(&[&model]).start().await;
    let daemon = project(&tool).gateway(&gateway).serve().await;

    let mut client = Command::new(binary::workspace().join(".tools/python/bin/python"));
    client.arg(binary::workspace().join("tests/sdk/agent_client.py")).kill_on_drop(true);
    client
        .env("OPENAI_BASE_URL", daemon.url() + "/v1")
        .env("OPENAI_API_KEY", "k")
        .env("no_proxy", "127.0.0.1");
    let seen: Value = binary::finish(&mut client).await.printed().parse().unwrap();

    let expected = json!({
        "whole": [GREETING, INPUT_TOKENS + OUTPUT_TOKENS],
        "streamed": [GREETING, INPUT_TOKENS + OUTPUT_TOKENS],
        "models": ["agent/helper", "flow/broken", "flow/one", "flow/talk", "flow/two"],
        "model": "agent/helper",
        "unknown": ["NotFoundError", "model_not_found"],
        "failed": ["InternalServerError", "run_failed"],
        "failed_stream": ["InternalServerError", "run_failed"],
    });
    assert_eq!((seen, tool.calls().len()), (expected, 2));
}

#[tokio::test]
async fn a_gateways_route_serves_an_agent_falls_back_from_it_and_cannot_loop() {
    let (tool, model) = (Provider::echo().await, Provider::start().await);
    let gateway = Setup::to(&[&model]).start().await;
    let daemon = project(&tool).gateway(&gateway).serve().await;
    let routes = |inner: &str| {
        let providers = json!({"orkas": {"base_url": daemon.url() + "/v1"}, "mock": {"base_url": model.url}});
        let routes = json!([
            {"model": "smart", "targets": ["orkas/agent/helper"]},
            {"model": "shaky", "targets": ["orkas/flow/broken", "mock/gpt-4o"]},
            {"model": "gpt-4o", "targets": [inner]},
        ]);
        Setup::yaml(json!({"providers": providers, "routes": routes}).to_string())
    };
    gateway.reload(routes("mock")).await;

    for request in [ask("smart", "Hi"), chat::streamed(ask("smart", "Hi"))] {
        let answer = gateway.chat(request).await.ok();
        assert_eq!(
            (&*answer.said(), answer.header("x-orkas-target")),
            (GREETING, Some("orkas/agent/helper"))
        );
    }
    let answer = gateway.chat(chat::streamed(ask("shaky", "Hi"))).await.ok();
    assert_eq!((answer.header("x-orkas-target"), tool.calls().len()), (Some("mock/gpt-4o"), 1));

    gateway.reload(routes("orkas/agent/helper")).await;
    let looped = gateway.chat(ask("smart", "Hi")).await.refused(502, "run_failed");
    assert!(looped.text().contains("lead back to it"), "{}", looped.text());
}

#[tokio::test]
async fn an_agent_is_the_candidate_of_a_shadow_that_cannot_write_and_of_a_canary() {
    let (tool, old, inner) = (Provider::echo().await, Provider::start().await, Provider::start().await);
    let config = "agents: { helper: { model: gpt-4o, tools: ['*'] } }
tokens:
  - { name: mirror, token: mirror-0123456789, roles: [runner], grant: { domains: [read_only] } }
  - { name: live, token: living-0123456789, roles: [runner] }";
    let daemon = Project::with_tools(&tool, config).env("ORKAS_GATEWAY", &inner.url).serve().await;
    let orkas = |key| json!({"base_url": daemon.url() + "/v1", "api_key": key});
    let providers = json!({
        "old": {"base_url": old.url}, "mirror": orkas("mirror-0123456789"), "live": orkas("living-0123456789"),
    });
    let shadow = json!({"targets": ["mirror/agent/helper"], "share": 1, "budget": {"tokens": 10_000_000}});
    let routes = json!([
        {"model": "shadowed", "targets": ["old/gpt-4o"], "shadow": shadow},
        {"model": "tried", "targets": ["old/gpt-4o"], "canary": {"targets": ["live/agent/helper"]}},
    ]);
    let gateway = Setup::yaml(json!({"providers": providers, "routes": routes}).to_string()).start().await;
    let writing = || [chat::calling(&[("send", json!({}))]), chat::saying("Sent.")];

    inner.script(writing());
    assert_eq!(gateway.chat(ask("shadowed", "Hi")).await.ok().said(), GREETING);
    let mirrored = async || {
        let report = gateway.admin("/rollouts").await.json();
        let mut rollouts = report["rollouts"].as_array().unwrap().iter();
        rollouts.find(|rollout| rollout["route"] == "shadowed").unwrap()["candidate"].clone()
    };
    eventually("the shadow has answered", async || mirrored().await["calls"] == 1).await;
    assert_eq!((&mirrored().await["errors"], inner.calls().len(), tool.calls().len()), (&json!(0), 2, 0));

    inner.script(writing());
    gateway.admin("/rollouts/tried/promote").sending("POST", "").await.ok();
    let answer = gateway.chat(chat::streamed(ask("tried", "Hi"))).await.ok();
    assert_eq!((&*answer.said(), answer.header("x-orkas-canary").is_some()), ("Sent.", true));
    assert_eq!((old.calls().len(), tool.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_flow_takes_its_inputs_from_the_conversation() {
    let tool = Provider::echo().await;
    let daemon = project(&tool).serve().await;
    let inputs = async |request| complete(&daemon, request).await.ok().said().parse::<Value>().unwrap();
    let parts =
        json!([{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]);

    assert_eq!(inputs(ask("flow/one", "tides")).await, json!({"topic": "tides"}));
    assert_eq!(inputs(ask("flow/two", r#"{"x": 1, "y": 2}"#)).await, json!({"x": 1, "y": 2}));
    let talk = json!({"model": "flow/talk", "messages": parts, "stream": true});
    assert_eq!(inputs(talk).await, json!({"messages": parts, "prompt": "a\nb"}));
    for (request, cause) in [
        (ask("flow/two", "tides"), "inputs (x, y) as a JSON object"),
        (chat::with(ask("flow/one", "a"), "n", 2), "`n` must be 1"),
        (chat::with(ask("flow/one", "a"), "tool_choice", "required"), "never the client's"),
        (chat::with(ask("flow/one", "a"), "messages", json!([])), "is empty"),
    ] {
        assert!(complete(&daemon, request).await.refused(400, "invalid_request").text().contains(cause));
    }
}

#[tokio::test]
async fn a_hang_up_cancels_the_run_and_its_call() {
    let tool = Provider::echo().await;
    let daemon = project(&tool).serve().await;
    tool.always(Reply::silence());
    let client = complete(&daemon, ask("flow/one", "a")).spawn();
    tool.has_had_calls(1).await;

    client.abort();

    daemon.reaches(&only_run(&daemon).await, "cancelled").await;
    tool.has_seen_hang_ups(1).await;
}

#[tokio::test]
async fn a_waiting_runs_stream_begins_its_hang_up_cancels_and_its_failure_is_an_error_event() {
    let tool = Provider::echo().await;
    let daemon =
        project(&tool).file("flows/e.yaml", "{name: held, nodes: {a: {approval: Go}}}").serve().await;
    let open = || complete(&daemon, chat::streamed(ask("flow/held", "a"))).open();

    drop(open().await);
    daemon.reaches(&only_run(&daemon).await, "cancelled").await;
    let kept = open().await;
    let running = daemon.get("/v1/runs?status=waiting").await.json();
    daemon.post(&format!("/v1/runs/{}/cancel", running["runs"][0]["id"].as_str().unwrap()), "").await.ok();

    let answer = kept.finish().await;
    assert_eq!(answer.events().last().unwrap()["error"]["code"], "run_cancelled");
    assert!(!answer.text().contains("[DONE]"));
}

#[tokio::test]
async fn with_an_idempotency_key_a_client_comes_back_for_its_run_after_a_restart() {
    let tool = Provider::echo().await;
    let mut daemon = project(&tool).env("ORKAS_ORCHESTRATOR_SHUTDOWN_TIMEOUT", "100ms").serve().await;
    tool.script([Reply::silence()]);
    let request = |daemon: &Daemon| complete(daemon, ask("flow/one", "a")).header("idempotency-key", "k1");
    let first = request(&daemon).spawn();
    tool.has_had_calls(1).await;

    daemon.stop().await;
    first.await.unwrap().refused(503, "stopping");
    daemon.start_again().await;

    let answer = request(&daemon).await.ok();
    assert_eq!(answer.header("x-orkas-run"), Some(&*only_run(&daemon).await));
}

#[tokio::test]
async fn a_gateways_retry_joins_the_run_and_its_clients_hang_up_still_cancels_it() {
    let (tool, gate) = (Provider::echo().await, Gate::default());
    let daemon = project(&tool).serve().await;
    let route = json!({
        "model": "*", "targets": ["orkas"], "timeouts": {"first_byte": "300ms"},
        "retry": {"max": 100, "backoff": "1ms"}, "breaker": {"failures": 1000},
    });
    let config = json!({"providers": {"orkas": {"base_url": daemon.url() + "/v1"}}, "routes": [route]});
    let gateway = Setup::yaml(config.to_string()).env("ORKAS_LOG", "orkas_gateway=debug").start().await;
    tool.script([Reply::json(200, 1).after(&gate), Reply::silence()]);

    let client = gateway.chat(ask("flow/one", "a")).spawn();
    gateway.logs_times("attempt failed", 2).await;
    gate.open();

    client.await.unwrap().ok();
    only_run(&daemon).await;
    assert_eq!(tool.calls().len(), 1);
    let client = gateway.chat(ask("flow/one", "a")).spawn();
    tool.has_had_calls(2).await;
    client.abort();
    tool.has_seen_hang_ups(1).await;
}
