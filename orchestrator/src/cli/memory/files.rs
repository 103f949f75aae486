//! `orkas memory import` and `export`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use orkas_core::run::Scope;
use orkas_shared::terminal::print;

use super::keeper::Keeper;
use crate::cli::Done;
use crate::cli::setting::told_to_stop;
use crate::memory::Memory;
use crate::memory::browse::Listing;
use crate::memory::transfer::{self, Batch, Taken};

const BETWEEN_LINES: Duration = Duration::from_secs(2);

pub async fn export(keeper: &Keeper, scope: &Scope) -> Done {
    let mut page = keeper.list(scope, Listing::of_everything(None)).await?;
    if page.items.is_empty() {
        return Err(format!(
            "scope {:?} has no memories; `orkas memory scopes` lists those that do",
            scope.as_str()
        )
        .into());
    }
    print(&transfer::export_head(scope, page.unconsolidated))?;
    loop {
        print(&transfer::export_lines(&page.items))?;
        if page.next.is_none() {
            return Ok(());
        }
        page = keeper.list(scope, Listing::of_everything(page.next)).await?;
    }
}

pub async fn import(keeper: &Keeper, scope: &Scope, files: &[PathBuf]) -> Done<Taken> {
    let mut batches = Vec::new();
    for file in files {
        batches.extend(
            read(file).map_err(|cause| format!("{}: {cause}\nnothing was imported", file.display()))?,
        );
    }
    let mut progress =
        Progress::new("items stored", batches.iter().map(|batch| batch.items.len() as u64).sum());
    let mut taken = Taken::default();
    for batch in batches {
        let more = keeper.take_in(scope, batch).await;
        taken += more.map_err(|error| format!("{error}\nthe same command goes on where this one stopped"))?;
        progress.reach((taken.added + taken.skipped) as u64);
    }
    drop(progress);
    if let Keeper::Folder(memory, _) = keeper {
        consolidate(memory).await?;
    }
    if !taken.clashes.is_empty() {
        let cause = "some messages were left out, since the scope has their ids with another text";
        let (ids, added) = (&taken.clashes, taken.added);
        return Err(format!(
            "imported {added}, but {cause}: {ids:?}; make the ids unique, or leave them out"
        )
        .into());
    }
    Ok(taken)
}

fn read(file: &Path) -> Done<Vec<Batch>> {
    let mut bytes = Vec::new();
    if file == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(file)?;
    }
    Ok(transfer::read_file(&bytes, Timestamp::now())?)
}

/// There is no daemon to do it later.
async fn consolidate(memory: &Memory) -> Done {
    let all = memory.store().backlog(None).await?;
    let mut progress = Progress::new("sessions consolidated", all);
    let work = async {
        while memory.consolidate_next().await? {
            progress.reach(all.saturating_sub(memory.store().backlog(None).await?));
        }
        Ok(())
    };
    tokio::pin!(work);
    tokio::select! {
        done = &mut work => done,
        () = told_to_stop()? => {
            memory.stop().await;
            work.await.and(Err("stopped; the next import or `orkas serve` consolidates the rest".into()))
        }
    }
}

/// A bar at a terminal, and elsewhere a line now and then.
struct Progress {
    bar: ProgressBar,
    what: &'static str,
    all: u64,
    shown: Instant,
}

impl Progress {
    fn new(what: &'static str, all: u64) -> Self {
        let style = ProgressStyle::with_template("{pos}/{len} {msg} {wide_bar} {eta}");
        let bar = ProgressBar::new(all).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar: bar.with_message(what), what, all, shown: Instant::now() }
    }

    fn reach(&mut self, done: u64) {
        self.bar.set_position(done);
        if self.bar.is_hidden() && (done == self.all || self.shown.elapsed() >= BETWEEN_LINES) {
            eprintln!("{done}/{} {}", self.all, self.what);
            self.shown = Instant::now();
        }
    }
}
