//! Retries and fallbacks. Waits are checked from below only, since a busy machine can stretch any of them.

use std::time::{Duration, SystemTime};

use crate::harness::chat::{self, GREETING, hello, streamed};
use crate::harness::*;

fn waits(provider: &Provider) -> Vec<Duration> {
    provider.calls().windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

#[tokio::test]
async fn each_retry_waits_longer_and_then_the_next_target_gets_the_whole_body() {
    let (failing, spare) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&failing, &spare]).route("retry: {max: 2, backoff: 80ms}").start().await;
    failing.always(Reply::error(503, "overloaded"));
    let request = chat::agent_history(150).to_string();

    let answer = gateway.chat(&request).await.ok();

    let waits = waits(&failing);
    assert!(waits[0].as_millis() >= 60 && waits[1].as_millis() >= 120, "{waits:?}");
    assert_eq!((answer.number("x-orkas-attempts"), answer.header("x-orkas-target")), (4, Some("p2/gpt-4o")));
    assert_eq!(spare.last_call().body, request);
    assert_eq!(spare.last_call().header("authorization"), Some("Bearer secret-of-p2"));
}

#[tokio::test]
async fn a_providers_wait_is_honoured_in_each_of_its_spellings() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("retry: {max: 1, backoff: 1ms}").start().await;
    let busy = Reply::error(429, "rate_limit_exceeded");

    for (header, value, millis) in [("retry-after", "1", 1000), ("retry-after-ms", "350", 350)] {
        provider.script([busy.clone().header(header, value)]);
        gateway.chat(hello()).await.ok();
        assert!(waits(&provider).pop().unwrap().as_millis() >= millis, "{header}");
    }

    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(2));
    provider.script([busy.header("retry-after", &date)]);
    gateway.chat(hello()).await.ok();
    assert!(SystemTime::now() >= httpdate::parse_http_date(&date).unwrap());
}

#[tokio::test]
async fn a_spent_quota_or_a_long_wait_moves_on_after_one_attempt() {
    let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
    let busy = Reply::error(429, "rate_limit_exceeded");
    let errors = [
        Reply::error(429, "insufficient_quota"),
        busy.clone().header("retry-after", 900),
        busy.clone().header("retry-after", tomorrow),
        busy.header("retry-after-ms", 900_000),
    ];
    for error in errors {
        let (first, spare) = (Provider::start().await, Provider::start().await);
        let gateway = Setup::to(&[&first, &spare]).start().await;
        first.always(error);

        assert_eq!(gateway.chat(hello()).await.ok().number("x-orkas-attempts"), 2);
    }
}

#[tokio::test]
async fn an_invalid_retry_after_does_no_harm() {
    let (first, spare) = (Provider::start().await, Provider::start().await);
    let setup = Setup::to(&[&first, &spare]).route("retry: {max: 1, backoff: 1ms}");
    let gateway = setup.route("breaker: {failures: 100}").start().await;

    for value in ["-5", "NaN", "soon", "inf", "1e300", "18446744073709551615"] {
        first.always(Reply::error(503, "overloaded").header("retry-after", value));
        assert_eq!(gateway.chat(hello()).await.ok().said(), GREETING);
    }
}

#[tokio::test]
async fn a_client_error_comes_back_unchanged_and_counts_against_no_target() {
    let (first, spare) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&first, &spare]).route("breaker: {failures: 1}").start().await;
    let error_output = r#"{"error": {"message":"temperature is too high", "param":"temperature"} }"#;

    for status in [400, 422] {
        first.script([Reply::json(status, error_output)]);
        let answer = gateway.chat(hello()).await;
        assert_eq!((answer.status.as_u16(), answer.text().as_str()), (status, error_output));
    }
    assert_eq!((first.calls().len(), spare.calls().len()), (2, 0));
}

#[tokio::test]
async fn whatever_goes_wrong_before_the_first_good_chunk_is_hidden_from_the_client() {
    let (first, spare) = (Provider::start().await, Provider::start().await);
    let setup = Setup::to(&[&first, &spare]).route("retry: {max: 0}").route("breaker: {failures: 100}");
    let gateway = setup.start().await;
    let error = json!({"error": {"message": "The server is overloaded", "type": "server_error"}});
    let bad_replies = [
        (hello(), Reply::json(200, &error)),
        (hello(), Reply::new(200, "application/json").send(r#"{"choices":["#).die()),
        (hello(), Reply::new(502, "text/html").send("<h1>Bad gateway</h1>")),
        (streamed(hello()), Reply::json(200, &error)),
        (streamed(hello()), Reply::stream().send(": thinking\n\n").event(&error)),
        (streamed(hello()), Reply::stream().send("data: {").die()),
        (streamed(hello()), Reply::stream()),
    ];

    for (case, (request, bad_reply)) in bad_replies.into_iter().enumerate() {
        first.script([bad_reply]);
        let answer = gateway.chat(request).await.ok();
        assert_eq!(answer.header("x-orkas-target"), Some("p2/gpt-4o"), "case {case}");
        assert_eq!(answer.said(), GREETING, "case {case}");
    }
}

#[tokio::test]
async fn a_silent_provider_is_hung_up_on_and_reported_as_a_timeout() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("retry: {max: 0}").route("timeouts: {first_byte: 1s}");
    let gateway = gateway.start().await;
    provider.always(Reply::silence());

    gateway.chat(streamed(hello())).await.refused(504, "upstream_timeout");

    provider.has_seen_hang_ups(provider.calls().len()).await;
}

#[tokio::test]
async fn a_provider_that_is_not_listening_is_reported_as_unavailable() {
    let closed = Port::reserve();
    let providers = format!("providers: {{gone: {{base_url: 'http://{closed}/v1'}}}}\n");
    let routes = "routes: [{model: '*', targets: [gone], retry: {max: 1, backoff: 1ms}}]";
    let gateway = Setup::yaml(providers).with(routes).start().await;

    gateway.chat(hello()).await.refused(502, "upstream_unavailable");
}

#[tokio::test]
async fn a_calls_attempts_share_one_idempotency_key_which_is_the_clients_if_it_has_one() {
    let (failing, spare) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&failing, &spare]).route("retry: {max: 1, backoff: 1ms}").start().await;
    failing.always(Reply::error(503, "overloaded"));

    gateway.chat(hello()).await.ok();
    gateway.chat(hello()).header("idempotency-key", "mine").await.ok();
    gateway.chat(hello()).await.ok();

    let keys = |provider: &Provider| -> Vec<String> {
        provider.calls().iter().map(|call| call.header("idempotency-key").unwrap().to_owned()).collect()
    };
    let (tried, answered) = (keys(&failing), keys(&spare));
    assert_eq!(tried[..4], [&*answered[0], &*answered[0], "mine", "mine"]);
    assert!(answered[1] == "mine" && answered[2] != answered[0]);
}
