//! A workflow's calls in flight, each an activity. This is workflow code, and is replayed.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use temporalio_common::RetryPolicy;
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, CancellableFuture,
    WorkflowCancellationToken, WorkflowContext,
};

use super::activities::Activities;
use super::wire::{CallRef, CallRoute, PayloadId};

/// Temporal allows an execution 2,000 open activities.
pub const MAX_ACTIVITIES: usize = 1000;

/// A call whose replica is silent for this long passes to another.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Temporal requires a timeout, but each call enforces its own.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub type Pending<'a, T> = Pin<Box<dyn CancellableFuture<Output = T> + 'a>>;

/// Calls are kept in the order in which they started, so that a replay sees them end in the same order.
#[derive(Default)]
pub struct RunningActivities<'a>(Vec<(PayloadId, Pending<'a, Result<(), ActivityExecutionError>>)>);

impl<'a> RunningActivities<'a> {
    /// Temporal retries only after a replica or the store has failed. A failed call is an ordinary outcome.
    pub fn launch<W: 'a>(&mut self, ctx: &'a WorkflowContext<W>, call: CallRef, route: CallRoute) {
        let on_cancel = match route {
            CallRoute::Direct => ActivityCancellationType::TryCancel,
            CallRoute::Admitted | CallRoute::Rejected => ActivityCancellationType::WaitCancellationCompleted,
        };
        let options = ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
            .heartbeat_timeout(HEARTBEAT_TIMEOUT)
            .retry_policy(RetryPolicy::builder().maximum_interval(HEARTBEAT_TIMEOUT).build())
            .cancellation_type(on_cancel)
            .cancellation_token(WorkflowCancellationToken::new())
            .summary(call.label.clone());
        let id = call.id.clone();
        self.0
            .push((id, Box::pin(ctx.execute_activity(Activities::perform, (call, route), options.build()))));
    }

    /// Removes and returns the calls that have ended.
    pub fn take_finished(&mut self, cx: &mut Context) -> Vec<PayloadId> {
        self.0.extract_if(.., |(_, call)| call.as_mut().poll(cx).is_ready()).map(|(id, _)| id).collect()
    }

    /// The call stays in the list until it has stopped.
    pub fn cancel(&self, id: &PayloadId) {
        self.0.iter().filter(|(known, _)| known == id).for_each(|(_, call)| call.cancel());
    }

    pub fn forget(&mut self, id: &PayloadId) {
        self.cancel(id);
        self.0.retain(|(known, _)| known != id);
    }

    pub fn has(&self, id: &PayloadId) -> bool {
        self.0.iter().any(|(known, _)| known == id)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
