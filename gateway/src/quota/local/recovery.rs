//! Charges the calls of an earlier process: those in its journal, and those that it left in flight.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::Local;
use super::journal::{JournalEntries, JournalEntry};
use crate::quota::charges::CallUsage;
use crate::quota::receipt::{OpenCall, Payer, Receipt};
use crate::usage::Totals;

impl Local {
    /// This changes only memory, so it gives the same result if the process dies again before the next save.
    pub(super) fn recover(&self, mut open_calls: BTreeMap<u64, OpenCall>, entries: JournalEntries) {
        let time = |second| Timestamp::from_second(second).unwrap_or_default();
        let mut confirmations = Vec::new();
        for (number, entry) in entries {
            match entry {
                JournalEntry::Opened(call) => _ = open_calls.insert(number, call),
                JournalEntry::Settled { id, at, model, counters } => {
                    let Some(call) = open_calls.remove(&id) else { continue };
                    self.journal.lock().close(id);
                    self.charge(&call.payer, &model, counters.into(), time(at));
                }
                JournalEntry::Confirmed { receipt, at, counters } => {
                    confirmations.push((receipt, at, counters))
                }
            }
        }
        if !open_calls.is_empty() {
            tracing::warn!(
                calls = open_calls.len(),
                "calls in flight at the last exit are charged as unconfirmed"
            );
        }
        for (id, call) in open_calls {
            self.journal.lock().close(id);
            self.charge(&call.payer, "", call.totals(), call.time());
            self.metrics.count_unconfirmed(&call.payer.key, call.totals());
        }
        // These come last, because each takes back one of the charges above or of an earlier start.
        for (receipt, at, counters) in confirmations {
            self.apply_confirmation(&receipt, counters.into(), time(at));
        }
    }

    pub fn confirm(&self, receipt: &Receipt, totals: Totals) {
        let (_no_save, now) = (self.save_lock.read(), self.clock.now().wall);
        self.journal.lock().confirm_call(receipt, now.as_second(), totals.counters());
        self.apply_confirmation(receipt, totals, now);
    }

    fn apply_confirmation(&self, receipt: &Receipt, totals: Totals, at: Timestamp) {
        if let Some(call) = &receipt.open_call {
            self.ledger.refund(&call.payer.claim(), call.amount, call.time());
            self.journal.lock().refund(call.clone());
        }
        self.charge(&receipt.payer, &receipt.model, totals, at);
    }

    fn charge(&self, payer: &Payer, model: &str, totals: Totals, at: Timestamp) {
        let claim = payer.claim();
        self.ledger.charge(&claim, totals.into(), at);
        self.charges.add(&claim, CallUsage { model, totals }, Offset::UTC.to_datetime(at).date(), |_| {});
    }
}
