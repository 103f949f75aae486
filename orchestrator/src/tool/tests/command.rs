use super::*;

async fn running(line: &[&str]) -> Registry {
    one(json!({"command": {"run": line}, "domain": "read_only"})).await
}

#[tokio::test]
async fn a_value_stays_one_argument() {
    let tools = running(&["printf", "[%s]", "{{ a }}", "--b={{b}}", "--c={{ c }}", "{{.ID}}"]).await;
    let text = "two words; $(echo x) `y` * {{ b }} 'é'\n--z";

    let output = tools.call_tool("t", json!({"a": text, "b": [-1, "x"]})).await.unwrap();

    assert_eq!(output, format!("[{text}][--b=[-1,\"x\"]][{{{{.ID}}}}]"));
}

#[tokio::test]
async fn a_value_never_becomes_an_option() {
    let tools = running(&["echo", "--", "{{ a }}{{ b }}"]).await;
    for args in [json!({"a": "-n", "b": ""}), json!({"a": "", "b": "--help"}), json!({"a": -1, "b": ""})] {
        assert_fails(tools.call_tool("t", args).await, RunErrorKind::Refused, "taken for an option");
    }
    assert_fails(tools.call_tool("t", json!({"a": "x"})).await, RunErrorKind::Refused, "\"b\" is missing");
    assert_fails(tools.call_tool("t", json!({"a": "\0", "b": ""})).await, RunErrorKind::Refused, "NUL");
}

#[tokio::test]
async fn the_environment_holds_only_what_was_given() {
    let tools = one(json!({"command": {"run": ["env"], "env": {"GIVEN": "yes"}}})).await;

    let output = tools.call_tool("t", json!({})).await.unwrap();

    let inherited = |line: &&str| {
        ["PATH=", "HOME=", "LANG=", "LC_ALL=", "TZ=", "TMPDIR="].iter().any(|name| line.starts_with(name))
    };
    let rest: Vec<_> = output.as_str().unwrap().lines().filter(|line| !inherited(line)).collect();
    assert_eq!(rest, ["GIVEN=yes", "ORKAS_IDEMPOTENCY_KEY=key-1", &format!("TRACEPARENT={TRACEPARENT}")]);
}

#[tokio::test]
async fn input_larger_than_a_pipe_goes_through_or_is_ignored() {
    let args = json!({"text": "é".repeat(500_000)});
    let cat = one(json!({"command": {"run": ["cat"]}, "output": {"format": "json"}})).await;
    assert!(cat.call_tool("t", args.clone()).await.unwrap() == args);
    assert_eq!(running(&["echo", "deaf"]).await.call_tool("t", args).await.unwrap(), "deaf");
}

#[tokio::test]
async fn a_failure_quotes_the_end_of_stderr_without_secrets() {
    let script = "seq 100000 >&2; echo \"bad token $TOKEN\" >&2; exit 3";
    let tools =
        one(json!({"command": {"run": ["sh", "-c", script], "env": {"TOKEN": "s3cret-token"}}})).await;

    let failure = tools.call_tool("t", json!({})).await.unwrap_err();

    assert_eq!(failure.kind, RunErrorKind::Failed);
    assert!(
        failure.cause.contains("status: 3")
            && failure.cause.contains("bad token <secret>; it is not retried"),
        "{failure}"
    );
    assert!(failure.cause.len() < 2100);
    let missing = running(&["orkas-no-such-program"]).await.call_tool("t", json!({})).await;
    assert_fails(missing, RunErrorKind::Failed, "cannot start \"orkas-no-such-program\"");
}

#[tokio::test]
async fn endless_output_is_cut_off() {
    assert_fails(
        running(&["yes"]).await.call_tool("t", json!({})).await,
        RunErrorKind::Failed,
        "over 8388608 bytes",
    );
}

#[tokio::test]
async fn children_end_with_a_call_that_ends_or_is_cancelled() {
    for (ending, finishes) in [("exit", true), ("wait", false)] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("sleep 600 & echo $! > pid; {ending}");
        let tools = one(json!({"command": {"run": ["sh", "-c", script], "cwd": folder.path()}})).await;
        let file = folder.path().join("pid");

        tokio::select! {
            output = tools.call_tool("t", json!({})) => assert_eq!(output.unwrap(), ""),
            _ = pid_in(&file), if !finishes => {}
        }

        assert_ends(&pid_in(&file).await).await;
    }
}

#[tokio::test]
async fn a_writing_command_that_is_cut_short_is_uncertain() {
    let slow = one(json!({"command": {"run": ["sleep", "600"]}, "timeout": "100ms"})).await;
    assert_fails(slow.call_tool("t", json!({})).await, RunErrorKind::Uncertain, "no answer within 100ms");
    let killed = one(json!({"command": {"run": ["sh", "-c", "kill -9 $$"]}})).await;
    assert_fails(killed.call_tool("t", json!({})).await, RunErrorKind::Uncertain, "SIGKILL");
}

#[tokio::test]
async fn only_a_write_that_ran_and_is_not_idempotent_may_have_written() {
    for (tool, may_have_written) in [
        (json!({"command": {"run": ["false"]}}), true),
        (json!({"command": {"run": ["false"]}, "idempotent": true}), false),
        (json!({"command": {"run": ["false"]}, "domain": "read_only"}), false),
        (json!({"command": {"run": ["orkas-no-such-program"]}}), false),
    ] {
        let failure = one(tool).await.call_tool("t", json!({})).await.unwrap_err();
        assert_eq!((failure.kind, failure.may_have_written), (RunErrorKind::Failed, may_have_written));
    }
}
