use serde_json::{Value, json};

use super::*;
use crate::usage::Usage;

fn configured(models: Value) -> Catalogue {
    Catalogue::built_in().with(&serde_json::from_value(models).unwrap())
}

#[test]
fn snapshots_prefixes_and_fine_tunes_resolve_to_their_base() {
    let catalogue = Catalogue::built_in();
    for name in
        ["gpt-4o", "GPT-4o", "gpt-4o-2031-01-02", "router/openai/gpt-4o", "ft:gpt-4o-2024-08-06:acme::x1"]
    {
        let model = catalogue.find(name);
        assert_eq!((model.window, model.max_output), (Some(Tokens(128_000)), Some(Tokens(16_384))), "{name}");
    }
    assert_eq!(catalogue.find("claude-haiku-4-5@20251001").window, Some(Tokens(200_000)));
    assert_eq!(catalogue.find("gpt-4o-2024-05-13").max_output, Some(Tokens(4096)));
}

#[test]
fn an_unlisted_model_borrows_no_limit_or_price() {
    let catalogue = Catalogue::built_in();
    for name in ["gpt-4-64k", "gpt-4.7", "gpt-5-huge", "o1x", "smollm2", "", "/", "ft:", "ééééééé"] {
        let model = catalogue.find(name);
        assert_eq!((model.window, model.max_output, &model.price), (None, None, &None), "{name}");
    }
    assert_eq!(catalogue.find("ft:gpt-5:acme::x1").price, None);
}

#[test]
fn the_tokenizer_follows_the_family() {
    let catalogue = Catalogue::built_in();
    for (name, encoding, exact) in [
        ("gpt-4-32k", Encoding::Cl100k, true),
        ("ft:gpt-3.5-turbo-0125:acme::x1", Encoding::Cl100k, true),
        ("text-embedding-3-small", Encoding::Cl100k, true),
        ("gpt-4.1-mini", Encoding::O200k, true),
        ("openai/o3-mini", Encoding::O200k, true),
        ("claude-haiku-4-5", Encoding::O200k, false),
        ("smollm2", Encoding::O200k, false),
    ] {
        let counting = catalogue.find(name).counting;
        assert_eq!((counting.encoding, counting.exact), (encoding, exact), "{name}");
    }
}

#[test]
fn what_a_model_accepts_follows_its_family_under_any_name() {
    let catalogue = configured(json!({"prod": {"accepts": {"sampling": false, "binds_thinking": true}}}));
    for (expected, names) in [
        (
            "Budget Never sampling",
            "gpt-4o-2024-08-06 gpt-35-turbo gpt-5-chat-latest gemini-2.0-flash marco-o1",
        ),
        ("Budget Always", "gpt-5-2025-08-07 azure/GPT-5.2-codex o3-2025-04-16 ft:o4-mini:acme::x1"),
        ("Budget WithoutTools", "gpt-5.4 gpt-5.10-mini gpt-7"),
        ("Budget Always sampling", "openai/gpt-oss-20b gemini-2.5-pro-preview-05-06"),
        ("Budget Always sampling signs", "gemini-3-flash-preview gemini-flash-latest"),
        ("Never Never sampling", "claude-3-haiku-20240307 anthropic.claude-3-5-sonnet-20241022-v2:0"),
        (
            "Budget Never sampling",
            "claude-3-7-sonnet-latest claude-opus-4-20250514 claude-haiku-4-5@20251001",
        ),
        ("Adaptive Never sampling", "us.anthropic.claude-opus-4-6-v1 anthropic/claude-sonnet-4.6"),
        ("Adaptive Never xhigh", "claude-opus-4-7 claude-opus-4-8"),
        ("Adaptive Never xhigh thinks", "claude-opus-5 claude-sonnet-5-20260630"),
        ("Adaptive Never xhigh thinks binds", "claude-fable-5-1 anthropic/claude-opus-5.5 claude-opus-6"),
        ("Budget Never binds", "azure/prod"),
    ] {
        for name in names.split(' ') {
            let Model { accepts, counting, .. } = catalogue.find(name);
            let flags = [
                (accepts.sampling, " sampling"),
                (accepts.signs_tool_calls, " signs"),
                (accepts.xhigh_effort, " xhigh"),
                (accepts.thinks_by_default, " thinks"),
                (counting.binds_thinking, " binds"),
            ];
            let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
            assert_eq!(
                format!("{:?} {:?}{flags}", accepts.thinking, accepts.reasoning_effort),
                expected,
                "{name}"
            );
        }
    }
}

