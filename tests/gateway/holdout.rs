//! A share of conversations is left uncompressed, and compared with the rest.

use tempfile::TempDir;

use crate::harness::chat::{self, agent_history};
use crate::harness::redis::Redis;
use crate::harness::*;

const HALF: &str = "context: {budget: 1500, holdout: 0.5}";
const LONG: usize = 10;

fn conversation(number: usize, turns: usize) -> Value {
    let mut body = agent_history(turns);
    let first = body["messages"].as_array_mut().unwrap().iter_mut().find(|message| message["role"] == "user");
    first.unwrap()["content"] = format!("Count the stock of shop {number}.").into();
    body
}

async fn is_held_out(call: Request) -> bool {
    call.await.ok().header("x-orkas-compression").is_none()
}

async fn report(gateway: &Gateway) -> Value {
    gateway.admin("/holdouts").await.ok().json()["holdouts"][0].take()
}

/// Waits until the report has `requests` in each of `conversations`, of which `held_out` were held out.
async fn reports(gateway: &Gateway, held_out: usize, conversations: usize, requests: f64) -> Value {
    eventually("every call is in the report", async || {
        let report = report(gateway).await;
        report["conversations"] == json!({"held_out": held_out, "compressed": conversations - held_out})
            && ["held_out", "compressed"].iter().all(|group| report["requests"][group]["mean"] == requests)
    })
    .await;
    report(gateway).await
}

#[tokio::test]
async fn both_groups_are_reported_with_their_uncertainty() {
    let provider = Provider::start().await;
    provider.answer_with(|call| {
        Reply::json(200, chat::completion("Done.", chat::usage(call.body.len() as u64, 5)))
    });
    let gateway = Setup::to(&[&provider]).route(HALF).start().await;
    assert_eq!(report(&gateway).await["cost_usd"]["verdict"], "too_few");

    let mut held_out_bytes = Vec::new();
    for number in 0..100 {
        if is_held_out(gateway.chat(conversation(number, LONG))).await {
            assert_eq!(provider.last_call().json()["messages"], conversation(number, LONG)["messages"]);
            held_out_bytes.push(provider.last_call().body.len() as f64);
        }
    }

    assert!((35..65).contains(&held_out_bytes.len()), "{}", held_out_bytes.len());
    let report = reports(&gateway, held_out_bytes.len(), 100, 1.0).await;
    assert_eq!([&report["cost_usd"]["verdict"], &report["requests"]["verdict"]], ["lower", "unclear"]);
    // For a million tokens, input is $2.50 and output $10.
    let cost = (2.5 * held_out_bytes.iter().sum::<f64>() / held_out_bytes.len() as f64 + 50.0) / 1e6;
    let reported = &report["cost_usd"]["held_out"];
    assert!((reported["mean"].as_f64().unwrap() - cost).abs() < 1e-8, "{reported} {cost}");
    assert!(
        reported["interval"][0].as_f64().unwrap() < cost && cost < reported["interval"][1].as_f64().unwrap()
    );
    let table = gateway.run("holdouts").await.printed();
    assert!(table.contains("% lower") && table.contains("no clear difference"), "{table}");
}

#[tokio::test]
async fn replicas_agree_on_each_conversation_and_share_one_report() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let state = format!("keys: [{{name: ann, key: k}}]\nstate: {{redis: '{}', timeout: 5s}}", redis.url());
    let replica = || Setup::to(&[&provider]).route(HALF).with(&state).start();
    let (one, other) = (replica().await, replica().await);

    let mut held_out = 0;
    for number in 0..12 {
        let first = is_held_out(one.chat(conversation(number, LONG)).key("k")).await;
        assert_eq!(is_held_out(other.chat(conversation(number, LONG + 1)).key("k")).await, first);
        // A session stays in its group when the client compacts, and so changes its opening.
        let in_session = |gateway: &Gateway, opening| {
            gateway.chat(conversation(opening, LONG)).key("k").header("x-claude-code-session-id", number)
        };
        let named = is_held_out(in_session(&one, 0)).await;
        assert_eq!(is_held_out(in_session(&other, 1)).await, named);
        held_out += usize::from(first) + usize::from(named);
    }

    reports(&one, held_out, 24, 2.0).await;
}

#[tokio::test]
async fn the_figures_outlast_a_restart_and_begin_again_with_new_settings() {
    let (provider, data) = (Provider::start().await, TempDir::new().unwrap());
    let setup = |context| Setup::to(&[&provider]).route(context).flag("--data", data.path().display());
    let one_call_each = async |gateway: &Gateway| {
        let mut held_out = 0;
        for task in 0..10 {
            held_out += usize::from(
                is_held_out(gateway.chat(agent_history(LONG)).header("x-orkas-task", task)).await,
            );
        }
        held_out
    };
    let first = setup(HALF).start().await;
    let held_out = one_call_each(&first).await;
    first.stop().await;

    let second = setup(HALF).start().await;
    one_call_each(&second).await;

    reports(&second, held_out, 10, 2.0).await;
    second.reload(setup("context: {budget: 2000, holdout: 0.5}")).await;
    assert_eq!(report(&second).await["conversations"], json!({"held_out": 0, "compressed": 0}));
}

#[tokio::test]
async fn a_held_out_conversation_never_passes_the_hard_cap() {
    let provider = Provider::start().await;
    let context = "context: {budget: 1500, hard_cap: 6000, holdout: 0.999999}";
    let gateway = Setup::to(&[&provider]).route(context).start().await;

    assert!(is_held_out(gateway.chat(agent_history(LONG))).await);
    let long = gateway.chat(agent_history(60)).await.ok();

    assert!(long.number("x-orkas-tokens-in") > 6000 && long.number("x-orkas-tokens-sent") <= 6000);
}

#[tokio::test]
async fn a_holdout_that_could_compare_nothing_is_refused() {
    let provider = Provider::start().await;
    for (context, cause) in [
        ("context: {budget: 1500, holdout: 10}", "10% is written 0.1"),
        ("context: {budget: 1500, holdout: 0.1, mode: observe}", "nothing to compare"),
    ] {
        assert!(Setup::to(&[&provider]).route(context).error_output().await.contains(cause), "{context}");
    }
}
