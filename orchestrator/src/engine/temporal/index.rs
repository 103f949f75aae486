//! The index of runs, as markers: empty objects whose names sort newest first.
//!
//! Temporal's own lists forget a run after its retention period. A marker is written before its page, so none is ever
//! missing. It is checked against the run's last page when it is read, so a stale one does no harm.

use futures_util::future::{join_all, ready, try_join_all};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use orkas_core::run::{Millis, RunId, RunStatus};

use super::Replica;
use super::pages::Page;
use super::store::MAX_TRANSFERS;
use crate::engine::index::{IndexLabel, scope_labels};
use crate::engine::values::hash_of;
use crate::engine::{Result, RunFilter, RunIndexKey, RunSummary, StateFilter};

/// Appended to a prefix, this sorts after every name with that prefix.
const AFTER_PREFIX: char = 'z';

/// Returns the markers that are valid until the run leaves the state that it has on this page.
pub fn state_markers(page: &Page) -> Vec<Path> {
    let run = &page.summary;
    let labels = run.states(page.approvals()).flat_map(|state| labels(run, state));
    labels.map(|label| marker(&label, run, page.status_since)).collect()
}

/// Returns the markers that this page adds for the life of the run.
pub fn permanent_markers(page: &Page) -> Vec<Path> {
    let (run, Some(index)) = (&page.summary, &page.index) else { return Vec::new() };
    let mut permanent = Vec::from_iter(scope_labels(&index.scopes));
    if index.is_first {
        permanent.extend(labels(run, StateFilter::Any));
        permanent.push(RunIndexKey::ShortId(run.id.short().to_owned()).label());
    }
    permanent.iter().map(|label| marker(label, run, 0)).collect()
}

fn labels(run: &RunSummary, state: StateFilter) -> Vec<IndexLabel> {
    let mut labels = run.tenant_labels(state);
    labels.push(global_label(true, state));
    labels.extend(run.parent.is_none().then(|| global_label(false, state)));
    labels
}

fn global_label(with_children: bool, state: StateFilter) -> IndexLabel {
    IndexLabel::new(if with_children { "all" } else { "outermost" }, "", state)
}

fn folder(label: &IndexLabel) -> Path {
    Path::from_iter(["labels", &label.0])
}

/// The marker's name lets a query skip children and other flows without reading their pages.
fn marker(label: &IndexLabel, run: &RunSummary, since: u64) -> Path {
    let kind = if run.parent.is_some() { "child" } else { "outermost" };
    folder(label).join(format!("{}_{}_{kind}_{since}", sort_key(run.started_at, &run.id), tag(&run.name)))
}

impl Replica {
    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        self.wait_until_indexed().await?;
        let after = match &filter.after {
            Some(run) => match self.pages.last(run).await? {
                Some(page) => format!("{}{AFTER_PREFIX}", sort_key(page.summary.started_at, run)),
                None => return Ok(Vec::new()),
            },
            None => String::new(),
        };
        let labels = match &filter.key {
            Some(key) => filter.key_labels(key),
            None => {
                filter.tenant_labels().unwrap_or_else(|| vec![global_label(filter.children, filter.state)])
            }
        };
        let read = labels.into_iter().map(|label| self.read_page(label, filter, &after));
        let mut runs = try_join_all(read).await?.concat();
        runs.sort_by_cached_key(|run| sort_key(run.started_at, &run.id));
        runs.dedup_by(|a, b| a.id == b.id);
        runs.truncate(filter.limit);
        Ok(runs)
    }

    async fn read_page(&self, label: IndexLabel, filter: &RunFilter, after: &str) -> Result<Vec<RunSummary>> {
        self.read_list(label, filter, after).await?.take(filter.limit).try_collect().await
    }

    /// Lists the root runs that started before this time, newest first.
    pub async fn started_before<'a>(
        &'a self,
        time: Millis,
        filter: &'a RunFilter,
    ) -> Result<BoxStream<'a, Result<RunSummary>>> {
        self.read_list(global_label(false, filter.state), filter, &older_than(time)).await
    }

    async fn read_list<'a>(
        &'a self,
        label: IndexLabel,
        filter: &'a RunFilter,
        after: &str,
    ) -> Result<BoxStream<'a, Result<RunSummary>>> {
        let is_permanent = filter.key.is_some() || filter.state == StateFilter::Any;
        let tag = filter.name.as_deref().map(tag);
        let may_match = move |name: &String| {
            let mut parts = name.split('_').skip(2);
            let (own_tag, kind) = (parts.next(), parts.next());
            (tag.is_none() || own_tag == tag.as_deref()) && (filter.children || kind == Some("outermost"))
        };
        let names =
            self.store.names(&folder(&label), after).await?.try_filter(move |name| ready(may_match(name)));
        let pages = names.map_ok(move |name| self.listed(label.clone(), name, is_permanent));
        let runs = pages.try_buffered(MAX_TRANSFERS.min(filter.limit.max(1))).try_filter_map(|found| {
            ready(Ok(found.filter(|(run, waits)| filter.matches(run, *waits)).map(|(run, _)| run)))
        });
        Ok(runs.boxed())
    }

    /// Returns a marker's run and whether it awaits an approval, or `None` if the marker is stale.
    async fn listed(
        &self,
        label: IndexLabel,
        name: String,
        is_permanent: bool,
    ) -> Result<Option<(RunSummary, bool)>> {
        let [_, run, _, _, since] = name.split('_').collect::<Vec<_>>()[..] else { return Ok(None) };
        let Some(page) = self.last_indexed(&RunId(run.into())).await? else { return Ok(None) };
        let path = folder(&label).join(&*name);
        let is_valid = if is_permanent {
            path == marker(&label, &page.summary, 0)
        } else {
            state_markers(&page).contains(&path)
        };
        if is_valid {
            return Ok(Some((page.summary.clone(), !page.approvals().is_empty())));
        }
        // A marker for a later page is kept, since that page may be about to be written.
        if since.parse().is_ok_and(|since: u64| since <= page.number) {
            self.store.delete_quietly(vec![path]).await;
        }
        Ok(None)
    }

    pub async fn count(&self, status: RunStatus) -> Result<u64> {
        self.wait_until_indexed().await?;
        let label = global_label(false, StateFilter::Status(status));
        let names: Vec<_> = self.store.names(&folder(&label), "").await?.try_collect().await?;
        let count = names.len();
        // A crash can leave a stale marker. Checking all would take a request for each run, so a sample is checked.
        let sample = fastrand::choose_multiple(names, MAX_TRANSFERS);
        let checked = join_all(sample.into_iter().map(|name| self.listed(label.clone(), name, false)));
        Ok((count - checked.await.iter().filter(|run| matches!(run, Ok(None))).count()) as u64)
    }
}

pub fn sort_key(at: Millis, run: &RunId) -> String {
    format!("{}_{run}", descending(at))
}

/// Returns the name after which a listing holds only what is older than this time.
pub fn older_than(time: Millis) -> String {
    format!("{}{AFTER_PREFIX}", descending(time))
}

pub fn descending(number: u64) -> String {
    format!("{:016x}", !number)
}

/// Hashes a run's name, which may be any text, for use in an object's name.
fn tag(name: &str) -> String {
    hash_of(name)[..16].to_owned()
}
