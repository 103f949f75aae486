//! What only Temporal can do to a run.

use tokio::net::{TcpListener, TcpStream};

use super::failures::chain;
use super::flows::{CHILD, child_of, parent, with_child, with_limit};
use super::reading::listed;
use super::{call, called, has_had_calls_one_by_one, keys, post_action};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::Project;
use crate::harness::temporal::NAMESPACE;
use crate::harness::*;

on_scaled!(
    a_restart_of_temporal_loses_nothing_and_repeats_no_call_that_ended_meanwhile,
    a_long_run_continues_as_new_with_its_timer_and_its_question,
    a_child_is_a_child_workflow_and_no_history_holds_a_value,
    a_run_outlives_its_history,
    an_operator_can_cancel_a_workflow_and_revive_one_that_was_terminated,
    a_call_that_revives_its_terminated_run_is_not_made_again,
    a_revived_run_asks_its_children_for_what_it_missed,
    a_restart_of_the_store_loses_no_outcome_and_no_metrics,
    a_replica_that_stops_finishes_its_call,
    tls_and_a_folder_work_and_a_wrong_namespace_is_named,
);

async fn a_restart_of_temporal_loses_nothing_and_repeats_no_call_that_ended_meanwhile(backends: Backends) {
    let (tool, gate) = (Provider::echo().await, Gate::default());
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    orkas.add_replica().await;
    tool.script([Reply::json(200, 1), Reply::json(200, 2).after(&gate)]);
    let (run, waiting) = (orkas.begin(chain()).await, orkas.begin(json!({"ask": {"approval": "Go?"}})).await);
    tool.has_had_calls(2).await;

    orkas.temporal().kill().await;
    gate.open();
    let (ready, refused) =
        tokio::join!(orkas.get("/readyz").spawn(), post_action(&orkas, &run, "retry").spawn());
    assert_eq!(ready.unwrap().status, 503);
    assert!(refused.unwrap().refused(503, "storage_unavailable").text().contains("Temporal"));
    assert_eq!(orkas.newest().run(&waiting).await["status"], "waiting");
    orkas.temporal().start_again().await;

    orkas.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b", "c"]);
    post_action(&orkas, &waiting, "nodes/ask/approve").await.ok();
    orkas.reaches(&waiting, "succeeded").await;
}

/// In one execution it would pass the limit that the harness sets.
async fn a_long_run_continues_as_new_with_its_timer_and_its_question(backends: Backends) {
    const ITEMS: usize = 250;
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    let each = json!({"map": (0..ITEMS).collect::<Vec<_>>(), "tool": "send"});
    let nodes = json!({"each": each, "ask": {"approval": "Go?", "timeout": "1h"}, "nap": {"timer": "3s"}});
    let run = orkas.begin(nodes).await;
    has_had_calls_one_by_one(&tool, ITEMS).await;

    post_action(&orkas, &run, "nodes/ask/approve").await.ok();

    orkas.reaches(&run, "succeeded").await;
    assert_eq!((tool.calls().len(), keys(&tool).len()), (ITEMS, ITEMS));
    assert!(orkas.temporal().executions(&run).await.len() > 2);
}

async fn a_child_is_a_child_workflow_and_no_history_holds_a_value(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| with_child(&tool)).await;
    let run = orkas.begin_flow(parent(), json!({"text": "confidential"})).await;
    let child = child_of(&orkas.reaches(&run, "waiting").await);

    let temporal = orkas.temporal();
    let (outer, inner) = (temporal.workflow_of(&run).await, temporal.workflow_of(&child).await);

    assert_eq!(temporal.executions(&child).await[0]["parentExecution"]["workflowId"], outer);
    for workflow in [outer, inner] {
        let history = temporal.ask(&format!("workflow show --detailed -w {workflow}")).await;
        assert!(history.contains("is_over") && !history.contains("confidential"), "{history}");
    }
}

/// Deleting a workflow is what the end of its retention does.
async fn a_run_outlives_its_history(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    tool.script([Reply::json(200, 1), Reply::error(400, "no")]);
    let run = orkas.begin(chain()).await;
    orkas.reaches(&run, "failed").await;
    let temporal = orkas.temporal();
    let workflow = temporal.workflow_of(&run).await;
    temporal.ask(&format!("workflow result -w {workflow}")).await;
    temporal.ask(&format!("workflow delete -w {workflow}")).await;
    eventually("the history is gone", async || temporal.executions(&run).await.is_empty()).await;
    orkas.kill_a_replica().await;

    assert_eq!(listed(&orkas, "status=failed").await, [&*run]);
    post_action(&orkas, &run, "retry").await.ok();

    orkas.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b", "b", "c"]);
}

async fn an_operator_can_cancel_a_workflow_and_revive_one_that_was_terminated(backends: Backends) {
    let tool = Provider::echo().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    tool.script([Reply::silence(), Reply::silence()]);
    let nodes = json!({"a": call("send", "a", &[]), "ask": {"approval": "Go?"}});
    let (cancelled, terminated) = (orkas.begin(nodes.clone()).await, orkas.begin(nodes).await);
    tool.has_had_calls(2).await;

    for (verb, run) in [("cancel", &cancelled), ("terminate", &terminated)] {
        let workflow = orkas.temporal().workflow_of(run).await;
        orkas.temporal().ask(&format!("workflow {verb} -w {workflow}")).await;
    }

    assert_eq!(orkas.reaches(&cancelled, "cancelled").await["error"]["cause"], "cancelled by Temporal");
    tool.has_seen_hang_ups(2).await;
    post_action(&orkas, &terminated, "nodes/ask/approve").await.ok();
    orkas.reaches(&terminated, "succeeded").await;
    assert_eq!((tool.calls().len(), keys(&tool).len()), (3, 2));
}

