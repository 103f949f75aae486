//! The command line.

mod check;
mod experiments;
mod keys;
mod replay;
mod serve;
mod state;
mod terms;
mod usage;

use std::error::Error;

use clap::{Parser, Subcommand};

/// An OpenAI-compatible proxy with token budgets, context compression, rate limits and failover.
#[derive(Parser)]
#[command(name = "orkas-gateway", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::ServeFlags),
    /// Check a configuration without serving it
    Check(serve::ServeFlags),
    /// Print the JSON Schema of the configuration file
    Schema,
    /// Create, list, change, rotate and revoke client keys
    Keys(Box<keys::Keys>),
    /// Report tokens and cost by key, task, model or day
    Usage(usage::Usage),
    /// Report on shadows and canaries, and advance or roll back a canary
    Rollouts(experiments::Rollouts),
    /// Compare compressed conversations with those that a route leaves uncompressed
    Holdouts(experiments::ReportFlags),
    /// Show what compression would save on recorded conversations
    Replay(replay::Replay),
}

impl Cli {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        match self.command {
            Command::Serve(flags) => serve::run(flags),
            Command::Check(flags) => check::run(flags),
            Command::Schema => Ok(state::print(&format!("{:#}\n", crate::loader::schema().as_value()))?),
            Command::Keys(keys) => keys.run(),
            Command::Usage(usage) => usage.run(),
            Command::Rollouts(rollouts) => experiments::rollouts(rollouts),
            Command::Holdouts(flags) => experiments::holdouts(flags),
            Command::Replay(replay) => replay.run(),
        }
    }
}
