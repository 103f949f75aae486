//! A credential goes only where it belongs, and an error gives away neither a key nor a prompt.

use crate::harness::chat::{hello, streamed, words};
use crate::harness::*;

const ANTHROPIC_KEY: &str = "sk-ant-api03-of-the-client";

fn message(model: &str) -> Value {
    json!({"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]})
}

fn has_seen(provider: &Provider, key: &str) -> bool {
    provider
        .calls()
        .iter()
        .any(|call| call.head.headers.values().any(|value| value.to_str().unwrap().contains(key)))
}

#[tokio::test]
async fn every_profile_sends_each_vendor_its_own_key_alone() {
    for profile in ["default", "coding", "classic"] {
        let (openai, anthropic) = (Provider::start().await, Provider::start().await);
        anthropic.always(Reply::json(200, json!({"type": "message", "content": [], "usage": {}})));
        let text =
            std::fs::read_to_string(binary::workspace().join(format!("config/{profile}.yaml"))).unwrap();
        let text = text
            .replace("preset: openai", &format!("preset: openai, base_url: '{}'", openai.url))
            .replace("preset: anthropic", &format!("preset: anthropic, base_url: '{}'", anthropic.url));
        let gateway = Setup::yaml(text).start().await;

        gateway.post("/messages", message("claude-opus-4-6")).key(ANTHROPIC_KEY).await.ok();
        gateway.chat(hello()).key("sk-proj-of-the-client").await.ok();
        let refused = gateway.chat(hello()).key(ANTHROPIC_KEY).await.refused(401, "invalid_api_key");
        assert!(refused.text().contains("is for Anthropic"), "{}", refused.text());
        gateway.get("/models").key(ANTHROPIC_KEY).await;
        gateway.get("/files").key(ANTHROPIC_KEY).await;
        gateway.get("/models").key("an-unknown-form").await;

        assert!(has_seen(&anthropic, ANTHROPIC_KEY) && !has_seen(&openai, ANTHROPIC_KEY), "{profile}");
        assert!(has_seen(&openai, "sk-proj-") && !has_seen(&anthropic, "sk-proj-"), "{profile}");
        assert!(!has_seen(&anthropic, "an-unknown-form"), "{profile}");
    }
}

#[tokio::test]
async fn a_fallback_of_another_vendor_never_gets_the_clients_key() {
    let [first, vendor, local] = [Provider::start().await, Provider::start().await, Provider::start().await];
    first.always(Reply::error(500, "broken"));
    let yaml = format!(
        "providers:\n  first: {{ preset: mistral, base_url: '{}' }}\n  vendor: {{ preset: deepseek, base_url: '{}' }}\n  \
         local: {{ preset: ollama, base_url: '{}' }}\n\
         routes: [{{ model: '*', targets: [first, vendor, local], retry: {{ max: 0 }} }}]",
        first.url, vendor.url, local.url
    );
    let gateway = Setup::yaml(yaml).start().await;

    let reply = gateway.chat(hello()).key("key-of-the-client").await.ok();

    assert_eq!(reply.header("x-orkas-target"), Some("local/gpt-4o"));
    assert!(has_seen(&first, "key-of-the-client") && !has_seen(&local, "key-of-the-client"));
    assert!(vendor.calls().is_empty());

    local.always(Reply::json(200, responses::greeting("1")));
    gateway.post("/responses", responses::ask("Hi")).key("key-of-the-client").await.ok();
    gateway.get("/responses/resp_1").key("key-of-the-client").await.ok();
    assert!(local.calls().len() == 3 && !has_seen(&local, "key-of-the-client"));
}

#[tokio::test]
async fn a_providers_key_is_hidden_in_every_error_that_quotes_it() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("retry: {max: 0}").start().await;
    let error = json!({"error": {"message": "Invalid key: Bearer secret-of-p1"}});
    let whole = || Reply::json(400, &error).header("www-authenticate", "secret-of-p1 is wrong");
    provider.script([whole(), Reply::stream().event(words("Hi")).event(&error), whole(), whole(), whole()]);

    for reply in [
        gateway.chat(hello()).await,
        gateway.chat(streamed(hello())).await,
        gateway.get("/files").await,
        gateway.get("/models").await,
        gateway.post("/moderations", json!({"input": "Hi"})).await,
    ] {
        assert!(reply.text().contains("Invalid key: Bearer ****"), "{}", reply.text());
        assert!(!format!("{:?}{}", reply.header("www-authenticate"), reply.text()).contains("secret-of"));
    }
    assert!(!gateway.stop().await.contains("secret-of"));
}

#[tokio::test]
async fn the_log_gives_the_providers_error_without_the_requests_text() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let error = json!({"code": "content_flagged", "message": "Moderation stopped 'Zebra earns 91000'."});
    provider.always(Reply::json(400, json!({"error": error})));

    gateway.chat(json!({"model": "m", "messages": [{"role": "user", "content": "Zebra earns 91000"}]})).await;

    let log = gateway.stop().await;
    assert!(
        log.contains(r#""provider_error":"content_flagged","provider_message":"Moderation stopped '…'.""#),
        "{log}"
    );
    assert!(!log.contains("Zebra"));
}

#[tokio::test]
async fn a_local_server_is_listed_without_the_key_and_azure_gets_no_other_vendors() {
    let [openai, local, azure] = [Provider::start().await, Provider::start().await, Provider::start().await];
    for (provider, model) in [(&openai, "gpt-5"), (&local, "llama3")] {
        provider.always(Reply::json(200, json!({"data": [{"id": model}]})));
    }
    let yaml = format!(
        "providers:\n  openai: {{ preset: openai, base_url: '{}' }}\n  local: {{ preset: ollama, base_url: '{}' }}\n  \
         azure: {{ preset: azure, base_url: '{}' }}\n\
         routes: [{{model: gpt-4o, targets: [azure]}}, {{model: 'llama*', targets: [local]}}, {{model: '*', targets: [openai]}}]",
        openai.url, local.url, azure.url
    );
    let gateway = Setup::yaml(yaml).start().await;

    let list = gateway.get("/models").key("sk-proj-of-the-client").await.ok().text();
    gateway.chat(hello()).key(ANTHROPIC_KEY).await.refused(401, "invalid_api_key");

    assert!(list.contains("llama3") && list.contains("gpt-5"), "{list}");
    assert!(!has_seen(&local, "sk-proj-") && azure.calls().is_empty());
}
