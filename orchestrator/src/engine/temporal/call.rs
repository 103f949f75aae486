//! Makes one call, on whichever replica Temporal gave it to.

use std::time::Duration;

use orkas_core::run::{Effect, EffectRequest, Outcome, RunError, RunErrorKind, Usage};

use super::Shared;
use super::gate::MOST_WAITING;
use super::pages::journal;
use super::store::Parcel;
use super::wire::{Call, Mail, Way};
use crate::engine::{EngineError, stopping};
use crate::in_flight::InFlight;

const STORE_AGAIN: Duration = Duration::from_secs(1);

/// Ends the name of the object that a run's folder has during a call to memory. An erasure waits for it to go.
pub const USING_MEMORY: &str = ".memory";
pub const LONGEST_MEMORY_CALL: Duration = Duration::from_secs(35);

impl Shared {
    /// False if it was `dropped` first.
    pub async fn make(&self, call: &Call, way: Way, dropped: impl Future) -> Result<bool, EngineError> {
        // Temporal may have missed the end of an earlier try. The order is swept before the outcome,
        // so a call that has neither is over.
        if !self.store.has(&Parcel::Outcome.path(&call.id)).await? {
            let Some(order) = self.store.open::<EffectRequest>(Parcel::Order, &call.id).await? else {
                return self.tell_run(call, way).await;
            };
            let using_memory = matches!(order.effect, Effect::Memory(_))
                .then(|| journal(&call.run).join(format!("{}{USING_MEMORY}", call.id)));
            if let Some(mark) = &using_memory {
                self.store.create(mark, String::new()).await?;
            }
            let in_flight = InFlight::default();
            let outcome = tokio::select! {
                biased;
                outcome = self.outcome(call, way, order, &in_flight) => Some(outcome),
                _ = dropped => None,
                // Temporal passes a call that fails to another replica.
                () = self.drop_calls.cancelled() => Some(Err(stopping())),
            };
            self.store.sweep(Vec::from_iter(using_memory)).await;
            let outcome = match outcome {
                None => return Ok(false),
                Some(Err(EngineError::NoSuchRun(_))) => return self.discard(call).await,
                Some(outcome) => outcome?,
            };
            // It exists nowhere else.
            while let Err(error) = self.store.send(Parcel::Outcome, &call.id, &outcome).await {
                tracing::error!(run = %call.run, %error, "a run is held up until it can be stored");
                self.stop.run_until_cancelled(tokio::time::sleep(STORE_AGAIN)).await.ok_or(error)?;
            }
        }
        if self.pages.generation(&call.run).await?.is_none() {
            return self.discard(call).await;
        }
        self.tell_run(call, way).await
    }

    /// For a call whose run has been erased.
    async fn discard(&self, call: &Call) -> Result<bool, EngineError> {
        self.store.delete(Parcel::of_call(&call.id)).await.map(|()| true)
    }

    async fn tell_run(&self, call: &Call, way: Way) -> Result<bool, EngineError> {
        if way != Way::Direct {
            self.mail(&call.run, vec![Mail::Outcome(call.id.clone())]).await?;
        }
        Ok(true)
    }

    async fn outcome(
        &self,
        call: &Call,
        way: Way,
        mut order: EffectRequest,
        in_flight: &InFlight,
    ) -> Result<Outcome, EngineError> {
        if way == Way::TurnedAway {
            let cause = format!("{MOST_WAITING} calls wait for this tool already");
            return Ok(Outcome {
                result: Err(RunError::new(RunErrorKind::Unavailable, cause)),
                usage: Usage::default(),
            });
        }
        let spec = self.spec(&call.run).await?;
        // Temporal's count of tries includes those that never reached the tool, and only a mark is exact.
        if self
            .effects
            .tool_of(&order)
            .is_some_and(|(_, limits)| limits.is_none_or(|limits| !limits.repeatable))
        {
            order.again |= !self.store.send(Parcel::Begun, &call.id, &()).await?;
        }
        let performing = self.effects.perform_or_fail(&call.run, &spec, &order, in_flight);
        Ok(if self.effects.is_local(&order) {
            self.watched(call, performing).await
        } else {
            performing.await
        })
    }

    /// For a call that can take its replica down.
    async fn watched(&self, call: &Call, performing: impl Future<Output = Outcome>) -> Outcome {
        let mut watch = self.crashes.watch(&call.run, Some(&call.id)).await;
        if watch.is_deadly() {
            return Outcome { result: Err(RunError::set_aside()), usage: Usage::default() };
        }
        watch.begin_work().await;
        tokio::select! {
            outcome = performing => outcome,
            never = watch.keep_time() => match never {},
        }
    }
}
