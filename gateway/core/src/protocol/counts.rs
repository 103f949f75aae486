//! Counts already made, by content. They change speed only, never a result.

use orkas_shared::tokens::Tokens;
use quick_cache::sync::Cache;

use super::annotations::Annotations;
use super::history::{HistoryFormat, Outline};
use crate::catalogue::Counting;
use crate::fingerprint::Fingerprint;
use crate::json::{Document, Item, Json};

pub struct Counts {
    outlines: Cache<Fingerprint, Outline>,
    annotations: Cache<Fingerprint, Annotations>,
    values: Cache<Fingerprint, Tokens>,
}

impl Counts {
    pub fn new(messages: usize) -> Self {
        Self {
            outlines: Cache::new(messages),
            annotations: Cache::new(messages),
            values: Cache::new(messages / 16),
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
            let key = scope.then(item.print);
            self.outlines.get(&key).unwrap_or_else(|| {
                let outline = format.outline(document.item(item), counting);
                self.outlines.insert(key, outline);
                outline
            })
        };
        document.items(format.field()).iter().map(outline).collect()
    }

    pub(super) fn annotate(&self, document: &Document, format: &dyn HistoryFormat) -> Vec<Annotations> {
        let annotate = |item: &Item| {
            let key = document.scope().then(item.print);
            self.annotations.get(&key).unwrap_or_else(|| {
                let annotations = format.annotations(document.item(item));
                self.annotations.insert(key, annotations);
                annotations
            })
        };
        document.items(format.field()).iter().map(annotate).collect()
    }

    /// `count` of a top-level field that clients resend unchanged, such as `tools`; zero if it is missing.
    pub fn field(
        &self,
        document: &Document,
        name: &str,
        counting: Counting,
        count: impl FnOnce(Json<'_>) -> Tokens,
    ) -> Tokens {
        let Some(value) = document.get(name).present() else { return Tokens::ZERO };
        let key = document.scope().with(&(name, counting, Fingerprint::of(value.raw())));
        self.values.get(&key).unwrap_or_else(|| {
            let tokens = count(value);
            self.values.insert(key, tokens);
            tokens
        })
    }
}
