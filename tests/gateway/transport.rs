//! How providers are reached: TLS, HTTP/2, proxies and pooled connections.

use http::Version;

use crate::harness::chat::{GREETING, hello, streamed, words};
use crate::harness::*;

#[tokio::test]
async fn tls_providers_are_spoken_to_in_the_protocol_they_offer() {
    let authority = Authority::generate();
    for (protocol, version) in [("http/1.1", Version::HTTP_11), ("h2", Version::HTTP_2)] {
        let provider = Provider::start_tls(authority.acceptor(protocol)).await;
        let gateway = Setup::to(&[&provider]).env("SSL_CERT_FILE", authority.file()).start().await;

        for request in [hello(), streamed(hello())] {
            let answer = gateway.chat(request).header("connection", "keep-alive").await.ok();
            assert_eq!(answer.said(), GREETING);
            assert_eq!(provider.last_call().head.version, version);
        }
    }
}

#[tokio::test]
async fn a_provider_with_an_untrusted_certificate_is_sent_nothing() {
    let (trusted, untrusted) = (Authority::generate(), Authority::generate());
    let provider = Provider::start_tls(untrusted.acceptor("h2")).await;
    let gateway = Setup::to(&[&provider]).route("retry: {max: 0}").env("SSL_CERT_FILE", trusted.file());

    let answer = gateway.start().await.chat(hello()).await.refused(502, "upstream_unavailable");

    assert!(answer.text().contains("certificate"), "{}", answer.text());
    assert!(provider.calls().is_empty());
}

#[tokio::test]
async fn a_hang_up_cancels_an_http2_call() {
    let authority = Authority::generate();
    let provider = Provider::start_tls(authority.acceptor("h2")).await;
    let gateway = Setup::to(&[&provider]).env("SSL_CERT_FILE", authority.file()).start().await;
    provider.script([Reply::stream().event(words("begun")).stall()]);

    gateway.chat(streamed(hello())).open().await.read_until("begun").await;

    provider.has_seen_hang_ups(1).await;
    gateway.chat(hello()).await.ok();
}

#[tokio::test]
async fn https_proxy_is_tunnelled_through_unless_no_proxy_exempts_the_host() {
    let authority = Authority::generate();
    for (exempt, tunnels) in [("", 1), ("127.0.0.1", 0)] {
        let provider = Provider::start_tls(authority.acceptor("h2")).await;
        let tunnel = Tunnel::to(&provider).await;
        let gateway = Setup::to(&[&provider])
            .env("SSL_CERT_FILE", authority.file())
            .env("HTTPS_PROXY", format!("http://ann:pw@{}", tunnel.address))
            .env("NO_PROXY", exempt)
            .start()
            .await;

        assert_eq!(gateway.chat(hello()).await.ok().said(), GREETING);

        assert_eq!(tunnel.heads().len(), tunnels);
        for head in tunnel.heads() {
            assert!(head.starts_with("CONNECT 127.0.0.1:") && head.contains("Basic YW5uOnB3"), "{head}");
        }
        assert_eq!(provider.last_call().header("proxy-authorization"), None);
    }
}

#[tokio::test]
async fn connections_are_reused_after_whole_replies_and_after_streams() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).flag("--threads", 1).start().await;

    for _ in 0..15 {
        gateway.chat(hello()).await.ok();
        gateway.chat(streamed(hello())).await.ok();
    }

    // A call can arrive just before the last one's connection is back in the pool.
    let opened = provider.calls().iter().map(|call| call.connection + 1).max().unwrap();
    assert!(opened <= 5, "30 calls in a row opened {opened} connections");
}
