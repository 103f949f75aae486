use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::StatusCode;

use super::*;

struct MockEndpoint {
    url: String,
    calls: Arc<Mutex<Vec<(Parts, Bytes)>>>,
}

/// Starts a server whose reply depends on the path.
async fn endpoint() -> MockEndpoint {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint =
        MockEndpoint { url: format!("http://{}", listener.local_addr().unwrap()), calls: Arc::default() };
    let calls = endpoint.calls.clone();
    let app = axum::Router::new().fallback(async move |head: Parts, body: Bytes| {
        calls.lock().push((head.clone(), body.clone()));
        let is_first = calls.lock().len() == 1;
        answer(head, body, is_first).await
    });
    tokio::spawn(async { axum::serve(listener, app).await });
    endpoint
}

async fn answer(head: Parts, body: Bytes, is_first: bool) -> Response {
    let chunk = || Ok::<_, std::io::Error>(Bytes::from(vec![b' '; 1024]));
    match &head.uri.path()[1..] {
        "hang" => std::future::pending().await,
        "endless" => Body::from_stream(stream::repeat_with(chunk)).into_response(),
        "break" => {
            let request_error = stream::once(async { Err(std::io::Error::other("gone")) });
            Body::from_stream(stream::iter([chunk()]).chain(request_error)).into_response()
        }
        "text" => "\u{feff}plain".into_response(),
        "limited" if is_first => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response(),
        path => match path.parse::<StatusCode>() {
            Ok(status) => (status, [("location", "/moved")], format!("{head:?}")).into_response(),
            Err(_) => body.into_response(),
        },
    }
}

impl MockEndpoint {
    async fn tool(&self, path: &str, mut settings: Value) -> Registry {
        settings["http"]["url"] = format!("{}/{path}", self.url).into();
        one(settings).await
    }

    fn header(&self, name: &str) -> Option<String> {
        Some(self.calls.lock().last()?.0.headers.get(name)?.to_str().unwrap().to_owned())
    }
}

#[tokio::test]
async fn a_call_carries_its_arguments_key_trace_and_headers() {
    let server = endpoint().await;
    let tools = server.tool("echo", json!({"http": {"headers": {"Authorization": "Bearer abc\n"}}})).await;

    assert_eq!(tools.call_tool("t", json!({"a": [1]})).await.unwrap(), json!({"a": [1]}));

    assert_eq!(server.header("idempotency-key").unwrap(), "key-1");
    assert_eq!(server.header("traceparent").unwrap(), TRACEPARENT);
    assert_eq!(server.header("authorization").unwrap(), "Bearer abc");
}

#[tokio::test]
async fn a_value_in_a_url_stays_in_its_place() {
    let server = endpoint().await;
    let tools = server.tool("users/{{ id }}/posts?v=1", json!({"http": {"method": "GET"}})).await;

    let args = json!({"id": "../a b?#%2e", "tag": ["x&y", 2], "none": null});
    assert_eq!(tools.call_tool("t", args).await.unwrap(), Value::Null);

    assert_eq!(server.calls.lock()[0].0.uri, "/users/..%2Fa%20b%3F%23%252e/posts?v=1&tag=x%26y&tag=2");
    assert_fails(tools.call_tool("t", json!({"id": ".."})).await, RunErrorKind::Refused, "\"id\" cannot be");
}

#[tokio::test]
async fn only_a_tool_that_is_safe_to_repeat_is_offered_for_another_try() {
    use RunErrorKind::{Failed, TimedOut, Unavailable, Uncertain};
    let server = endpoint().await;
    for (path, repeatable, otherwise) in [
        ("400", Failed, Failed),
        ("307", Failed, Failed),
        ("429", Unavailable, Unavailable),
        ("503", Unavailable, Uncertain),
        ("303", Failed, Uncertain),
        ("500", Unavailable, Uncertain),
        ("504", Unavailable, Uncertain),
        ("break", Unavailable, Uncertain),
        ("hang", TimedOut, Uncertain),
        ("text", Failed, Uncertain),
        ("endless", Failed, Uncertain),
    ] {
        for (mut settings, kind) in [
            (json!({"idempotent": true}), repeatable),
            (json!({"idempotent": false, "domain": "read_only"}), repeatable),
            (json!({}), otherwise),
        ] {
            settings["timeout"] = if path == "hang" { "50ms" } else { "30s" }.into();
            settings["output"] = json!({"max_bytes": 10_000});
            let failure = server.tool(path, settings).await.call_tool("t", json!({})).await.unwrap_err();
            assert_eq!(failure.kind, kind, "{path}: {failure}");
        }
    }
    assert!(server.calls.lock().iter().all(|(head, _)| head.uri != "/moved"));
}

