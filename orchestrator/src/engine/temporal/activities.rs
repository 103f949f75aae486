//! The I/O that workflows ask for. Each activity is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::RunId;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use super::Replica;
use super::wire::{CallRef, CallRoute, Decision, Outbox, StepRequest};
use crate::engine::EngineError;

/// The response to a heartbeat is also how a call learns that it was cancelled.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Activities(pub Arc<Replica>);

#[activities]
impl Activities {
    #[activity(name = "orkas.decide")]
    pub async fn decide(
        self: Arc<Self>,
        _ctx: ActivityContext,
        step: StepRequest,
    ) -> Result<Decision, ActivityError> {
        self.0.decide(&step).await.map_err(log_and_hide(&step.run))
    }

    #[activity(name = "orkas.post")]
    pub async fn send_signals(
        self: Arc<Self>,
        _ctx: ActivityContext,
        outbox: Outbox,
    ) -> Result<(), ActivityError> {
        self.0.send_signals(&outbox).await.map_err(log_and_hide(&outbox.run))
    }

    #[activity(name = "orkas.perform")]
    pub async fn perform(
        self: Arc<Self>,
        ctx: ActivityContext,
        call: CallRef,
        route: CallRoute,
    ) -> Result<(), ActivityError> {
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                ctx.record_heartbeat(()).await.ok();
            }
        };
        tokio::select! {
            made = self.0.make_call(&call, route, ctx.cancelled()) => match made.map_err(log_and_hide(&call.run))? {
                true => Ok(()),
                false => Err(ActivityError::cancelled()),
            },
            never = beat => never,
        }
    }
}

/// The cause may quote a run's data, so it goes to the log and not to Temporal.
fn log_and_hide(run: &RunId) -> impl FnOnce(EngineError) -> ActivityError {
    move |error| {
        tracing::error!(%run, %error, "a run is held up");
        std::io::Error::other("the run is held up; the log of orkas has the cause").into()
    }
}
