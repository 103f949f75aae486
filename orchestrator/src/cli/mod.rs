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
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run the daemon
    Serve(serve::Serve),
    /// Run a flow or an agent here, with no daemon
    Run(local::RunArgs),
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
    Answer(answer::AnswerArgs),
    /// Cancel a run, its children and its calls in flight
    Cancel(answer::RunTarget),
    /// Run a failed run's failed nodes again
    Retry(answer::RunTarget),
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
    Memory(memory::MemoryArgs),
    /// Keep rules, profiles and approved knowledge, and settle proposals
    Permanent(permanent::PermanentArgs),
    /// List the tools and their health
    Tools(tools::Tools),
    /// Print the JSON Schema of flows, or the API's OpenAPI document
    Schema(check::Schema),
}

impl Cli {
    pub async fn run(self) -> CliResult<ExitCode> {
        match self.command {
            CliCommand::Run(run) => return run.run().await,
            CliCommand::Eval(eval) => return eval.run().await,
            CliCommand::Serve(serve) => serve.run().await,
            CliCommand::Check(check) => check.run().await,
            CliCommand::Start(start) => start.run().await,
            CliCommand::Runs(runs) => runs.run().await,
            CliCommand::Show(show) => show.run().await,
            CliCommand::Approve(approve) => approve.run().await,
            CliCommand::Reject(reject) => reject.run().await,
            CliCommand::Answer(answer) => answer.run().await,
            CliCommand::Cancel(run) => run.post_action("cancel").await,
            CliCommand::Retry(run) => run.post_action("retry").await,
            CliCommand::Delete(delete) => delete.run().await,
            CliCommand::Export(export) => export.run().await,
            CliCommand::Import(import) => import.run().await,
            CliCommand::Backup(backup) => backup.run(),
            CliCommand::Migrate(migrate) => migrate.run().await,
            CliCommand::Audit(audit) => audit.run().await,
            CliCommand::Memory(memory) => memory.run().await,
            CliCommand::Permanent(permanent) => permanent.run().await,
            CliCommand::Tools(tools) => tools.run().await,
            CliCommand::Schema(schema) => schema.run(),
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
