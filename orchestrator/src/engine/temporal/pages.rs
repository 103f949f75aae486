//! A run's journal in the store: one page for each step, numbered from 0 without gaps.
//!
//! Creating a page is the commit. A writer that finds its number taken adopts the existing page, so a step that
//! Temporal repeats has one result. Pages never change, so any replica may cache them. An erased run's id can be
//! reused, so a cached page belongs to one generation of its run.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::{Millis, RunId, Scope, SignalError, Slot};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::error::TemporalError;
use super::reindex::INDEX_SUFFIX;
use super::store::{MAX_TRANSFERS, ReplicaStore};
use super::wire::{CallRef, Delivery, PayloadId};
use crate::engine::{EngineError, PendingApproval, Result, RunSummary};

const CACHED_BYTES: u64 = 64 << 20;
const CACHED_PAGES: usize = 50_000;
const CACHED_LENGTHS: usize = 10_000;
const PAGE_SUFFIX: &str = ".json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    pub number: u64,
    pub execution: String,
    /// Each delivery that this step handled, with whether it started the run.
    #[serde(rename = "heard")]
    pub handled: Vec<(Delivery, std::result::Result<bool, SignalError>)>,
    /// The step's entries, packed.
    pub entries: Vec<String>,
    /// The `seq` of the run's last entry so far.
    pub seq: u64,
    pub calls: Vec<ScheduledCall>,
    pub dropped: Vec<ScheduledCall>,
    #[serde(rename = "letters")]
    pub messages: Vec<SentMessage>,
    pub wake_at: Option<Millis>,
    pub is_over: bool,
    pub summary: RunSummary,
    /// The page on which the run got its status, or started or stopped waiting for an approval.
    pub status_since: u64,
    /// Pages of the first release have no index.
    #[serde(default)]
    pub index: Option<PageIndex>,
}

