//! The gateway's parts. This library serves the `orkas-gateway` binary and is not a public API.

pub mod api;
mod calibration;
pub mod cli;
mod forecast;
pub mod gateway;
pub mod holdout;
pub mod keys;
pub mod loader;
pub mod memory;
pub mod offload;
pub mod overload;
pub mod ownership;
pub mod pipeline;
pub mod print;
pub mod quota;
pub mod replay;
pub mod rollout;
pub mod server;
pub mod state;
pub mod statement;
pub mod summaries;
pub mod telemetry;
pub mod upstream;
pub mod usage;
mod workers;
