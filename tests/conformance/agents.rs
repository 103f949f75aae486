//! Agents and their bus, through a real gateway.

use super::{called, post_action};
use crate::harness::backends::Backends;
use crate::harness::chat::{calling, saying};
use crate::harness::orchestrator::Project;
use crate::harness::*;

on_both!(peers_consult_each_other_a_tool_and_a_person_across_the_loss_of_a_replica);

const AGENTS: &str = "agents:
  desk: { peers: { members: [editor, writer] } }
  editor: { model: gpt-4o, description: Decides }
  writer: { model: gpt-4o, description: Writes, tools: [echo], waits: [person] }";

async fn peers_consult_each_other_a_tool_and_a_person_across_the_loss_of_a_replica(backends: Backends) {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let gateway = Setup::to(&[&model]).start().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, AGENTS).gateway(&gateway)).await;
    model.script([
        calling(&[("ask_peer", json!({"to": "writer", "text": "Write on tides"}))]),
        calling(&[("echo", json!({"name": "facts"}))]),
        calling(&[("ask_person", json!({"question": "How long?"}))]),
        saying("A draft."),
        saying("The article."),
    ]);
    let started = orkas.post("/v1/runs", json!({"agent": "desk", "inputs": {"prompt": "Tides"}})).await;
    let run = started.json()["id"].as_str().unwrap().to_owned();
    model.has_had_calls(3).await;
    let writer = super::reading::listed(&orkas, "children=true&name=writer").await.remove(0);
    orkas.reaches(&writer, "waiting").await;

    orkas.kill_a_replica().await;
    orkas.project.orkas(&format!("answer {writer} Short")).await.printed();

    assert_eq!(orkas.reaches(&run, "succeeded").await["output"], "The article.");
    assert!(model.last_call().json()["messages"].to_string().contains("A draft."));
    assert_eq!((model.calls().len(), called(&tool).len()), (5, 1));
    post_action(&orkas, &run, "retry").await.refused(409, "conflict");
}
