//! One set of promises, kept by both sets of back ends.
//!
//! `make test` runs the `embedded` tests. `make conformance` installs the servers and runs the `scaled` ones.

/// Makes two tests of each function, which takes the [`Backends`](crate::harness::backends::Backends).
macro_rules! on_both {
    ($($promise:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $promise() {
                super::$promise(super::Backends::Embedded).await
            })+
        }
        on_scaled!($($promise),+);
    };
}

macro_rules! on_scaled {
    ($($promise:ident),+ $(,)?) => {
        mod scaled {
            $(#[tokio::test]
            #[ignore = "`make conformance` runs it"]
            async fn $promise() {
                super::$promise(super::Backends::scaled().await).await
            })+
        }
    };
}

mod agents;
mod answers;
mod backup;
mod console;
mod erasure;
mod failures;
mod flows;
mod large;
mod migrating;
mod postgres;
mod reading;
mod reloading;
mod settings;
mod temporal;
mod tenants;
mod upgrading;
mod writes;

use crate::harness::orchestrator::Daemon;
use crate::harness::*;

pub fn call(tool: &str, name: &str, needs: &[&str]) -> Value {
    json!({"tool": tool, "args": {"name": name}, "needs": needs})
}

pub fn called(tool: &Provider) -> Vec<String> {
    tool.calls().iter().map(|call| call.json()["name"].as_str().unwrap_or_default().to_owned()).collect()
}

/// Waits for each call separately, so that a slow machine does not use up the harness's timeout.
async fn has_had_calls_one_by_one(tool: &Provider, count: usize) {
    for calls in 1..=count {
        tool.has_had_calls(calls).await;
    }
}

pub fn keys(tool: &Provider) -> std::collections::BTreeSet<String> {
    tool.calls().iter().map(|call| call.header("idempotency-key").unwrap().to_owned()).collect()
}

/// `action` is the rest of the path.
fn post_action(daemon: &Daemon, run: &str, action: &str) -> Request {
    daemon.post(&format!("/v1/runs/{run}/{action}"), "{}")
}
