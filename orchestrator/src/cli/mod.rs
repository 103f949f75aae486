//! The command line. Each file holds one group of commands.

mod answer;
mod backup;
mod check;
mod config_flags;
mod daemon;
mod delete;
mod eval;
mod inspect;
mod local;
mod memory;
mod migrate;
mod permanent;
mod reload;
mod serve;
mod shutdown;
mod snapshot;
mod start;
mod text;
mod tools;
mod transcript;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use text::lines;

type CliResult<T = ()> = Result<T, Box<dyn Error>>;

/// Durable flows of tools and models.
#[derive(Parser)]
#[command(name = "orkas", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Serve),
    /// Run a flow or an agent here, with no daemon
    Run(local::Run),
    /// Run cases against one or two versions of an agent or a flow, and compare them
    Eval(eval::Eval),
    /// Check the configuration and flows without running them
    Check(check::Check),
    /// Start a flow or an agent on the daemon, and print the run's id
    Start(start::Start),
    /// List runs, newest first
    Runs(inspect::Runs),
    /// Show a run's nodes with their timings, tokens and cost
    Show(inspect::Show),
    /// Approve what a node asks
    Approve(answer::Approve),
    /// Reject what a node asks
    Reject(answer::Reject),
    /// Answer an agent's question
    Answer(answer::Answer),
    /// Cancel a run, its children and its calls in flight
    Cancel(answer::Target),
    /// Run a failed run's failed nodes again
    Retry(answer::Target),
    /// Erase a run that has ended, with its children
    Delete(delete::Delete),
    /// Stop a run here, and print its snapshot
    Export(snapshot::Export),
    /// Take in a snapshot, and go on with its run
    Import(snapshot::Import),
    /// Copy the data folder, also while its daemon runs
    Backup(backup::Backup),
    /// Copy a stopped daemon's memory and finished runs to the configured back ends, and verify them
    Migrate(migrate::Migrate),
    /// List the calls of writing tools, and people's decisions
    Audit(inspect::Audit),
    /// Search, list, correct, forget, export and import memories
    Memory(memory::Memory),
    /// Keep rules, profiles and approved knowledge, and settle proposals
    Permanent(permanent::Permanent),
    /// List the tools and their health
    Tools(tools::Tools),
    /// Print the JSON Schema of flows, or the API's OpenAPI document
    Schema(check::Schema),
}

impl Cli {
    pub async fn run(self) -> CliResult<ExitCode> {
        match self.command {
            Command::Run(run) => return run.run().await,
            Command::Eval(eval) => return eval.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Check(check) => check.run().await,
            Command::Start(start) => start.run().await,
            Command::Runs(runs) => runs.run().await,
            Command::Show(show) => show.run().await,
            Command::Approve(approve) => approve.run().await,
            Command::Reject(reject) => reject.run().await,
            Command::Answer(answer) => answer.run().await,
            Command::Cancel(run) => run.post_action("cancel").await,
            Command::Retry(run) => run.post_action("retry").await,
            Command::Delete(delete) => delete.run().await,
            Command::Export(export) => export.run().await,
            Command::Import(import) => import.run().await,
            Command::Backup(backup) => backup.run(),
            Command::Migrate(migrate) => migrate.run().await,
            Command::Audit(audit) => audit.run().await,
            Command::Memory(memory) => memory.run().await,
            Command::Permanent(permanent) => permanent.run().await,
            Command::Tools(tools) => tools.run().await,
            Command::Schema(schema) => schema.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_command_has_flags_that_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
