//! The I/O that workflows ask for. Each activity is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::RunId;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use super::Shared;
use super::wire::{Call, Decision, Posting, Turn, Way};
use crate::engine::EngineError;

/// The answer to a heartbeat is also how a call learns that it was dropped.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Activities(pub Arc<Shared>);

#[activities]
impl Activities {
    #[activity(name = "orkas.decide")]
    pub async fn decide(
        self: Arc<Self>,
        _ctx: ActivityContext,
        turn: Turn,
    ) -> Result<Decision, ActivityError> {
        self.0.decide(&turn).await.map_err(held_up(&turn.run))
    }

    #[activity(name = "orkas.post")]
    pub async fn post(self: Arc<Self>, _ctx: ActivityContext, posting: Posting) -> Result<(), ActivityError> {
        self.0.post(&posting).await.map_err(held_up(&posting.run))
    }

    #[activity(name = "orkas.perform")]
    pub async fn perform(
        self: Arc<Self>,
        ctx: ActivityContext,
        call: Call,
        way: Way,
    ) -> Result<(), ActivityError> {
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                ctx.record_heartbeat(()).await.ok();
            }
        };
        tokio::select! {
            made = self.0.make(&call, way, ctx.cancelled()) => match made.map_err(held_up(&call.run))? {
                true => Ok(()),
                false => Err(ActivityError::cancelled()),
            },
            never = beat => never,
        }
    }
}

/// The cause may quote a run's data, so it goes to the log and not to Temporal.
fn held_up(run: &RunId) -> impl FnOnce(EngineError) -> ActivityError {
    move |error| {
        tracing::error!(%run, %error, "a run is held up");
        std::io::Error::other("the run is held up; the log of orkas has the cause").into()
    }
}
