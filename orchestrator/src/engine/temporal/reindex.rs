//! Indexes the runs that the first release wrote, whose pages have no index, by reading each once.
//!
//! Such a run has markers under `lists/`. They serve as the work queue, and are deleted once the run is indexed. A
//! replica of that release keeps adding them for as long as it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::RunId;

use super::Replica;
use super::error::TemporalError;
use super::index::{permanent_markers, state_markers};
use super::pages::{Page, PageIndex, journal};
use crate::engine::active::{ActiveRun, MAX_CONCURRENT_RESTORES};
use crate::engine::{Result, RunSummary, blocking};

const OLD_MARKERS: &str = "lists";
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const INDEX_WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// The suffix of an index page: an object with no entries that supplies the index of a run's last unindexed page.
pub const INDEX_SUFFIX: &str = ".index";

impl Replica {
    pub async fn keep_indexed(self: Arc<Self>) {
        loop {
            if let Err(error) = self.reindex().await {
                tracing::error!(%error, "the runs of an earlier release could not be indexed; retrying");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Lists are incomplete until this returns.
    pub async fn wait_until_indexed(&self) -> Result<()> {
        let indexed = tokio::time::timeout(INDEX_WAIT_TIMEOUT, self.is_indexed.cancelled()).await;
        indexed.map_err(|_| TemporalError::Indexing.into())
    }

    pub async fn reindex(&self) -> Result<()> {
        let _lock = self.reindexing.lock().await;
        let mut runs = BTreeMap::<RunId, Vec<(u64, Path)>>::new();
        for marker in self.store.paths(&OLD_MARKERS.into()).await? {
            if let [_, run, _, since] =
                marker.filename().unwrap_or_default().split('_').collect::<Vec<_>>()[..]
            {
                let since = since.parse().unwrap_or_default();
                runs.entry(RunId(run.into())).or_default().push((since, marker.clone()));
            }
        }
        let index = |(run, markers): (RunId, Vec<(u64, Path)>)| async move {
            let (pages, is_complete) = self.index_run(&run).await?;
            // A marker is written before its page, so one whose page does not exist yet is kept.
            let done = markers.into_iter().filter(|(since, _)| is_complete && *since < pages);
            self.store.delete(done.map(|(_, marker)| marker).collect()).await
        };
        stream::iter(runs).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_RESTORES * 2, index).await?;
        self.is_indexed.cancel();
        Ok(())
    }

    /// Returns the run's last page or, if that has no index, its index page.
    pub async fn last_indexed(&self, run: &RunId) -> Result<Option<Arc<Page>>> {
        let Some(last) = self.pages.last(run).await? else { return Ok(None) };
        if last.index.is_some() {
            return Ok(Some(last));
        }
        match self.store.get(&index_page_path(run, last.number)).await? {
            Some(text) => Ok(Some(serde_json::from_slice(&text)?)),
            None => {
                let pages = self.pages.range(run, 0..last.number + 1).await?;
                Ok(Some(Arc::new(self.index_pages(run, pages).await?.0)))
            }
        }
    }

    /// Returns the number of the run's pages, and whether all were readable. A damaged run is retried later.
    async fn index_run(&self, run: &RunId) -> Result<(u64, bool)> {
        if self.pages.generation(run).await?.is_none() {
            return Ok((0, false));
        }
        let (mut pages, is_readable) = self.pages.readable(run).await?;
        let count = pages.last().map_or(0, |last| last.number + 1);
        pages.truncate(pages.iter().rposition(|page| page.index.is_none()).map_or(0, |last| last + 1));
        let Some(last) = pages.last() else { return Ok((count, is_readable)) };
        if self.store.has(&index_page_path(run, last.number)).await? {
            return Ok((count, true));
        }
        Ok((count, self.index_pages(run, pages).await?.1 && is_readable))
    }

    /// Writes the markers and value owners for these pages, of which there must be at least one.
    async fn index_pages(&self, run: &RunId, pages: Vec<Arc<Page>>) -> Result<(Page, bool)> {
        let last = pages[pages.len() - 1].clone();
        let entries: Vec<String> = pages.iter().flat_map(|page| &page.entries).cloned().collect();
        self.claim(run, self.values.needed_by(&entries).await?.into_iter().collect()).await?;
        let permit = self.restores.acquire().await;
        let (values, id) = (self.values.clone(), run.clone());
        let (active, is_complete) =
            blocking(move || ActiveRun::restore_for_index(&values, id, &entries)).await?;
        drop(permit);
        let RunSummary { status, ended_at, usage, .. } = last.summary;
        let summary = active.as_ref().map_or_else(|| last.summary.clone(), ActiveRun::summary);
        let index = PageIndex {
            is_first: true,
            approvals: active.as_ref().map(ActiveRun::approvals).unwrap_or_default(),
            scopes: active.iter().flat_map(|active| active.core().scopes()).cloned().collect(),
        };
        let summary = RunSummary { status, ended_at, usage, ..summary };
        let mut page = Page { summary, index: Some(index), status_since: last.number, ..Page::clone(&last) };
        (page.execution, page.handled, page.entries, page.calls, page.dropped, page.messages) =
            Default::default();
        let markers = [permanent_markers(&page), state_markers(&page)].concat();
        self.store.create_all(markers.into_iter().map(|marker| (marker, String::new())).collect()).await?;
        if is_complete {
            self.store.create(&index_page_path(run, page.number), serde_json::to_string(&page)?).await?;
        }
        Ok((page, is_complete))
    }
}

fn index_page_path(run: &RunId, number: u64) -> Path {
    journal(run).join(format!("{number:010}{INDEX_SUFFIX}"))
}
