//! Indexes the runs whose pages were written before pages had an index, which takes one reading of each.
//!
//! Such a run has marks under `lists/`, and those are the queue: they are deleted once it is indexed. A replica
//! of the earlier release goes on adding them for as long as it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::RunId;

use super::Shared;
use super::index::{lasting_marks, state_marks};
use super::pages::{Index, Page, journal};
use super::store::TRANSFERS_AT_ONCE;
use crate::engine::live::{Live, RESTORES_AT_ONCE};
use crate::engine::{EngineError, RunSummary, storage};

const OLD_MARKS: &str = "lists";
const LOOK_AGAIN: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// Ends the name of the object that stands for a run's last such page. It has the index, and no entries.
pub const INDEXED: &str = ".index";

type Result<T> = std::result::Result<T, EngineError>;

impl Shared {
    pub async fn keep_indexed(self: Arc<Self>) {
        loop {
            if let Err(error) = self.reindex().await {
                tracing::error!(%error, "the runs of an earlier release cannot be indexed just now");
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// Until then a list would leave runs out.
    pub async fn wait_until_indexed(&self) -> Result<()> {
        let indexed = tokio::time::timeout(LONGEST_WAIT, self.is_indexed.cancelled()).await;
        indexed.map_err(|_| storage("the runs of an earlier release are being indexed; try again later"))
    }

    pub async fn reindex(&self) -> Result<()> {
        let _alone = self.reindexing.lock().await;
        let mut runs = BTreeMap::<RunId, Vec<(u64, Path)>>::new();
        for mark in self.store.paths(&OLD_MARKS.into()).await? {
            if let [_, run, _, since] = mark.filename().unwrap_or_default().split('_').collect::<Vec<_>>()[..]
            {
                let since = since.parse().unwrap_or_default();
                runs.entry(RunId(run.into())).or_default().push((since, mark.clone()));
            }
        }
        let index = |(run, marks): (RunId, Vec<(u64, Path)>)| async move {
            let (pages, is_whole) = self.index_run(&run).await?;
            // A mark comes before its page.
            let done = marks.into_iter().filter(|(since, _)| is_whole && *since < pages);
            self.store.delete(done.map(|(_, mark)| mark).collect()).await
        };
        stream::iter(runs).map(Ok).try_for_each_concurrent(RESTORES_AT_ONCE * 2, index).await?;
        self.is_indexed.cancel();
        Ok(())
    }

    /// The run's last page, or what stands for it.
    pub async fn last_indexed(&self, run: &RunId) -> Result<Option<Arc<Page>>> {
        let Some(last) = self.pages.last(run).await? else { return Ok(None) };
        if last.index.is_some() {
            return Ok(Some(last));
        }
        match self.store.get(&stand_in(run, last.number)).await? {
            Some(text) => serde_json::from_slice(&text).map(Some).map_err(storage),
            None => {
                let pages = self.pages.range(run, 0..last.number + 1).await?;
                Ok(Some(Arc::new(self.index_pages(run, pages).await?.0)))
            }
        }
    }

    /// Gives the number of its pages, and whether all could be read. A damaged run is tried again later.
    async fn index_run(&self, run: &RunId) -> Result<(u64, bool)> {
        if self.pages.generation(run).await?.is_none() {
            return Ok((0, false));
        }
        let (mut pages, is_readable) = self.pages.readable(run).await?;
        let count = pages.last().map_or(0, |last| last.number + 1);
        pages.truncate(pages.iter().rposition(|page| page.index.is_none()).map_or(0, |last| last + 1));
        let Some(last) = pages.last() else { return Ok((count, is_readable)) };
        if self.store.has(&stand_in(run, last.number)).await? {
            return Ok((count, true));
        }
        Ok((count, self.index_pages(run, pages).await?.1 && is_readable))
    }

    /// Writes the marks and the owners for these pages, of which there is one at least.
    async fn index_pages(&self, run: &RunId, pages: Vec<Arc<Page>>) -> Result<(Page, bool)> {
        let last = pages[pages.len() - 1].clone();
        let entries: Vec<&String> = pages.iter().flat_map(|page| &page.entries).collect();
        self.claim(run, self.values.needed_by(entries).await?.into_iter().collect()).await?;
        let turn = self.restores.acquire().await;
        let (values, id) = (self.values.clone(), run.clone());
        let restore = move || {
            Live::restore_or_start(&values, id, &Vec::from_iter(pages.iter().flat_map(|page| &page.entries)))
        };
        let (live, is_whole) = tokio::task::spawn_blocking(restore).await.map_err(storage)?;
        drop(turn);
        let RunSummary { status, ended_at, usage, .. } = last.summary;
        let summary = live.as_ref().map_or_else(|| last.summary.clone(), Live::summary);
        let index = Index {
            is_first: true,
            asks: live.as_ref().map(Live::asks).unwrap_or_default(),
            scopes: live.iter().flat_map(|live| live.core().scopes()).cloned().collect(),
        };
        let page = Page::standing_for(&last, RunSummary { status, ended_at, usage, ..summary }, index);
        let marks = [lasting_marks(&page), state_marks(&page)].concat();
        let write = |mark: Path| async move { self.store.create(&mark, String::new()).await.map(drop) };
        stream::iter(marks).map(Ok).try_for_each_concurrent(TRANSFERS_AT_ONCE, write).await?;
        if is_whole {
            self.store
                .create(&stand_in(run, page.number), serde_json::to_string(&page).map_err(storage)?)
                .await?;
        }
        Ok((page, is_whole))
    }
}

fn stand_in(run: &RunId, number: u64) -> Path {
    journal(run).join(format!("{number:010}{INDEXED}"))
}
