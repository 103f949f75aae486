//! `make test` installs the two reference servers. `awkward.py` does what they never would.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;

const TIME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/mcp/bin/mcp-server-time");
const EVERYTHING: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/node/node_modules/.bin/mcp-server-everything");
const AWKWARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mcp/awkward.py");
const LOOPBACK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mcp/loopback.mjs");

async fn servers(mcp: Value) -> Registry {
    let registry = try_start(json!({}), mcp).await.unwrap();
    assert_eq!(registry.outages(), []);
    registry
}

async fn awkward(mut settings: Value) -> Registry {
    settings["command"] = json!(["python3", AWKWARD]);
    servers(json!({"odd": settings})).await
}

/// Port 0 takes a free one.
async fn everything_over_http(port: u16) -> (Child, u16) {
    let mut server = Command::new("node")
        .args(["--import", LOOPBACK, EVERYTHING, "streamableHttp"])
        .env_clear()
        .envs([("PATH", std::env::var("PATH").unwrap()), ("PORT", port.to_string())])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("the server starts");
        if let Some(port) = line.strip_prefix("port ") {
            tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
            return (server, port.parse().unwrap());
        }
    }
}

#[tokio::test]
async fn two_servers_offer_the_same_tool_and_hints_count_only_if_trusted() {
    let own = json!({"convert_time": {"output": {"format": "text"}, "domain": "business_write"}});
    let tools = servers(json!({
        "plain": {"command": [TIME]},
        "trusted": {"command": [TIME], "trust_hints": true, "tools": own},
    }))
    .await;
    let noon = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});

    assert!(
        tools
            .call_tool("trusted__convert_time", noon.clone())
            .await
            .unwrap()
            .as_str()
            .unwrap()
            .contains("T21:00")
    );
    assert_eq!(tools.call_tool("plain__convert_time", noon).await.unwrap()["time_difference"], "+9.0h");
    assert_eq!(tools.domain("plain__get_current_time"), Some(Domain::BusinessWrite));
    assert_eq!(tools.domain("trusted__get_current_time"), Some(Domain::ReadOnly));
    assert_eq!(tools.domain("trusted__convert_time"), Some(Domain::BusinessWrite));
    let nowhere = tools.call_tool("plain__get_current_time", json!({"timezone": "Mars/Base"})).await;
    assert!(nowhere.as_ref().is_err_and(|failure| failure.may_have_written));
    assert_fails(nowhere, RunErrorKind::Failed, "Mars/Base");
    assert_fails(
        tools.call_tool("plain__get_current_time", json!({})).await,
        RunErrorKind::Refused,
        "timezone",
    );
    tools.supervisors().stop().await;
}

#[tokio::test]
async fn each_kind_of_result_becomes_data() {
    let only = ["echo", "get-structured-content", "get-tiny-image", "get-env"];
    let settings = json!({"echo": {"output": {"max_bytes": 20}}, "get-env": {"output": {"format": "json"}}});
    let tools =
        servers(json!({"ev": {"command": [EVERYTHING, "stdio"], "only": only, "tools": settings}})).await;

    assert_eq!(tools.call_tool("ev__echo", json!({"message": "hi"})).await.unwrap(), "Echo: hi");
    let weather =
        tools.call_tool("ev__get-structured-content", json!({"location": "Chicago"})).await.unwrap();
    assert!(weather["temperature"].is_number());
    assert_eq!(tools.call_tool("ev__get-tiny-image", json!({})).await.unwrap()[1]["mimeType"], "image/png");
    let env = tools.call_tool("ev__get-env", json!({})).await.unwrap();
    assert!(env["PATH"].is_string() && env["CARGO_MANIFEST_DIR"].is_null());
    let long = tools.call_tool("ev__echo", json!({"message": "x".repeat(20)})).await;
    assert_fails(long, RunErrorKind::Uncertain, "over 20 bytes");
    assert_fails(
        tools.call_tool("ev__get-sum", json!({"a": 1, "b": 2})).await,
        RunErrorKind::Refused,
        "no tool",
    );
    tools.supervisors().stop().await;
}

#[tokio::test]
async fn an_http_server_is_used_across_its_restarts() {
    let (mut server, port) = everything_over_http(0).await;
    let tools = servers(json!({"ev": {"url": format!("http://127.0.0.1:{port}/mcp")}})).await;
    let echo = || tools.call_tool("ev__echo", json!({"message": "hi"}));
    assert_eq!(echo().await.unwrap(), "Echo: hi");

    server.kill().await.unwrap();
    let (mut server, _) = everything_over_http(port).await;
    assert_eq!(echo().await.unwrap(), "Echo: hi");

    server.kill().await.unwrap();
    assert_fails(echo().await, RunErrorKind::Unavailable, "cannot connect");
    eventually("the outage is noticed", || !tools.outages().is_empty()).await;
    assert!(tools.domain("ev__echo").is_some());
    let _server = everything_over_http(port).await;
    assert_eq!(echo().await.unwrap(), "Echo: hi");
}