#[tokio::test]
async fn an_interrupted_write_is_sent_again_only_with_a_key() {
    let server = endpoint().await;
    let again = |call: &mut ToolCall| call.again = true;

    let write = server.tool("echo", json!({})).await;
    assert_fails(
        write.call_tool_with("t", json!({}), again).await,
        RunErrorKind::Uncertain,
        "may have acted",
    );
    assert!(server.calls.lock().is_empty());

    server
        .tool("echo", json!({"idempotent": true}))
        .await
        .call_tool_with("t", json!({}), again)
        .await
        .unwrap();
}

#[tokio::test]
async fn keys_stay_out_of_failures() {
    let server = endpoint().await;
    let headers = json!({"http": {"headers": {"x-key": "Bearer s3cret-header"}}});
    let quoted =
        server.tool("401?key=s3cret-query", headers).await.call_tool("t", json!({})).await.unwrap_err();
    assert!(quoted.cause.contains("401 Unauthorized") && !quoted.cause.contains("s3cret"), "{quoted}");

    // The socket is bound but not listening, so connections to it are refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/s3cret", socket.local_addr().unwrap());
    let refused =
        one(json!({"http": {"url": url}, "idempotent": false})).await.call_tool("t", json!({})).await;
    assert!(!refused.as_ref().unwrap_err().cause.contains("s3cret"));
    assert_fails(refused, RunErrorKind::Unavailable, "cannot connect");
}

#[tokio::test]
async fn output_is_held_to_its_format_and_schema() {
    let server = endpoint().await;
    let text = server.tool("text", json!({"output": {"format": "text"}})).await;
    assert_eq!(text.call_tool("t", json!({})).await.unwrap(), "plain");
    let typed = server
        .tool(
            "echo",
            json!({"domain": "read_only", "output": {"schema": {"required": ["id"]}, "max_bytes": 8}}),
        )
        .await;
    assert_eq!(typed.call_tool("t", json!({"id": 1})).await.unwrap(), json!({"id": 1}));
    assert_fails(typed.call_tool("t", json!({"id": 10})).await, RunErrorKind::Failed, "over 8 bytes");
    assert_fails(typed.call_tool("t", json!({})).await, RunErrorKind::Failed, "\"id\" is a required");
}

#[tokio::test]
async fn a_429_that_names_a_time_is_waited_out() {
    let server = endpoint().await;
    server.tool("limited", json!({})).await.call_tool("t", json!({})).await.unwrap();
    assert_eq!(server.calls.lock().len(), 2);
}

#[tokio::test]
async fn a_queued_call_waits_off_the_clock_and_a_cancelled_one_frees_its_slot() {
    let server = endpoint().await;
    let tools = server.tool("{{ path }}", json!({"max_concurrency": 1, "timeout": "1h"})).await;
    assert_eq!(tools.limits("t").unwrap().max_concurrency.unwrap().get(), 1);
    let mut first = Box::pin(tools.call_tool("t", json!({"path": "hang"})));
    let brief = |call: &mut ToolCall| call.timeout = Some(Duration::from_secs(30));
    let mut second = Box::pin(tools.call_tool_with("t", json!({"path": "echo"}), brief));
    tokio::select! {
        _ = &mut first => panic!("it should hang"),
        () = eventually("the first call arrives", || !server.calls.lock().is_empty()) => {}
    }

    tokio::time::pause();
    assert!(tokio::time::timeout(Duration::from_secs(60), &mut second).await.is_err());
    tokio::time::resume();
    drop(first);

    assert_eq!(second.await.unwrap(), json!({}));
}

#[tokio::test]
async fn a_write_whose_large_reply_waits_for_room_does_not_time_out() {
    let (endpoint, earlier) = (endpoint().await, crate::in_flight::InFlight::default());
    let tools = endpoint.tool("echo", json!({"timeout": "2s"})).await;
    let args = json!({"text": "x".repeat(300_000)});
    earlier.reserve_memory(usize::MAX).await;
    let mut call = std::pin::pin!(tools.call_tool("t", args.clone()));
    assert!(tokio::time::timeout(Duration::from_millis(2200), &mut call).await.is_err());
    drop(earlier);
    assert!(call.await.unwrap() == args);
}