/// What the index holds of a run besides its summary.
#[derive(Clone, Serialize, Deserialize)]
pub struct PageIndex {
    /// The previous page has no index, or there is no previous page.
    pub is_first: bool,
    #[serde(rename = "asks")]
    pub approvals: Vec<PendingApproval>,
    /// The scopes that the run started to use on this page.
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ScheduledCall {
    pub id: PayloadId,
    pub slot: Slot,
    pub attempt: u32,
    /// The tool and its `max_concurrency`, if it has one.
    pub gate: Option<(String, NonZeroU32)>,
}

impl ScheduledCall {
    pub fn call(&self, run: &RunId) -> CallRef {
        CallRef { run: run.clone(), id: self.id.clone(), label: self.slot.to_string() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SentMessage {
    pub id: PayloadId,
    pub to: RunId,
    pub starts: bool,
}

/// Distinguishes a run's first page from that of an erased run with the same id.
pub type Generation = Arc<str>;

type CacheKey = (RunId, Generation, u64);

#[derive(Clone)]
struct PageWeighter;

impl Weighter<CacheKey, (Arc<Page>, usize)> for PageWeighter {
    fn weight(&self, _: &CacheKey, (_, bytes): &(Arc<Page>, usize)) -> u64 {
        *bytes as u64
    }
}

pub enum AddResult {
    New,
    /// There is such a page already.
    Taken,
    /// The run has been erased, and the page may have been stored after that.
    Erased,
}

pub struct Pages {
    store: ReplicaStore,
    cached: Cache<CacheKey, (Arc<Page>, usize), PageWeighter>,
    /// Each run's last seen generation, and a lower bound on its number of pages.
    known: Cache<RunId, (Generation, u64)>,
}

impl Pages {
    pub fn new(store: ReplicaStore) -> Self {
        let cached = Cache::with_weighter(CACHED_PAGES, CACHED_BYTES, PageWeighter);
        Self { store, cached, known: Cache::new(CACHED_LENGTHS) }
    }

    /// Reads the generation from the store. Returns `None` if the run does not exist.
    pub async fn generation(&self, run: &RunId) -> Result<Option<Generation>> {
        // Callers can send any text as an id.
        if uuid::Uuid::try_parse(&run.0).is_err() {
            return Ok(None);
        }
        let Some(first) = self.store.head(&path(run, 0)).await? else {
            self.known.remove(run);
            return Ok(None);
        };
        let generation = Generation::from(first.e_tag.unwrap_or_else(|| first.last_modified.to_string()));
        if self.known.get(run).is_none_or(|(known, _)| known != generation) {
            self.known.insert(run.clone(), (generation.clone(), 1));
        }
        Ok(Some(generation))
    }

    pub async fn add(&self, page: &Arc<Page>) -> Result<AddResult> {
        let (run, text) = (&page.summary.id, serde_json::to_string(page)?);
        let bytes = text.len();
        let is_new = self.store.create(&path(run, page.number), text).await?;
        let Some(generation) = self.generation(run).await? else { return Ok(AddResult::Erased) };
        if !is_new {
            return Ok(AddResult::Taken);
        }
        self.cached.insert((run.clone(), generation, page.number), (page.clone(), bytes));
        Ok(AddResult::New)
    }

    /// A cached page belongs to the generation that was last seen.
    pub async fn find(&self, run: &RunId, number: u64) -> Result<Option<Arc<Page>>> {
        let key = self.known.get(run).map(|(generation, _)| (run.clone(), generation, number));
        if let Some((page, _)) = key.as_ref().and_then(|key| self.cached.get(key)) {
            return Ok(Some(page));
        }
        let Some(text) = self.store.get(&path(run, number)).await? else { return Ok(None) };
        let unreadable = |error| TemporalError::UnreadablePage(run.clone(), number, error);
        let page: Arc<Page> = serde_json::from_slice(&text).map_err(unreadable)?;
        if let Some(key) = key {
            self.cached.insert(key, (page.clone(), text.len()));
        }
        Ok(Some(page))
    }

    /// Returns the pages that are not damaged, and whether that is all of them.
    pub async fn readable(&self, run: &RunId) -> Result<(Vec<Arc<Page>>, bool)> {
        let mut paths = self.store.paths(&journal(run)).await?;
        paths.retain(|path| path.as_ref().ends_with(PAGE_SUFFIX));
        let pages: Vec<_> = self.read_uncached(&paths).await?.into_iter().flatten().collect();
        let is_all = pages.len() == paths.len();
        Ok((pages, is_all))
    }

    /// Reads the pages and index pages among these objects. One that is damaged or missing is `None`.
    pub async fn read_uncached(&self, objects: &[Path]) -> Result<Vec<Option<Arc<Page>>>> {
        let is_page =
            |path: &&Path| [PAGE_SUFFIX, INDEX_SUFFIX].iter().any(|end| path.as_ref().ends_with(end));
        let paths: Vec<Path> = objects.iter().filter(is_page).cloned().collect();
        let read = |path: Path| async move {
            Ok(self.store.get(&path).await?.and_then(|text| serde_json::from_slice(&text).ok()))
        };
        stream::iter(paths).map(read).buffered(MAX_TRANSFERS).try_collect().await
    }

    pub async fn get(&self, run: &RunId, number: u64) -> Result<Arc<Page>> {
        match self.find(run, number).await? {
            Some(page) => Ok(page),
            None if self.generation(run).await?.is_none() => Err(EngineError::NoSuchRun(run.clone())),
            None => Err(TemporalError::MissingPage(run.clone(), number).into()),
        }
    }

    pub async fn range(&self, run: &RunId, numbers: Range<u64>) -> Result<Vec<Arc<Page>>> {
        stream::iter(numbers).map(|number| self.get(run, number)).buffered(MAX_TRANSFERS).try_collect().await
    }

    /// Counts the run's pages. It takes two requests if none is new, and otherwise a binary search.
    pub async fn count(&self, run: &RunId) -> Result<u64> {
        let Some(generation) = self.generation(run).await? else { return Ok(0) };
        let seen = self.known.get(run).filter(|(seen, _)| *seen == generation);
        let (mut known, mut stride) = (seen.map_or(1, |(_, length)| length), 1);
        while self.find(run, known + stride - 1).await?.is_some() {
            (known, stride) = (known + stride, stride * 2);
        }
        while stride > 1 {
            stride /= 2;
            if self.find(run, known + stride - 1).await?.is_some() {
                known += stride;
            }
        }
        self.known.insert(run.clone(), (generation, known));
        Ok(known)
    }

    pub async fn last(&self, run: &RunId) -> Result<Option<Arc<Page>>> {
        match self.count(run).await? {
            0 => Ok(None),
            count => self.find(run, count - 1).await,
        }
    }

    /// Returns the number of the page that contains this entry, or `count` if none of the first `count` does.
    pub async fn find_entry_page(&self, run: &RunId, seq: u64, count: u64) -> Result<u64> {
        let (mut low, mut high) = (0, count);
        while seq > 1 && low < high {
            let middle = low.midpoint(high);
            if self.get(run, middle).await?.seq < seq {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }
}

impl Page {
    pub fn approvals(&self) -> &[PendingApproval] {
        self.index.as_ref().map_or(&[], |index| &index.approvals)
    }

    pub fn entries_after(&self, seq: u64) -> &[String] {
        let later = self.seq.saturating_sub(seq) as usize;
        &self.entries[self.entries.len().saturating_sub(later)..]
    }
}

/// Returns the folder of the objects that belong to this run alone.
pub fn journal(run: &RunId) -> Path {
    Path::from_iter(["journals", &run.0])
}

pub fn path(run: &RunId, number: u64) -> Path {
    journal(run).join(format!("{number:010}{PAGE_SUFFIX}"))
}
