//! One machine: calls are decided in memory, and a background task copies the result to the data folder.
//! Between two saves, a journal covers the calls that are under a budget.

mod account;
mod database;
mod journal;
mod journal_file;
mod ledger;
mod recovery;
mod tasks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use orkas_gateway_core::budget::Amount;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use parking_lot::{Mutex, RwLock};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::alert::{Alerter, BudgetLevel};
use super::allowance::{Allowance, Grant};
use super::charges::{CallUsage, Charges, requests_in};
use super::claim::Claim;
use super::clock::Clock;
use super::metrics::QuotaMetrics;
use crate::state::{Folder, OpenError, StateError};
use crate::usage::ReportBuilder;
use database::UsageChanges;
pub use database::UsageDatabase;
use journal::Journal;
use journal_file::JournalFile;
use ledger::Ledger;

/// `kill -9` may lose a second of the usage that no budget covers. This leaves half of it for writing.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Local {
    ledger: Ledger,
    /// Each charge carries the spend that the ledger has not seen yet, because unlimited calls skip the ledger.
    charges: Charges<Amount>,
    journal: Mutex<Journal>,
    is_journal_failing: AtomicBool,
    /// A save takes this exclusively, so that it covers a journal entry exactly when it covers the entry's charge.
    /// It is locked before the ledger, and the ledger before the journal.
    save_lock: RwLock<()>,
    writer: Mutex<Writer>,
    /// Reports have their own connection, so that a long one delays no save.
    reader: Mutex<UsageDatabase>,
    clock: Clock,
    alerter: Alerter,
    metrics: QuotaMetrics,
}

struct Writer {
    database: UsageDatabase,
    /// The journal's file that is not in use.
    spare: JournalFile,
    /// What the last save failed to write.
    unsaved: Option<UsageChanges>,
    swept_at: Option<Duration>,
}

impl Local {
    pub fn open(
        folder: &Folder,
        clock: Clock,
        alerter: Alerter,
        metrics: QuotaMetrics,
    ) -> Result<Self, OpenError> {
        let (database, ledger) = (UsageDatabase::open(folder)?, Ledger::default());
        let unreadable =
            |error| OpenError::Unreadable(folder.file(database::FILE), std::io::Error::other(error));
        database.restore(&ledger).map_err(unreadable)?;
        let (last_saved, open_calls) = database.journal_state().map_err(unreadable)?;
        let (journal, spare, entries) = Journal::open(folder, last_saved)?;
        let local = Self {
            ledger,
            journal: Mutex::new(journal),
            is_journal_failing: AtomicBool::new(false),
            save_lock: RwLock::default(),
            charges: Charges::default(),
            writer: Mutex::new(Writer { database, spare, unsaved: None, swept_at: None }),
            reader: Mutex::new(UsageDatabase::open(folder)?),
            clock,
            alerter,
            metrics,
        };
        local.recover(open_calls, entries);
        Ok(local)
    }

    pub fn check(&self, claim: &Claim) -> Result<(), GatewayError> {
        self.ledger.check(claim, self.clock.now())
    }

    pub fn reserve(&self, claim: &Claim) -> Result<Grant, GatewayError> {
        let now = self.clock.now();
        self.ledger
            .reserve(claim, now, |allowance| self.record_open_call(claim, allowance, now.wall.as_second()))
    }

    fn record_open_call(&self, claim: &Claim, allowance: Allowance, at: i64) -> Result<u64, GatewayError> {
        let recorded = self.journal.lock().open_call(claim, at, claim.unconfirmed_amount(allowance));
        let was_failing = self.is_journal_failing.load(Ordering::Relaxed);
        if was_failing != recorded.is_err() {
            self.is_journal_failing.store(recorded.is_err(), Ordering::Relaxed);
        }
        recorded.map_err(|error| {
            if !was_failing {
                tracing::error!(cause = %error, "the data folder cannot be written, so calls under a budget are refused");
            }
            let message = "this call is under a budget, and the gateway cannot record it; its disk may be full";
            ErrorKind::StateUnavailable.error(message).retry_after(Duration::from_secs(1))
        })
    }

    pub fn settle(&self, claim: &Claim, grant: Option<Grant>, usage: CallUsage<'_>) {
        let (now, used) = (self.clock.now(), Amount::from(usage.totals));
        let Some(grant) = grant else {
            return self.charges.add(claim, usage, now.day(), |unrecorded| *unrecorded += used);
        };
        let _no_save = self.save_lock.read();
        if let Some(id) = grant.lease {
            self.journal.lock().settle_call(id, now.wall.as_second(), usage.model, usage.totals.counters());
        }
        for level @ BudgetLevel { cap, spent, .. } in self.ledger.settle(claim, grant, usage.totals, now) {
            self.metrics.used.show(claim, level);
            // Spend only grows within a period, so it crosses a level once.
            if spent.saturating_sub(used[cap.unit]) < cap.alert && cap.alert <= spent {
                self.alerter.alert(claim, level);
            }
        }
        self.charges.add(claim, usage, now.day(), |_| {});
    }

    pub async fn report(self: Arc<Self>, mut report: ReportBuilder) -> Result<ReportBuilder, StateError> {
        let report = spawn_blocking(move || {
            self.save()?;
            self.reader.lock().report(&mut report)?;
            Ok(report)
        });
        report.await.map_err(|error| StateError::Failed(error.to_string()))?
    }

    pub async fn save_until_stopped(self: Arc<Self>, stopping: CancellationToken) {
        let mut was_failing = false;
        loop {
            let is_last = tokio::time::timeout(SAVE_INTERVAL, stopping.cancelled()).await.is_ok();
            let local = self.clone();
            let failure = spawn_blocking(move || local.save()).await.ok().and_then(Result::err);
            if let Some(error) = failure.as_ref().filter(|_| is_last || !was_failing) {
                tracing::error!(cause = %error, "usage cannot be saved, and waits in memory");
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
            writer.unsaved.as_ref().map_or(0, |taken| requests_in(&taken.charges) + self.charges.requests());
        self.metrics.unsaved.set(waiting.cast_signed());
        saved
    }

    fn write(&self, Writer { database, spare, unsaved, swept_at }: &mut Writer) -> rusqlite::Result<()> {
        let now = self.clock.now();
        if let Some(changes) = unsaved {
            database.write(changes)?;
            spare.rewind();
        }
        let changes = unsaved.insert(self.take_changes(spare, now.wall));
        changes.journal.read_calls(spare);
        database.write(changes)?;
        spare.rewind();
        *unsaved = None;

        if swept_at.is_none_or(|then| now.monotonic >= then + SWEEP_INTERVAL) {
            self.ledger.forget_expired_tasks(now.wall);
            if database.forget_old_task_usage(now.day())? {
                *swept_at = Some(now.monotonic);
            }
        }
        Ok(())
    }

    fn take_changes(&self, spare: &mut JournalFile, now: Timestamp) -> UsageChanges {
        let _no_settling = self.save_lock.write();
        let journal = self.journal.lock().switch(spare);
        let charges = self.charges.take();
        for charge in charges.iter().filter(|charge| charge.extra != Amount::default()) {
            self.ledger.add_spend(&charge.claim.caller.key.name, charge.extra, now);
        }
        UsageChanges { rows: self.ledger.take_unsaved(), charges, journal }
    }
}
