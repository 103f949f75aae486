//! Streams are passed on as they come, metered however they are spelled, and never end cleanly after a failure.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::harness::chat::{self, finish, hello, streamed, usage, usage_chunk, words};
use crate::harness::*;

#[tokio::test]
async fn a_chunk_reaches_the_client_before_the_next_is_written() {
    let (provider, gate) = (Provider::start().await, Gate::default());
    let gateway = Setup::to(&[&provider]).start().await;
    let reply = Reply::stream().event(words("one ")).wait(&gate).event(words("two"));
    provider.script([reply.event(finish("stop")).event("[DONE]")]);

    let mut arriving = gateway.chat(streamed(hello())).open().await;
    arriving.read_until("one ").await;
    gate.open();

    assert_eq!(arriving.finish().await.said(), "one two");
}

#[tokio::test]
async fn usage_is_always_asked_for_and_shown_only_to_a_client_that_asked() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;

    for asked in [json!(null), json!({}), json!({"include_usage": false}), json!({"include_usage": true})] {
        let answer = gateway.chat(chat::with(streamed(hello()), "stream_options", asked.clone())).await.ok();
        let shown = answer.events().iter().any(|event| event["usage"].is_object());
        assert_eq!(shown, asked["include_usage"] == true, "{asked}");
        assert!(answer.text().ends_with("data: [DONE]\n\n"));
    }
    assert_eq!(gateway.usage("", 4).await["output_tokens"], 4 * chat::OUTPUT_TOKENS);
}

#[tokio::test]
async fn usage_beside_content_is_metered_and_hides_no_content() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let used = chat::with(usage(900, 33), "prompt_tokens_details", json!({"cached_tokens": 640}));
    let last = chat::with(words("end"), "usage", used);
    provider.script([Reply::stream().event(words("the ")).event(last).event("[DONE]")]);

    assert_eq!(gateway.chat(streamed(hello())).await.said(), "the end");

    let metered = gateway.usage("", 1).await;
    assert_eq!(
        [&metered["input_tokens"], &metered["output_tokens"], &metered["cached_tokens"]],
        [900, 33, 640]
    );
}

#[tokio::test]
async fn a_provider_that_reports_no_usage_is_counted_for() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    provider.script([(0..40).fold(Reply::stream(), |reply, _| reply.event(words(" word"))).event("[DONE]")]);

    let answer = gateway.chat(streamed(hello())).await.ok();

    let metered = gateway.usage("", 1).await;
    assert_eq!(metered["input_tokens"], answer.number("x-orkas-tokens-sent"));
    assert!((40..=44).contains(&metered["output_tokens"].as_u64().unwrap()), "{metered}");
}

#[tokio::test]
async fn line_endings_comments_and_split_characters_change_nothing() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let events = [words("żółw 🐢"), finish("stop"), usage_chunk(usage(50, 4))].map(|event| event.to_string());
    let spellings = [("data: ", "\r\n\r\n"), ("data:", "\n\n"), (": still here\n\ndata: ", "\n\n")];

    for (before, after) in spellings {
        let data = events.iter().map(String::as_str).chain(["[DONE]"]);
        let text: String = data.map(|data| format!("{before}{data}{after}")).collect();
        provider.script([text.bytes().fold(Reply::stream(), |reply, byte| reply.send(vec![byte]))]);

        let answer = gateway.chat(streamed(hello())).await.ok();
        assert_eq!(answer.events(), [words("żółw 🐢"), finish("stop")], "{before:?} {after:?}");
    }
    assert_eq!(gateway.usage("", 3).await["input_tokens"], 150);
}

#[tokio::test]
async fn a_stream_that_breaks_off_ends_in_an_error_and_is_not_started_again() {
    let (provider, spare) = (Provider::start().await, Provider::start().await);
    let default_timeouts = Setup::to(&[&provider, &spare]).start().await;
    let short_timeouts = Setup::to(&[&provider, &spare]).route("timeouts: {idle: 1s}").start().await;
    let begun = Reply::stream().event(words("half a"));
    let reported = begun.clone().event(json!({"error": {"message": "overloaded"}})).event("[DONE]");
    let cut_mid_event = begun.clone().send(r#"data: {"choi"#).die();
    let stalled = (&short_timeouts, begun.clone().stall());
    let broken =
        [begun.clone().die(), cut_mid_event, reported, begun].map(|ending| (&default_timeouts, ending));

    for (gateway, ending) in broken.into_iter().chain([stalled]) {
        provider.script([ending, Reply::json(200, chat::completion("well again", usage(1, 1)))]);
        let answer = gateway.chat(streamed(hello())).await.ok();
        assert_eq!(answer.said(), "half a");
        assert!(answer.events().last().unwrap()["error"].is_object(), "{}", answer.text());
        assert!(!answer.text().contains("[DONE]"), "{}", answer.text());
        assert_eq!(gateway.chat(hello()).await.said(), "well again");
    }
    assert!(spare.calls().is_empty());
}

#[tokio::test]
async fn a_finish_reason_completes_a_stream_that_has_no_done() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    provider.script([Reply::stream().event(words("all")).event(finish("stop"))]);

    assert_eq!(gateway.chat(streamed(hello())).await.events(), [words("all"), finish("stop")]);
}

#[tokio::test]
async fn a_stream_gzipped_unasked_still_arrives_chunk_by_chunk_and_is_metered() {
    let (provider, gate) = (Provider::start().await, Gate::default());
    let gateway = Setup::to(&[&provider]).start().await;
    let mut zipper = GzEncoder::new(Vec::new(), Compression::fast());
    write!(zipper, "data: {}\n\n", words("one ")).and_then(|()| zipper.flush()).unwrap();
    let opening = std::mem::take(zipper.get_mut());
    write!(zipper, "data: {}\n\ndata: {}\n\ndata: [DONE]\n\n", words("two"), usage_chunk(usage(70, 2)))
        .unwrap();
    let reply = Reply::stream().header("content-encoding", "gzip").send(opening).wait(&gate);
    provider.script([reply.send(zipper.finish().unwrap())]);

    let mut arriving = gateway.chat(streamed(hello())).open().await;
    arriving.read_until("one ").await;
    gate.open();

    let answer = arriving.finish().await;
    assert_eq!((answer.said().as_str(), answer.header("content-encoding")), ("one two", None));
    assert_eq!(gateway.usage("", 1).await["input_tokens"], 70);
}
