//! The daemon's routes.

use crate::harness::orchestrator::Project;
use crate::harness::{Gate, Provider, Reply, Value, json};

fn one_call() -> Value {
    json!({"name": "one", "inputs": {"n": {"type": "integer"}}, "nodes": {"a": {"tool": "echo", "args": {"n": "{{ inputs.n }}"}}}})
}

#[tokio::test]
async fn a_key_starts_one_run_and_refuses_another_request() {
    let tool = Provider::echo().await;
    let mut daemon =
        Project::with_tools(&tool, "flows: [one.yaml]").file("one.yaml", one_call()).serve().await;
    let asks =
        (0..8).map(|_| daemon.submit(json!("one"), json!({"n": 1})).header("idempotency-key", "k").spawn());
    let answers = futures_util::future::try_join_all(asks).await.unwrap();
    let id = answers[0].json()["id"].clone();

    assert_eq!(answers.iter().filter(|answer| answer.status == 201).count(), 1);
    assert!(answers.iter().all(|answer| answer.json()["id"] == id));
    daemon.reaches(id.as_str().unwrap(), "succeeded").await;

    daemon.project.write("one.yaml", "name: one\nnodes: {a: {tool: gone}}");
    daemon.crash().await;
    let reordered = daemon.post("/v1/runs", json!({"inputs": {"n": 1}, "flow": "one"}));
    assert_eq!(reordered.header("idempotency-key", "k").await.ok().json()["id"], id);
    let other = daemon.submit(json!("one"), json!({"n": 2})).header("idempotency-key", "k");
    other.await.refused(409, "idempotency_key_reused");
    assert_eq!(tool.calls().len(), 1);
}

#[tokio::test]
async fn runs_are_listed_newest_first_by_filter_and_page() {
    let daemon = Project::new("").serve().await;
    let mut ids = Vec::new();
    for (name, node, status) in [
        ("quick", json!({"value": 1}), "succeeded"),
        ("asks", json!({"approval": "Go?"}), "waiting"),
        ("quick", json!({"value": 2}), "succeeded"),
    ] {
        ids.push(daemon.begin_flow(json!({"name": name, "nodes": {"a": node}}), json!({})).await);
        daemon.reaches(ids.last().unwrap(), status).await;
    }
    let listed = async |query: &str| -> Vec<usize> {
        let page = daemon.get(&format!("/v1/runs?{query}")).await.ok().json();
        let place = |run: &Value| ids.iter().position(|id| run["id"] == **id).unwrap();
        page["runs"].as_array().unwrap().iter().map(place).collect()
    };

    assert_eq!(listed("").await, [2, 1, 0]);
    assert_eq!(listed("name=quick").await, [2, 0]);
    assert_eq!(listed("status=waiting").await, [1]);
    assert_eq!(daemon.get("/v1/runs?limit=2").await.json()["next"], *ids[1]);
    assert_eq!(listed(&format!("limit=2&after={}", ids[1])).await, [0]);
}

