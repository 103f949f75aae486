//! Orkas's export format: a header line, then the items in insertion order.

use std::collections::HashMap;

use orkas_core::run::Scope;
use serde_json::{Value, json};

use super::error::FormatError;
use super::{Batch, batches};
use crate::memory::{Item, Kind};

pub const FORMAT: &str = "orkas-memory";
pub const VERSION: u64 = 1;

/// `unconsolidated` counts the scope's sessions that wait for consolidation.
pub fn export_header(scope: &Scope, unconsolidated: u64) -> String {
    let head =
        json!({"format": FORMAT, "version": VERSION, "scope": scope, "unconsolidated": unconsolidated});
    format!("{head}\n")
}

pub fn export_lines(items: &[Item]) -> String {
    items.iter().map(|item| format!("{}\n", json!(item))).collect()
}

#[derive(Default)]
pub struct ExportReader {
    pub items: Vec<Item>,
    has_waiting_turns: bool,
}

impl ExportReader {
    pub fn read_header(&mut self, head: &Value) -> Result<(), FormatError> {
        self.has_waiting_turns |= head["unconsolidated"].as_u64() > Some(0);
        match &head["version"] {
            version if *version == VERSION => Ok(()),
            version => Err(FormatError::Version { found: version.clone() }),
        }
    }

    /// Unconsolidated turns come last, so that their facts are merged with all the imported ones.
    pub fn batches(self) -> Vec<Batch> {
        let reached = self.consolidated_through();
        let waits = |at: usize, item: &Item| {
            self.has_waiting_turns && item.kind == Kind::Turn && reached.get(&item.session) < Some(&at)
        };
        let (mut done, mut waiting) = (Vec::new(), Vec::new());
        for (at, item) in self.items.into_iter().enumerate() {
            if waits(at, &item) { &mut waiting } else { &mut done }.push(item);
        }
        let mut all = batches(done, false);
        add_supersede_pairs(&mut all);
        all.extend(batches(waiting, true));
        all
    }

    /// Returns the index of each session's last turn that is a source of a consolidated item, which has no `role`.
    fn consolidated_through(&self) -> HashMap<Option<String>, usize> {
        let (mut turns, mut reached) = (HashMap::new(), HashMap::new());
        for (at, item) in self.items.iter().enumerate() {
            if item.kind == Kind::Turn {
                turns.insert(&item.id, at);
            } else if item.role.is_none() {
                for &turn in item.sources.iter().filter_map(|id| turns.get(id)) {
                    let last = reached.entry(self.items[turn].session.clone()).or_insert(turn);
                    *last = turn.max(*last);
                }
            }
        }
        reached
    }
}

/// Puts each supersede pair in the first batch after which both of its items are stored.
fn add_supersede_pairs(batches: &mut [Batch]) {
    let items = batches.iter().enumerate().flat_map(|(at, batch)| batch.items.iter().map(move |it| (at, it)));
    let positions: HashMap<&String, usize> = items.clone().map(|(at, item)| (&item.id, at)).collect();
    let pairs = items.filter_map(|(at, item)| {
        let successor = item.superseded_by.as_ref()?;
        Some((at.max(*positions.get(successor)?), (item.id.clone(), successor.clone())))
    });
    for (at, pair) in pairs.collect::<Vec<_>>() {
        batches[at].supersede.push(pair);
    }
}
