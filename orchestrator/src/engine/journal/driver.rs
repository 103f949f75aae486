//! The task that drives one run: it handles all ready inputs, commits them together, starts the calls, and waits.

use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::{Input, Millis, RunId};
use tokio::time::{Instant, sleep, sleep_until};

use super::calls::RunningCalls;
use super::loaded::LoadedRun;
use super::mailbox::{Mailbox, MailboxItem, ReplySender};
use super::write::{MessageKey, RowTarget, RunChange};
use super::{EngineState, timers};
use crate::engine::active::{ActiveRun, RunInput};
use crate::engine::crashes::CrashGuard;
use crate::engine::{EngineError, Result};

/// An idle run stays in memory in proportion to its journal's length, so that reloading it takes little of its time.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);
const IDLE_TIMEOUT_PER_ENTRY: Duration = Duration::from_millis(5);

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

struct Driver {
    engine: Arc<EngineState>,
    id: RunId,
    mailbox: Mailbox,
    /// Items that were taken from the mailbox and are not yet handled.
    unread: Vec<MailboxItem>,
    /// This is `None` if the run does not exist.
    loaded: Option<LoadedRun>,
    calls: RunningCalls,
    replies: Vec<(ReplySender, Result<bool>)>,
    received: Vec<MessageKey>,
}

pub async fn drive(engine: Arc<EngineState>, id: RunId, mut mailbox: Mailbox) {
    let unread: Vec<MailboxItem> = std::iter::from_fn(|| mailbox.try_recv().ok()).collect();
    let is_retried = unread.iter().any(|item| item.message.as_ref().is_some_and(RunInput::reopens));
    let loaded = match LoadedRun::load(&engine, &id, is_retried).await {
        Ok(loaded) => loaded,
        Err(error) => {
            engine.mark_unreadable(&id, &error);
            unread.into_iter().for_each(|item| drop(item.reply.send(Err(error.clone()))));
            while !engine.close_mailbox(&id, &mailbox) {
                mailbox.recv().await.map(|item| item.reply.send(Err(error.clone())));
            }
            return;
        }
    };
    engine.unreadable.lock().remove(&id);
    let (calls, replies, received) = Default::default();
    let mut driver = Driver { engine, id, mailbox, unread, loaded, calls, replies, received };
    if driver.loaded.is_some() {
        driver.handle_stored_messages().await;
    }
    loop {
        let is_stopping = driver.engine.stop.is_cancelled();
        driver.handle_inputs().await;
        if !driver.commit().await || (is_stopping && driver.calls.is_empty()) || !driver.wait().await {
            break;
        }
    }
}

impl Driver {
    async fn begin_work(&mut self) {
        if let Some(guard) = guard_of(&mut self.loaded) {
            guard.begin_work().await;
        }
    }

    async fn handle_inputs(&mut self) {
        self.begin_work().await;
        self.unread.extend(std::iter::from_fn(|| self.mailbox.try_recv().ok()));
        if self.unread.iter().any(|item| item.message.is_none()) {
            self.handle_stored_messages().await;
        }
        while let Some(done) = self.calls.next_ready() {
            self.handle_result(done);
        }
        for MailboxItem { message, reply } in std::mem::take(&mut self.unread) {
            let result = message.map_or(Ok(false), |message| self.handle_message(message, false));
            self.replies.push((reply, result));
        }
        self.loaded.iter_mut().for_each(|loaded| loaded.active.fire_timers());
    }

    async fn handle_stored_messages(&mut self) {
        match self.engine.messages(&self.id).await {
            Ok((messages, is_stored)) => {
                if !is_stored && self.loaded.as_ref().is_some_and(LoadedRun::is_stored) {
                    self.discard_run().await;
                }
                for (number, message) in messages.into_iter().skip(self.received.len()) {
                    self.handle_message(message, true).ok();
                    self.received.push(number);
                }
            }
            Err(error) => self.engine.mark_unreadable(&self.id, &error),
        }
    }

    /// Drops the state and the calls of a run that has been erased.
    async fn discard_run(&mut self) {
        self.loaded = None;
        self.received.clear();
        self.calls.drop_all().await;
    }

    fn handle_result(&mut self, done: Input) {
        self.loaded.as_mut().map(|loaded| loaded.active.step(done));
    }

    fn handle_message(&mut self, message: RunInput, is_from_run: bool) -> Result<bool> {
        if let Some(loaded) = &mut self.loaded {
            return Ok(loaded.active.handle(message, is_from_run).map(|()| false)?);
        }
        let active = ActiveRun::begin(self.id.clone(), message, self.engine.effects.run_limit(false))?;
        self.loaded = Some(LoadedRun::begin(active.ok_or_else(|| EngineError::NoSuchRun(self.id.clone()))?));
        Ok(true)
    }

