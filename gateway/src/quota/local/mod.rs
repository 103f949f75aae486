//! One machine: calls are decided in memory, and a background task copies the result to the data folder.

mod account;
mod book;
mod ledger;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::alert::{Announcer, Reading};
use super::charges::{Bill, Charge, Charges, requests_in};
use super::claim::Claim;
use super::clock::Clock;
use super::metrics::Metrics;
use super::room::Grant;
use crate::state::{Folder, OpenError, StateError};
use crate::usage::Tally;
pub use book::Book;
use ledger::{Ledger, Record};
use orkas_gateway_core::budget::Amount;
use orkas_gateway_core::error::GatewayError;

/// Half of the second that `kill -9` may lose, which leaves the other half for writing.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub struct Local {
    ledger: Ledger,
    /// With what the ledger has yet to be told of: calls that nothing limits take none of its locks.
    charges: Charges<Amount>,
    writer: Mutex<Writer>,
    /// Apart from the writer, so that a long report delays no save.
    reader: Mutex<Book>,
    clock: Clock,
    announcer: Announcer,
    metrics: Metrics,
}

struct Writer {
    book: Book,
    /// What the last save failed to write.
    unsaved: Option<(Vec<Record>, Vec<Charge<Amount>>)>,
    swept_at: Option<Duration>,
}

impl Local {
    pub fn open(
        folder: &Folder,
        clock: Clock,
        announcer: Announcer,
        metrics: Metrics,
    ) -> Result<Self, OpenError> {
        let (book, ledger) = (Book::open(folder)?, Ledger::default());
        book.restore(&ledger)
            .map_err(|error| OpenError::Unreadable(folder.file(book::FILE), std::io::Error::other(error)))?;
        Ok(Self {
            ledger,
            charges: Charges::default(),
            writer: Mutex::new(Writer { book, unsaved: None, swept_at: None }),
            reader: Mutex::new(Book::open(folder)?),
            clock,
            announcer,
            metrics,
        })
    }

    pub fn reserve(&self, claim: &Claim) -> Result<Grant, GatewayError> {
        self.ledger.reserve(claim, self.clock.now())
    }

    pub fn settle(&self, claim: &Claim, grant: Option<Grant>, bill: Bill<'_>) {
        let (now, used) = (self.clock.now(), Amount::from(bill.totals));
        let Some(grant) = grant else {
            return self.charges.add(claim, bill, now.day(), |untold| *untold += used);
        };
        for reading @ Reading { cap, spent, .. } in self.ledger.settle(claim, grant, used, now) {
            self.metrics.used.show(claim, reading);
            // Spend only grows within a period, so it crosses a level once.
            if spent.saturating_sub(used[cap.unit]) < cap.alert && cap.alert <= spent {
                self.announcer.announce(claim, reading);
            }
        }
        self.charges.add(claim, bill, now.day(), |_| {});
    }

    pub async fn report(self: Arc<Self>, mut tally: Tally) -> Result<Tally, StateError> {
        let report = spawn_blocking(move || {
            self.save()?;
            self.reader.lock().tally(&mut tally)?;
            Ok(tally)
        });
        report.await.map_err(|error| StateError::Failed(error.to_string()))?
    }

    pub async fn keep_saving(self: Arc<Self>, stopping: CancellationToken) {
        let mut was_failing = false;
        loop {
            let is_last = tokio::time::timeout(SAVE_EVERY, stopping.cancelled()).await.is_ok();
            let local = self.clone();
            let failure = spawn_blocking(move || local.save()).await.ok().and_then(Result::err);
            if let Some(error) = failure.as_ref().filter(|_| is_last || !was_failing) {
                tracing::error!(cause = %error, "usage cannot be saved; budgets hold until the gateway stops");
            }
            was_failing = failure.is_some();
            if is_last {
                return;
            }
        }
    }

    /// Blocks on the disk.
    pub fn save(&self) -> rusqlite::Result<()> {
        let mut writer = self.writer.lock();
        self.ledger.forget_excess_tasks();
        let saved = self.write(&mut writer);
        let waiting =
            writer.unsaved.as_ref().map_or(0, |(_, taken)| requests_in(taken) + self.charges.requests());
        self.metrics.unsaved.set(waiting.cast_signed());
        saved
    }

    fn write(&self, Writer { book, unsaved, swept_at }: &mut Writer) -> rusqlite::Result<()> {
        let now = self.clock.now();
        if let Some((records, charges)) = unsaved {
            book.write(records, charges)?;
        }
        let charges = self.charges.take();
        for charge in charges.iter().filter(|charge| charge.notes != Amount::default()) {
            self.ledger.add_spend(&charge.claim.caller.key.name, charge.notes, now.wall);
        }
        let (records, charges) = unsaved.insert((self.ledger.take_unsaved(), charges));
        book.write(records, charges)?;
        *unsaved = None;

        if swept_at.is_none_or(|then| now.monotonic >= then + SWEEP_EVERY) {
            self.ledger.forget_expired_tasks(now.wall);
            if book.forget_old_task_usage(now.day())? {
                *swept_at = Some(now.monotonic);
            }
        }
        Ok(())
    }
}
