//! The task of a run that has work: hear all that is ready, commit it at once, obey, and wait.

use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::{Input, RunId};
use orkas_core::scheduler::RunLimit;
use tokio::time::{Instant, sleep, sleep_until};

use super::calls::Calls;
use super::ledger::Ledger;
use super::mail::{Mail, Mailbox, Reply};
use super::write::{Change, LetterNumber, Subject};
use super::{Shared, timers};
use crate::engine::crashes::Watch;
use crate::engine::live::{Live, Message};
use crate::engine::{EngineError, storage};

/// An idle run stays in memory for longer the more it would cost to load, so that loading it again and
/// again never takes more than a small share of its time.
const LINGER: Duration = Duration::from_millis(500);
const LINGER_PER_ENTRY: Duration = Duration::from_millis(5);

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

struct Driver {
    shared: Arc<Shared>,
    id: RunId,
    mailbox: Mailbox,
    /// Taken from the mailbox, and not yet heard.
    unread: Vec<Mail>,
    /// Absent while there is no such run.
    ledger: Option<Ledger>,
    calls: Calls,
    replies: Vec<(Reply, Result<bool, EngineError>)>,
    received: Vec<LetterNumber>,
}

pub async fn drive(shared: Arc<Shared>, id: RunId, mut mailbox: Mailbox) {
    let unread: Vec<Mail> = std::iter::from_fn(|| mailbox.try_recv().ok()).collect();
    let is_retried = unread.iter().any(|mail| mail.message.as_ref().is_some_and(Message::reopens));
    let ledger = match Ledger::load(&shared, &id, is_retried).await {
        Ok(ledger) => ledger,
        Err(error) => {
            shared.set_aside(&id, &error);
            unread.into_iter().for_each(|mail| drop(mail.reply.send(Err(error.clone()))));
            while !shared.close_mailbox(&id, &mailbox) {
                mailbox.recv().await.map(|mail| mail.reply.send(Err(error.clone())));
            }
            return;
        }
    };
    shared.set_aside.lock().remove(&id);
    let (calls, replies, received) = Default::default();
    let mut driver = Driver { shared, id, mailbox, unread, ledger, calls, replies, received };
    if driver.ledger.is_some() {
        driver.hear_letters().await;
    }
    loop {
        let is_stopping = driver.shared.stop.is_cancelled();
        driver.hear_all().await;
        if !driver.commit().await || (is_stopping && driver.calls.is_empty()) || !driver.wait().await {
            break;
        }
    }
}

impl Driver {
    async fn begin_work(&mut self) {
        if let Some(watch) = watch_of(&mut self.ledger) {
            watch.begin_work().await;
        }
    }

    async fn hear_all(&mut self) {
        self.begin_work().await;
        self.unread.extend(std::iter::from_fn(|| self.mailbox.try_recv().ok()));
        if self.unread.iter().any(|mail| mail.message.is_none()) {
            self.hear_letters().await;
        }
        while let Some(done) = self.calls.next_ready() {
            self.hear_call(done);
        }
        for Mail { message, reply } in std::mem::take(&mut self.unread) {
            let answer = message.map_or(Ok(false), |message| self.hear(message, false));
            self.replies.push((reply, answer));
        }
        self.ledger.iter_mut().for_each(|ledger| ledger.live.look_at_clock());
    }

    async fn hear_letters(&mut self) {
        match self.shared.letters(&self.id).await {
            Ok((letters, is_stored)) => {
                if !is_stored && self.ledger.as_ref().is_some_and(Ledger::is_stored) {
                    self.forget_run().await;
                }
                for (number, message) in letters.into_iter().skip(self.received.len()) {
                    self.hear(message, true).ok();
                    self.received.push(number);
                }
            }
            Err(error) => self.shared.set_aside(&self.id, &error),
        }
    }

    /// For a run that has been erased.
    async fn forget_run(&mut self) {
        self.ledger = None;
        self.received.clear();
        self.calls.drop_all().await;
    }

    fn hear_call(&mut self, done: Input) {
        self.ledger.as_mut().map(|ledger| ledger.live.step(done));
    }

    fn hear(&mut self, message: Message, is_from_a_run: bool) -> Result<bool, EngineError> {
        if let Some(ledger) = &mut self.ledger {
            return Ok(ledger.live.hear(message, is_from_a_run).map(|()| false)?);
        }
        let live =
            Live::begin(self.id.clone(), message, RunLimit::MaxBytes(self.shared.effects.max_run_bytes()))?;
        self.ledger = Some(Ledger::begin(live.ok_or_else(|| EngineError::NoSuchRun(self.id.clone()))?));
        Ok(true)
    }

