//! Makes one call, on whichever replica Temporal gave it to.

use std::time::Duration;

use orkas_core::run::{Effect, EffectRequest, Outcome, RunError, RunErrorKind, Usage};

use super::Replica;
use super::gate::MAX_QUEUED_CALLS;
use super::pages::journal;
use super::store::PayloadKind;
use super::wire::{CallRef, CallRoute, Delivery};
use crate::effect::EffectCall;
use crate::engine::{EngineError, Result, RunStorageError};
use crate::in_flight::InFlight;

const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The suffix of a marker in a run's folder that exists during a call to memory. An erasure waits until it is gone.
pub const MEMORY_CALL_SUFFIX: &str = ".memory";
pub const MAX_MEMORY_CALL_TIME: Duration = Duration::from_secs(35);

impl Replica {
    /// Makes the call and stores its outcome. Returns false if `cancelled` resolved first.
    pub async fn make_call(&self, call: &CallRef, route: CallRoute, cancelled: impl Future) -> Result<bool> {
        // Temporal may have missed the end of an earlier attempt. The request is deleted before the outcome, so a call
        // that has neither is finished.
        if !self.store.has(&PayloadKind::Outcome.path(&call.id)).await? {
            let Some(request) = self.store.open::<EffectRequest>(PayloadKind::Request, &call.id).await?
            else {
                return self.notify_run(call, route).await;
            };
            let using_memory = matches!(request.effect, Effect::Memory(_))
                .then(|| journal(&call.run).join(format!("{}{MEMORY_CALL_SUFFIX}", call.id)));
            if let Some(marker) = &using_memory {
                self.store.create(marker, String::new()).await?;
            }
            let in_flight = InFlight::default();
            let outcome = tokio::select! {
                biased;
                outcome = self.outcome(call, route, request, &in_flight) => Some(outcome),
                _ = cancelled => None,
                // Temporal passes a call that fails to another replica.
                () = self.drop_calls.cancelled() => Some(Err(RunStorageError::Stopping.into())),
            };
            self.store.delete_quietly(Vec::from_iter(using_memory)).await;
            let outcome = match outcome {
                None => return Ok(false),
                Some(Err(EngineError::NoSuchRun(_))) => return self.discard(call).await,
                Some(outcome) => outcome?,
            };
            // Keep trying, since the outcome exists nowhere else.
            while let Err(error) = self.store.send(PayloadKind::Outcome, &call.id, &outcome).await {
                tracing::error!(run = %call.run, %error, "a run is held up until it can be stored");
                self.stop.run_until_cancelled(tokio::time::sleep(STORE_RETRY_DELAY)).await.ok_or(error)?;
            }
        }
        if self.pages.generation(&call.run).await?.is_none() {
            return self.discard(call).await;
        }
        self.notify_run(call, route).await
    }

    /// Deletes the payloads of a call whose run has been erased.
    async fn discard(&self, call: &CallRef) -> Result<bool> {
        self.store.delete(PayloadKind::of_call(&call.id)).await.map(|()| true)
    }

    async fn notify_run(&self, call: &CallRef, route: CallRoute) -> Result<bool> {
        if route != CallRoute::Direct {
            self.deliver(&call.run, vec![Delivery::Outcome(call.id.clone())]).await?;
        }
        Ok(true)
    }

    async fn outcome(
        &self,
        call: &CallRef,
        route: CallRoute,
        mut request: EffectRequest,
        in_flight: &InFlight,
    ) -> Result<Outcome> {
        if route == CallRoute::Rejected {
            let cause = format!("{MAX_QUEUED_CALLS} calls are already queued for this tool");
            let error = RunError::new(RunErrorKind::Unavailable, cause);
            return Ok(Outcome { result: Err(error), usage: Usage::default() });
        }
        let spec = self.spec(&call.run).await?;
        // Temporal's count of attempts includes those that never reached the tool, so only a marker is exact.
        let tool = self.effects.tool_of(&request);
        if tool.is_some_and(|(_, limits)| limits.is_none_or(|limits| !limits.repeatable)) {
            request.again |= !self.store.send(PayloadKind::Started, &call.id, &()).await?;
        }
        let execution =
            self.effects.execute(EffectCall { run: &call.run, spec: &spec, request: &request, in_flight });
        let is_local = self.effects.is_local(&request);
        Ok(if is_local { self.guarded(call, execution).await } else { execution.await })
    }

    /// Makes a call that could crash its replica, under a crash guard.
    async fn guarded(&self, call: &CallRef, execution: impl Future<Output = Outcome>) -> Outcome {
        let mut guard = self.crashes.guard(&call.run, Some(&call.id)).await;
        if guard.is_crash_loop() {
            return Outcome { result: Err(RunError::set_aside()), usage: Usage::default() };
        }
        guard.begin_work().await;
        tokio::select! {
            outcome = execution => outcome,
            never = guard.track_duration() => match never {},
        }
    }
}
