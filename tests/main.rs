//! Drives the built binaries from outside, as their users do. One test binary, so it links once.
//!
//! To run a few: `cargo test --workspace --test black_box failover`.

mod chart;
#[macro_use]
mod conformance;
mod docs;
mod gateway;
mod harness;
mod layers;
mod orchestrator;
