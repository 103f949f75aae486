//! Reads cases, judges runs against them, and compares versions. `cli/eval/` does the running.

mod case;
mod error;
mod file;
mod numbers;
mod report;
mod sheet;
mod totals;

pub use case::Case;
pub use file::read_cases;
pub use report::{EvalReport, Thresholds, Trial};

#[cfg(test)]
mod tests;
