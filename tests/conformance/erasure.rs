//! What is deleted, forgotten or no longer kept leaves every store, and nothing else does.

use super::flows::{child_of, parent, with_child};
use super::reading::listed;
use super::{call, post_action};
use crate::harness::backends::{Backends, Installation};
use crate::harness::chat::saying;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::redis::Redis;
use crate::harness::*;

on_both!(
    a_deleted_run_goes_with_its_children_and_leaves_the_facts_in_the_audit_log,
    a_large_value_goes_with_its_last_owner_and_is_stored_again,
    runs_that_share_a_value_are_started_and_deleted_at_once,
    an_idempotency_key_starts_a_new_run_once_its_run_is_deleted,
    forgetting_a_scope_erases_every_run_that_used_it_and_no_other,
    forgetting_a_scope_stops_its_open_runs,
    forgetting_a_scope_stops_the_runs_that_have_yet_to_reach_it,
    forgetting_names_the_scopes_under_it_that_have_only_documents_or_sessions,
    retention_erases_ended_runs_whole_and_keeps_open_ones,
);

pub fn delete(daemon: &Daemon, path: &str) -> Request {
    daemon.get(&format!("/v1/{path}")).sending("DELETE", "")
}

pub fn large(word: &str) -> String {
    format!("{}{word}", "bulk ".repeat(5000))
}

pub async fn start(daemon: &Daemon, request: Value) -> String {
    let answer = daemon.post("/v1/runs", request).await;
    assert_eq!(answer.status, 201, "{}", answer.text());
    answer.json()["id"].as_str().unwrap().to_owned()
}

async fn finished(daemon: &Daemon, request: Value) -> String {
    let run = start(daemon, request).await;
    daemon.reaches(&run, "succeeded").await;
    run
}

fn holding(text: &str) -> Value {
    json!({"flow": {"nodes": {"a": {"value": text}}, "output": "{{ nodes.a.output }}"}})
}

async fn audit(daemon: &Daemon) -> Vec<Value> {
    daemon.get("/v1/audit").await.ok().json()["entries"].as_array().unwrap().clone()
}

async fn is_gone(orkas: &Installation<'_>, run: &str) {
    for replica in &orkas.replicas {
        for part in ["", "/spec", "/events"] {
            replica.get(&format!("/v1/runs/{run}{part}")).await.refused(404, "not_found");
        }
    }
}

async fn a_deleted_run_goes_with_its_children_and_leaves_the_facts_in_the_audit_log(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| with_child(&tool)).await;
    orkas.add_replica().await;
    let other = finished(&orkas, holding("zqegret")).await;
    let run = orkas.begin_flow(parent(), json!({"text": "zqheron"})).await;
    let child = child_of(&orkas.reaches(&run, "waiting").await);
    assert!(
        delete(&orkas, &format!("runs/{run}")).await.refused(409, "conflict").text().contains("cancel it")
    );
    post_action(&orkas, &child, "nodes/sign/approve").await.ok();
    orkas.newest().reaches(&run, "succeeded").await;
    assert!(delete(&orkas, &format!("runs/{child}")).await.refused(409, "conflict").text().contains(&run));
    let before = audit(&orkas).await;
    assert!(orkas.contains_text("zqheron"));

    let printed = orkas.project.orkas(&format!("delete {}", &run[28..])).await.printed();

    assert_eq!(printed, "erased 2 runs, 3 audit texts");
    assert!(!orkas.contains_text("zqheron") && orkas.contains_text("zqegret"));
    is_gone(&orkas, &run).await;
    is_gone(&orkas, &child).await;
    delete(&orkas, &format!("runs/{run}")).await.refused(404, "not_found");
    assert_eq!(listed(orkas.newest(), "children=true").await, [other]);
    let after = audit(orkas.newest()).await;
    let facts = |entries: &[Value]| -> Vec<_> {
        let names = ["run", "caller", "at", "seq", "type", "slot", "action", "status", "by"];
        entries.iter().map(|entry| names.map(|name| entry[name].clone())).collect()
    };
    assert_eq!(facts(&after), facts(&before));
    assert!(after.iter().all(|entry| entry["erased_by"] == "local" && entry["input"].is_null()), "{after:?}");
}

async fn a_large_value_goes_with_its_last_owner_and_is_stored_again(backends: Backends) {
    let mut orkas = backends.serve(|| Project::new("")).await;
    orkas.add_replica().await;
    let text = large("zqheron");
    let (first, second) =
        (finished(&orkas, holding(&text)).await, finished(orkas.newest(), holding(&text)).await);

    assert_eq!(delete(&orkas, &format!("runs/{first}")).await.ok().json()["erased"]["values"], 0);
    assert_eq!(orkas.run(&second).await["output"], text);
    assert_eq!(delete(&orkas, &format!("runs/{second}")).await.ok().json()["erased"]["values"], 1);
    assert!(!orkas.contains_text("zqheron"));

    let third = finished(orkas.newest(), holding(&text)).await;
    orkas.kill_a_replica().await;
    assert!(orkas.contains_text("zqheron"));
    assert_eq!(orkas.run(&third).await["output"], text);
}