#[tokio::test]
async fn a_server_that_is_down_at_the_start_joins_later() {
    let folder = tempfile::tempdir().unwrap();
    let script = "test -e ready && exec python3 \"$0\"; echo \"no licence for $KEY\" >&2";
    let server =
        json!({"command": ["sh", "-c", script, AWKWARD], "cwd": folder.path(), "env": {"KEY": "s3cret-key"}});
    let mute = json!({"command": ["sleep", "600"], "connect_timeout": "100ms"});
    let tools = try_start(json!({}), json!({"late": server, "mute": mute})).await.unwrap();

    assert_fails(
        tools.call_tool("late__pid", json!({})).await,
        RunErrorKind::Unavailable,
        "no licence for <secret>",
    );
    assert_fails(tools.call_tool("mute__any", json!({})).await, RunErrorKind::Unavailable, "within 100ms");
    let again = tools.call_tool_with("late__pid", json!({}), |call| call.again = true).await;
    assert_fails(again, RunErrorKind::Uncertain, "cut short");

    std::fs::write(folder.path().join("ready"), "").unwrap();
    eventually("its tools are found", || tools.domain("late__pid").is_some()).await;
    tools.call_tool("late__pid", json!({})).await.unwrap();
}

#[tokio::test]
async fn any_name_becomes_a_function_name_that_reaches_its_own_tool() {
    let tools = awkward(json!({})).await;
    let mut reached = Vec::new();
    for name in tools.describe().into_iter().map(|tool| tool.name).filter(|name| name.contains("name")) {
        assert!(name.len() <= 64 && crate::tool::pattern::is_name(&name), "{name}");
        reached.push(tools.call_tool(&name, json!({})).await.unwrap());
    }
    let long = "name".repeat(30);
    for remote in ["name.x", "name_x", "name/é", &format!("{long}1"), &format!("{long}2")] {
        assert!(reached.contains(&remote.into()), "{remote} is not in {reached:?}");
    }
    assert_eq!(tools.call_tool("odd__name_x", json!({})).await.unwrap(), "name_x");
    assert_eq!(tools.domain("odd__bad_schema"), None);
}

#[tokio::test]
async fn a_crash_in_a_call_is_uncertain_and_the_next_call_gets_a_new_server() {
    let tools = awkward(json!({})).await;
    let child = tools.call_tool("odd__spawn", json!({})).await.unwrap();

    assert_fails(tools.call_tool("odd__crash", json!({})).await, RunErrorKind::Uncertain, "closed");

    let server = tools.call_tool("odd__pid", json!({})).await.unwrap();
    assert_ends(child.as_str().unwrap()).await;
    let child = tools.call_tool("odd__spawn", json!({})).await.unwrap();
    tools.supervisors().stop().await;
    assert_ends(server.as_str().unwrap()).await;
    assert_ends(child.as_str().unwrap()).await;
}

/// Retries the start, because on a slow machine the first one may exceed `connect_timeout`.
async fn closely_watched() -> Registry {
    let server = json!({
        "command": ["python3", AWKWARD], "domain": "read_only", "connect_timeout": "3s", "health_interval": "50ms",
    });
    let tools = try_start(json!({}), json!({"odd": server})).await.unwrap();
    eventually("it is up", || tools.outages().is_empty()).await;
    tools
}

async fn outlasts_a_health_check(tools: &Registry) {
    assert_eq!(tools.call_tool("odd__block", json!({"seconds": 4})).await.unwrap(), "done");
}

#[tokio::test]
async fn a_hung_server_is_replaced_but_a_busy_one_is_not() {
    let (busy, hung) = tokio::join!(closely_watched(), closely_watched());
    let is_replaced = async {
        let brief = |call: &mut ToolCall| call.timeout = Some(SHORT);
        let pid = hung.call_tool("odd__pid", json!({})).await.unwrap();
        let late = hung.call_tool_with("odd__block", json!({"seconds": 600}), brief).await;
        assert_fails(late, RunErrorKind::TimedOut, "300ms");
        tokio::time::timeout(Duration::from_secs(20), assert_ends(pid.as_str().unwrap())).await.unwrap();
        assert_ne!(hung.call_tool("odd__pid", json!({})).await.unwrap(), pid);
    };
    tokio::join!(outlasts_a_health_check(&busy), is_replaced);
}

#[tokio::test]
async fn a_call_that_begins_during_a_health_check_gets_its_time() {
    let (tools, folder) = (closely_watched().await, tempfile::tempdir().unwrap());
    let sign = folder.path().join("listing");
    tools.call_tool("odd__hold_listing", json!({"sign": sign})).await.unwrap();
    eventually("a check has begun", || sign.exists()).await;

    outlasts_a_health_check(&tools).await;
}

#[tokio::test]
async fn a_server_hears_of_a_cancelled_call_and_we_hear_of_a_new_tool() {
    let tools = awkward(json!({"health_interval": "1h"})).await;

    let ignored = tools.call_tool_with("odd__ignore", json!({}), |call| call.timeout = Some(SHORT)).await;
    assert_fails(ignored, RunErrorKind::Uncertain, "300ms");

    // The server adds this tool when it is told of a cancellation.
    eventually("the new tool is listed", || tools.domain("odd__cancelled").is_some()).await;
    let meta = tools.call_tool("odd__meta", json!({})).await.unwrap();
    assert_eq!(
        (&meta["traceparent"], &meta["orkas/idempotency-key"]),
        (&json!(TRACEPARENT), &json!("key-1"))
    );
    assert_fails(
        tools.call_tool("odd__flood", json!({})).await,
        RunErrorKind::Uncertain,
        "far past output.max_bytes",
    );
    tools.call_tool("odd__pid", json!({})).await.unwrap();
}
