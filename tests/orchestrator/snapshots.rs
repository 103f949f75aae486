//! A run moves to another daemon, and goes on there alone.

use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

const ASK: &str = "name: ask
inputs: { text: { type: string } }
nodes:
  first: { tool: send, args: { step: first } }
  sign: { needs: [first], approval: Go on? }
  last: { needs: [sign], tool: send, args: { text: '{{ inputs.text }}' } }
output: '{{ nodes.last.output.text }}'";

async fn two_daemons(tool: &Provider) -> (Daemon, Daemon) {
    let source = Project::with_tools(tool, "flows: [ask.yaml]").file("ask.yaml", ASK).serve();
    tokio::join!(source, Project::with_tools(tool, "").serve())
}

/// The run, and the child in which it waits.
async fn waiting(daemon: &Daemon, text: &str) -> (String, String) {
    let nodes = json!({"inner": {"flow": "ask", "args": {"text": text}}});
    let run =
        daemon.begin_flow(json!({"nodes": nodes, "output": "{{ nodes.inner.output }}"}), json!({})).await;
    let view = daemon.reaches(&run, "waiting").await;
    (run, view["nodes"]["inner"]["wait"]["run"].as_str().unwrap().to_owned())
}

async fn export(daemon: &Daemon, run: &str) -> Value {
    daemon.post(&format!("/v1/runs/{run}/export"), "").await.ok().json()
}

fn import(daemon: &Daemon, snapshot: &Value) -> Request {
    daemon.post("/v1/runs/import", snapshot)
}

fn approve(daemon: &Daemon, run: &str) -> Request {
    daemon.post(&format!("/v1/runs/{run}/nodes/sign/approve"), "")
}

#[tokio::test]
async fn a_run_goes_on_at_the_importer_with_its_child_and_large_values_and_not_at_the_source() {
    let (tool, text) = (Provider::echo().await, "long \u{202e} ".repeat(5000));
    let (mut source, mut target) = two_daemons(&tool).await;
    let (run, child) = waiting(&source, &text).await;

    let file = source.project.orkas(&format!("export {run}")).await.printed();
    assert_eq!(file.matches("long ").count(), 5000);
    target.project.write("run.json", format!("\u{feff}{:#}\r\n", file.parse::<Value>().unwrap()));
    assert_eq!(target.project.orkas("import run.json").await.printed(), run);
    tokio::join!(source.crash(), target.crash());

    approve(&source, &child).await.refused(409, "conflict");
    assert_eq!(source.run(&run).await["exported_by"], "local");
    assert_eq!(export(&source, &run).await, file.parse::<Value>().unwrap());
    eventually("the child goes on", async || target.run(&child).await["exported_by"].is_null()).await;
    approve(&target, &child).await.ok();
    assert_eq!(target.reaches(&run, "succeeded").await["output"], text);
    assert_eq!(tool.calls().len(), 2);
    assert_eq!(target.post("/v1/runs/import", file).await.status, 200);
}

#[tokio::test]
async fn a_call_in_flight_is_dropped_and_made_again_under_the_same_key() {
    let tool = Provider::echo().await;
    let (source, target) = two_daemons(&tool).await;
    tool.script([Reply::silence()]);
    let run = source.begin(json!({"slow": {"tool": "echo"}})).await;
    tool.has_had_calls(1).await;

    let snapshot = export(&source, &run).await;
    tool.has_seen_hang_ups(1).await;
    assert_eq!(import(&target, &snapshot).await.status, 201);

    target.reaches(&run, "succeeded").await;
    let [first, second] = &tool.calls()[..] else { panic!("not two calls") };
    assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));
}

