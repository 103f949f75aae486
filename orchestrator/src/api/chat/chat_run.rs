//! A run that a chat client waits for, and what becomes of it when the client or the daemon goes away.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use orkas_core::run::{RunId, RunStatus, RunView, Signal, Wait};
use orkas_shared::headers::RETRY_KEY_PREFIX;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::completion;
use crate::access::Caller;
use crate::api::{ApiError, SharedApi};

/// A gateway that disconnected in order to retry reconnects within this time.
const RECONNECT_GRACE: Duration = Duration::from_secs(5);

/// The chats that are open on this daemon.
pub struct Chats {
    /// Cancelled late in a shutdown, to end every open chat.
    closing: CancellationToken,
    /// How many requests wait for each run, including those that may still reconnect.
    clients: Mutex<HashMap<RunId, usize>>,
}

impl Chats {
    pub fn closed_by(closing: CancellationToken) -> Self {
        Self { closing, clients: Mutex::default() }
    }

    fn join(&self, run: &RunId) {
        *self.clients.lock().entry(run.clone()).or_default() += 1;
    }

    /// Returns whether this was the run's last client.
    fn leave(&self, run: &RunId) -> bool {
        let mut clients = self.clients.lock();
        let others = clients.remove(run).unwrap_or(1) - 1;
        if others > 0 {
            clients.insert(run.clone(), others);
        }
        others == 0
    }
}

/// What happens to the run when its client disconnects.
#[derive(Clone, Copy, PartialEq)]
enum OnDisconnect {
    Cancel,
    /// A gateway made the key, so the disconnect is either a timeout that it will retry or its own client leaving.
    CancelUnlessReconnected,
    Keep,
}

/// Dropping this counts as a disconnect.
pub struct ChatRun {
    api: SharedApi,
    caller: Arc<Caller>,
    pub id: RunId,
    on_disconnect: OnDisconnect,
}

impl ChatRun {
    pub fn new(api: SharedApi, caller: Arc<Caller>, id: RunId, key: Option<&str>) -> Self {
        let on_disconnect = match key {
            None => OnDisconnect::Cancel,
            // A daemon cannot see a retry that went to another replica.
            Some(key) if key.starts_with(RETRY_KEY_PREFIX) && !api.service.has_replicas() => {
                OnDisconnect::CancelUnlessReconnected
            }
            Some(_) => OnDisconnect::Keep,
        };
        api.chats.join(&id);
        Self { api, caller, id, on_disconnect }
    }

    pub fn has_key(&self) -> bool {
        self.on_disconnect != OnDisconnect::Cancel
    }

    /// Returns the run if it succeeds. `waits` is cancelled once the run is waiting, and so will not end soon.
    pub async fn wait_for_result(mut self, waits: CancellationToken) -> Result<RunView, ApiError> {
        let ended =
            self.api.chats.closing.run_until_cancelled(self.follow(waits)).await.transpose()?.flatten();
        let on_disconnect = std::mem::replace(&mut self.on_disconnect, OnDisconnect::Keep);
        let Some(view) = ended else {
            if on_disconnect == OnDisconnect::Cancel {
                cancel(&self.api, &self.caller, &self.id).await;
            }
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "orkas is stopping"));
        };
        match &view.error {
            Some(error) => Err(completion::api_error(&view, error)),
            None => Ok(view),
        }
    }

    /// Returns `None` if the daemon is stopping and the run cannot end before that.
    async fn follow(&self, waits: CancellationToken) -> Result<Option<RunView>, ApiError> {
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

/// Whether only a person or a callback can advance the run. A stopping daemon accepts neither.
fn needs_an_answer(view: &RunView) -> bool {
    let may_end_by_itself =
        |wait: &Option<Wait>| matches!(wait, Some(Wait::Timer { .. } | Wait::Child { .. }));
    view.status == RunStatus::Waiting && !view.slots().any(|(_, node)| may_end_by_itself(&node.wait))
}

async fn cancel(api: &SharedApi, caller: &Caller, id: &RunId) {
    api.service.signal(caller, id, |by| Signal::Cancel { by }).await.ok();
}

impl Drop for ChatRun {
    fn drop(&mut self) {
        let (api, caller, id) = (self.api.clone(), self.caller.clone(), self.id.clone());
        let grace = match self.on_disconnect {
            OnDisconnect::Cancel => Duration::ZERO,
            OnDisconnect::CancelUnlessReconnected => RECONNECT_GRACE,
            OnDisconnect::Keep => {
                api.chats.leave(&id);
                return;
            }
        };
        tokio::spawn(async move {
            tokio::time::sleep(grace).await;
            if api.chats.leave(&id) {
                cancel(&api, &caller, &id).await;
            }
        });
    }
}
