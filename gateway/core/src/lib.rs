//! The gateway's pure core: it does no I/O and reads no clock. It is not a public API.

pub mod catalogue;
pub mod context;
pub mod error;
pub mod failover;
pub mod fingerprint;
pub mod json;
pub mod protocol;
pub mod provider;
pub mod settings;
pub mod sse;
pub mod translate;
pub mod usage;
