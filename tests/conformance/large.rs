//! Large values are shared, bounded and paged, and a run that crashes the daemon is set aside.

use super::{call, post_action};
use crate::harness::backends::Backends;
use crate::harness::chat::{calling, saying};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

on_both!(
    a_document_in_every_item_counts_once_and_outlives_a_replica,
    a_run_past_its_memory_limit_fails_and_goes_on_under_a_higher_one,
    an_agent_gets_a_first_page_and_searches_the_rest_after_the_loss_of_a_replica,
    a_run_that_keeps_killing_the_daemon_is_set_aside_and_others_are_not,
    a_call_that_is_open_through_many_kills_is_not_blamed,
);

const DOCUMENT_BYTES: usize = 100_000;
const ITEMS: usize = 30;

async fn library() -> Provider {
    let tool = Provider::start().await;
    tool.always(Reply::json(200, json!({"text": "x".repeat(DOCUMENT_BYTES)})));
    tool
}

async fn limit(daemon: &Daemon, max_bytes: usize) {
    let config = std::fs::read_to_string(daemon.project.path("orkas.yaml")).unwrap();
    let mut config: Vec<_> = config.lines().map(str::to_owned).collect();
    let runs = config.extract_if(.., |line| line.starts_with("runs: {")).next();
    let others = runs.as_ref().and_then(|runs| runs.find("store").map(|at| &runs[at..])).unwrap_or("}");
    daemon.reload(format!("{}\nruns: {{max_bytes: {max_bytes}, {others}\n", config.join("\n"))).await;
}

fn pairs(doc: &str) -> Value {
    let pair = json!({"n": "{{ item }}", "doc": doc});
    json!({
        "doc": {"tool": "echo"},
        "pairs": {"needs": ["doc"], "map": Vec::from_iter(0..ITEMS), "value": pair},
        "go": {"needs": ["pairs"], "approval": "Go on?"},
        "last": {"needs": ["go"], "value": "{{ nodes.pairs.output[-1].n }}: {{ nodes.pairs.output[-1].doc | length }}"},
    })
}

async fn a_document_in_every_item_counts_once_and_outlives_a_replica(backends: Backends) {
    let tool = library().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    limit(&orkas, 3 * DOCUMENT_BYTES).await;
    let run = orkas.begin(pairs("{{ nodes.doc.output.text }}")).await;
    orkas.reaches(&run, "waiting").await;

    orkas.kill_a_replica().await;
    post_action(&orkas, &run, "nodes/go/approve").await.ok();

    let nodes = orkas.reaches(&run, "succeeded").await["nodes"].take();
    assert_eq!(nodes["last"]["output"], "29: 100000");
    let all = Value::from_iter((0..ITEMS).map(|n| json!({"n": n, "doc": "x".repeat(DOCUMENT_BYTES)})));
    assert!(nodes["pairs"]["output"] == all);
    let events = orkas.get(&format!("/v1/runs/{run}/events")).await.ok().events();
    assert_eq!(events.iter().filter(|event| event["output"] == all).count(), 1);
}

async fn a_run_past_its_memory_limit_fails_and_goes_on_under_a_higher_one(backends: Backends) {
    let tool = library().await;
    let orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    limit(&orkas, 10 * DOCUMENT_BYTES).await;
    let run = orkas.begin(pairs("{{ item }} {{ nodes.doc.output.text }}")).await;

    let failed = orkas.reaches(&run, "failed").await;
    let cause = failed["error"]["cause"].as_str().unwrap();
    assert!(cause.contains("more than 1000000 bytes of memory (runs.max_bytes)"), "{cause}");
    assert_eq!(failed["nodes"]["pairs"]["items"].as_object().unwrap().len(), 9);

    limit(&orkas, 40 * DOCUMENT_BYTES).await;
    post_action(&orkas, &run, "retry").await.ok();
    orkas.reaches(&run, "waiting").await;
    post_action(&orkas, &run, "nodes/go/approve").await.ok();
    assert_eq!(orkas.reaches(&run, "succeeded").await["nodes"]["last"]["output"], "29: 100003");
    assert_eq!(tool.calls().len(), 1);
}

