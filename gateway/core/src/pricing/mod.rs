//! Prices what a call uses beyond text: audio, thinking, hosted tools, and the other models that it names.

mod features;
mod quote;
mod tariff;

pub use features::{Features, HostedTool, InnerModel, InnerRole};
pub use quote::{Offer, Quote, Unpriced};
pub use tariff::{ModelRun, Tariff, UsageDetails};

#[cfg(test)]
mod tests;
