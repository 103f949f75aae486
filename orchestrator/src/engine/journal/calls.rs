//! A run's calls in flight. Dropping this cancels them.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use crate::effect::Effects;
use crate::engine::live::Stored;
use crate::run::{Input, Order, Outcome, RunId, RunSpec, Slot};

type Finished = (Slot, u32, Outcome);

#[derive(Default)]
pub struct Calls {
    tasks: JoinSet<Finished>,
    by_slot: HashMap<Slot, AbortHandle>,
}

impl Calls {
    pub fn obey(&mut self, stored: Stored, effects: &Arc<Effects>, run: &RunId, spec: &Arc<RunSpec>) {
        stored.abandoned.iter().filter_map(|slot| self.by_slot.remove(slot)).for_each(|call| call.abort());
        for order in stored.orders {
            let slot = order.slot.clone();
            let call = self.tasks.spawn(perform(effects.clone(), run.clone(), spec.clone(), order));
            self.by_slot.insert(slot, call);
        }
    }

    /// Returns once none of them can do anything more.
    pub async fn drop_all(&mut self) {
        self.by_slot.clear();
        self.tasks.shutdown().await;
    }

    /// Waits for ever if there is no call.
    pub async fn next(&mut self) -> Input {
        while let Some(joined) = self.tasks.join_next_with_id().await {
            if let Some(input) = self.input(joined) {
                return input;
            }
        }
        std::future::pending().await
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
        let (task, (slot, attempt, outcome)) = joined.ok()?;
        if self.by_slot.get(&slot).is_some_and(|call| call.id() == task) {
            self.by_slot.remove(&slot);
        }
        Some(Input::Done { slot, attempt, outcome })
    }
}

async fn perform(effects: Arc<Effects>, run: RunId, spec: Arc<RunSpec>, order: Order) -> Finished {
    let outcome = effects.perform_or_fail(&run, &spec, &order).await;
    (order.slot, order.attempt, outcome)
}
