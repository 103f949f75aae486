//! Delivers input to runs. A run has a mailbox, and a task that reads it, only while it is in memory.
//!
//! A message from another run goes through the `letters` table instead, so it arrives once and in order.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_core::run::RunId;
use tokio::sync::{mpsc, oneshot};

use super::write::MessageKey;
use super::{EngineState, driver, read};
use crate::engine::active::RunInput;
use crate::engine::{Result, RunStorageError};

/// Once the message's events are durable, this receives whether the message started the run.
pub type ReplySender = oneshot::Sender<Result<bool>>;

/// An item with no message wakes the run, which then checks its stored messages, its timers, and whether it was erased.
pub struct MailboxItem {
    pub message: Option<RunInput>,
    pub reply: ReplySender,
}

pub type Mailbox = mpsc::UnboundedReceiver<MailboxItem>;
pub type Mailboxes = HashMap<RunId, mpsc::UnboundedSender<MailboxItem>>;

impl EngineState {
    /// Sends the message at once, whether or not the returned future is awaited.
    pub(super) fn send(
        self: &Arc<Self>,
        run: &RunId,
        message: Option<RunInput>,
    ) -> impl Future<Output = Result<bool>> + use<> {
        let (reply, answer) = oneshot::channel();
        let (item, mut mailboxes) = (MailboxItem { message, reply }, self.mailboxes.lock());
        let undelivered = match mailboxes.get(run) {
            Some(mailbox) => mailbox.send(item).err().map(|returned| returned.0),
            None => Some(item),
        };
        if let Some(item) = undelivered.filter(|_| !self.stop.is_cancelled()) {
            let (sender, mailbox) = mpsc::unbounded_channel();
            sender.send(item).ok();
            mailboxes.insert(run.clone(), sender);
            self.tasks.spawn(driver::drive(self.clone(), run.clone(), mailbox));
        }
        async { answer.await.unwrap_or_else(|_| Err(RunStorageError::Stopping.into())) }
    }

    pub(super) fn wake(self: &Arc<Self>, run: &RunId) {
        drop(self.send(run, None));
    }

    /// Returns false if an item has arrived, which the driver must then handle.
    pub(super) fn close_mailbox(&self, run: &RunId, mailbox: &Mailbox) -> bool {
        let mut mailboxes = self.mailboxes.lock();
        mailbox.is_empty() && mailboxes.remove(run).is_some()
    }

    /// Returns the messages from other runs, and whether the run itself is stored.
    pub(super) async fn messages(&self, run: &RunId) -> Result<(Vec<(MessageKey, RunInput)>, bool)> {
        let (run, mut messages) = (run.clone(), Vec::new());
        let read = move |database: &_| Ok((read::messages(database, &run)?, read::exists(database, &run)?));
        let (packed, is_stored) = self.storage.readers.read(read).await?;
        for (number, body) in packed {
            messages.push((number, self.storage.values.unpack(&body).await?));
        }
        Ok((messages, is_stored))
    }
}
