//! JSON read in place and edited by splicing, so that untouched bytes stay exactly as they came.

mod document;
mod scan;
mod splice;
mod stencil;
mod value;
mod write;

pub use document::{Document, Item, ItemHints, RUN_ITEMS};
pub use scan::{JsonError, without_byte_order_mark};
pub use splice::{Patch, Spliced};
pub use stencil::Stencil;
pub use value::{Json, unescape};
pub use write::{ObjectWriter, escape, list, object, quote, typed};

#[cfg(test)]
mod tests;
