//! A run's calls in flight. Dropping this cancels them.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_core::run::{EffectRequest, Input, RunId, RunSpec, Slot};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use super::Shared;
use crate::engine::live::Stored;
use crate::in_flight::InFlight;

/// A call that a stop dropped in flight has nothing to tell its run.
type Finished = (Slot, Option<Input>, InFlight);

#[derive(Default)]
pub struct Calls {
    tasks: JoinSet<Finished>,
    by_slot: HashMap<Slot, AbortHandle>,
    /// The calls whose results the run has heard. They keep their room in memory until the next commit.
    unstored: Vec<InFlight>,
}

impl Calls {
    pub(super) fn obey(&mut self, stored: Stored, shared: &Arc<Shared>, run: &RunId, spec: &Arc<RunSpec>) {
        self.unstored.clear();
        stored.abandoned.iter().filter_map(|slot| self.by_slot.remove(slot)).for_each(|call| call.abort());
        for order in stored.orders {
            let slot = order.slot.clone();
            let call = self.tasks.spawn(perform(shared.clone(), run.clone(), spec.clone(), order));
            self.by_slot.insert(slot, call);
        }
    }

    /// Returns once none of them can do anything more.
    pub async fn drop_all(&mut self) {
        self.by_slot.clear();
        self.unstored.clear();
        self.tasks.shutdown().await;
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Waits until a call is over, and for ever if there is none.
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

    fn input(&mut self, joined: Result<(Id, Finished), JoinError>) -> Option<Input> {
        let (task, (slot, input, in_flight)) = joined.ok()?;
        self.unstored.push(in_flight);
        if self.by_slot.get(&slot).is_some_and(|call| call.id() == task) {
            self.by_slot.remove(&slot);
        }
        input
    }
}

/// A stop puts off a call that has not been sent, so that nobody has to wonder later whether it was.
async fn perform(shared: Arc<Shared>, run: RunId, spec: Arc<RunSpec>, order: EffectRequest) -> Finished {
    let (slot, attempt, in_flight) = (order.slot.clone(), order.attempt, InFlight::default());
    let stopped_unsent = async {
        shared.stop.cancelled().await;
        in_flight.cleared().await;
    };
    let input = tokio::select! {
        biased;
        () = stopped_unsent => Some(Input::Postponed { slot, attempt }),
        outcome = shared.effects.perform_or_fail(&run, &spec, &order, &in_flight) => {
            Some(Input::Done { slot, attempt, outcome })
        }
        () = shared.drop_calls.cancelled() => None,
    };
    (order.slot, input, in_flight)
}