    /// Retries until it succeeds, since the results exist nowhere else. Returns false if the engine stops first.
    async fn commit(&mut self) -> bool {
        let mut delay = MIN_RETRY_DELAY;
        while let Err(error) = self.try_commit().await {
            if let EngineError::NoSuchRun(_) = error {
                self.discard_run().await;
                self.fail_replies(&error);
                return true;
            }
            if delay == MIN_RETRY_DELAY {
                tracing::error!(run = %self.id, %error, "a run is held up until it can be stored");
            }
            // If a caller's new run cannot be stored, it is dropped, so that the error means that nothing started.
            if self.received.is_empty() && self.loaded.take_if(|loaded| !loaded.is_stored()).is_some() {
                self.fail_replies(&error);
                return true;
            }
            self.fail_replies(&error.clone().unconfirmed());
            if let Some(guard) = guard_of(&mut self.loaded) {
                guard.pause_work().await;
            }
            if !self.back_off(delay, &error).await {
                return false;
            }
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
        for (reply, result) in self.replies.drain(..) {
            reply.send(result).ok();
        }
        true
    }

    async fn try_commit(&mut self) -> Result<()> {
        if let Some(loaded) = &mut self.loaded {
            let committed = loaded.commit(&self.engine, &self.received).await?;
            self.calls.dispatch(committed, &self.engine, &loaded.active);
        } else if !self.received.is_empty() {
            let (id, received) = (self.id.clone(), self.received.clone());
            let (entries, row, index, sent) = Default::default();
            let change = RunChange { id, run: RowTarget::Missing, entries, row, index, sent, received };
            self.engine.storage.writer.commit(change).await?;
        }
        self.received.clear();
        Ok(())
    }

    fn fail_replies(&mut self, error: &EngineError) {
        self.replies.drain(..).for_each(|(reply, _)| drop(reply.send(Err(error.clone()))));
    }

    /// Waits before the next attempt to commit, and fails requests with `error` meanwhile. Returns false on shutdown.
    async fn back_off(&mut self, delay: Duration, error: &EngineError) -> bool {
        let until = Instant::now() + delay;
        loop {
            tokio::select! {
                biased;
                () = self.engine.stop.cancelled() => return false,
                () = sleep_until(until) => return true,
                Some(item) = self.mailbox.recv() => match item.message {
                    Some(_) => drop(item.reply.send(Err(error.clone()))),
                    None => self.unread.push(item),
                },
            }
        }
    }

    /// Waits for the next input. Returns false if the run was unloaded instead.
    async fn wait(&mut self) -> bool {
        if !self.unread.is_empty() {
            return true;
        }
        let (wake_at, idle_timeout) = (self.wake_at(), self.idle_timeout());
        if idle_timeout == Some(Duration::ZERO) {
            return !self.unload();
        }
        tokio::select! {
            biased;
            done = self.calls.next() => {
                self.begin_work().await;
                done.into_iter().for_each(|done| self.handle_result(done));
            }
            Some(item) = self.mailbox.recv() => self.unread.push(item),
            () = self.engine.stop.cancelled(), if self.calls.is_empty() => {}
            () = after(wake_at.map(timers::until)) => {}
            () = track_duration(guard_of(&mut self.loaded)) => {}
            () = after(idle_timeout) => return !self.unload(),
        }
        true
    }

    /// Returns how long the run stays in memory without input, or `None` if it has calls in flight.
    fn idle_timeout(&self) -> Option<Duration> {
        let Some(loaded) = &self.loaded else { return Some(Duration::ZERO) };
        let core = loaded.active.core();
        if !core.is_idle() {
            None
        } else if core.status().has_ended() {
            Some(Duration::ZERO)
        } else {
            Some(IDLE_TIMEOUT + IDLE_TIMEOUT_PER_ENTRY * loaded.active.length().min(100_000) as u32)
        }
    }

    fn wake_at(&self) -> Option<Millis> {
        self.loaded.as_ref()?.active.core().wake_at()
    }

    fn unload(&self) -> bool {
        let is_unloaded = self.engine.close_mailbox(&self.id, &self.mailbox);
        if is_unloaded && self.wake_at().is_some() {
            self.engine.timers_changed.notify_one();
        }
        is_unloaded
    }
}

fn guard_of(loaded: &mut Option<LoadedRun>) -> Option<&mut CrashGuard> {
    loaded.as_mut()?.guard.as_mut()
}

async fn track_duration(guard: Option<&mut CrashGuard>) {
    match guard {
        Some(guard) => match guard.track_duration().await {},
        None => std::future::pending().await,
    }
}

async fn after(time: Option<Duration>) {
    match time {
        Some(time) => sleep(time).await,
        None => std::future::pending().await,
    }
}
