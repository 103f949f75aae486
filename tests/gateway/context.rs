//! Counting and compression, as a client and a provider see them.

use crate::harness::chat::{self, agent_history, ask, hello};
use crate::harness::*;

fn messages(request: &Value) -> &[Value] {
    request["messages"].as_array().unwrap()
}

fn overflow() -> Reply {
    let message =
        "This model's maximum context length is 4096 tokens. However, your messages resulted in more.";
    Reply::json(400, json!({"error": {"message": message, "code": "context_length_exceeded"}}))
}

#[tokio::test]
async fn special_tokens_are_text_and_images_are_not() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let url = format!("data:image/png;base64,{}", "q83v".repeat(750_000));
    let picture = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]);

    assert_eq!(gateway.chat(ask("<|endoftext|>")).await.ok().number("x-orkas-tokens-in"), 7 + 7);
    let counted =
        gateway.chat(chat::with(hello(), "messages", picture)).await.ok().number("x-orkas-tokens-in");
    assert!((85..3000).contains(&counted), "{counted}");
}

#[tokio::test]
async fn other_calls_are_served_while_a_huge_prompt_is_counted() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {budget: 900, hard_cap: 900}").flag("--threads", 1);
    let gateway = gateway.start().await;
    let text: String = (0..600_000).map(|n| format!("w{n:x} ")).collect();
    let request = chat::with(hello(), "messages", json!([{"role": "system", "content": text}]));

    let huge = gateway.chat(request).spawn();
    let mut served = 0;
    while !huge.is_finished() {
        gateway.chat(hello()).await.ok();
        served += 1;
    }

    huge.await.unwrap().refused(400, "context_length_exceeded");
    assert!(served >= 5, "only {served} calls were served meanwhile");
    assert_eq!(provider.calls().len(), served);
}

#[tokio::test]
async fn a_compressed_history_keeps_its_ends_and_pairs_every_call_with_its_own_result() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {budget: 2000, stages: [drop]}").start().await;
    let request = agent_history(30);

    let answer = gateway.chat(&request).await.ok();

    assert!(answer.number("x-orkas-tokens-sent") <= 2000 && answer.number("x-orkas-tokens-in") > 2000);
    assert_eq!(answer.header("x-orkas-compression"), Some("drop"));
    let sent = provider.last_call().json();
    let (whole, sent) = (messages(&request), messages(&sent));
    assert_eq!((&sent[..2], sent.last()), (&whole[..2], whole.last()));
    for pair in sent.windows(2).filter(|pair| pair[0]["tool_calls"].is_array() || pair[1]["role"] == "tool") {
        assert!(whole.windows(2).any(|original| original == pair), "parted: {pair:?}");
    }
}

#[tokio::test]
async fn most_turns_of_a_compressed_conversation_only_add_to_the_last() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {budget: 5000}").start().await;

    for turns in 20..=40 {
        assert!(gateway.chat(agent_history(turns)).await.ok().number("x-orkas-tokens-sent") <= 5000);
    }

    let sent: Vec<_> = provider.calls().iter().map(|call| call.json()).collect();
    let extended = sent.windows(2).filter(|pair| messages(&pair[1]).starts_with(messages(&pair[0]))).count();
    assert!(extended >= 14, "{extended} of 20 turns kept the prefix");
}

#[tokio::test]
async fn an_overflow_is_compressed_and_sent_again() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {}").start().await;
    provider.script([overflow()]);

    let answer = gateway.chat(agent_history(30)).await.ok();

    assert_eq!(answer.number("x-orkas-attempts"), 2);
    assert!(answer.number("x-orkas-tokens-sent") <= 4096);
    assert!(provider.calls()[1].body.len() < provider.calls()[0].body.len());
}

#[tokio::test]
async fn an_overflow_that_compression_cannot_fix_reaches_the_client() {
    let (small, spare) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&small, &spare]).route("retry: {max: 0}").route("context: {}").start().await;
    small.always(overflow());
    spare.always(Reply::error(500, "broken"));

    gateway.chat(agent_history(30)).await.refused(400, "context_length_exceeded");
}

#[tokio::test]
async fn stages_run_in_order_and_stop_once_the_call_is_under_budget() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {compact_to: 0.9}").start().await;
    let request = agent_history(40);
    let stages = async |budget: u64| {
        let answer = gateway.chat(&request).header("x-orkas-context-budget", budget).await.ok();
        assert!(answer.number("x-orkas-tokens-sent") <= budget);
        answer.header("x-orkas-compression").map(String::from)
    };
    let whole = gateway.chat(&request).await.ok().number("x-orkas-tokens-in");

    assert_eq!(stages(whole).await, None);
    assert_eq!(stages(whole - 1).await.unwrap(), "condense");
    assert!(stages(900).await.unwrap().ends_with("drop"));
}

#[tokio::test]
async fn a_header_cannot_lift_a_call_over_the_hard_cap() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {budget: 1500, hard_cap: 3000}").start().await;

    let answer = gateway.chat(agent_history(30)).header("x-orkas-context-budget", 1_000_000).await.ok();

    assert!(answer.number("x-orkas-tokens-sent") <= 3000);
}

#[tokio::test]
async fn with_no_context_nothing_is_cut_and_the_client_gets_the_overflow() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with("models: {gpt-4o: {window: 2000}}").start().await;
    let request = agent_history(30);
    provider.always(overflow());

    gateway.chat(&request).await.refused(400, "context_length_exceeded");

    assert_eq!(provider.calls().iter().map(|call| call.json()).collect::<Vec<_>>(), [request]);
}

#[tokio::test]
async fn words_that_cannot_fit_get_the_error_on_which_clients_compact() {
    let provider = Provider::start().await;
    let mut request = agent_history(10);
    let contract = json!({"role": "user", "content": "The tenant pays for repairs. ".repeat(900)});
    request["messages"].as_array_mut().unwrap().push(contract);
    for (route, window, limit) in
        [("context: {}", 3000, "window"), ("context: {hard_cap: 3000}", 9000, "hard cap")]
    {
        let models = format!("models: {{gpt-4o: {{window: {window}}}}}");
        let gateway = Setup::to(&[&provider]).route(route).with(&models).start().await;

        let answer = gateway.chat(&request).await;

        let message = answer.json()["error"]["message"].as_str().unwrap().to_owned();
        answer.refused(400, "context_length_exceeded");
        assert!(message.starts_with("prompt is too long: ") && message.contains(" tokens > 3000 maximum"));
        assert!(message.contains(limit), "{message}");
    }
    assert!(provider.calls().is_empty());
}
