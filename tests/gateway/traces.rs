//! Traces over OTLP.

use crate::harness::chat::{self, hello, streamed};
use crate::harness::collector::ENDPOINT;
use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

#[tokio::test]
async fn a_request_and_its_attempts_join_the_callers_trace_and_hold_no_secrets() {
    let (failing, spare, collector) =
        (Provider::start().await, Provider::start().await, Provider::start().await);
    failing.always(Reply::error(503, "hidden words of the provider"));
    let setup =
        Setup::to(&[&failing, &spare]).route("retry: {max: 0}").with("keys: [{name: ann, key: k-hidden}]");
    let gateway = setup.env(ENDPOINT, collector.collect()).start().await;

    let request = gateway.chat(streamed(chat::ask("my hidden diagnosis"))).key("k-hidden");
    let answer = request.header("traceparent", format!("00-{TRACE}-{CALLER}-01")).await.ok();
    gateway.logs(TRACE).await;
    gateway.stop().await;

    let spans = collector.spans();
    let [failed, answered, request] = &spans[..] else { panic!("{spans:#?}") };
    assert!(
        spans.iter().all(|span| span.trace == TRACE && span.attributes["service.name"] == "orkas-gateway")
    );
    assert_eq!([&request.name, &failed.name, &answered.name], ["orkas chat", "chat gpt-4o", "chat gpt-4o"]);
    assert_eq!([&request.parent, &failed.parent, &answered.parent], [CALLER, &request.id, &request.id]);
    assert_eq!(request.attributes["orkas.request_id"], answer.header("x-orkas-request-id").unwrap());
    assert_eq!(failed.attributes["error.type"], "503");
    assert_eq!(answered.attributes["gen_ai.provider.name"], "p2");
    assert_eq!(answered.attributes["gen_ai.usage.input_tokens"], chat::INPUT_TOKENS.to_string());
    assert_eq!(answered.attributes["gen_ai.usage.output_tokens"], chat::OUTPUT_TOKENS.to_string());
    assert_eq!(spare.last_call().header("traceparent").unwrap(), format!("00-{TRACE}-{}-01", answered.id));
    let shown = format!("{spans:?}");
    assert!(!shown.contains("hidden") && !shown.contains("secret-of"), "{shown}");
    assert_eq!(shown.matches("gen_ai.usage.input_tokens").count(), 1);
}

#[tokio::test]
async fn an_unsampled_trace_is_left_out_and_a_malformed_one_begins_anew() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&provider]).env(ENDPOINT, collector.collect()).start().await;

    gateway.chat(hello()).header("traceparent", format!("00-{TRACE}-{CALLER}-00")).await.ok();
    gateway.chat(hello()).header("traceparent", "00-nonsense").await.ok();
    gateway.stop().await;

    let spans = collector.spans();
    let [_, request] = &spans[..] else { panic!("{spans:#?}") };
    assert!(request.trace != TRACE && request.parent.is_empty());
}

#[tokio::test]
async fn the_standard_variables_reach_an_https_collector_and_can_ask_for_prompts() {
    let (authority, provider) = (Authority::generate(), Provider::start().await);
    let collector = Provider::start_tls(authority.acceptor("http/1.1")).await;
    let gateway = Setup::to(&[&provider])
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/v1/traces", collector.collect()))
        .env("SSL_CERT_FILE", authority.file())
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20abc")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/protobuf")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=edge")
        .env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True")
        .start()
        .await;

    gateway.chat(hello()).await.ok();
    gateway.stop().await;

    let request = collector.spans().pop().unwrap();
    assert_eq!(collector.last_call().header("authorization"), Some("Basic abc"));
    assert_eq!(request.attributes["service.name"], "edge");
    assert_eq!(request.attributes["orkas.request.body"], hello().to_string());
}

#[tokio::test]
async fn a_silent_collector_holds_up_neither_requests_nor_the_exit() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    let setup = Setup::to(&[&provider]).env(ENDPOINT, collector.collect());
    collector.always(Reply::silence());
    let setup = setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_MAX_QUEUE_SIZE", "2");
    let gateway = setup.start().await;
    gateway.chat(hello()).await.ok();
    collector.has_had_calls(1).await;

    for _ in 0..10 {
        gateway.chat(hello()).await.ok();
    }
    gateway.stop().await;

    assert_eq!(collector.calls().len(), 1);
}

#[tokio::test]
async fn a_collector_that_refuses_is_named_in_the_log() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    let setup = Setup::to(&[&provider]).env(ENDPOINT, collector.collect());
    collector.always(Reply::error(401, "no"));
    let gateway = setup.env("OTEL_BSP_SCHEDULE_DELAY", "10").start().await;

    gateway.chat(hello()).await.ok();

    gateway.logs("status code: 401").await;
}

#[tokio::test]
async fn with_traces_off_the_callers_traceparent_passes_untouched() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    let setup = Setup::to(&[&provider]).env(ENDPOINT, collector.collect());
    let gateway = setup.env("OTEL_SDK_DISABLED", "true").start().await;
    let traceparent = format!("00-{TRACE}-{CALLER}-01");

    gateway.chat(hello()).header("traceparent", &traceparent).await.ok();
    gateway.stop().await;

    assert_eq!(provider.last_call().header("traceparent").unwrap(), traceparent);
    assert!(collector.calls().is_empty());
}

#[tokio::test]
async fn a_setting_that_cannot_work_stops_the_start_with_its_name() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    let bare = collector.collect().trim_start_matches("http://");
    for (name, value) in [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), (ENDPOINT, bare)] {
        let setup = Setup::to(&[&provider]).env(ENDPOINT, collector.collect());
        let error_output = setup.env(name, value).error_output().await;
        assert!(error_output.contains(name), "{error_output}");
    }
}
