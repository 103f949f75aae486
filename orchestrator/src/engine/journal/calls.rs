//! A run's calls in flight, which are cancelled when they are dropped.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_core::run::{EffectRequest, Input, RunId, RunSpec, Slot};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use super::EngineState;
use crate::effect::EffectCall;
use crate::engine::active::{ActiveRun, AfterCommit};
use crate::in_flight::InFlight;

/// The input is `None` if a shutdown cancelled the call after it was sent.
type CallResult = (Slot, Option<Input>, InFlight);

#[derive(Default)]
pub struct RunningCalls {
    tasks: JoinSet<CallResult>,
    by_slot: HashMap<Slot, AbortHandle>,
    /// Calls whose results are not yet committed. They keep their memory reservation until then.
    uncommitted: Vec<InFlight>,
}

impl RunningCalls {
    pub(super) fn dispatch(&mut self, committed: AfterCommit, engine: &Arc<EngineState>, run: &ActiveRun) {
        self.uncommitted.clear();
        committed.abandoned.iter().filter_map(|slot| self.by_slot.remove(slot)).for_each(|call| call.abort());
        for request in committed.requests {
            let slot = request.slot.clone();
            let call = perform(engine.clone(), run.id().clone(), run.core().spec().clone(), request);
            self.by_slot.insert(slot, self.tasks.spawn(call));
        }
    }

    /// Returns once every call has stopped.
    pub async fn drop_all(&mut self) {
        self.by_slot.clear();
        self.uncommitted.clear();
        self.tasks.shutdown().await;
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Waits for a call to finish. If there is none, it never returns.
    pub async fn next(&mut self) -> Option<Input> {
        match self.tasks.join_next_with_id().await {
            Some(joined) => self.input(joined),
            None => std::future::pending().await,
        }
    }

    pub fn next_ready(&mut self) -> Option<Input> {
        loop {
            let joined = self.tasks.try_join_next_with_id()?;
            if let Some(input) = self.input(joined) {
                return Some(input);
            }
        }
    }

    fn input(&mut self, joined: Result<(Id, CallResult), JoinError>) -> Option<Input> {
        let (task, (slot, input, in_flight)) = joined.ok()?;
        self.uncommitted.push(in_flight);
        if self.by_slot.get(&slot).is_some_and(|call| call.id() == task) {
            self.by_slot.remove(&slot);
        }
        input
    }
}

/// A shutdown postpones a call that has not been sent, so that its outcome is not left unknown.
async fn perform(
    engine: Arc<EngineState>,
    run: RunId,
    spec: Arc<RunSpec>,
    request: EffectRequest,
) -> CallResult {
    let (slot, attempt, in_flight) = (request.slot.clone(), request.attempt, InFlight::default());
    let call = EffectCall { run: &run, spec: &spec, request: &request, in_flight: &in_flight };
    let stopped_unsent = async {
        engine.stop.cancelled().await;
        in_flight.cleared().await;
    };
    let input = tokio::select! {
        biased;
        () = stopped_unsent => Some(Input::Postponed { slot, attempt }),
        outcome = engine.effects.execute(call) => Some(Input::Done { slot, attempt, outcome }),
        () = engine.drop_calls.cancelled() => None,
    };
    (request.slot, input, in_flight)
}
