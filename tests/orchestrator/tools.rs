//! Tests of tools that need a whole process. `orchestrator/src/tool/tests` has the rest.

use std::fs;

use crate::harness::binary::is_running;
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::{Port, binary, eventually, json};

fn awkward_server() -> String {
    format!("[python3, '{}']", binary::workspace().join("tests/mcp/awkward.py").display())
}

async fn serve(config: String) -> Daemon {
    Project::new(config).env("PATH", std::env::var_os("PATH").unwrap()).serve().await
}

#[tokio::test]
async fn a_killed_daemon_leaves_no_process_and_repeats_no_keyless_write() {
    let slow = "{ command: { run: [sh, -c, 'sleep 600 & echo $! >> pids; wait'] } }";
    let config = format!("tools: {{ slow: {slow} }}\nmcp: {{ odd: {{ command: {} }} }}", awkward_server());
    let mut daemon = serve(config).await;
    let nodes = json!({
        "server": {"tool": "odd__pid"},
        "child": {"tool": "odd__spawn"},
        "write": {"needs": ["server", "child"], "tool": "slow"},
    });
    let id = daemon.begin(nodes).await;
    let file = daemon.project.path("pids");
    let written = || fs::read_to_string(&file).unwrap_or_default();
    eventually("the command starts", async || written().ends_with('\n')).await;
    let run = daemon.run(&id).await;
    let output = |node: &str| run["nodes"][node]["output"].as_str().unwrap().to_owned();
    let pids = [output("server"), output("child"), written().trim().to_owned()];
    assert!(pids.iter().all(|pid| is_running(pid)));

    daemon.crash().await;

    eventually("they all end", async || !pids.iter().any(|pid| is_running(pid))).await;
    assert_eq!(daemon.reaches(&id, "waiting").await["nodes"]["write"]["status"], "waiting");
    assert_eq!(written().lines().count(), 1);
}

#[tokio::test]
async fn a_server_that_is_down_stops_neither_the_daemon_nor_other_tools() {
    let nothing = Port::reserve();
    let config = format!(
        "tools: {{ hello: {{ command: {{ run: [echo, hello] }} }} }}\n\
         mcp: {{ far: {{ url: 'http://{nothing}/mcp?key=s3cret-key' }} }}\nflows: [find.yaml]"
    );
    let project = Project::new(config).file("find.yaml", "name: find\nnodes: { a: { tool: far__find } }");
    let mut daemon = project.env("PATH", std::env::var_os("PATH").unwrap()).serve().await;

    let id = daemon.begin(json!({"a": {"tool": "hello"}})).await;

    assert_eq!(daemon.reaches(&id, "succeeded").await["nodes"]["a"]["output"], "hello");
    let error = daemon.submit(json!("find"), json!({})).await.text().to_owned();
    assert!(error.contains("far__find") && error.contains("cannot connect"), "{error}");
    for command in ["run find.yaml", "check"] {
        let stderr = daemon.project.orkas(command).await.error_output();
        assert!(stderr.contains("MCP server far is down: cannot connect"), "{stderr}");
    }
    let log = daemon.stop().await;
    assert!(log.contains("cannot connect") && !log.contains("s3cret"), "{log}");
}

#[tokio::test]
async fn the_daemon_lists_its_servers_health_and_its_flows() {
    let nothing = Port::reserve();
    let servers = format!("far: {{ url: 'http://{nothing}/mcp' }}, odd: {{ command: {} }}", awkward_server());
    let skill = "{name: add, version: 2, inputs: {n: {type: integer}}, nodes: {a: {value: 1}}}";
    let project = Project::new(format!("mcp: {{ {servers} }}\nflows: [add.yaml]")).file("add.yaml", skill);
    let daemon = project.env("PATH", std::env::var_os("PATH").unwrap()).serve().await;

    let (listed, flows) = (daemon.get("/v1/tools").await.json(), daemon.get("/v1/flows").await.json());

    assert_eq!(listed["servers"][0]["status"], "down");
    assert!(listed["servers"][0]["cause"].as_str().unwrap().contains("cannot connect"), "{listed}");
    assert_eq!(listed["servers"][1], json!({"name": "odd", "status": "up", "cause": null}));
    assert!(listed["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == "odd__pid"), "{listed}");
    let add = &flows["flows"][0];
    assert_eq!(json!([add["name"], add["version"], add["inputs"]["required"]]), json!(["add", 2, ["n"]]));
}
