//! `orkas-gateway usage` and `/usage`.

use tempfile::TempDir;

use super::keys::shared;
use crate::harness::chat::{self, hello};
use crate::harness::redis::Redis;
use crate::harness::*;

const KEYS: &str = "keys: [{name: ann, key: a}, {name: bob, key: b}]";
const PRICE: &str = "models: {priced: {price: {input: 1, output: 10}}}";
const AMOUNTS: &str = "requests input_tokens output_tokens cached_tokens cache_write_tokens cost_usd unpriced_requests \
    unconfirmed_tokens unconfirmed_cost_usd";

async fn provider() -> Provider {
    let provider = Provider::start().await;
    provider.always(Reply::json(200, chat::completion("ok", chat::usage(1000, 20))));
    provider
}

async fn spend(gateway: &Gateway, calls: &[(&str, &str, &str)]) {
    for (key, task, model) in calls {
        gateway
            .chat(chat::with(hello(), "model", json!(model)))
            .key(key)
            .header("x-orkas-task", task)
            .await
            .ok();
    }
    gateway.usage("", calls.len() as u64).await;
}

fn words(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[tokio::test]
async fn usage_is_grouped_and_filtered_the_same_by_the_command_and_the_route() {
    let (provider, redis) = (provider().await, Redis::start());
    for state in [String::new(), shared(&redis)] {
        let gateway = Setup::to(&[&provider]).with(KEYS).with(PRICE).with(&state).start().await;
        spend(&gateway, &[("a", "x", "priced"), ("a", "y", "priced"), ("b", "x", "local")]).await;

        assert_eq!(
            words(&gateway.run("usage --by model,key").await.printed()),
            [
                &format!("model key {AMOUNTS}"),
                "p1/local bob 1 1000 20 0 0 0 1 0 0",
                "p1/priced ann 2 2000 40 0 0 0.0024 0 0 0",
                "total 3 3000 60 0 0 0.0024 1 0 0",
            ]
        );
        let csv = gateway.run("usage --by task --key ann --format csv").await.printed();
        assert_eq!(
            words(&csv)[1..],
            ["\"x\",1,1000,20,0,0,0.0012,0,0,0", "\"y\",1,1000,20,0,0,0.0012,0,0,0"]
        );
        assert_eq!(gateway.admin("/usage?by=task&key=ann&format=csv").await.text().trim(), csv);

        let by_day = gateway.admin("/usage?by=day&model=priced").await.json();
        assert_eq!(
            gateway.run("usage --by day --model priced --format json").await.printed(),
            by_day.to_string()
        );
        let day = by_day["rows"][0]["day"].as_str().unwrap();
        for (query, requests) in [(format!("since={day}&model=priced"), 2), ("until=2020-01-31".into(), 0)] {
            assert_eq!(gateway.admin(&format!("/usage?{query}")).await.json()["requests"], requests);
        }
    }
}

#[tokio::test]
async fn the_command_needs_no_gateway_and_no_configuration() {
    let (provider, data) = (provider().await, TempDir::new().unwrap());
    let gateway = Setup::to(&[&provider]).with(KEYS).flag("--data", data.path().display()).start().await;
    spend(&gateway, &[("b", "x", "local")]).await;
    drop(gateway);
    let usage = async |folder: &std::path::Path| {
        binary::finish(binary::command("orkas-gateway").args(["usage", "--data"]).arg(folder)).await
    };

    assert_eq!(words(&usage(data.path()).await.printed())[1], "bob 1 1000 20 0 0 0 1 0 0");

    let mistyped = data.path().join("elsewhere");
    assert!(usage(&mistyped).await.error_output().contains("there is no data folder"));
    assert!(!mistyped.exists());
}

#[tokio::test]
async fn a_clients_text_stays_text_in_a_spreadsheet_and_a_terminal() {
    let provider = provider().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    let task = "@a;\"b\",c\t\u{9b}31m\u{202e}";
    spend(&gateway, &[("a", "=1+1", "m"), ("a", task, "m")]).await;
    let report =
        async |format| gateway.run(&format!("usage --by task,model --format {format}")).await.printed();

    let csv = report("csv").await;
    assert!(csv.contains("\n\"'=1+1\",") && csv.contains("\n\"'@a;\"\"b\"\",c\\u0009"), "{csv}");
    for (text, lines) in [(csv, 3), (report("table").await, 4), (report("json").await, 1)] {
        assert!(text.is_ascii() && !text.contains('\t') && text.lines().count() == lines, "{text:?}");
    }
    let exact: Value = serde_json::from_str(&report("json").await).unwrap();
    assert_eq!(exact["rows"][1]["task"], task);
}

#[tokio::test]
async fn a_bad_parameter_is_named() {
    let gateway = Setup::to(&[&provider().await]).start().await;
    for (query, named) in
        [("by=week", "day, key, task, model"), ("since=01/02/2030", "2030-01-31"), ("kye=a", "kye")]
    {
        let answer = gateway.admin(&format!("/usage?{query}")).await;
        assert!(answer.status == 400 && answer.text().contains(named), "{}", answer.text());
    }
}
