//! The gateway's parts. This library serves the `orkas-gateway` binary and is not a public API.

mod calibration;
pub mod cli;
pub mod gateway;
pub mod govern;
pub mod holdout;
pub mod keys;
pub mod loader;
pub mod memory;
mod objects;
pub mod offload;
pub mod origins;
pub mod overload;
pub mod print;
pub mod quota;
pub mod replay;
pub mod report;
pub mod rollout;
pub mod server;
pub mod state;
pub mod statement;
pub mod summaries;
pub mod upstream;
pub mod usage;