async fn an_agent_gets_a_first_page_and_searches_the_rest_after_the_loss_of_a_replica(backends: Backends) {
    let (model, tool) = (Provider::start().await, Provider::start().await);
    let rows = Value::from_iter((0..9000).map(|id| json!({"id": id, "code": format!("X{id}!")})));
    tool.always(Reply::json(200, &rows));
    let agents = "agents: {clerk: {model: gpt-4o, tools: [echo], waits: [person]}}";
    let mut orkas =
        backends.serve(|| Project::with_tools(&tool, agents).env("ORKAS_GATEWAY", &model.url)).await;
    model.script([
        calling(&[("echo", json!({}))]),
        calling(&[("ask_person", json!({"question": "Which code?"}))]),
        calling(&[
            ("read_result", json!({"search": "x8765!"})),
            ("read_result", json!({"result": "step1[0]", "offset": 32768})),
            ("read_result", json!({"result": "step9[0]"})),
        ]),
        saying("Found."),
    ]);
    let started = orkas.post("/v1/runs", json!({"agent": "clerk", "inputs": {"prompt": "Look."}})).await;
    let run = started.json()["id"].as_str().unwrap().to_owned();
    orkas.reaches(&run, "waiting").await;

    orkas.kill_a_replica().await;
    orkas.project.orkas(&format!("answer {run} X8765")).await.printed();

    assert!(orkas.reaches(&run, "succeeded").await["nodes"]["step1"]["items"]["0"]["output"] == rows);
    let offers_it = |call: usize| model.calls()[call].json()["tools"].to_string().contains("read_result");
    assert_eq!([0, 1, 3].map(offers_it), [false, true, true]);
    let (messages, text) = (model.last_call().json()["messages"].take(), rows.to_string());
    let results = messages.as_array().unwrap().iter().filter(|message| message["role"] == "tool");
    let results: Vec<_> = results.map(|message| message["content"].as_str().unwrap()).collect();
    assert!(
        results[0].contains(&format!("has {} bytes", text.len())) && results[0].ends_with(&text[..32768])
    );
    assert!(
        results[2].contains(r#"{"id":8765,"code":"X8765!"}"#) && results[2].len() < 1000,
        "{}",
        results[2]
    );
    assert!(results[3].ends_with(&text[32768..65536]));
    assert!(results[4].contains("the large ones are step1[0]"), "{}", results[4]);
}

async fn a_run_that_keeps_killing_the_daemon_is_set_aside_and_others_are_not(backends: Backends) {
    let (tool, answer) = (Provider::start().await, Gate::default());
    tool.always(Reply::json(200, 1).after(&answer));
    // The tool kills the daemon, as the system does when a command uses up the memory.
    let hog = "hog: {command: {run: [/bin/sh, -c, 'test -e mended || kill -9 $PPID']}, domain: read_only}";
    let config = format!("tools: {{{hog}, echo: {{http: {{url: '{}'}}, domain: read_only}}}}", tool.url);
    let mut orkas = backends.serve(|| Project::new(&config)).await;
    let healthy = orkas.begin(json!({"a": call("echo", "a", &[])})).await;
    let crashing =
        orkas.begin(json!({"go": {"approval": "Go?"}, "hog": {"needs": ["go"], "tool": "hog"}})).await;
    tool.has_had_calls(1).await;
    post_action(&orkas, &crashing, "nodes/go/approve").succeeds().await;

    let mut deaths = 0;
    while orkas.replicas[0].dies_before_logging("a run keeps killing the daemon").await {
        deaths += 1;
        assert!(deaths <= 4);
        orkas.replicas[0].spawn_again();
    }

    assert!(deaths >= 3);
    assert_eq!(orkas.reaches(&crashing, "failed").await["error"]["kind"], "set_aside");
    answer.open();
    orkas.reaches(&healthy, "succeeded").await;
    orkas.project.write("mended", "");
    post_action(&orkas, &crashing, "retry").await.ok();
    assert_eq!(orkas.reaches(&crashing, "succeeded").await["nodes"]["go"]["answered_by"], "local");
}

async fn a_call_that_is_open_through_many_kills_is_not_blamed(backends: Backends) {
    const KILLS: usize = 4;
    let tool = Provider::echo().await;
    tool.script((0..KILLS).map(|_| Reply::silence()));
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    let run = orkas.begin(json!({"a": call("echo", "a", &[])})).await;

    for calls in 1..=KILLS {
        tool.has_had_calls(calls).await;
        orkas.kill_a_replica().await;
    }

    orkas.reaches(&run, "succeeded").await;
}
