//! The gateway's pure core: it does no I/O and reads no clock. It is not a public API.

#![cfg_attr(test, allow(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod budget;
pub mod catalogue;
pub mod config;
pub mod context;
pub mod error;
pub mod failover;
pub mod fingerprint;
pub mod json;
pub mod key;
pub mod pricing;
pub mod protocol;
pub mod provider;
pub mod route;
pub mod settings;
pub mod sse;
pub mod translate;
pub mod usage;
