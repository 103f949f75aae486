//! `orkas`: durable flows, agents, tools and memory.

// Temporal's macros know the crate by this name.
#[cfg(feature = "temporal")]
extern crate futures_util as futures;

mod access;
mod api;
mod cli;
mod clock;
mod config;
mod console;
mod effect;
mod engine;
mod enum_name;
mod erasure;
mod error;
mod eval;
mod gateway;
mod id;
mod in_flight;
mod location;
mod memory;
mod report;
mod service;
mod sqlite;
mod tool;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    cli::Cli::parse().run().await.unwrap_or_else(|error| {
        eprintln!("error: {}", cli::lines(&error.to_string()));
        ExitCode::FAILURE
    })
}
