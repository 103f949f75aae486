//! A run's model calls go through the gateway as one task, within the run's budget.

use crate::harness::chat::{self, GREETING};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

async fn serve(setup: Setup) -> (Daemon, Gateway) {
    let gateway = setup.start().await;
    (Project::new("{}").gateway(&gateway).serve().await, gateway)
}

fn to(model: &Provider) -> Setup {
    Setup::to(&[model]).route("retry: {max: 0}")
}

fn ask() -> Value {
    json!({"model": "gpt-4o", "prompt": "Hello"})
}

async fn begin(daemon: &Daemon, tokens: u64, calls: usize, concurrency: usize) -> String {
    let nodes = Value::from_iter((0..calls).map(|n| (format!("n{n}"), ask())));
    let flow = json!({"budget": {"tokens": tokens}, "concurrency": concurrency, "nodes": nodes});
    daemon.begin_flow(flow, json!({})).await
}

fn output_limit(request: &Value) -> Option<u64> {
    request["max_completion_tokens"].as_u64().or(request["max_tokens"].as_u64())
}

#[tokio::test]
async fn a_whole_fan_out_is_in_flight_at_once_and_cannot_pass_the_budget() {
    let (model, gate) = (Provider::start().await, Gate::default());
    let (daemon, gateway) = serve(to(&model)).await;
    let held = gate.clone();
    model.answer_with(move |call| {
        let greedy = chat::usage(8, output_limit(&call.json()).unwrap());
        Reply::json(200, chat::completion("words", greedy)).after(&held)
    });
    let run = begin(&daemon, 20_000, 30, 30).await;

    model.has_had_calls(30).await;
    gate.open();
    daemon.reaches(&run, "succeeded").await;

    let used = gateway.usage(&format!("?task={run}"), 30).await;
    let spent = used["input_tokens"].as_u64().unwrap() + used["output_tokens"].as_u64().unwrap();
    assert!((18_000..=20_000).contains(&spent), "{used}");
}

#[tokio::test]
async fn a_spent_budget_fails_the_run_and_says_so() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;
    model.always(Reply::json(200, chat::completion("words", chat::usage(8, 990))));

    let run = daemon.reaches(&begin(&daemon, 1000, 3, 1).await, "failed").await;

    assert_eq!(run["error"]["kind"], "budget_spent");
    assert_eq!(model.calls().len(), 1);
}

#[tokio::test]
async fn a_providers_spend_limit_fails_the_run_with_no_retry() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;
    let error =
        json!({"type": "insufficient_quota", "code": "project_spend_limit_exceeded", "message": "No."});
    model.always(Reply::json(429, json!({"error": error})));

    let run = daemon.begin(json!({"a": chat::with(ask(), "retry", json!({"max": 2}))})).await;

    assert_eq!(daemon.reaches(&run, "failed").await["error"]["kind"], "budget_spent");
    assert_eq!(model.calls().len(), 1);
}

#[tokio::test]
async fn a_large_share_is_never_asked_of_a_model_that_cannot_write_it() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;

    daemon.reaches(&begin(&daemon, 100_000, 1, 1).await, "succeeded").await;

    assert_eq!(output_limit(&model.last_call().json()), None);
}

#[tokio::test]
async fn a_nodes_own_limit_reaches_the_provider_without_a_budget() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;

    daemon.reaches(&daemon.begin(json!({"a": chat::with(ask(), "max_tokens", 50)})).await, "succeeded").await;

    assert_eq!(output_limit(&model.last_call().json()), Some(50));
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_and_the_cost_is_recorded() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;
    model.script([(); 2].map(|()| Reply::error(429, "rate_limit_exceeded").header("retry-after", 0)));

    let run = daemon.reaches(&daemon.begin(json!({"a": ask()})).await, "succeeded").await;

    assert_eq!((&run["nodes"]["a"]["output"], model.calls().len()), (&json!(GREETING), 3));
    let usage = json!({"input_tokens": 21, "output_tokens": 8, "nano_usd": 21 * 2500 + 8 * 10_000});
    assert_eq!(run["usage"], usage);
    assert_eq!(daemon.get("/v1/runs").await.json()["runs"][0]["usage"], usage);
}

#[tokio::test]
async fn a_model_that_takes_too_long_is_hung_up_on() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;
    model.always(Reply::silence());

    // On a slow machine the time can be up before the call has arrived.
    eventually("a call reaches the model", async || {
        let run = daemon.begin(json!({"a": chat::with(ask(), "timeout", "100ms")})).await;
        assert_eq!(daemon.reaches(&run, "failed").await["nodes"]["a"]["status"], "timed_out");
        !model.calls().is_empty()
    })
    .await;

    model.has_seen_hang_ups(model.calls().len()).await;
}

#[tokio::test]
async fn a_gateway_that_is_down_is_named() {
    let daemon = Project::new("{}").serve().await;

    let run = daemon.begin(json!({"a": chat::with(ask(), "timeout", "500ms")})).await;

    let run = daemon.reaches(&run, "failed").await;
    assert!(run["error"]["cause"].as_str().unwrap().contains("is orkas-gateway running there?"), "{run}");
}

