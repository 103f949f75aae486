use super::*;

const GOOD: &str = "providers:\n  openai: { base_url: 'https://example.com/v1/?v=1' }\nroutes:\n  - model: 'gpt-*'\n    targets: [openai/a/b]\n";

fn load(text: &str, upstream: Option<&str>) -> Result<Config, String> {
    from_source(&Source::parse("g.yaml", text).unwrap(), upstream, &mut Default::default())
        .map_err(|error| error.to_string())
}

#[test]
fn an_error_says_where_it_is_and_what_to_do() {
    for (more, expected) in [
        (
            "  - model: smart\n    targets:\n      - openai\n      - opnai/x\n",
            r#"g.yaml:9: routes[1].targets[1]: route "smart" names provider "opnai", which is not under `providers`; did you mean "openai"?"#,
        ),
        ("    timeouts: { idle: 0s }\n", "g.yaml:6: routes[0].timeouts: `idle` must be between 1ms and 24h"),
        (
            "keys:\n  - { name: a, key: k }\n  - { name: b, key: k }\n",
            r#"g.yaml:8: keys[1].key: is the same as the key of "a""#,
        ),
    ] {
        assert_eq!(load(&[GOOD, more].concat(), None).err().unwrap(), expected);
    }
}

#[test]
fn a_base_url_must_be_one_that_can_be_called() {
    for url in ["example.com/v1", "ftp://example.com", "http://u:p@example.com", "http://example.com:99999"] {
        assert!(load("", Some(url)).err().unwrap().starts_with("g.yaml: --upstream: must"), "{url}");
    }
}

#[test]
fn a_target_splits_at_its_first_slash_and_a_star_matches_slashes() {
    let config = load(GOOD, None).unwrap();
    let target = &config.route("gpt-x/y").unwrap().targets[0];
    assert_eq!(target.model("gpt-x/y"), "a/b");
    assert_eq!(
        target.provider.url("/embeddings", Some("q=2")).unwrap(),
        "https://example.com/v1/embeddings?v=1&q=2"
    );
    assert!(config.route("llama").is_none());
}

#[test]
fn an_upstream_takes_over_every_routes_targets() {
    let config = load(GOOD, Some("http://127.0.0.1:1/v1")).unwrap();
    assert_eq!(config.route("gpt-5").unwrap().targets[0].label("gpt-5"), "upstream/gpt-5");
}

fn with_provider(entry: &str) -> Result<Config, String> {
    load(&format!("providers:\n  p: {entry}\nroutes: [{{ model: '*', targets: [p] }}]"), None)
}

#[test]
fn a_preset_is_one_line_and_explicit_settings_override_it() {
    let url = |entry: &str| {
        let config = with_provider(entry).unwrap();
        config.routes[0].targets[0].url("m", "/embeddings", None).unwrap().to_string()
    };
    assert_eq!(url("{ preset: llama.cpp }"), "http://127.0.0.1:8080/v1/embeddings");
    assert_eq!(url("{ preset: ollama, base_url: 'http://gpu/v1' }"), "http://gpu/v1/embeddings");
    for name in "openai anthropic ollama vllm deepseek qwen groq mistral openrouter gemini".split(' ') {
        assert!(url(&format!("{{ preset: {name} }}")).contains("/v1"), "{name}");
    }
    for endpoint in ["https://r.example", "https://r.example/openai/", "https://r.example/openai/v1/"] {
        let entry = format!("{{ preset: azure, base_url: '{endpoint}' }}");
        assert_eq!(url(&entry), "https://r.example/openai/v1/embeddings");
    }
}

#[test]
fn a_preset_finds_its_vendors_prices_under_any_provider_name() {
    let config = with_provider("{ preset: groq }").unwrap();
    let prefix = config.routes[0].targets[0].provider.catalogue_prefix;
    let found = config.catalogue.find_hosted("p/qwen/qwen3.8-27b", prefix);
    assert!(found.price.is_some() && std::ptr::eq(found, config.catalogue.find("groq/qwen/qwen3.8-27b")));
}

#[test]
fn a_providers_error_is_named_and_its_secrets_are_not() {
    for (entry, expected) in [
        ("{}", "p.base_url: is needed"),
        ("{ preset: olama }", "ollama"),
        ("{ preset: azure }", "the resource's endpoint"),
        ("{ preset: azure, base_url: 'https://r/openai/deployments/d' }", "endpoint alone"),
        ("{ preset: groq, api_version: x }", "needs `preset: azure`"),
        ("{ preset: groq, headers: { Content-Length: hush } }", "sets itself"),
        ("{ preset: groq, headers: { 'a b': hush } }", "not a header's name"),
        ("{ preset: groq, headers: { A: hush, a: hush } }", "twice"),
        (r#"{ preset: groq, headers: { a: "hush\nb: c" } }"#, "cannot carry"),
        ("{ preset: groq, deployments: { a: { weight: 0 } } }", "above 0"),
        ("{ deployments: { a: { base_url: nowhere } } }", "p.deployments.a.base_url: must"),
    ] {
        let error = with_provider(entry).err().unwrap();
        assert!(error.contains(expected) && !error.contains("hush"), "{error}");
    }
}
