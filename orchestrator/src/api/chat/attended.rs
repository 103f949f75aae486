//! A run that a chat client waits for, and what becomes of it when the client or the daemon goes away.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use orkas_core::run::{RunId, RunStatus, RunView, Signal, Wait};
use orkas_shared::headers::RETRY_KEY_PREFIX;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::answer;
use crate::access::Caller;
use crate::api::{Problem, Shared};

/// A gateway that hung up in order to try again is back sooner than this.
const TIME_TO_REJOIN: Duration = Duration::from_secs(5);

/// The chats that are open on this daemon.
pub struct Chats {
    /// Ends them all, late in a stop.
    closing: CancellationToken,
    /// How many requests wait for each run, counting those that may yet come back.
    clients: Mutex<HashMap<RunId, usize>>,
}

impl Chats {
    pub fn closed_by(closing: CancellationToken) -> Self {
        Self { closing, clients: Mutex::default() }
    }

    fn join(&self, run: &RunId) {
        *self.clients.lock().entry(run.clone()).or_default() += 1;
    }

    /// Says whether this was the run's last client.
    fn leave(&self, run: &RunId) -> bool {
        let mut clients = self.clients.lock();
        let others = clients.remove(run).unwrap_or(1) - 1;
        if others > 0 {
            clients.insert(run.clone(), others);
        }
        others == 0
    }
}

/// What a hang-up does to the run.
#[derive(Clone, Copy, PartialEq)]
enum OnHangUp {
    Cancel,
    /// The key is one that a gateway made, so the hang-up is either its timeout or its own client's hang-up.
    CancelUnlessRejoined,
    Keep,
}

/// Dropping this is a hang-up.
pub struct Attended {
    api: Shared,
    caller: Arc<Caller>,
    pub id: RunId,
    on_hang_up: OnHangUp,
}

impl Attended {
    pub fn new(api: Shared, caller: Arc<Caller>, id: RunId, key: Option<&str>) -> Self {
        let on_hang_up = match key {
            None => OnHangUp::Cancel,
            // A daemon cannot see a retry that went to another replica.
            Some(key) if key.starts_with(RETRY_KEY_PREFIX) && !api.service.has_replicas() => {
                OnHangUp::CancelUnlessRejoined
            }
            Some(_) => OnHangUp::Keep,
        };
        api.chats.join(&id);
        Self { api, caller, id, on_hang_up }
    }

    pub fn has_key(&self) -> bool {
        self.on_hang_up != OnHangUp::Cancel
    }

    /// The run, if it succeeds. `waits` is set off once no quick end is to be expected.
    pub async fn ending(mut self, waits: CancellationToken) -> Result<RunView, Problem> {
        let ended =
            self.api.chats.closing.run_until_cancelled(self.follow(waits)).await.transpose()?.flatten();
        let on_hang_up = std::mem::replace(&mut self.on_hang_up, OnHangUp::Keep);
        let Some(view) = ended else {
            if on_hang_up == OnHangUp::Cancel {
                cancel(&self.api, &self.caller, &self.id).await;
            }
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "orkas is stopping"));
        };
        match &view.error {
            Some(failure) => Err(answer::problem(&view, failure)),
            None => Ok(view),
        }
    }

    /// `None` if the daemon is stopping and the run cannot end before it does.
    async fn follow(&self, waits: CancellationToken) -> Result<Option<RunView>, Problem> {
        let (service, caller, id) = (&self.api.service, &self.caller, &self.id);
        let mut view = service.view(caller, id).await?;
        while !view.status.has_ended() {
            if view.status == RunStatus::Waiting {
                waits.cancel();
            }
            let entries = tokio::select! {
                entries = service.next_entries(caller, id, view.seq) => entries?,
                () = self.api.stopping.cancelled(), if needs_an_answer(&view) => return Ok(None),
            };
            entries.iter().for_each(|entry| view.apply(entry));
        }
        Ok(Some(view))
    }
}

/// Whether only a person or a callback can move the run, neither of which a daemon that stops can hear.
fn needs_an_answer(view: &RunView) -> bool {
    let may_end_by_itself =
        |wait: &Option<Wait>| matches!(wait, Some(Wait::Timer { .. } | Wait::Child { .. }));
    view.status == RunStatus::Waiting && !view.slots().any(|(_, node)| may_end_by_itself(&node.wait))
}

async fn cancel(api: &Shared, caller: &Caller, id: &RunId) {
    api.service.signal(caller, id, |by| Signal::Cancel { by }).await.ok();
}

impl Drop for Attended {
    fn drop(&mut self) {
        let (api, caller, id) = (self.api.clone(), self.caller.clone(), self.id.clone());
        let patience = match self.on_hang_up {
            OnHangUp::Cancel => Duration::ZERO,
            OnHangUp::CancelUnlessRejoined => TIME_TO_REJOIN,
            OnHangUp::Keep => {
                api.chats.leave(&id);
                return;
            }
        };
        tokio::spawn(async move {
            tokio::time::sleep(patience).await;
            if api.chats.leave(&id) {
                cancel(&api, &caller, &id).await;
            }
        });
    }
}
