//! Who can reach a gateway and its admin port.

use tempfile::TempDir;

use super::keys::create;
use crate::harness::chat::hello;
use crate::harness::*;

const TOKEN: &str = "a-token-for-this-test-only";

fn everywhere(port: &Port) -> String {
    format!("0.0.0.0:{}", port.address.port())
}

async fn start_everywhere(setup: Setup) -> Gateway {
    let (listen, admin) = (Port::reserve(), Port::reserve());
    setup
        .flag("--listen", everywhere(&listen))
        .flag("--admin", everywhere(&admin))
        .start_on(listen, admin)
        .await
}

#[tokio::test]
async fn provider_keys_are_not_offered_to_a_network_unless_the_operator_says_so() {
    let (provider, port, data) = (Provider::start().await, Port::reserve(), TempDir::new().unwrap());
    let setup = || Setup::to(&[&provider]).flag("--data", data.path().display());
    let error_output = setup().flag("--listen", everywhere(&port)).error_output().await;
    assert!(error_output.contains("--allow-anonymous"), "{error_output}");

    start_everywhere(Setup::yaml("").flag("--upstream", &provider.url)).await.chat(hello()).await.ok();
    start_everywhere(setup().env("ORKAS_ALLOW_ANONYMOUS", "true")).await.chat(hello()).await.ok();
    let waiting = start_everywhere(setup().with("server: {allow_anonymous: false}")).await;
    waiting.chat(hello()).await.refused(401, "invalid_api_key");
    drop(waiting);

    let key = create(&setup().start().await, json!({"name": "ann"})).await;
    start_everywhere(setup()).await.chat(hello()).key(&key).await.ok();
}

#[tokio::test]
async fn beyond_loopback_only_health_and_metrics_need_no_token() {
    let provider = Provider::start().await;
    let setup = || Setup::to(&[&provider]).with("keys: [{name: ann, key: ann-secret}]");
    let (without, with) = (setup(), setup().env("ORKAS_ADMIN_TOKEN", TOKEN));
    let (without, with) = (start_everywhere(without).await, start_everywhere(with).await);
    for gateway in [&without, &with] {
        for path in ["/healthz", "/readyz", "/metrics"] {
            gateway.admin(path).await.ok();
        }
        for key in ["", "ann-secret", &TOKEN[1..]] {
            assert_eq!(gateway.admin("/usage").key(key).await.status, 401);
            assert_eq!(
                gateway.admin("/keys").sending("POST", json!({"name": "a"})).key(key).await.status,
                401
            );
        }
    }
    assert!(without.admin("/keys").key(TOKEN).await.text().contains("ORKAS_ADMIN_TOKEN"));
    with.admin("/keys").key(TOKEN).await.ok();
    with.chat(hello()).key(TOKEN).await.refused(401, "invalid_api_key");
}

#[tokio::test]
async fn a_token_is_asked_for_on_loopback_too_and_a_short_one_is_refused() {
    let provider = Provider::start().await;
    let setup = |token: &str| Setup::to(&[&provider]).with(&format!("server: {{admin_token: {token}}}"));
    assert_eq!(setup(TOKEN).start().await.admin("/usage").await.status, 401);
    assert!(setup("short").error_output().await.contains("at least 16"));
}

#[tokio::test]
async fn a_web_page_cannot_drive_a_loopback_admin_port() {
    let gateway = Setup::to(&[&Provider::start().await]).start().await;
    let creation = || gateway.admin("/keys").sending("POST", json!({"name": "ann"}));
    for (header, value) in [
        ("origin", "https://page.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "page.example:6741"),
        ("host", "localhost.page.example"),
    ] {
        assert_eq!(creation().header(header, value).await.status, 403, "{header}: {value}");
        assert_eq!(gateway.admin("/usage").header(header, value).await.status, 403, "{header}: {value}");
    }
    gateway.admin("/usage").header("host", "[::1]:6741").header("sec-fetch-site", "none").await.ok();
    let own_page = creation().header("host", "localhost:6741").header("origin", "http://localhost:6741");
    assert_eq!(own_page.await.status, 201);
}

#[tokio::test]
async fn a_web_page_cannot_spend_the_provider_keys_of_a_keyless_gateway() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let from = |gateway: &Gateway, origin: &str| gateway.chat(hello()).header("origin", origin);
    for origin in ["https://page.example", "http://localhost.page.example:6740", "http://a_b!", "null"] {
        from(&gateway, origin).await.refused(401, "invalid_api_key");
    }
    assert!(provider.calls().is_empty());
    for origin in ["http://localhost:3000", "http://[::1]:3000", "vscode-webview://panel", "file://"] {
        from(&gateway, origin).await.ok();
    }

    let key = create(&gateway, json!({"name": "ann"})).await;
    from(&gateway, "https://page.example").key(&key).await.ok();
    let open = Setup::to(&[&provider]).env("ORKAS_ALLOW_ANONYMOUS", "true").start().await;
    from(&open, "https://page.example").await.ok();
}