#[tokio::test]
async fn a_model_call_rides_out_a_gateways_restart_under_one_key() {
    let model = Provider::start().await;
    let (listen, admin) = (Port::reserve(), Port::reserve());
    let daemon = Project::new("{}").env("ORKAS_GATEWAY", format!("http://{listen}/v1")).serve().await;
    model.script([Reply::error(503, "overloaded").header("retry-after", "0.3")]);

    let run = daemon.begin(json!({"a": ask()})).await;
    let _gateway = to(&model).flag("--listen", &listen).flag("--admin", &admin).start_on(listen, admin).await;

    assert_eq!(daemon.reaches(&run, "succeeded").await["nodes"]["a"]["attempts"], 1);
    let calls = model.calls();
    assert!((calls[1].at - calls[0].at).as_millis() >= 300);
    assert_eq!(calls[0].header("idempotency-key").unwrap(), calls[1].header("idempotency-key").unwrap());
}

#[tokio::test]
async fn a_model_call_is_sent_again_after_a_broken_answer_and_a_load_balancers_error() {
    let gateway = Provider::start().await;
    let daemon = Project::new("{}").env("ORKAS_GATEWAY", gateway.url.clone()).serve().await;
    gateway.script([Reply::new(200, "application/json").send("{").die(), Reply::new(502, "text/html")]);

    daemon.reaches(&daemon.begin(json!({"a": ask()})).await, "succeeded").await;

    assert_eq!(gateway.calls().len(), 3);
}

#[tokio::test]
async fn an_answer_that_was_cut_short_fails_unless_its_node_allows_it() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;
    let allowing = chat::with(ask(), "allow_truncated", true);
    for (reason, node, status, said) in [
        ("length", ask(), "failed", "cut short by its output limit"),
        ("length", allowing.clone(), "succeeded", "Half a sen"),
        ("content_filter", allowing, "failed", "content filter"),
    ] {
        let mut answer = chat::completion("Half a sen", chat::usage(8, 3));
        answer["choices"][0]["finish_reason"] = reason.into();
        model.always(Reply::json(200, answer));

        let run = daemon.reaches(&daemon.begin(json!({"a": node})).await, status).await;

        assert!(run["nodes"]["a"].to_string().contains(said), "{run}");
        assert_eq!(run["usage"]["output_tokens"], 3);
    }
}

#[tokio::test]
async fn a_rate_limit_that_lasts_over_an_hour_fails_the_call() {
    let gateway = Provider::start().await;
    let daemon = Project::new("{}").env("ORKAS_GATEWAY", gateway.url.clone()).serve().await;
    for seconds in ["3601", "1e300"] {
        gateway.always(Reply::error(429, "rate_limit_exceeded").header("retry-after", seconds));

        let run = daemon.reaches(&daemon.begin(json!({"a": ask()})).await, "failed").await;

        assert!(run["error"]["cause"].as_str().unwrap().ends_with("an hour at most"), "{run}");
    }
}

#[tokio::test]
async fn a_cancelled_childs_tokens_count_in_its_parent() {
    let model = Provider::start().await;
    let gateway = to(&model).start().await;
    let child = json!({"name": "child", "nodes": {"a": ask(), "b": {"needs": ["a"], "approval": "?"}}});
    let daemon = Project::new("flows: [c.json]").file("c.json", child).gateway(&gateway).serve().await;
    let run = daemon.begin(json!({"sub": {"flow": "child"}})).await;
    daemon.reaches(&run, "waiting").await;
    assert!(daemon.get("/metrics").await.text().contains("orkas_runs_open{status=\"waiting\"} 1\n"));

    daemon.post(&format!("/v1/runs/{run}/cancel"), "").await.ok();

    let usage = daemon.run(&run).await["usage"].take();
    assert_eq!(usage["output_tokens"], chat::OUTPUT_TOKENS);
    assert_eq!(daemon.get("/v1/runs").await.json()["runs"][0]["usage"], usage);
}

#[tokio::test]
async fn the_gateways_key_comes_from_the_variable_or_else_the_file() {
    let model = Provider::start().await;
    let gateway = to(&model).with("keys: [{name: flows, key: the-right-key-0123456789}]").start().await;
    let project = |key| {
        let flow = json!({"nodes": {"a": ask()}, "output": "{{ nodes.a.output }}"});
        Project::new(format!("gateway: {{key: {key}}}")).file("a.json", flow).gateway(&gateway)
    };

    assert_eq!(project("the-right-key-0123456789").orkas("run a.json").await.printed(), GREETING);
    assert!(project("wrong").orkas("run a.json").await.error_output().contains("the gateway answered 401"));
    let overruled = project("wrong").env("ORKAS_GATEWAY_KEY", "the-right-key-0123456789");
    assert_eq!(overruled.orkas("run a.json").await.printed(), GREETING);
}

#[tokio::test]
async fn a_providers_reply_that_broke_off_is_charged_to_the_budget() {
    let model = Provider::start().await;
    let (daemon, _gateway) = serve(to(&model)).await;
    model.always(Reply::new(200, "application/json").send("{").die());
    let node = json!({"model": "gpt-4o", "prompt": "Go.", "max_tokens": 4000, "retry": {"max": 1, "backoff": "1ms"}});
    let flow = json!({"budget": {"tokens": 4000}, "nodes": {"a": node}});

    let run = daemon.reaches(&daemon.begin_flow(flow, json!({})).await, "failed").await;

    assert_eq!(run["error"]["kind"], "budget_spent", "{run}");
}
