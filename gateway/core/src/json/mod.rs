//! JSON read in place and edited by splicing, so that untouched bytes stay exactly as they came.

mod document;
mod scan;
mod splice;
mod stencil;
mod value;

pub use document::{Document, Item, ItemHints, RUN_ITEMS};
pub use scan::JsonError;
pub use splice::{Patch, Spliced};
pub use stencil::Stencil;
pub use value::Json;

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serializes")
}

#[cfg(test)]
mod tests;