async fn runs_that_share_a_value_are_started_and_deleted_at_once(backends: Backends) {
    let mut orkas = backends.serve(|| Project::new("")).await;
    orkas.add_replica().await;
    let text = large("zqheron");
    let client = async |daemon: &Daemon| {
        for _ in 0..8 {
            let run = start(daemon, holding(&text)).await;
            assert_eq!(daemon.reaches(&run, "succeeded").await["output"], text);
            assert!(orkas.contains_text("zqheron"));
            delete(daemon, &format!("runs/{run}")).await.ok();
        }
    };

    tokio::join!(client(&orkas), client(orkas.newest()));

    assert!(!orkas.contains_text("zqheron"));
}

async fn an_idempotency_key_starts_a_new_run_once_its_run_is_deleted(backends: Backends) {
    let mut orkas = backends.serve(|| Project::new("")).await;
    orkas.add_replica().await;
    for text in ["first", "second"] {
        let answer = orkas.post("/v1/runs", holding(text)).header("idempotency-key", "7").await;
        assert_eq!(answer.status, 201, "{}", answer.text());
        let run = answer.json()["id"].as_str().unwrap().to_owned();
        for replica in &orkas.replicas {
            assert_eq!(replica.reaches(&run, "succeeded").await["output"], text);
            assert!(replica.get(&format!("/v1/runs/{run}/spec")).await.ok().text().contains(text));
        }
        delete(&orkas, &format!("runs/{run}")).await.ok();
    }
}

/// The settings for an agent with memory. Replicas share their sessions in Redis; a lone daemon has files.
fn with_helper(backends: &Backends) -> (String, Option<Redis>) {
    let redis = matches!(backends, Backends::Scaled { .. }).then(Redis::start);
    let sessions =
        redis.as_ref().map(|redis| format!("short_term: {{redis: '{}', timeout: 10s}}", redis.url()));
    let agents = "agents: { helper: { model: gpt-4o, memory: {} } }";
    (format!("memory: {{ {} }}\n{agents}", sessions.unwrap_or_default()), redis)
}

fn asking_helper(scope: &str, prompt: &str) -> Value {
    json!({"agent": "helper", "inputs": {"prompt": prompt}, "memory": {"scope": scope}})
}