#[tokio::test]
async fn a_run_can_come_back_and_an_old_snapshot_does_not_wake_it() {
    let tool = Provider::echo().await;
    let (source, target) = two_daemons(&tool).await;
    let (run, child) = waiting(&source, "Hi").await;
    let there = export(&source, &run).await;
    assert_eq!(import(&target, &there).await.status, 201);

    let back = export(&target, &run).await;
    assert_eq!(import(&target, &there).await.status, 200);
    assert_eq!(import(&source, &back).await.status, 201);

    eventually("the child hears", async || approve(&source, &child).await.status == 200).await;
    assert_eq!(source.reaches(&run, "succeeded").await["output"], "Hi");
    assert_eq!(target.run(&run).await["exported_by"], "local");
    assert_eq!(import(&target, &export(&source, &run).await).await.status, 201);
    assert_eq!(target.run(&run).await, source.run(&run).await);
}

#[tokio::test]
async fn an_export_can_be_undone_or_cancelled_and_a_run_that_went_another_way_is_kept() {
    let tool = Provider::echo().await;
    let (source, target) = two_daemons(&tool).await;
    let (run, child) = waiting(&source, "Hi").await;
    source.post(&format!("/v1/runs/{child}/export"), "").await.refused(409, "conflict");
    assert_eq!(import(&target, &export(&source, &run).await).await.status, 201);
    export(&target, &run).await;
    target.project.orkas(&format!("cancel {run}")).await.printed();
    target.reaches(&child, "cancelled").await;

    source.project.orkas(&format!("export {run} --undo")).await.printed();

    eventually("the child hears", async || approve(&source, &child).await.status == 200).await;
    source.reaches(&run, "succeeded").await;
    import(&target, &export(&source, &run).await).await.refused(409, "conflict");
}

#[tokio::test]
async fn the_importers_role_grant_and_tools_bound_an_import() {
    let tool = Provider::echo().await;
    let tokens = "tokens:
  - { name: ci, token: runner-0123456789, roles: [runner] }
  - { name: reader, token: reader-0123456789, roles: [admin], grant: { domains: [read_only] } }
  - { name: sender, token: sender-0123456789, roles: [admin], grant: { tools: [send] } }";
    let (source, bare) = (two_daemons(&tool).await.0, Project::new("").serve().await);
    let mut target = Project::with_tools(&tool, tokens).serve().await;
    let (run, _) = waiting(&source, "Hi").await;
    let snapshot = export(&source, &run).await;

    assert!(import(&bare, &snapshot).await.refused(400, "invalid_request").text().contains("send"));
    for token in ["runner-0123456789", "reader-0123456789"] {
        import(&target, &snapshot).key(token).await.refused(403, "forbidden");
    }
    target.token = Some("sender-0123456789");
    assert_eq!(import(&target, &snapshot).await.status, 201);

    let runs = export(&target, &run).await["runs"].take();
    for at in [0, 1] {
        assert_eq!(runs[at]["entries"][0]["spec"]["grant"]["tools"], json!(["send"]));
    }
}

#[tokio::test]
async fn a_damaged_snapshot_is_refused_with_the_cause_and_leaves_nothing() {
    let tool = Provider::echo().await;
    let (source, target) = two_daemons(&tool).await;
    let good = export(&source, &waiting(&source, &"long ".repeat(5000)).await.0).await;
    type Damage = fn(&mut Value);
    let cases: [(Damage, &str); 8] = [
        (|it| *it = json!({"flow": "report"}), "`format` is not"),
        (|it| it["version"] = 2.into(), "has version 2"),
        (|it| it["runs"] = json!([]), "holds no run"),
        (|it| drop(it["runs"].as_array_mut().unwrap().pop()), "is missing"),
        (|it| drop(it["runs"][1]["entries"].as_array_mut().unwrap().remove(1)), "entry 2 of run"),
        (|it| drop(it["runs"][1]["entries"].as_array_mut().unwrap().pop()), "is truncated"),
        (|it| it["values"] = json!({}), "is missing"),
        (|it| it["values"].as_object_mut().unwrap().values_mut().for_each(|it| *it = "1".into()), "damaged"),
    ];
    for (damage, cause) in cases {
        let mut snapshot = good.clone();
        damage(&mut snapshot);
        let answer = import(&target, &snapshot).await.refused(400, "invalid_request").text();
        assert!(answer.contains(cause), "{answer}");
    }
    assert_eq!(target.get("/v1/runs?children=true").await.json()["runs"], json!([]));
}
