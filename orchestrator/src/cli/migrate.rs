//! `orkas migrate`.

use std::path::Path;

use indicatif::ProgressBar;
use orkas_shared::terminal::print;

use super::CliResult;
use super::config_flags::{ConfigFlags, GatewayFlag, with_tools};
use crate::config::Config;
use crate::memory::migrate::MigrationReport;
use crate::memory::{self, MemoryConfig};
use crate::service::{Migration, Service, ServiceParts};

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    gateway: GatewayFlag,
}

impl Migrate {
    pub async fn run(self) -> CliResult {
        let config = self.config_flags.load()?;
        let (data, runs, memory) = (&config.server.data, &config.runs, &config.memory);
        if !data.is_dir() {
            return Err(format!("there is no folder {}; give the old daemon's --data", data.display()).into());
        }
        // Otherwise migrating a wrong, empty folder would be reported as verified, and the real one might be deleted.
        if !Migration::has_data(data) {
            return Err(format!(
                "{} holds no runs and no memory; give the old daemon's --data",
                data.display()
            )
            .into());
        }
        if memory.postgres.is_none() && memory.permanent.is_none() && runs.store.is_none() {
            return Err(
                "there is nowhere to move to; set memory.postgres, memory.permanent or runs.store".into()
            );
        }
        let mut migration = Migration::open(runs, data)?;
        move_memory(memory, data).await?;
        match &runs.store {
            Some(to) => {
                print_line(format!("large values: {} verified in {to}", migration.copy_values().await?))?
            }
            None => print_not_moved("large values", "runs.store")?,
        }
        if runs.temporal.is_some() {
            return self.move_runs(config, &migration).await;
        }
        print_not_moved("runs", "runs.temporal")
    }

    /// Only a replica can import a run, so this process acts as one, with all its tools.
    async fn move_runs(&self, mut config: Config, migration: &Migration) -> CliResult {
        // A run must not expire between being copied and being verified.
        config.runs.keep = None;
        let gateway = self.gateway.client(&config.gateway)?;
        let moved = with_tools(&config.tools, &config.mcp, async |tools| {
            let parts =
                ServiceParts { config: config.activate(tools), gateway, memory: config.memory.clone() };
            let service = Service::open(parts, &config.runs, &config.server.data).await?;
            let progress = ProgressBar::new_spinner();
            let moved = migration
                .copy_runs(&service, |moved| progress.set_message(format!("{} runs", moved.runs)))
                .await;
            progress.finish_and_clear();
            service.stop().await;
            Ok(moved?)
        })
        .await?;
        print_line(format!("runs: {} verified on Temporal, with their children", moved.runs))?;
        if moved.erased > 0 {
            print_line(format!("{} more were erased there, and stay so", moved.erased))?;
        }
        for run in &moved.unfinished {
            print_line(format!(
                "run {run} has not ended, and stays; let it end and migrate again, or export it"
            ))?;
        }
        let failures: Vec<String> =
            moved.failed.iter().map(|(run, cause)| format!("run {run}: {cause}")).collect();
        if failures.is_empty() { Ok(()) } else { Err(format!("not moved:\n{}", failures.join("\n")).into()) }
    }
}

async fn move_memory(config: &MemoryConfig, data: &Path) -> CliResult {
    if let Some(to) = &config.postgres {
        let progress = ProgressBar::new_spinner();
        let moved =
            memory::migrate::long_term(data, to, |it| progress.set_message(format!("{} items", it.items)));
        let MigrationReport { scopes, items, forgotten, forgotten_scopes } = moved.await?;
        progress.finish_and_clear();
        print_line(format!("long-term memory: {items} items in {scopes} scopes verified in PostgreSQL"))?;
        if forgotten > 0 {
            print_line(format!("{forgotten} more were forgotten there, and stay so"))?;
        }
        for scope in forgotten_scopes {
            print_line(format!(
                "scope {scope} was forgotten there, and is left out; to have it back, export and import it"
            ))?;
        }
    } else {
        print_not_moved("long-term memory", "memory.postgres")?;
    }
    match &config.permanent {
        Some(to) => {
            let changes = memory::permanent::migrate(data, to).await?;
            print_line(format!("permanent memory: {changes} changes verified in {to}"))?;
        }
        None => print_not_moved("permanent memory", "memory.permanent")?,
    }
    Ok(())
}

fn print_not_moved(part: &str, key: &str) -> CliResult {
    print_line(format!("{part}: not moved, since {key} is not set"))
}

fn print_line(line: String) -> CliResult {
    Ok(print(&(line + "\n"))?)
}