#[tokio::test]
async fn events_stream_live_and_resume_after_a_crash_with_no_gap() {
    let mut daemon = Project::new("").serve().await;
    let id = daemon.begin(json!({"hook": {"callback": true}, "next": {"needs": ["hook"], "value": 1}})).await;
    let path = format!("/v1/runs/{id}/events");
    let seen = daemon.reaches(&id, "waiting").await["seq"].as_u64().unwrap();
    daemon.get(&path).open().await.read_until(&format!("id: {seen}\n")).await;
    daemon.crash().await;

    let resumed = daemon.get(&path).header("last-event-id", seen).open().await;
    daemon.post(&format!("/v1/runs/{id}/nodes/hook/callback"), json!({"paid": true})).await.ok();
    let (resumed, all) = (resumed.finish().await.events(), daemon.get(&path).await.events());

    assert_eq!(resumed, all[seen as usize..]);
    assert!(all.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(all.last().unwrap()["type"], "run_ended");
    assert_eq!(daemon.run(&id).await["nodes"]["hook"]["output"], json!({"paid": true}));
    assert_eq!(daemon.get(&path).header("last-event-id", all.len()).await.status, 204);
    daemon.get(&format!("{path}?after=999")).await.refused(400, "invalid_request");
}

#[tokio::test]
async fn a_rejected_run_is_retried_without_repeating_its_write_and_all_is_audited() {
    let tool = Provider::echo().await;
    let daemon = Project::with_tools(&tool, "").serve().await;
    let nodes = json!({
        "look": {"tool": "echo"},
        "pay": {"needs": ["look"], "tool": "send", "args": {"to": "acme"}},
        "ask": {"needs": ["pay"], "approval": "Close it?"},
    });
    let id = daemon.begin(nodes).await;
    let post_action = |what: &str, body: Value| daemon.post(&format!("/v1/runs/{id}/{what}"), body);
    daemon.reaches(&id, "waiting").await;

    post_action("retry", json!({})).await.refused(409, "conflict");
    post_action("nodes/aks/reject", json!({})).await.refused(404, "not_found");
    post_action("nodes/ask/reject", json!({"reason": "too soon"})).await.ok();
    let failed = daemon.reaches(&id, "failed").await;
    assert_eq!(failed["nodes"]["ask"]["error"]["cause"], "rejected by local: too soon");
    post_action("retry", json!({})).await.ok();
    daemon.reaches(&id, "waiting").await;
    post_action("nodes/ask/approve", json!({})).await.ok();

    assert_eq!(daemon.reaches(&id, "succeeded").await["error"], Value::Null);
    assert_eq!(tool.calls().len(), 2);
    let log = daemon.get("/v1/audit").await.ok().json();
    let entries = log["entries"].as_array().unwrap();
    let call = entries.last().unwrap();
    assert_eq!((&call["action"]["tool"], &call["input"]), (&json!("send"), &json!({"to": "acme"})));
    assert_eq!((&call["run"], &call["caller"]), (&json!(id), &json!("local")));
    assert_eq!(entries.iter().filter(|entry| entry["type"] == "answered").count(), 2);
}

#[tokio::test]
async fn a_view_can_wait_for_the_run() {
    let (tool, gate) = (Provider::echo().await, Gate::default());
    tool.always(Reply::json(200, "7").after(&gate));
    let daemon = Project::with_tools(&tool, "").serve().await;
    let id = daemon.begin(json!({"a": {"tool": "echo"}, "b": {"needs": ["a"], "value": 1}})).await;
    let patient = daemon.get(&format!("/v1/runs/{id}?wait=1m")).spawn();

    let early = daemon.get(&format!("/v1/runs/{id}?wait=50ms")).await.json();
    gate.open();

    assert_eq!((&early["status"], &early["nodes"]["b"]["status"]), (&json!("running"), &json!("pending")));
    assert_eq!(patient.await.unwrap().json()["status"], "succeeded");
}

#[tokio::test]
async fn bad_requests_are_told_why() {
    let tool = Provider::echo().await;
    let daemon = Project::with_tools(&tool, "server: { max_body_bytes: 2000 }").serve().await;
    let yaml = "nodes:\n  a: { tool: echo }\n  b: { tool: ecko }\n";

    for (request, status, cause) in [
        (daemon.post("/v1/runs", "{"), 400, "EOF"),
        (daemon.post("/v1/runs", ""), 400, "give one of `flow`"),
        (daemon.post("/v1/runs", json!({"flows": "x"})), 400, "unknown field `flows`"),
        (daemon.post("/v1/runs", format!("{{\"flow\":{}", "[".repeat(1000))), 400, "recursion limit"),
        (daemon.post("/v1/runs", " ".repeat(2001)), 413, "2000 bytes"),
        (daemon.submit(json!("nope"), json!({})), 400, "there is no flow"),
        (daemon.submit(one_call(), json!({})), 400, "is required"),
        (daemon.submit(one_call(), json!({"n": 1})).header("idempotency-key", ""), 400, "Idempotency-Key"),
        (daemon.post("/v1/check", json!({"yaml": yaml})), 400, "flow:3: nodes.b.tool"),
        (daemon.post("/v1/runs", json!({"flow": one_call(), "grant": {"tool": []}})), 400, "field `tool`"),
        (daemon.post("/v1/runs", json!({"flow": one_call(), "grant": {"tools": []}})), 400, "not among"),
        (daemon.get("/v1/runs?status=done"), 400, "status"),
        (daemon.get("/v1/runs?limit=0"), 400, "limit"),
        (daemon.get("/v1/runs/nope"), 404, "there is no run nope"),
        (daemon.get("/v1/runs/nope/events"), 404, "there is no run nope"),
        (daemon.get("/v1/runs/nope/cancel"), 405, "GET"),
        (daemon.get("/v2"), 404, "/openapi.json"),
    ] {
        let answer = request.await;
        assert_eq!(answer.status, status, "{}", answer.text());
        assert!(answer.json()["error"]["message"].as_str().unwrap().contains(cause), "{}", answer.text());
    }
    assert_eq!(daemon.post("/v1/check", json!({"flow": one_call()})).await.ok().json()["nodes"], 1);
    assert_eq!(daemon.get("/v1/runs").await.json()["runs"], json!([]));
}

#[tokio::test]
async fn a_stop_ends_streams_and_the_next_start_goes_on() {
    let tool = Provider::echo().await;
    tool.script([Reply::silence()]);
    let mut daemon = Project::with_tools(&tool, "server: {shutdown_timeout: 100ms}").serve().await;
    let id = daemon.begin_flow(one_call(), json!({"n": 1})).await;
    let stream = daemon.get(&format!("/v1/runs/{id}/events")).open().await;
    tool.has_had_calls(1).await;

    daemon.stop().await;

    assert_eq!(stream.finish().await.events()[0]["type"], "run_started");
    daemon.start_again().await;
    assert_eq!(daemon.reaches(&id, "succeeded").await["nodes"]["a"]["output"], json!({"n": 1}));
}

#[tokio::test]
async fn no_route_accepts_a_field_or_a_parameter_that_it_does_not_read() {
    let daemon = Project::new("{}").serve().await;
    let document = daemon.get("/openapi.json").await.json();
    let is_ours =
        |path: &str| path.starts_with("/v1/") && !path.contains("/chat/") && !path.contains("/models");
    for (path, operations) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| is_ours(path))
    {
        let takes_any_body = ["/callback", "/upload", "/runs/import"].iter().any(|end| path.ends_with(end));
        let path = path.replace(['{', '}'], "");
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let with_query = daemon.get(&format!("{path}?surplus=1")).sending(&method, "");
            let with_field = daemon.get(&path).sending(&method, json!({"surplus": 1}));
            for request in [with_query].into_iter().chain((!takes_any_body).then_some(with_field)) {
                let answer = request.await;
                assert!(
                    answer.status == 400 && answer.text().contains("surplus"),
                    "{method} {path}: {}",
                    answer.text()
                );
            }
        }
    }
    let message = json!({"role": "user", "content": "Hi", "tool_calls": [], "surplus": 1});
    let item = json!({"id": "i", "kind": "fact", "text": "A", "at": "2030-01-01T00:00:00Z", "surplus": 1});
    for (path, body, cause) in [
        ("/v1/memory/s/import", json!({"messages": [message]}), "surplus"),
        ("/v1/memory/s/turns", json!({"session": "s", "messages": [message]}), "surplus"),
        ("/v1/memory/s/items", json!({"items": [item]}), "surplus"),
        ("/v1/runs/import", json!({"format": "orkas.snapshot", "version": 1, "surplus": 1}), "surplus"),
        ("/v1/runs", json!({"flow": {"nodes": {"a": {"value": 1}}}, "file": "f.yaml"}), "`file`"),
        ("/v1/check", json!({"flow": {"nodes": {"a": {"value": 1}}}, "planner": {}}), "`planner`"),
    ] {
        assert!(
            daemon.post(path, body).await.refused(400, "invalid_request").text().contains(cause),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_template_in_the_configuration_is_refused_where_none_is_read() {
    for (config, key) in [
        (
            "tools: {t: {http: {url: 'http://localhost/a', headers: {x-id: '{{ id }}'}}}}",
            "tools.t.http.headers.x-id",
        ),
        ("tools: {t: {http: {url: 'http://localhost/{{ inputs.id }}'}}}", "tools.t.http.url"),
        ("tools: {t: {command: {run: [env], env: {ID: '{{ id }}'}}}}", "tools.t.command.env.ID"),
        ("tools: {t: {command: {run: [echo, '{{ id | upper }}']}}}", "tools.t.command.run[1]"),
        ("mcp: {s: {url: 'http://localhost/{{ id }}'}}", "mcp.s.url"),
        ("agents: {a: {model: m, instructions: 'Help {{ inputs.name }}'}}", "agents.a.instructions"),
        ("agents: {a: {model: m, settings: {user: '{{ run.id }}'}}}", "agents.a.settings"),
    ] {
        let stderr = Project::new(config).orkas("check").await.error_output();
        assert!(stderr.contains(key) && stderr.contains("template"), "{stderr}");
    }
}
