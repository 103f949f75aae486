//! Caches token counts by content. A hit changes only the speed, never the result.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;
use quick_cache::sync::Cache;

use super::annotations::Annotations;
use super::history::{HistoryFormat, Outline};
use super::unforeseen::UnforeseenInput;
use crate::catalogue::Counting;
use crate::fingerprint::Fingerprint;
use crate::json::{Document, Item, Json, RUN_ITEMS};
use crate::pricing::Features;

pub struct CountCache {
    outlines: Cache<Fingerprint, Outline>,
    /// The outlines of a run of messages, by the fingerprint of the history up to its end.
    runs: Cache<Fingerprint, [Outline; RUN_ITEMS]>,
    annotations: Cache<Fingerprint, Annotations>,
    values: Cache<Fingerprint, Tokens>,
    tool_features: Cache<Fingerprint, Option<Arc<Features>>>,
    unforeseen: Cache<Fingerprint, UnforeseenInput>,
}

impl CountCache {
    pub fn new(messages: usize) -> Self {
        Self {
            outlines: Cache::new(messages),
            runs: Cache::new(messages.div_ceil(2 * RUN_ITEMS)),
            annotations: Cache::new(messages),
            tool_features: Cache::new(messages.div_ceil(256)),
            values: Cache::new(messages / 16),
            unforeseen: Cache::new(messages / 16),
        }
    }

    /// Outlines each message of `document`, counting only those that are new.
    pub fn outline(
        &self,
        document: &Document,
        format: &dyn HistoryFormat,
        counting: Counting,
    ) -> Vec<Outline> {
        let scope = document.scope().with(&(format.field(), counting));
        let outline = |item: &Item| {
            cached(&self.outlines, scope.then(item.fingerprint), || {
                format.outline(document.item(item), counting)
            })
        };
        let items = document.items(format.field());
        let (runs, rest) = items.as_chunks::<RUN_ITEMS>();
        let mut outlines = Vec::with_capacity(items.len());
        for run in runs {
            outlines.extend(cached(&self.runs, scope.then(run[RUN_ITEMS - 1].prefix), || {
                run.each_ref().map(outline)
            }));
        }
        outlines.extend(rest.iter().map(outline));
        outlines
    }

    /// Returns `read` of the request's `tools`, which clients resend unchanged.
    pub(super) fn tool_features(
        &self,
        document: &Document,
        read: fn(Json<'_>) -> Option<Arc<Features>>,
    ) -> Option<Arc<Features>> {
        cached(&self.tool_features, document.items("tools").last()?.prefix, || read(document.get("tools")))
    }

    pub(super) fn annotate(&self, document: &Document, format: &dyn HistoryFormat) -> Vec<Annotations> {
        let annotate = |item: &Item| {
            let key = document.scope().then(item.fingerprint);
            cached(&self.annotations, key, || format.annotations(document.item(item)))
        };
        document.items(format.field()).iter().map(annotate).collect()
    }

    pub(super) fn unforeseen_in_message(&self, document: &Document, item: &Item) -> UnforeseenInput {
        let key = document.scope().then(item.fingerprint);
        cached(&self.unforeseen, key, || UnforeseenInput::in_message(document.item(item)))
    }

    /// Returns the unforeseen input that a request asks for outside its messages.
    pub fn unforeseen_in_fields(&self, document: &Document) -> UnforeseenInput {
        let mut found = UnforeseenInput::in_fields(document);
        if let Some(last) = document.items("tools").last() {
            found +=
                cached(&self.unforeseen, last.prefix, || UnforeseenInput::in_tools(document.get("tools")));
        }
        found
    }

    /// Returns `count` of a top-level field that clients resend unchanged, such as `tools`; zero if it is missing.
    pub fn field(
        &self,
        document: &Document,
        name: &str,
        counting: Counting,
        count: impl FnOnce(Json<'_>) -> Tokens,
    ) -> Tokens {
        let Some(value) = document.get(name).present() else { return Tokens::ZERO };
        let key = document.scope().with(&(name, counting, Fingerprint::of(value.raw())));
        cached(&self.values, key, || count(value))
    }
}

fn cached<T: Clone>(cache: &Cache<Fingerprint, T>, key: Fingerprint, compute: impl FnOnce() -> T) -> T {
    cache.get(&key).unwrap_or_else(|| {
        let value = compute();
        cache.insert(key, value.clone());
        value
    })
}
