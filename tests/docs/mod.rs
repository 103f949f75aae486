//! Checks the manual against the code, in both directions: what exists is documented, and what is documented exists.

mod commands;
mod keys;
mod links;
pub mod manual;
mod names;
