//! What every test needs: a gateway process, a scripted provider, a client and a way to wait.
//!
//! Tests wait for events, never for a length of time, so a slow machine cannot fail them.

pub mod backends;
pub mod binary;
pub mod chat;
pub mod claude;
mod client;
pub mod collector;
mod gateway;
pub mod kubernetes;
pub mod minio;
pub mod orchestrator;
mod port;
pub mod postgres;
pub mod prometheus;
mod provider;
pub mod redis;
mod reply;
pub mod responses;
pub mod temporal;
mod tls;
mod tunnel;

use std::time::{Duration, Instant};

pub use client::{ClientReply, Request};
pub use gateway::{Gateway, Setup};
pub use http::StatusCode;
pub use port::Port;
pub use provider::Provider;
pub use reply::{Gate, Reply};
pub use serde_json::{Value, json};
pub use tls::Authority;
pub use tunnel::Tunnel;

/// How long anything may take before its test fails. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `holds` is true.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