async fn forgetting_a_scope_erases_every_run_that_used_it_and_no_other(backends: Backends) {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let gateway = Setup::to(&[&model]).start().await;
    let (config, _redis) = with_helper(&backends);
    let config = format!("{config}\ntools: {}", json!({"send": {"http": {"url": tool.url}}}));
    let mut orkas = backends.serve(|| Project::new(&config).gateway(&gateway)).await;
    orkas.add_replica().await;
    let said = json!({"role": "user", "content": "My passport number is zqheron."});
    orkas.post("/v1/memory/ann/turns", json!({"session": "s", "messages": [said]})).await.ok();
    let proposal = json!({"name": "p", "kind": "rule", "text": "zqheron"});
    let proposal = orkas.post("/v1/memory/ann/proposals", proposal).await.ok().json()["id"].take();
    let reject = format!("/v1/memory/ann/proposals/{}/reject", proposal.as_str().unwrap());
    orkas.post(&reject, json!({"reason": "zqheron is private"})).await.ok();
    let by_template = json!({
        "find": {"map": ["ann", "bob"], "recall": "passport", "memory": {"scope": "{{ item }}"}},
        "send": call("send", "{{ nodes.find.output }}", &["find"]),
    });
    let by_child =
        json!({"ask": {"agent": "helper", "prompt": large("zqheron"), "memory": {"scope": "ann"}}});
    let mut by_grant = holding("zqheron");
    by_grant["grant"] = json!({"scopes": ["ann"]});
    let mut erased = Vec::new();
    for request in [
        asking_helper("ann", "What is my passport number?"),
        json!({"flow": {"nodes": by_template}}),
        json!({"flow": {"nodes": by_child}}),
        by_grant,
    ] {
        erased.push(finished(&orkas, request).await);
    }
    let mut kept = Vec::new();
    for request in [asking_helper("ann:reporter", "Hi"), asking_helper("anna", "Hi"), holding("zqegret")] {
        kept.insert(0, finished(&orkas, request).await);
    }
    assert!(json!(audit(&orkas).await).to_string().contains("zqheron"));

    let gone = delete(&orkas, "memory/ann").await.ok().json();

    assert!(!orkas.contains_text("zqheron"));
    assert_eq!((&gone["erased"]["runs"], &gone["erased"]["values"]), (&json!(5), &json!(1)), "{gone}");
    assert_eq!((&gone["documents"], &gone["scopes_kept"]), (&json!(1), &json!(["ann:reporter"])), "{gone}");
    for run in &erased {
        is_gone(&orkas, run).await;
    }
    assert_eq!(listed(orkas.newest(), "children=true").await, kept);
    let log = json!(audit(orkas.newest()).await).to_string();
    assert!(
        !log.contains("zqheron") && log.contains(r#""tool":"send""#) && log.contains("memory_rejected"),
        "{log}"
    );
    assert_eq!(orkas.newest().get("/v1/memory/ann/items").await.ok().json()["items"], json!([]));
}

async fn forgetting_a_scope_stops_its_open_runs(backends: Backends) {
    let (model, gate) = (Provider::start().await, Gate::default());
    let gateway = Setup::to(&[&model]).start().await;
    let (config, _redis) = with_helper(&backends);
    let mut orkas = backends.serve(|| Project::new(&config).gateway(&gateway)).await;
    orkas.add_replica().await;
    model.always(saying("It is zqheron.").after(&gate));
    let supervising = json!({"ask": {"agent": "helper", "prompt": "Is it zqheron?"}});
    let calling = start(&orkas, json!({"flow": {"nodes": supervising}, "memory": {"scope": "ann"}})).await;
    model.has_had_calls(1).await;
    let nodes =
        json!({"ask": {"approval": "Keep zqheron?"}, "keep": {"needs": ["ask"], "remember": "zqheron"}});
    let waiting = start(&orkas, json!({"flow": {"nodes": nodes}, "memory": {"scope": "ann"}})).await;
    orkas.reaches(&waiting, "waiting").await;
    let following = orkas.newest().get(&format!("/v1/runs/{waiting}/events")).open().await;

    let gone = delete(&orkas, "memory/ann").await.ok().json();

    assert_eq!((&gone["erased"]["runs"], &gone["erased"]["open_runs"]), (&json!(3), &json!(2)), "{gone}");
    following.finish().await;
    model.has_seen_hang_ups(1).await;
    gate.open();
    post_action(&orkas, &waiting, "nodes/ask/approve").await.refused(404, "not_found");
    assert!(!orkas.contains_text("zqheron"));
    orkas.kill_a_replica().await;
    is_gone(&orkas, &calling).await;
    assert_eq!(orkas.get("/v1/approvals").await.ok().json()["approvals"], json!([]));
    assert_eq!(orkas.get("/v1/memory").await.ok().json()["scopes"], json!([]));
}

async fn forgetting_a_scope_stops_the_runs_that_have_yet_to_reach_it(backends: Backends) {
    let keeping = |scope: &str| json!({"remember": "A fact.", "memory": {"scope": scope}});
    let child = json!({
        "name": "keep",
        "inputs": {"who": {"default": "ann"}, "note": {"default": ""}},
        "nodes": {"keep": keeping("{{ inputs.who }}")},
    });
    let config = "flows: [keep.json]\nagents: { anns: { model: gpt-4o, memory: { scope: ann } } }";
    let model = Provider::start().await;
    let gateway = Setup::to(&[&model]).start().await;
    let orkas = backends.serve(|| Project::new(config).file("keep.json", &child).gateway(&gateway)).await;
    let later = "{{ nodes.ask.output }}";
    let mut runs = Vec::new();
    for (mut node, is_erased) in [
        (keeping("ann"), true),
        (keeping("{{ inputs.user }}"), true),
        (json!({"map": "inputs.users", "remember": "A fact.", "memory": {"scope": "{{ item }}"}}), true),
        (json!({"flow": "keep"}), true),
        (json!({"flow": "keep", "args": {"who": "{{ inputs.user }}", "note": later}}), true),
        (json!({"agent": "anns", "prompt": "Hi"}), true),
        (keeping("{{ inputs.user }}a"), false),
        (json!({"when": "inputs.user == 'bob'", "remember": "A fact.", "memory": {"scope": "ann"}}), false),
        (json!({"flow": "keep", "args": {"who": later}}), false),
        (json!({"flow": "keep", "memory": {"scope": "bob"}}), false),
    ] {
        node["needs"] = json!(["ask"]);
        let nodes = json!({"ask": {"approval": "Go?"}, "then": node});
        let flow = json!({"inputs": {"user": {}, "users": {}}, "nodes": nodes});
        let run =
            start(&orkas, json!({"flow": flow, "inputs": {"user": "ann", "users": ["bob", "ann"]}})).await;
        orkas.reaches(&run, "waiting").await;
        runs.push((run, node, is_erased));
    }

    delete(&orkas, "memory/ann").await.ok();

    let left = listed(&orkas, "").await;
    for (run, node, is_erased) in runs {
        assert_eq!(!left.contains(&run), is_erased, "{node}");
    }
}

async fn forgetting_names_the_scopes_under_it_that_have_only_documents_or_sessions(backends: Backends) {
    let (config, _redis) = with_helper(&backends);
    let config = config.lines().next().unwrap();
    let orkas = backends.serve(|| Project::new(config)).await;
    for scope in ["ann:*", "ann:kid", "ann:gone", "anna"] {
        let document = json!({"kind": "profile", "text": "A text."});
        orkas.get(&format!("/v1/memory/{scope}/documents/d")).sending("PUT", document).await.ok();
    }
    for scope in ["ann", "ann:pad:deep", "ann:gone", "anna:pad"] {
        orkas
            .get(&format!("/v1/memory/{scope}/sessions/s"))
            .sending("PATCH", json!({"push": "x"}))
            .await
            .ok();
    }
    delete(&orkas, "memory/ann:gone").await.ok();

    let gone = delete(&orkas, "memory/ann").await.ok().json();

    assert_eq!(gone["scopes_kept"], json!(["ann:*", "ann:kid", "ann:pad:deep"]));
}

/// Adds enough runs to split the tables' root pages, which held the first rows. Returns the oldest run.
pub async fn fill_several_pages(daemon: &Daemon) -> String {
    let oldest = finished(daemon, holding("zqheron")).await;
    for _ in 0..15 {
        finished(daemon, holding("zqegret")).await;
    }
    oldest
}

async fn retention_erases_ended_runs_whole_and_keeps_open_ones(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "runs: {keep: 1s}")).await;
    orkas.add_replica().await;
    let waiting = orkas.begin(json!({"ask": {"approval": large("zqegret")}})).await;
    orkas.reaches(&waiting, "waiting").await;
    let objects = orkas.objects();
    let nodes = json!({"a": call("send", &large("zqheron"), &[]), "b": {"value": large("zqegret")}});
    for scope in ["acme:ann", "acme:bob"] {
        start(&orkas, json!({"flow": {"nodes": nodes}, "grant": {"scopes": [scope]}})).await;
    }
    tool.has_had_calls(2).await;

    eventually("only the open run is listed", async || listed(&orkas, "").await == [&*waiting]).await;
    eventually("nothing of the others is stored", async || {
        orkas.objects().is_subset(&objects) && !orkas.contains_text("zqheron")
    })
    .await;

    assert_eq!(audit(&orkas).await, [] as [Value; 0]);
    assert_eq!(orkas.run(&waiting).await["nodes"]["ask"]["wait"]["question"], large("zqegret"));
}

