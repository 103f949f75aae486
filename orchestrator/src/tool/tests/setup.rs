use super::*;

#[tokio::test]
async fn an_error_names_its_key_and_cause() {
    let http = json!({"url": "http://127.0.0.1/"});
    let run = |line: &[&str]| json!({"command": {"run": line}});
    let known = json!({"type": "object", "properties": {"path": {}}});
    for (tool, expected) in [
        (json!({}), "tools.t: a tool has either"),
        (json!({"http": http, "command": {"run": ["ls"]}}), "tools.t: a tool has either"),
        (json!({"http": {"url": "localhost:80"}}), "tools.t.http.url: must start with http"),
        (json!({"http": {"url": "http://{{ host }}/"}}), "only in the path or the query"),
        (json!({"http": {"url": "http://127.0.0.1{{ x }}"}}), "only in the path or the query"),
        (json!({"http": {"url": "http://127.0.0.1/", "headers": {"a": "b\nc"}}}), "http.headers.a: a header"),
        (json!({"http": http, "timeout": "0s"}), "tools.t.timeout: must be more than zero"),
        (json!({"http": http, "parameters": {"path": "string"}}), "`type: object`"),
        (json!({"http": http, "output": {"schema": {"type": "strng"}}}), "output.schema: not a JSON Schema"),
        (json!({"command": {"run": ["cat", "{{ pth }}"]}, "parameters": known}), "did you mean \"path\""),
        (run(&[]), "tools.t.command.run: must start with a program"),
        (run(&["{{ x }}"]), "run[0]: a call cannot choose the program"),
        (run(&["ls", "--{{ x }}"]), "run[1]: a value here could name an option"),
        (run(&["ls", "-l{{ x }}"]), "run[1]: a value here could name an option"),
        (run(&["/bin/bash", "-ec", "echo {{ x }}"]), "run[2]: a value here would run as shell code"),
        (run(&["env", "sh", "-c", "--", "{{ x }}"]), "run[4]: a value here would run as shell code"),
    ] {
        let error = try_start(json!({"t": tool}), json!({})).await.err().expect(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn names_are_valid_and_cannot_collide() {
    let (tool, server) = (json!({"command": {"run": ["true"]}}), json!({"command": ["true"]}));
    for (tools, mcp, key) in [
        (json!({"a.b": tool}), json!({}), "tools.a.b"),
        (json!({"s__t": tool}), json!({"s": server}), "tools.s__t"),
        (json!({}), json!({"a__b": server}), "mcp.a__b"),
        (json!({}), json!({"a_": server}), "mcp.a_"),
    ] {
        assert_eq!(try_start(tools, mcp).await.err().unwrap().key, key);
    }
}

#[tokio::test]
async fn a_call_outside_the_grant_or_the_schema_never_reaches_the_tool() {
    let folder = tempfile::tempdir().unwrap();
    let touch = json!({"run": ["touch", "ran"], "cwd": folder.path()});
    let parameters = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let tools = json!({
        "wipe": {"command": touch, "domain": "dangerous"},
        "count": {"command": touch, "parameters": parameters},
    });
    let tools = try_start(tools, json!({})).await.unwrap();
    let elsewhere = |call: &mut ToolCall| {
        call.grant = Box::leak(Box::new(Grant { tools: Some(["other".into()].into()), ..Grant::default() }));
    };

    assert_fails(tools.call_tool("wipe", json!({})).await, RunErrorKind::Refused, "dangerous");
    assert_fails(
        tools.call_tool_with("count", json!({"n": 1}), elsewhere).await,
        RunErrorKind::Refused,
        "not among",
    );
    assert_fails(tools.call_tool("count", json!({})).await, RunErrorKind::Refused, "\"n\" is a required");
    assert_fails(
        tools.call_tool("count", json!({"n": "1"})).await,
        RunErrorKind::Refused,
        "n: value is not of type",
    );
    assert_fails(tools.call_tool("coutn", json!({})).await, RunErrorKind::Refused, "did you mean \"count\"");
    assert!(!tools.call_tool("wype", json!({})).await.unwrap_err().cause.contains("wipe"));
    assert!(!folder.path().join("ran").exists());

    tools.call_tool("count", json!({"n": 1})).await.unwrap();
    assert!(folder.path().join("ran").exists());
}