#[test]
fn an_image_takes_as_many_tokens_as_its_model_makes_of_it() {
    let catalogue = Catalogue::built_in();
    for (name, size, detail, tokens) in [
        ("gpt-4o", Some((1024, 1024)), "", 765),
        ("gpt-4o-mini-2024-07-18", Some((1024, 1024)), "", 25_501),
        ("gpt-4o-mini", None, "low", 2833),
        ("gpt-4.1-mini", Some((1024, 1024)), "low", 1659),
        ("gpt-5", Some((2048, 4096)), "high", 910),
        ("gpt-5-nano", None, "", 3779),
        ("gpt-5.5", Some((8000, 8000)), "", 12_000),
        ("gpt-6-astra", Some((8000, 8000)), "high", 3000),
        ("gemini-3.5-flash", Some((100, 100)), "", 1120),
        ("claude-sonnet-4-5", Some((1000, 750)), "", 1000),
    ] {
        let rule = catalogue.find(name).counting.images.unwrap_or(ImageTokens::OPENAI);
        assert_eq!(rule.count(size, detail), Tokens(tokens), "{name}");
    }
}

#[test]
fn an_override_changes_only_what_it_states() {
    let catalogue = configured(json!({
        "gpt-4o": {"window": 1000},
        "azure/gpt-4o": {"max_output": 10},
        "Mine": {"tokenizer": "cl100k_base"},
    }));
    let limits = |name| [catalogue.find(name).window, catalogue.find(name).max_output].map(|n| n.unwrap().0);
    assert_eq!(limits("gpt-4o-2024-08-06"), [1000, 16_384]);
    assert_eq!(limits("azure/gpt-4o"), [1000, 10]);
    assert_eq!(catalogue.find("local/mine").counting.encoding, Encoding::Cl100k);
}

#[test]
fn service_tiers_go_with_the_standard_price_that_they_were_listed_beside() {
    let catalogue = configured(json!({
        "deal/gpt-5": {"service_tiers": {"priority": {"input": 2, "output": 16}}},
        "resold/gpt-5": {"price": {"input": 1, "output": 9}},
        "local/gpt-5": {"price": {"input": 0, "output": 0}},
    }));
    let input = |name| {
        let price = |tier| Some(f64::from(catalogue.find(name).price_at(tier)?.input));
        [ServiceTier::Standard, ServiceTier::Flex, ServiceTier::Priority].map(price)
    };
    assert_eq!(input("gpt-5"), [Some(1.25), Some(0.625), Some(2.5)]);
    assert_eq!(input("deal/gpt-5"), [Some(1.25), Some(0.625), Some(2.0)]);
    assert_eq!(input("resold/gpt-5"), [Some(1.0), None, None]);
    assert_eq!(input("local/gpt-5"), [Some(0.0); 3]);
    assert_eq!(input("ft:gpt-5:acme::x1"), [None; 3]);
}

#[test]
fn a_bad_override_names_its_cause() {
    for (stated, cause) in [
        (json!({"windows": 1}), "windows"),
        (json!({"window": 0}), "nonzero"),
        (json!({"price": {"input": 1}}), "output"),
        (json!({"service_tiers": {"turbo": {"input": 1, "output": 1}}}), "priority"),
        (json!({"price": {"input": -1, "output": 1}}), "-1 is not an amount"),
    ] {
        let error = serde_json::from_value::<ModelOverride>(stated).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_call_is_priced_by_kind_of_token_and_by_tier() {
    let price: Price = serde_json::from_value(json!({
        "input": 3, "cached_input": 0.3, "cache_write": 3.75, "output": 15,
        "long_context": {"above": 1000, "price": {"input": 6, "output": 22.5}},
    }))
    .unwrap();
    let call = Usage {
        input: Tokens(1000),
        cached: Tokens(600),
        cache_write: Tokens(100),
        output: Tokens(10),
        ..Usage::default()
    };
    assert_eq!(price.cost(call).to_string(), "0.001605");
    assert_eq!(price.cost(Usage { input: Tokens(1001), ..call }).to_string(), "0.006231");
    assert_eq!(price.cost(Usage { output: Tokens::MAX, ..call }), NanoUsd(u64::MAX));
    assert_eq!(price.cost(Usage::default()).to_string(), "0");
}