#[tokio::test]
async fn forgetting_reaches_the_runs_of_orkas_run_and_of_a_stopped_daemon() {
    let flow = json!({"nodes": {"keep": {"remember": "The code is zqheron."}}});
    let mut orkas = Backends::Embedded.serve(|| Project::new("").file("keep.json", &flow)).await;
    for is_serving in [true, false] {
        finished(&orkas, json!({"flow": flow, "memory": {"scope": "ann"}})).await;
        orkas.project.orkas("run keep.json --memory ann").await.printed();
        if !is_serving {
            orkas.replicas[0].stop().await;
        }

        let printed = orkas.project.orkas("memory forget ann --all").await.printed();

        assert!(printed.contains("erased 2 runs, 4 audit texts"), "{printed}");
        assert!(!orkas.contains_text("zqheron"));
    }
    let run = orkas.project.orkas("run keep.json --memory bob --json").await.printed();
    let run = serde_json::from_str::<Value>(&run).unwrap()["id"].take();
    let printed = orkas.project.orkas(&format!("delete {}", run.as_str().unwrap())).await.printed();
    assert_eq!(printed, "erased 1 run, 2 audit texts");
    assert!(
        orkas
            .project
            .orkas("audit")
            .await
            .printed()
            .contains("called remember (business_write); erased by local")
    );
}

#[tokio::test]
async fn a_damaged_run_can_be_deleted() {
    let mut daemon = Project::new("").serve().await;
    let run = finished(&daemon, holding(&large("zqheron"))).await;
    daemon.stop().await;
    std::fs::remove_dir_all(daemon.project.path("orkas-state/values")).unwrap();
    daemon.start_again().await;

    delete(&daemon, &format!("runs/{run}")).await.ok();

    assert_eq!(listed(&daemon, "").await, [] as [&str; 0]);
}