async fn a_call_that_revives_its_terminated_run_is_not_made_again(backends: Backends) {
    let (tool, gate) = (Provider::echo().await, Gate::default());
    let mut orkas = backends.serve(|| with_limit(&tool, 1)).await;
    tool.script([Reply::json(200, 1).after(&gate)]);
    let run = orkas.begin(json!({"a": call("scarce", "a", &[]), "b": call("scarce", "b", &["a"])})).await;
    tool.has_had_calls(1).await;
    let workflow = orkas.temporal().workflow_of(&run).await;
    orkas.temporal().ask(&format!("workflow terminate -w {workflow}")).await;

    gate.open();

    orkas.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b"]);
}

async fn a_revived_run_asks_its_children_for_what_it_missed(backends: Backends) {
    let Backends::Scaled { temporal, .. } = &backends else { unreachable!() };
    let tool = Provider::echo().await;
    let server = json!({"url": format!("http://{}", temporal.port), "namespace": NAMESPACE});
    let config = format!("flows: [child.yaml]\nruns: {}", json!({"store": "shared", "temporal": server}));
    let daemon = Project::with_tools(&tool, &config).file("child.yaml", CHILD).serve().await;
    let run = daemon.begin_flow(parent(), json!({})).await;
    let child = child_of(&daemon.reaches(&run, "waiting").await);
    let journal = daemon.project.path(&format!("shared/temporal/v1/journals/{run}"));
    let damaged =
        (0..100).map(|page| journal.join(format!("{page:010}.json"))).find(|page| !page.exists()).unwrap();
    std::fs::write(&damaged, "damaged").unwrap();
    post_action(&daemon, &child, "nodes/sign/approve").await.ok();
    daemon.logs("a run is held up").await;
    let workflow = temporal.workflow_of(&run).await;
    temporal.ask(&format!("workflow terminate -w {workflow}")).await;
    std::fs::remove_file(&damaged).unwrap();

    post_action(&daemon, &run, "retry").await.refused(409, "conflict");

    assert_eq!(daemon.reaches(&run, "succeeded").await["output"], "hello");
}

async fn a_restart_of_the_store_loses_no_outcome_and_no_metrics(backends: Backends) {
    let (tool, gate) = (Provider::echo().await, Gate::default());
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    tool.script([Reply::json(200, 1), Reply::json(200, 2).after(&gate)]);
    let run = orkas.begin(chain()).await;
    tool.has_had_calls(2).await;

    orkas.s3().kill().await;
    gate.open();
    orkas.logs("a run is held up").await;
    assert_eq!(orkas.get("/readyz").await.status, 503);
    assert!(orkas.get("/metrics").await.ok().text().contains("orkas_"));
    orkas.s3().start_again().await;

    orkas.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b", "c"]);
}

async fn a_replica_that_stops_finishes_its_call(backends: Backends) {
    let (tool, gate) = (Provider::echo().await, Gate::default());
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "")).await;
    tool.script([Reply::json(200, 1).after(&gate)]);
    let run = orkas.begin(chain()).await;
    tool.has_had_calls(1).await;
    orkas.add_replica().await;
    let mut leaving = orkas.replicas.remove(0);

    leaving.terminate().await;
    leaving.logs("stopping").await;
    gate.open();
    leaving.exits().await;

    orkas.reaches(&run, "succeeded").await;
    assert_eq!(called(&tool), ["a", "b", "c"]);
}

async fn tls_and_a_folder_work_and_a_wrong_namespace_is_named(backends: Backends) {
    let Backends::Scaled { temporal, .. } = &backends else { unreachable!() };
    let (authority, plain) = (Authority::generate(), temporal.port.address);
    let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), authority.acceptor("h2"));
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(mut client) = acceptor.accept(client).await else { continue };
            let mut server = TcpStream::connect(plain).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let project = |namespace: &str, tls: Value| {
        let temporal = json!({"url": url, "namespace": namespace, "api_key": "secret", "tls": tls});
        Project::new(json!({"runs": {"temporal": temporal}}))
    };
    let trusting = json!({"ca": authority.file()});

    for (project, cause) in
        [(project("other", trusting.clone()), "other"), (project(NAMESPACE, json!({})), "certificate")]
    {
        let stderr = project.orkas(&format!("serve --listen {}", Port::reserve())).await.error_output();
        assert!(stderr.contains("cannot use Temporal") && stderr.contains(cause), "{stderr}");
    }
    let daemon = project(NAMESPACE, trusting).serve().await;
    let mut runs = Vec::new();
    for _ in 0..4 {
        runs.insert(0, daemon.begin(json!({"nap": {"timer": "1ms"}})).await);
        daemon.reaches(&runs[0], "succeeded").await;
    }
    assert_eq!(listed(&daemon, &format!("status=succeeded&after={}", runs[0])).await, runs[1..]);

    std::fs::rename(daemon.project.path("orkas-state/values"), daemon.project.path("elsewhere")).unwrap();
    assert!(
        daemon.get("/readyz").await.refused(503, "storage_unavailable").text().contains("lost its objects")
    );
}
