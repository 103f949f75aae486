//! The orchestrator's decisions, with no I/O, clock or randomness. `clippy.toml` enforces that.

pub mod error;
pub mod flow;
pub mod number;
pub mod run;
pub mod scheduler;
