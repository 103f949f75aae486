//! Checks the manual against the code, in both directions: what exists is documented, and what is documented exists.

mod commands;
mod keys;
mod links;
mod manual;
mod names;