    /// Keeps trying, since it holds results that exist nowhere else. False if the engine is stopping.
    async fn commit(&mut self) -> bool {
        let mut pause = FIRST_RETRY;
        while let Err(error) = self.try_commit().await {
            if let EngineError::NoSuchRun(_) = error {
                self.forget_run().await;
                self.refuse_all(&error);
                return true;
            }
            if pause == FIRST_RETRY {
                tracing::error!(run = %self.id, %error, "a run is held up until it can be stored");
            }
            // A caller's start that fails has started nothing.
            if self.received.is_empty() && self.ledger.take_if(|ledger| !ledger.is_stored()).is_some() {
                self.refuse_all(&error);
                return true;
            }
            self.refuse_all(&match &error {
                EngineError::Storage(cause) => storage(format!("{cause}; this may yet take effect")),
                other => other.clone(),
            });
            if let Some(watch) = watch_of(&mut self.ledger) {
                watch.pause_work().await;
            }
            if !self.stall(pause, &error).await {
                return false;
            }
            pause = (pause * 2).min(SLOWEST_RETRY);
        }
        for (reply, answer) in self.replies.drain(..) {
            reply.send(answer).ok();
        }
        true
    }

    async fn try_commit(&mut self) -> Result<(), EngineError> {
        if let Some(ledger) = &mut self.ledger {
            let stored = ledger.commit(&self.shared, &self.received).await?;
            self.calls.obey(stored, &self.shared, &self.id, ledger.live.core().spec());
        } else if !self.received.is_empty() {
            let (id, received) = (self.id.clone(), self.received.clone());
            let (entries, standing, listing, sent) = Default::default();
            let change = Change { id, run: Subject::Nobody, entries, standing, listing, sent, received };
            self.shared.storage.writer.commit(change).await?;
        }
        self.received.clear();
        Ok(())
    }

    fn refuse_all(&mut self, error: &EngineError) {
        self.replies.drain(..).for_each(|(reply, _)| drop(reply.send(Err(error.clone()))));
    }

    /// Meanwhile callers are told why.
    async fn stall(&mut self, pause: Duration, error: &EngineError) -> bool {
        let until = Instant::now() + pause;
        loop {
            tokio::select! {
                () = self.shared.stop.cancelled() => return false,
                () = sleep_until(until) => return true,
                Some(mail) = self.mailbox.recv() => match mail.message {
                    Some(_) => drop(mail.reply.send(Err(error.clone()))),
                    None => self.unread.push(mail),
                },
            }
        }
    }

    /// False once the run has left memory.
    async fn wait(&mut self) -> bool {
        if !self.unread.is_empty() {
            return true;
        }
        let wake_at = self.ledger.as_ref().and_then(|ledger| ledger.live.core().wake_at());
        let linger = self.linger();
        if linger == Some(Duration::ZERO) {
            return !self.leave();
        }
        tokio::select! {
            biased;
            done = self.calls.next() => {
                self.begin_work().await;
                done.into_iter().for_each(|done| self.hear_call(done));
            }
            Some(mail) = self.mailbox.recv() => self.unread.push(mail),
            () = self.shared.stop.cancelled(), if self.calls.is_empty() => {}
            () = after(wake_at.map(timers::until)) => {}
            () = keep_time(watch_of(&mut self.ledger)) => {}
            () = after(linger) => return !self.leave(),
        }
        true
    }

    /// How long it stays in memory if nothing happens; for ever if `None`.
    fn linger(&self) -> Option<Duration> {
        let Some(ledger) = &self.ledger else { return Some(Duration::ZERO) };
        let core = ledger.live.core();
        if !core.is_idle() {
            None
        } else if core.status().has_ended() {
            Some(Duration::ZERO)
        } else {
            Some(LINGER + LINGER_PER_ENTRY * ledger.live.length().min(100_000) as u32)
        }
    }

    fn leave(&self) -> bool {
        let has_left = self.shared.close_mailbox(&self.id, &self.mailbox);
        if has_left && self.ledger.as_ref().is_some_and(|ledger| ledger.live.core().wake_at().is_some()) {
            self.shared.timers_changed.notify_one();
        }
        has_left
    }
}

fn watch_of(ledger: &mut Option<Ledger>) -> Option<&mut Watch> {
    ledger.as_mut()?.watch.as_mut()
}

async fn keep_time(watch: Option<&mut Watch>) {
    match watch {
        Some(watch) => match watch.keep_time().await {},
        None => std::future::pending().await,
    }
}

async fn after(time: Option<Duration>) {
    match time {
        Some(time) => sleep(time).await,
        None => std::future::pending().await,
    }
}
