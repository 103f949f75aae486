//! A target that keeps failing gets no calls, and is tried again by one call at a time.

use tokio::task::JoinHandle;

use crate::harness::chat::{self, hello, streamed, words};
use crate::harness::*;

/// A gateway whose first target has just tripped its breaker, and a spare.
async fn tripped(cooldown: &str) -> (Gateway, Provider) {
    let (first, spare) = (Provider::start().await, Provider::start().await);
    let breaker = format!("breaker: {{failures: 2, cooldown: {cooldown}}}");
    let gateway = Setup::to(&[&first, &spare]).route("retry: {max: 0}").route(&breaker).start().await;
    first.script([Reply::error(500, "broken"), Reply::error(500, "broken")]);
    for _ in 0..2 {
        assert_eq!(gateway.chat(hello()).await.ok().number("x-orkas-attempts"), 2);
    }
    (gateway, first)
}

/// Calls until one is let through to the first target, and returns that call.
async fn probe(gateway: &Gateway, first: &Provider) -> JoinHandle<ClientReply> {
    let before = first.calls().len();
    let mut call = gateway.chat(hello()).spawn();
    eventually("a call probes the target", async || {
        let arrived = first.calls().len() > before;
        if !arrived && call.is_finished() {
            call = gateway.chat(hello()).spawn();
        }
        arrived
    })
    .await;
    call
}

async fn answered_by(gateway: &Gateway) -> String {
    gateway.chat(hello()).await.ok().header("x-orkas-target").unwrap().into()
}

#[tokio::test]
async fn an_open_breaker_skips_its_target() {
    let (gateway, first) = tripped("10m").await;

    assert_eq!(gateway.chat(hello()).await.ok().number("x-orkas-attempts"), 1);
    assert_eq!(first.calls().len(), 2);
}

#[tokio::test]
async fn one_probe_goes_through_and_its_success_closes_the_breaker() {
    let ((gateway, first), gate) = (tripped("100ms").await, Gate::default());
    first.script([Reply::json(200, chat::completion("back", chat::usage(1, 1))).after(&gate)]);

    let probe = probe(&gateway, &first).await;
    assert_eq!(answered_by(&gateway).await, "p2/gpt-4o");
    gate.open();

    assert_eq!(probe.await.unwrap().said(), "back");
    assert_eq!(answered_by(&gateway).await, "p1/gpt-4o");
}

#[tokio::test]
async fn a_hang_up_during_the_probe_lets_another_call_probe() {
    let (gateway, first) = tripped("100ms").await;
    first.script([Reply::silence()]);

    probe(&gateway, &first).await.abort();

    first.has_seen_hang_ups(1).await;
    eventually("the target is back in use", async || answered_by(&gateway).await == "p1/gpt-4o").await;
}

#[tokio::test]
async fn only_failures_in_a_row_open_it_and_then_the_client_is_told_when_to_return() {
    let provider = Provider::start().await;
    let setup =
        Setup::to(&[&provider]).route("retry: {max: 0}").route("breaker: {failures: 2, cooldown: 10m}");
    let gateway = setup.start().await;

    for status in [500, 200, 500, 200, 500, 500] {
        provider.script((status == 500).then(|| Reply::error(500, "broken")));
        assert_eq!(gateway.chat(hello()).await.status.is_success(), status == 200);
    }

    let answer = gateway.chat(hello()).await.refused(503, "upstream_unavailable");
    assert!((500..=600).contains(&answer.number("retry-after")));
    assert_eq!(provider.calls().len(), 6);
}

#[tokio::test]
async fn clients_that_hang_up_never_trip_it() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("breaker: {failures: 1, cooldown: 10m}").start().await;
    provider.script([Reply::silence(), Reply::stream().event(words("begun")).stall()]);

    let waiting = gateway.chat(hello()).spawn();
    provider.has_had_calls(1).await;
    waiting.abort();
    gateway.chat(streamed(hello())).open().await.read_until("begun").await;
    provider.has_seen_hang_ups(2).await;

    gateway.chat(hello()).await.ok();
}

#[tokio::test]
async fn one_keys_failing_requests_open_the_breaker_for_that_key_alone() {
    let provider = Provider::start().await;
    let keys = "keys: [{name: ann, key: ann-key}, {name: bob, key: bob-key}]";
    let gateway = Setup::to(&[&provider]).route("retry: {max: 0}").with(keys).start().await;

    for status in [500, 429, 500, 503, 500] {
        provider.script([Reply::error(status, "broken")]);
        assert_eq!(gateway.chat(hello()).key("ann-key").await.status, status);
    }

    gateway.chat(hello()).key("ann-key").await.refused(503, "upstream_unavailable");
    gateway.chat(hello()).key("bob-key").await.ok();
}

#[tokio::test]
async fn streams_that_die_midway_open_it() {
    let (first, spare) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&first, &spare]).route("breaker: {failures: 2, cooldown: 10m}").start().await;
    first.always(Reply::stream().event(words("Half an ans")));

    for _ in 0..2 {
        assert!(gateway.chat(streamed(hello())).await.text().contains("upstream_unavailable"));
    }

    assert_eq!(answered_by(&gateway).await, "p2/gpt-4o");
}
