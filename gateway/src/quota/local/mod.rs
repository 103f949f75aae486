//! One machine: calls are decided in memory, and a background task copies the result to the data folder.

mod account;
mod database;
mod ledger;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use orkas_gateway_core::budget::Amount;
use orkas_gateway_core::error::GatewayError;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::alert::{Alerter, BudgetLevel};
use super::charges::{CallUsage, Charge, Charges, requests_in};
use super::claim::Claim;
use super::clock::Clock;
use super::metrics::QuotaMetrics;
use super::room::Grant;
use crate::state::{Folder, OpenError, StateError};
use crate::usage::ReportBuilder;
pub use database::UsageDatabase;
use ledger::{Ledger, LedgerRow};

/// Half of the second that `kill -9` may lose, which leaves the other half for writing.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Local {
    ledger: Ledger,
    /// Each charge carries the spend that the ledger has not seen yet, because unlimited calls skip the ledger.
    charges: Charges<Amount>,
    writer: Mutex<Writer>,
    /// Reports have their own connection, so that a long one delays no save.
    reader: Mutex<UsageDatabase>,
    clock: Clock,
    alerter: Alerter,
    metrics: QuotaMetrics,
}

struct Writer {
    database: UsageDatabase,
    /// What the last save failed to write.
    unsaved: Option<(Vec<LedgerRow>, Vec<Charge<Amount>>)>,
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
        database.restore(&ledger).map_err(|error| {
            OpenError::Unreadable(folder.file(database::FILE), std::io::Error::other(error))
        })?;
        Ok(Self {
            ledger,
            charges: Charges::default(),
            writer: Mutex::new(Writer { database, unsaved: None, swept_at: None }),
            reader: Mutex::new(UsageDatabase::open(folder)?),
            clock,
            alerter,
            metrics,
        })
    }

    pub fn check(&self, claim: &Claim) -> Result<(), GatewayError> {
        self.ledger.check(claim, self.clock.now())
    }

    pub fn reserve(&self, claim: &Claim) -> Result<Grant, GatewayError> {
        self.ledger.reserve(claim, self.clock.now())
    }

    pub fn settle(&self, claim: &Claim, grant: Option<Grant>, usage: CallUsage<'_>) {
        let (now, used) = (self.clock.now(), Amount::from(usage.totals));
        let Some(grant) = grant else {
            return self.charges.add(claim, usage, now.day(), |unrecorded| *unrecorded += used);
        };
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

    fn write(&self, Writer { database, unsaved, swept_at }: &mut Writer) -> rusqlite::Result<()> {
        let now = self.clock.now();
        if let Some((records, charges)) = unsaved {
            database.write(records, charges)?;
        }
        let charges = self.charges.take();
        for charge in charges.iter().filter(|charge| charge.extra != Amount::default()) {
            self.ledger.add_spend(&charge.claim.caller.key.name, charge.extra, now.wall);
        }
        let (records, charges) = unsaved.insert((self.ledger.take_unsaved(), charges));
        database.write(records, charges)?;
        *unsaved = None;

        if swept_at.is_none_or(|then| now.monotonic >= then + SWEEP_INTERVAL) {
            self.ledger.forget_expired_tasks(now.wall);
            if database.forget_old_task_usage(now.day())? {
                *swept_at = Some(now.monotonic);
            }
        }
        Ok(())
    }
}
