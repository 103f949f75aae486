//! The console in a real Chromium, which the scripts of `tests/console` drive, and the routes behind it.

use std::time::Duration;

use tokio::process::Command;

use crate::harness::chat::{calling, saying};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

/// For all of a script's steps, each of which has its own limit.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(300);
const LONG_ID: u64 = 12_345_678_901_234_567_891;
const ADMIN: &str = "admin-0123456789abcdef";
const VIEWER: &str = "viewer-0123456789abcdef";

pub async fn browse(daemon: &Daemon, script: &str) {
    // Several browsers at once would starve the other tests.
    static BROWSER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = BROWSER.lock().await;
    let mut node = Command::new("node");
    node.arg(binary::workspace().join("tests/console").join(script)).kill_on_drop(true);
    node.env("ORKAS_URL", daemon.url()).env("ORKAS_TOKEN", ADMIN);
    let output = tokio::time::timeout(SCRIPT_TIMEOUT, node.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// One for each role, under its name.
fn tokens() -> String {
    let token = |role| json!({"name": role, "token": format!("{role}-0123456789abcdef"), "roles": [role]});
    format!("tokens: {}\n", json!(["viewer", "runner", "approver", "callback", "admin"].map(token)))
}

#[tokio::test]
async fn an_agent_is_shown_step_by_step_and_its_cost_is_charted() {
    let (sick, model, tool) = (Provider::start().await, Provider::start().await, Provider::echo().await);
    sick.always(Reply::error(503, "overloaded"));
    model.script([
        calling(&[("echo", json!({"order": 9_007_199_254_740_993_u64}))]),
        calling(&[("ask_person", json!({"question": "Which colour?"}))]),
        saying("Red it is."),
    ]);
    let setup =
        Setup::to(&[&sick, &model]).route("retry: {max: 0}").route("breaker: {failures: 1, cooldown: 1h}");
    let setup = setup.with("keys: [{name: ops, key: k-ops, budget: {tokens: 1000}}]");
    let gateway = setup.env("ORKAS_ADMIN_TOKEN", ADMIN).start().await;
    let config = format!(
        "gateway: {{key: k-ops, admin_url: 'http://{}', admin_token: {ADMIN}}}\n\
         agents: {{helper: {{model: gpt-4o, tools: [echo], waits: [person], max_tokens: 50}}}}",
        gateway.admin_address()
    );
    browse(&Project::with_tools(&tool, &config).gateway(&gateway).serve().await, "agent.mjs").await;
}

#[tokio::test]
async fn an_answer_reaches_its_own_question_once() {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    model.answer_with(|call| {
        let call = call.json();
        let messages = call["messages"].as_array().unwrap();
        if messages.iter().any(|message| message["role"] == "tool") {
            saying("Done.")
        } else if call["tools"][0]["function"]["name"] == "refund" {
            calling(&[("refund", json!({"order": LONG_ID, "amount": 84.5}))])
        } else {
            calling(&[("ask_person", json!({"question": "Which colour?"}))])
        }
    });
    tool.script([(); 3].map(|()| Reply::new(200, "application/json").send("{").die()));
    let gateway = Setup::to(&[&model]).start().await;
    let refunds = Provider::echo().await;
    let parameters = json!({"type": "object", "properties": {"amount": {"type": "number"}}});
    let config = json!({
        "tools": {
            "pay": {"http": {"url": tool.url}, "idempotent": false},
            "refund": {"http": {"url": refunds.url}, "parameters": parameters},
        },
        "agents": {
            "helper": {"model": "gpt-4o", "waits": ["person"]},
            "clerk": {"model": "gpt-4o", "tools": ["refund"], "approve": ["refund"]},
        },
    });

    browse(&Project::new(config).gateway(&gateway).serve().await, "answers.mjs").await;

    assert_eq!(tool.calls().len(), 4);
    assert_eq!(refunds.last_call().json(), json!({"order": LONG_ID, "amount": 10}));
}

#[tokio::test]
async fn a_run_starts_once_with_what_was_typed_and_its_retry_is_shown_truly() {
    let (model, tool) = (Provider::start().await, Provider::start().await);
    let failure = |cause| Reply::json(400, json!({"error": cause}));
    tool.script([failure("the old cause"), Reply::json(200, "{}"), failure("the new cause")]);
    let gateway = Setup::to(&[&model]).start().await;
    let inputs = json!({"anything": {}, "code": {"type": "string", "default": ""}});
    let keep = json!({"name": "keep", "inputs": inputs, "nodes": {"kept": {"value": 1}}});
    let config = "flows: [keep.json]\nagents: {keeper: {model: gpt-4o, memory: {}}}";
    let project = Project::with_tools(&tool, config).file("keep.json", keep);
    browse(&project.gateway(&gateway).serve().await, "starts.mjs").await;
}

#[tokio::test]
async fn the_command_line_is_as_plain_about_answers_inputs_and_tokens() {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    model.always(calling(&[("ask_person", json!({"question": "Which colour?"}))]));
    tool.script([(); 2].map(|()| Reply::new(200, "application/json").send("{").die()));
    let gateway = Setup::to(&[&model]).start().await;
    let config = json!({
        "tools": {"pay": {"http": {"url": tool.url}, "idempotent": false}},
        "agents": {"helper": {"model": "gpt-4o", "waits": ["person"]}},
    });
    let flow = "{inputs: {order: {}}, nodes: {refund: {tool: pay, args: '{{ inputs.order }}'}}}";
    let daemon = Project::new(config).file("refund.yaml", flow).gateway(&gateway).serve().await;
    let orkas = async |words: String| daemon.project.orkas(&words).await;

    let run = orkas(r#"start refund.yaml --input order:={"a":1}"#.into()).await.printed();
    daemon.reaches(&run, "waiting").await;
    assert!(orkas(format!("approve {run}")).await.error_output().contains("in doubt again"));
    assert!(orkas(format!("show {run}")).await.printed().contains("attempt 2 is in doubt too"));
    assert_eq!(orkas(format!("approve {run}")).await.printed(), "sent refund again, and it went through");
    assert_eq!(tool.last_call().json(), json!({"a": 1}));

    let run = orkas("start --agent helper --prompt Paint".into()).await.printed();
    daemon.reaches(&run, "waiting").await;
    assert!(orkas(format!("answer {run} ")).await.error_output().contains("the answer is empty"));
    assert!(orkas(format!("approve {run}")).await.error_output().contains("asks a question"));

    let quoted =
        binary::finish(daemon.project.command("runs").env("ORKAS_TOKEN", format!("“{ADMIN}”"))).await;
    assert!(quoted.error_output().contains("has the character '“'"));
}

#[tokio::test]
async fn the_catalogue_says_what_needs_a_scope() {
    let config = "flows: [flows]
agents:
  bare: {model: m, memory: {}}
  lead: {model: m, memory: {scope: lead}, workers: [bare]}
  own: {model: m, memory: {scope: own}}
  plain: {model: m}";
    let daemon = Project::new(config)
        .file("flows/a.yaml", "{name: asks, nodes: {a: {agent: lead, prompt: p}}}")
        .file("flows/b.yaml", "{name: keeps, nodes: {a: {remember: x}}}")
        .file("flows/c.yaml", "{name: nests, nodes: {a: {flow: keeps}}}")
        .file("flows/d.yaml", "{name: scoped, nodes: {a: {flow: keeps, memory: {scope: s}}}}")
        .serve()
        .await;
    for (kind, expected) in [("agents", vec!["bare", "lead"]), ("flows", vec!["asks", "keeps", "nests"])] {
        let listed = daemon.get(&format!("/v1/{kind}")).await.ok().json();
        let needing_scope =
            listed[kind].as_array().unwrap().iter().filter(|each| each["needs_scope"] == true);
        assert_eq!(needing_scope.map(|each| each["name"].as_str().unwrap()).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_run_of_a_thousand_nodes_is_drawn_and_searched() {
    browse(&Project::new("").serve().await, "large.mjs").await;
}

#[tokio::test]
async fn each_role_is_offered_what_it_may_do() {
    browse(&Project::new(tokens()).serve().await, "roles.mjs").await;
}

#[tokio::test]
async fn memory_is_searched_traced_corrected_and_forgotten() {
    browse(&Project::new("").serve().await, "memory.mjs").await;
}

#[tokio::test]
async fn the_page_needs_no_token_and_all_its_data_does() {
    let daemon = Project::new(tokens()).serve().await;
    let page = daemon.get("/console/").await.ok();
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    assert_eq!(daemon.get("/console/types.d.ts").await.status, 404);
    for route in ["/v1/caller", "/v1/approvals", "/v1/runs/any/spec", "/v1/gateway"] {
        assert_eq!(daemon.get(route).await.status, 401, "{route}");
    }
    for route in ["/v1/approvals", "/v1/runs/any/spec"] {
        assert_eq!(daemon.get(route).key("callback-0123456789abcdef").await.status, 403, "{route}");
    }
    assert_eq!(daemon.get("/v1/gateway").key(VIEWER).await.status, 403);
}

#[tokio::test]
async fn a_gateway_that_cannot_be_read_is_explained() {
    let (model, unused) = (Provider::start().await, Port::reserve());
    let gateway = Setup::to(&[&model]).env("ORKAS_ADMIN_TOKEN", ADMIN).start().await;
    for (url, cause) in [
        (format!("http://{}", gateway.admin_address()), "set gateway.admin_token"),
        (gateway.url(), "is it the admin port?"),
        (format!("http://{unused}"), "did not answer"),
    ] {
        let daemon = Project::new(format!("gateway: {{admin_url: '{url}'}}")).serve().await;
        let answer = daemon.get("/v1/gateway").await;
        assert!(answer.status == 502 && answer.text().contains(cause), "{}", answer.text());
        assert_eq!(daemon.get("/v1/gateway?days=0").await.status, 400);
    }
    let stderr = Project::new("gateway: {admin_url: 'localhost:6741'}").orkas("check").await.error_output();
    assert!(stderr.contains("gateway.admin_url is not a URL"), "{stderr}");
}

#[tokio::test]
async fn the_inbox_pages_through_waiting_runs_and_those_that_still_work() {
    let tool = Provider::start().await;
    tool.always(Reply::silence());
    let daemon = Project::with_tools(&tool, "").serve().await;
    let busy = json!({"ask": {"approval": "Go?"}, "work": {"tool": "echo", "timeout": "1h"}});
    let mut asking = vec![daemon.begin(busy).await];
    daemon.begin(json!({"sleep": {"timer": "1h"}})).await;
    for _ in 0..201 {
        asking.push(daemon.begin(json!({"ask": {"approval": "Go?"}})).await);
    }
    daemon.reaches(&asking[201], "waiting").await;

    let first = daemon.get("/v1/approvals").await.ok().json();
    let second =
        daemon.get(&format!("/v1/approvals?after={}", first["next"].as_str().unwrap())).await.ok().json();

    let listed = [&first, &second].into_iter().flat_map(|page| page["approvals"].as_array().unwrap());
    assert!(listed.map(|each| each["run"].as_str().unwrap()).eq(asking.iter().rev()));
    assert_eq!(second["next"], Value::Null);
    assert_eq!(daemon.get("/v1/approvals?after=nonsense").await.status, 400);
}
