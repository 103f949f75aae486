//! What an operator sees: health, usage, metrics and the log.

use crate::harness::chat::{self, hello, streamed};
use crate::harness::*;

const KEYS: &str = "keys: [{name: ann, key: k-hidden-1}, {name: bob, key: k-hidden-2}]";

#[tokio::test]
async fn usage_is_kept_in_total_by_key_and_by_task() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;

    gateway.chat(hello()).key("k-hidden-1").header("x-orkas-task", "q3 report").await.ok();
    gateway.chat(streamed(hello())).key("k-hidden-1").await.ok();
    gateway.chat(hello()).key("k-hidden-2").await.ok();

    for (query, requests) in [("", 3), ("?key=ann", 2), ("?key=bob", 1), ("?task=q3%20report", 1)] {
        let usage = gateway.usage(query, requests).await;
        assert_eq!(usage["input_tokens"], requests * chat::INPUT_TOKENS, "{query}");
        assert_eq!(usage["output_tokens"], requests * chat::OUTPUT_TOKENS, "{query}");
    }
}

#[tokio::test]
async fn each_request_logs_one_structured_line_with_no_secrets() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    let private = chat::ask("my hidden diagnosis");
    let answers = [
        gateway.chat(&private).key("k-hidden-1").await,
        gateway.chat(streamed(private.clone())).key("k-hidden-1").await,
        gateway.chat(&private).key("k-hidden-wrong").await,
    ];

    let (metrics, log) = (gateway.admin("/metrics").await.text(), gateway.stop().await);
    for answer in answers {
        let id = answer.header("x-orkas-request-id").unwrap();
        let [line] = log.lines().filter(|line| line.contains(id)).collect::<Vec<_>>()[..] else {
            panic!("{id} is not on one line: {log}")
        };
        let fields: Value = serde_json::from_str(line).unwrap();
        assert_eq!(fields["status"], answer.status.as_u16(), "{line}");
        assert_eq!(line.contains("\"ann\""), answer.status == StatusCode::OK, "{line}");
    }
    let shown = log + &metrics;
    assert!(!shown.contains("hidden") && !shown.contains("secret-of"), "{shown}");
}

#[tokio::test]
async fn metrics_pass_promtool_and_clients_cannot_grow_them_without_end() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    for n in 0..300 {
        gateway.chat(chat::with(hello(), "model", format!("made-up-{n}\"\\"))).await.ok();
    }
    gateway.usage("", 300).await;

    let metrics = gateway.admin("/metrics").await.ok().text();

    assert!((0..300).filter(|n| metrics.contains(&format!("made-up-{n}\\"))).count() <= 256);
    let samples: Vec<_> = metrics.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(!samples.is_empty());
    assert!(samples.iter().all(|line| line.starts_with("orkas_") || line.starts_with("gen_ai_")));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &metrics).unwrap();
    let mut promtool = tokio::process::Command::new("promtool");
    let exit = binary::finish(promtool.args(["check", "metrics"]).stdin(file.reopen().unwrap())).await;
    assert!(exit.success, "{}", exit.stderr);
}

#[tokio::test]
async fn admin_routes_are_on_the_admin_port_alone() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;

    gateway.admin("/healthz").await.ok();
    for path in ["/usage", "/metrics"] {
        assert_eq!(Request::get(&gateway.url().replace("/v1", path)).await.status, StatusCode::NOT_FOUND);
    }
}

#[tokio::test]
async fn many_keys_cannot_grow_the_metrics_without_end() {
    let provider = Provider::start().await;
    let key = |n| format!("{{name: user-{n}, key: k-{n}, budget: {{tokens: 1000, alert_at: 0.001}}}}");
    let keys: Vec<_> = (0..300).map(key).collect();
    let gateway = Setup::to(&[&provider]).with(&format!("keys: [{}]", keys.join(", "))).start().await;
    for n in 0..300 {
        gateway.chat(hello()).key(&format!("k-{n}")).await.ok();
    }
    gateway.usage("", 300).await;

    let metrics = gateway.admin("/metrics").await.ok().text();

    for label in ["key", "name"] {
        let named = (0..300).filter(|n| metrics.contains(&format!("{label}=\"user-{n}\"")));
        assert_eq!(named.count(), 255, "{label}");
    }
}

#[tokio::test]
async fn the_share_of_a_budget_that_is_spent_is_shown_alone_and_in_a_fleet() {
    let (provider, redis) = (Provider::start().await, redis::Redis::start());
    let line = r#"orkas_budget_used_ratio{name="ann",per="total",scope="key",unit="tokens"} 0.058"#;
    for state in [String::new(), format!("state: {{redis: '{}', timeout: 10s}}", redis.url())] {
        let setup = Setup::to(&[&provider]).with("keys: [{name: ann, key: k, budget: {tokens: 1000}}]");
        let gateway = setup.with(&state).start().await;

        for _ in 0..2 {
            gateway.chat(chat::with(hello(), "max_tokens", 10)).key("k").await.ok();
        }

        eventually(line, async || gateway.admin("/metrics").await.text().lines().any(|it| it == line)).await;
    }
}

#[tokio::test]
async fn a_request_has_one_overhead_and_only_a_stream_has_a_first_token() {
    let (failing, spare) = (Provider::start().await, Provider::start().await);
    failing.always(Reply::error(503, "overloaded"));
    let gateway = Setup::to(&[&failing, &spare]).route("retry: {max: 0}").start().await;

    gateway.chat(hello()).await.ok();
    gateway.chat(streamed(hello())).await.ok();
    gateway.chat("{").await.refused(400, "invalid_request");

    for line in [
        "orkas_overhead_seconds_count 2",
        r#"orkas_time_to_first_token_seconds_count{route="*"} 1"#,
        r#"orkas_errors_total{code="invalid_request",route=""} 1"#,
    ] {
        eventually(line, async || gateway.admin("/metrics").await.text().lines().any(|it| it == line)).await;
    }
}
