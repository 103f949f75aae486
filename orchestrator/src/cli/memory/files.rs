//! `orkas memory import` and `export`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use orkas_core::run::Scope;
use orkas_shared::terminal::print;

use super::client::MemoryClient;
use crate::cli::CliResult;
use crate::cli::config_flags::stop_signal;
use crate::memory::Memory;
use crate::memory::browse::ItemQuery;
use crate::memory::transfer::{self, Batch, ImportCounts};

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub async fn export(client: &MemoryClient, scope: &Scope) -> CliResult {
    let mut page = client.list(scope, ItemQuery::for_export(None)).await?;
    if page.items.is_empty() {
        return Err(format!(
            "scope {:?} has no memories; `orkas memory scopes` lists those that do",
            scope.as_str()
        )
        .into());
    }
    print(&transfer::export_header(scope, page.unconsolidated))?;
    loop {
        print(&transfer::export_lines(&page.items))?;
        if page.next.is_none() {
            return Ok(());
        }
        page = client.list(scope, ItemQuery::for_export(page.next)).await?;
    }
}

pub async fn import(client: &MemoryClient, scope: &Scope, files: &[PathBuf]) -> CliResult<ImportCounts> {
    let mut batches = Vec::new();
    for file in files {
        batches.extend(
            read(file).map_err(|cause| format!("{}: {cause}\nnothing was imported", file.display()))?,
        );
    }
    let mut progress =
        ImportProgress::new("items stored", batches.iter().map(|batch| batch.items.len() as u64).sum());
    let mut counts = ImportCounts::default();
    for batch in batches {
        let more = client.import_batch(scope, batch).await;
        counts +=
            more.map_err(|error| format!("{error}\nthe same command goes on where this one stopped"))?;
        progress.set_done((counts.added + counts.skipped) as u64);
    }
    drop(progress);
    if let MemoryClient::Folder(memory, _) = client {
        consolidate(memory).await?;
    }
    if !counts.clashes.is_empty() {
        let cause = "some messages were left out, since the scope has their ids with another text";
        let (ids, added) = (&counts.clashes, counts.added);
        return Err(format!(
            "imported {added}, but {cause}: {ids:?}; make the ids unique, or leave them out"
        )
        .into());
    }
    Ok(counts)
}

fn read(file: &Path) -> CliResult<Vec<Batch>> {
    let mut bytes = Vec::new();
    if file == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(file)?;
    }
    Ok(transfer::read_file(&bytes, Timestamp::now())?)
}

/// Consolidates now, because there is no daemon to do it later.
async fn consolidate(memory: &Memory) -> CliResult {
    let total = memory.backlog(None).await?;
    let mut progress = ImportProgress::new("sessions consolidated", total);
    let work = async {
        while memory.consolidate_next().await? {
            progress.set_done(total.saturating_sub(memory.backlog(None).await?));
        }
        Ok(())
    };
    tokio::pin!(work);
    tokio::select! {
        done = &mut work => done,
        () = stop_signal()? => {
            memory.stop().await;
            work.await.and(Err("stopped; the next import or `orkas serve` consolidates the rest".into()))
        }
    }
}

/// Shows a bar at a terminal, and otherwise prints a line now and then.
struct ImportProgress {
    bar: ProgressBar,
    what: &'static str,
    total: u64,
    shown: Instant,
}

impl ImportProgress {
    fn new(what: &'static str, total: u64) -> Self {
        let style = ProgressStyle::with_template("{pos}/{len} {msg} {wide_bar} {eta}");
        let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar: bar.with_message(what), what, total, shown: Instant::now() }
    }

    fn set_done(&mut self, done: u64) {
        self.bar.set_position(done);
        if self.bar.is_hidden() && (done == self.total || self.shown.elapsed() >= REPORT_INTERVAL) {
            eprintln!("{done}/{} {}", self.total, self.what);
            self.shown = Instant::now();
        }
    }
}
