//! TLS on the clients' port.

use std::error::Error;
use std::fs;
use std::path::Path;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::harness::chat::{hello, streamed};
use crate::harness::{Authority, Gateway, Provider, Setup};

fn setup(provider: &Provider, certificate: &Path, key: &Path) -> Setup {
    Setup::to(&[provider]).with(&format!("server: {{tls: {{certificate: {certificate:?}, key: {key:?}}}}}"))
}

async fn chat(gateway: &Gateway, trusted: &Authority, protocol: &str) -> Result<String, Box<dyn Error>> {
    let socket =
        trusted.connector(protocol).connect("127.0.0.1".try_into()?, gateway.connect().await).await?;
    assert_eq!(socket.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
    let body = Full::new(Bytes::from(streamed(hello()).to_string()));
    let request = http::Request::post("https://127.0.0.1/v1/chat/completions").body(body)?;
    let answer = if protocol == "h2" {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    };
    Ok(String::from_utf8(answer.collect().await?.to_bytes().into())?)
}

#[tokio::test]
async fn both_protocols_are_served_and_a_renewed_certificate_takes_over() {
    let (provider, old, new) = (Provider::start().await, Authority::generate(), Authority::generate());
    let (files, renewed) = (old.server_files(), new.server_files());
    let renew = |name| {
        let text = fs::read_to_string(renewed.path().join(name)).unwrap();
        fs::write(files.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    };
    let gateway =
        setup(&provider, &files.path().join("certificate.pem"), &files.path().join("key.pem")).start().await;
    for protocol in ["http/1.1", "h2"] {
        assert!(chat(&gateway, &old, protocol).await.unwrap().ends_with("data: [DONE]\n\n"));
    }

    renew("certificate.pem");
    gateway.shows(r#"orkas_last_reload_successful{file="certificate"} 0"#).await;
    chat(&gateway, &old, "h2").await.unwrap();

    renew("key.pem");
    gateway.shows(r#"orkas_last_reload_successful{file="certificate"} 1"#).await;
    chat(&gateway, &new, "h2").await.unwrap();
    assert!(chat(&gateway, &old, "h2").await.is_err());
    gateway.stop().await;
}

#[tokio::test]
async fn files_that_cannot_serve_are_named_at_the_start() {
    let (provider, authority) = (Provider::start().await, Authority::generate());
    let files = authority.server_files();
    for (certificate, key, cause) in [
        ("missing.pem", "key.pem", "server.tls.certificate: cannot read"),
        ("key.pem", "key.pem", "server.tls.certificate: the file must hold"),
        ("certificate.pem", "certificate.pem", "server.tls.key: the file must hold"),
        ("authority.pem", "key.pem", "the key cannot be used with the certificate"),
    ] {
        let error_output =
            setup(&provider, &files.path().join(certificate), &files.path().join(key)).error_output().await;
        assert!(error_output.contains(cause), "{error_output}");
    }
}
