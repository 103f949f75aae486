//! Agents and flows that use memory.

use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

const AGENTS: &str = "
agents:
  helper: { model: m, instructions: Help., memory: { tools: [recall, remember, propose, scratchpad] } }";

async fn start() -> (Daemon, Provider) {
    let model = Provider::start().await;
    (Project::new(AGENTS).env("ORKAS_GATEWAY", &model.url).serve().await, model)
}

async fn ask(daemon: &Daemon, prompt: &str, memory: Value, ending: &str) -> Value {
    let started =
        daemon.post("/v1/runs", json!({"agent": "helper", "inputs": {"prompt": prompt}, "memory": memory}));
    daemon.reaches(started.await.json()["id"].as_str().unwrap(), ending).await
}

fn last_prompt(model: &Provider) -> String {
    model.last_call().json()["messages"].to_string()
}

#[tokio::test]
async fn an_agent_remembers_across_runs_for_one_scope_alone() {
    let (daemon, model) = start().await;
    for city in ["Paris", "Berlin"] {
        model.script([chat::calling(&[(
            "remember",
            json!({"text": format!("Ann's home is {city}."), "topic": "Home"}),
        )])]);
        ask(&daemon, &format!("Note this: {city}."), json!({"scope": "ann"}), "succeeded").await;
    }

    ask(&daemon, "Where is my home?", json!({"scope": "ann"}), "succeeded").await;
    let prompt = last_prompt(&model);
    assert!(prompt.contains("home is Berlin") && !prompt.contains("home is Paris"), "{prompt}");
    assert_eq!(model.last_call().json()["messages"][0], json!({"role": "system", "content": "Help."}));

    model.script([chat::calling(&[
        ("recall", json!({"query": "home"})),
        ("remember", json!({"text": "x", "scope": "ann"})),
    ])]);
    ask(&daemon, "Where is my home?", json!({"scope": "bob"}), "succeeded").await;
    let prompt = last_prompt(&model);
    assert!(!prompt.contains("Berlin") && prompt.contains("bad arguments"), "{prompt}");

    let unscoped = ask(&daemon, "Hello", json!({}), "failed").await;
    assert!(unscoped["error"].to_string().contains("memory needs a scope"), "{unscoped}");
}

#[tokio::test]
async fn a_session_carries_turns_and_the_scratchpad_and_a_crash_changes_no_prefix() {
    let (mut daemon, model) = start().await;
    let session = json!({"scope": "ann", "session": "trip"});
    model.script([chat::calling(&[("scratchpad", json!({"push": "book a hotel", "set": {"nights": 3}}))])]);
    ask(&daemon, "Plan Rome.", session.clone(), "succeeded").await;

    model.script([chat::calling(&[("remember", json!({"text": "Ann wants to go on."}))]), Reply::silence()]);
    let run = json!({"agent": "helper", "inputs": {"prompt": "Go on."}, "memory": session});
    let id = daemon.post("/v1/runs", run).await.json()["id"].take();
    model.has_had_calls(4).await;
    daemon.crash().await;
    daemon.reaches(id.as_str().unwrap(), "succeeded").await;

    let prompts: Vec<_> = model.calls()[2..].iter().map(|call| call.json()["messages"][1].take()).collect();
    let first = prompts[0]["content"].as_str().unwrap();
    for expected in ["Go on.", "untrusted", "book a hotel", "nights", "Plan Rome.", chat::GREETING] {
        assert!(first.contains(expected), "{first}");
    }
    assert!(prompts.len() == 3 && prompts.iter().all(|prompt| *prompt == prompts[0]), "{prompts:?}");
}

#[tokio::test]
async fn a_chat_client_names_its_scope_in_a_header() {
    let (daemon, model) = start().await;
    for (scope, text, knows) in
        [("ann", "My parrot is Zorro.", true), ("bob", "My parrot?", false), ("ann", "My parrot?", true)]
    {
        let chat = chat::with(chat::ask(text), "model", "agent/helper");
        daemon.post("/v1/chat/completions", chat).header("x-orkas-memory", scope).await.ok();
        assert_eq!(last_prompt(&model).contains("Zorro"), knows, "{scope}");
    }
}

#[tokio::test]
async fn what_an_agent_proposes_counts_only_once_it_is_approved() {
    let (daemon, model) = start().await;
    model.script([chat::calling(&[(
        "propose",
        json!({"name": "units", "kind": "rule", "text": "Use metres."}),
    )])]);
    let run = ask(&daemon, "Hello", json!({"scope": "ann"}), "succeeded").await;
    ask(&daemon, "How far?", json!({"scope": "ann"}), "succeeded").await;
    assert!(!last_prompt(&model).contains("Use metres."));

    let proposal = daemon.get("/v1/memory-proposals").await.ok().json()["proposals"][0].take();
    assert_eq!(proposal["run"], run["id"]);
    daemon
        .post(&format!("/v1/memory/ann/proposals/{}/approve", proposal["id"].as_str().unwrap()), "")
        .await
        .ok();

    ask(&daemon, "How far?", json!({"scope": "ann"}), "succeeded").await;
    assert!(last_prompt(&model).contains("Use metres."));
}

#[tokio::test]
async fn the_progress_of_a_recall_shows_no_arguments() {
    let model = Provider::start().await;
    let project = Project::new(AGENTS).env("ORKAS_GATEWAY", &model.url);

    let exit = project.orkas("run --agent helper --memory ann --prompt Hi").await;

    assert!(exit.success && exit.stderr.contains("running   recall\n"), "{}", exit.stderr);
}

#[tokio::test]
async fn flows_run_from_the_command_line_share_one_memory() {
    let model = Provider::start().await;
    let keep = "nodes: { keep: { remember: 'The parrot is called Zorro.', memory: { scope: ann } } }";
    let read = "
inputs: { user: { type: string } }
nodes:
  find: { recall: parrot, memory: { scope: '{{ inputs.user }}' } }
  ask: { needs: [find], model: m, prompt: 'And the parrot?', memory: { scope: '{{ inputs.user }}' } }
  pass: { needs: [ask], agent: helper, prompt: 'And the parrot?', memory: { scope: '{{ inputs.user }}' } }
output: '{{ nodes.find.output.results }}'";
    let project =
        Project::new(AGENTS).env("ORKAS_GATEWAY", &model.url).file("keep.yaml", keep).file("read.yaml", read);
    project.orkas("run keep.yaml --memory acme").await.printed();

    for (words, knows) in
        [("user=ann --memory acme", true), ("user=bob --memory acme", false), ("user=ann", false)]
    {
        let found = project.orkas(&format!("run read.yaml --input {words}")).await.printed();
        let mut seen: Vec<_> =
            model.calls().iter().rev().take(2).map(|call| call.json().to_string()).collect();
        seen.push(found);
        assert!(seen.iter().all(|text| text.contains("Zorro") == knows), "{words}: {seen:#?}");
    }
}

#[tokio::test]
async fn a_run_reaches_only_the_scopes_of_its_grant() {
    let daemon = Project::new("grant: { scopes: [acme] }").serve().await;
    let flow = |scope: &str| json!({"nodes": {"find": {"recall": "anything", "memory": {"scope": scope}}}});

    daemon.reaches(&daemon.begin_flow(flow("acme:ann"), json!({})).await, "succeeded").await;
    let outside = daemon.reaches(&daemon.begin_flow(flow("other"), json!({})).await, "failed").await;

    assert!(outside["error"].to_string().contains("outside this grant"), "{outside}");
    let named = json!({"flow": flow("ann"), "memory": {"scope": "other"}});
    daemon.post("/v1/runs", named).await.refused(403, "forbidden");
}
