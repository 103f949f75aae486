//! What both Orkas programs need, and nothing else.

pub mod config;
pub mod headers;
pub mod loopback;
pub mod redis;
pub mod reload;
pub mod retry_after;
pub mod sqlite;
pub mod telemetry;
pub mod terminal;
pub mod tokens;
