//! Lists and counts, as empty objects whose names sort newest first.
//!
//! Temporal's own lists forget a run at the end of its retention. A mark is written before its page, so none
//! is ever missing, and is checked against the run's last page when it is read, so one too many does no harm.

use futures_util::future::{join_all, ready, try_join_all};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use orkas_core::run::{Millis, RunId, RunStatus};

use super::Shared;
use super::pages::Page;
use super::store::TRANSFERS_AT_ONCE;
use crate::engine::index::{Label, scope_labels};
use crate::engine::values::hash_of;
use crate::engine::{EngineError, RunFilter, RunIndexKey, RunSummary, StateFilter};

/// Sorts after every name that starts with what it is added to.
pub const PAST: char = 'z';

type Result<T> = std::result::Result<T, EngineError>;

/// The marks that hold while the run stays in the state that this page leaves it in.
pub fn state_marks(page: &Page) -> Vec<Path> {
    let run = &page.summary;
    let labels = run.states(page.asks()).flat_map(|state| labels(run, state));
    labels.map(|label| mark(&label, run, page.status_since)).collect()
}

/// The marks that this page adds for good.
pub fn lasting_marks(page: &Page) -> Vec<Path> {
    let (run, Some(index)) = (&page.summary, &page.index) else { return Vec::new() };
    let mut lasting = Vec::from_iter(scope_labels(&index.scopes));
    if index.is_first {
        lasting.extend(labels(run, StateFilter::Any));
        lasting.push(RunIndexKey::ShortId(run.id.short().to_owned()).label());
    }
    lasting.iter().map(|label| mark(label, run, 0)).collect()
}

fn labels(run: &RunSummary, state: StateFilter) -> Vec<Label> {
    let mut labels = run.tenant_labels(state);
    labels.push(everyones(true, state));
    labels.extend(run.parent.is_none().then(|| everyones(false, state)));
    labels
}

fn everyones(with_children: bool, state: StateFilter) -> Label {
    Label::new(if with_children { "all" } else { "outermost" }, "", state)
}

fn folder(label: &Label) -> Path {
    Path::from_iter(["labels", &label.0])
}

/// Its name lets a list pass over children and other names without reading their pages.
fn mark(label: &Label, run: &RunSummary, since: u64) -> Path {
    let kind = if run.parent.is_some() { "child" } else { "outermost" };
    folder(label).join(format!("{}_{}_{kind}_{since}", place(run.started_at, &run.id), tag(&run.name)))
}

impl Shared {
    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        self.wait_until_indexed().await?;
        let after = match &filter.after {
            Some(run) => match self.pages.last(run).await? {
                Some(page) => format!("{}{PAST}", place(page.summary.started_at, run)),
                None => return Ok(Vec::new()),
            },
            None => String::new(),
        };
        let labels = match &filter.key {
            Some(key) => filter.key_labels(key),
            None => filter.tenant_labels().unwrap_or_else(|| vec![everyones(filter.children, filter.state)]),
        };
        let read = labels.into_iter().map(|label| self.read_page(label, filter, &after));
        let mut runs = try_join_all(read).await?.concat();
        runs.sort_by_cached_key(|run| place(run.started_at, &run.id));
        runs.dedup_by(|a, b| a.id == b.id);
        runs.truncate(filter.limit);
        Ok(runs)
    }

    async fn read_page(&self, label: Label, filter: &RunFilter, after: &str) -> Result<Vec<RunSummary>> {
        self.read_list(label, filter, after).await?.take(filter.limit).try_collect().await
    }

    /// The outermost runs that began before this time, newest first.
    pub async fn begun_before<'a>(
        &'a self,
        time: Millis,
        filter: &'a RunFilter,
    ) -> Result<BoxStream<'a, Result<RunSummary>>> {
        self.read_list(everyones(false, filter.state), filter, &format!("{}{PAST}", falling(time))).await
    }

    async fn read_list<'a>(
        &'a self,
        label: Label,
        filter: &'a RunFilter,
        after: &str,
    ) -> Result<BoxStream<'a, Result<RunSummary>>> {
        let is_lasting = filter.key.is_some() || filter.state == StateFilter::Any;
        let tag = filter.name.as_deref().map(tag);
        let may_match = move |name: &String| {
            let mut parts = name.split('_').skip(2);
            let (own_tag, kind) = (parts.next(), parts.next());
            (tag.is_none() || own_tag == tag.as_deref()) && (filter.children || kind == Some("outermost"))
        };
        let names =
            self.store.names(&folder(&label), after).await?.try_filter(move |name| ready(may_match(name)));
        let pages = names.map_ok(move |name| self.listed(label.clone(), name, is_lasting));
        let runs = pages.try_buffered(TRANSFERS_AT_ONCE.min(filter.limit.max(1))).try_filter_map(|found| {
            ready(Ok(found.filter(|(run, is_asking)| filter.matches(run, *is_asking)).map(|(run, _)| run)))
        });
        Ok(runs.boxed())
    }

    /// The run, and whether it asks. `None` if the mark does not hold.
    async fn listed(
        &self,
        label: Label,
        name: String,
        is_lasting: bool,
    ) -> Result<Option<(RunSummary, bool)>> {
        let [_, run, _, _, since] = name.split('_').collect::<Vec<_>>()[..] else { return Ok(None) };
        let Some(page) = self.last_indexed(&RunId(run.into())).await? else { return Ok(None) };
        let path = folder(&label).join(&*name);
        let holds = if is_lasting {
            path == mark(&label, &page.summary, 0)
        } else {
            state_marks(&page).contains(&path)
        };
        if holds {
            return Ok(Some((page.summary.clone(), !page.asks().is_empty())));
        }
        // Otherwise its page may be about to come.
        if since.parse().is_ok_and(|since: u64| since <= page.number) {
            self.store.sweep(vec![path]).await;
        }
        Ok(None)
    }

    pub async fn count(&self, status: RunStatus) -> Result<u64> {
        self.wait_until_indexed().await?;
        let label = everyones(false, StateFilter::Status(status));
        let names: Vec<_> = self.store.names(&folder(&label), "").await?.try_collect().await?;
        let count = names.len();
        // A crash can leave a mark too many, and checking all would take a request for each run.
        let sample = fastrand::choose_multiple(names, TRANSFERS_AT_ONCE);
        let checked = join_all(sample.into_iter().map(|name| self.listed(label.clone(), name, false)));
        Ok((count - checked.await.iter().filter(|run| matches!(run, Ok(None))).count()) as u64)
    }
}

pub fn place(at: Millis, run: &RunId) -> String {
    format!("{}_{run}", falling(at))
}

pub fn falling(number: u64) -> String {
    format!("{:016x}", !number)
}

/// Stands for a run's name, which may be any text.
fn tag(name: &str) -> String {
    hash_of(name)[..16].to_owned()
}
