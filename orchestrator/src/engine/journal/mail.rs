//! How word reaches a run. A run has a mailbox, and a task that reads it, only while there is work.
//!
//! A message from another run is a letter. It goes through the database, so it arrives once and in order.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_core::run::RunId;
use tokio::sync::{mpsc, oneshot};

use super::write::LetterNumber;
use super::{Shared, driver, read};
use crate::engine::live::Message;
use crate::engine::{EngineError, stopping};

/// Hears, once the effect is durable, whether the run was started by this.
pub type Reply = oneshot::Sender<Result<bool, EngineError>>;

/// With no message, the run only looks at its letters, the clock, and whether it has been erased.
pub struct Mail {
    pub message: Option<Message>,
    pub reply: Reply,
}

pub type Mailbox = mpsc::UnboundedReceiver<Mail>;
pub type Mailboxes = HashMap<RunId, mpsc::UnboundedSender<Mail>>;

impl Shared {
    /// Posts at once, whether or not the answer is awaited.
    pub(super) fn post(
        self: &Arc<Self>,
        run: &RunId,
        message: Option<Message>,
    ) -> impl Future<Output = Result<bool, EngineError>> + use<> {
        let (reply, answer) = oneshot::channel();
        let (mail, mut mailboxes) = (Mail { message, reply }, self.mailboxes.lock());
        let undelivered = match mailboxes.get(run) {
            Some(mailbox) => mailbox.send(mail).err().map(|returned| returned.0),
            None => Some(mail),
        };
        if let Some(mail) = undelivered.filter(|_| !self.stop.is_cancelled()) {
            let (sender, mailbox) = mpsc::unbounded_channel();
            sender.send(mail).ok();
            mailboxes.insert(run.clone(), sender);
            self.tasks.spawn(driver::drive(self.clone(), run.clone(), mailbox));
        }
        async { answer.await.unwrap_or_else(|_| Err(stopping())) }
    }

    pub(super) fn wake(self: &Arc<Self>, run: &RunId) {
        drop(self.post(run, None));
    }

    /// Fails if mail has come, which its run must then read.
    pub(super) fn close_mailbox(&self, run: &RunId, mailbox: &Mailbox) -> bool {
        let mut mailboxes = self.mailboxes.lock();
        mailbox.is_empty() && mailboxes.remove(run).is_some()
    }

    /// Also says whether the run is stored.
    pub(super) async fn letters(
        &self,
        run: &RunId,
    ) -> Result<(Vec<(LetterNumber, Message)>, bool), EngineError> {
        let (run, mut letters) = (run.clone(), Vec::new());
        let read = move |database: &_| Ok((read::letters(database, &run)?, read::exists(database, &run)?));
        let (packed, is_stored) = self.storage.readers.read(read).await?;
        for (number, body) in packed {
            letters.push((number, self.storage.values.unpack(&body).await?));
        }
        Ok((letters, is_stored))
    }
}
