//! Enforces a tool's `max_concurrency` across replicas, with one workflow that makes all of the tool's calls.
//!
//! The calls are its own activities, so there is no permit that a dead replica could keep. This code is replayed.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use serde::{Deserialize, Serialize};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    SyncWorkflowContext, WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, WorkflowResult,
};

use super::running::{MAX_ACTIVITIES, RunningActivities};
use super::wire::{CallRef, CallRoute, GateCommand};

/// The queue passes to the next execution in one payload, which Temporal limits to 2 MB.
pub const MAX_QUEUED_CALLS: usize = 5000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GateState {
    waiting: VecDeque<CallRef>,
    /// The limit of the latest call, so that a new setting takes effect as replicas are updated.
    #[serde(rename = "most")]
    limit: usize,
}

#[workflow]
#[derive(Default)]
pub struct GateWorkflow {
    arrived: Vec<GateCommand>,
}

#[workflow_methods]
impl GateWorkflow {
    #[run(name = "orkas.gate.v1")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, state: GateState) -> WorkflowResult<()> {
        run_gate(ctx, state).await
    }

    #[signal(name = "errands")]
    pub fn commands(&mut self, _ctx: &mut SyncWorkflowContext<Self>, commands: Vec<GateCommand>) {
        self.arrived.extend(commands);
    }
}

async fn run_gate(ctx: &WorkflowContext<GateWorkflow>, mut state: GateState) -> WorkflowResult<()> {
    let (mut admitted, mut rejected) = (RunningActivities::default(), RunningActivities::default());
    // Temporal can deliver a command twice, so duplicates are ignored.
    let mut wanted: HashSet<_> = state.waiting.iter().map(|call| call.id.clone()).collect();
    loop {
        for command in ctx.state_mut(|gate| std::mem::take(&mut gate.arrived)) {
            match command {
                GateCommand::Admit { call, limit } => {
                    state.limit = MAX_ACTIVITIES.min(limit.get() as usize);
                    if !admitted.has(&call.id) && wanted.insert(call.id.clone()) {
                        state.waiting.push_back(call);
                    }
                }
                GateCommand::Drop(id) => {
                    admitted.cancel(&id);
                    wanted.remove(&id);
                }
            }
        }
        state.waiting.retain(|call| wanted.contains(&call.id));
        while state.waiting.len() > MAX_QUEUED_CALLS
            && rejected.len() < MAX_ACTIVITIES / 2
            && let Some(call) = state.waiting.pop_back()
        {
            rejected.launch(ctx, call, CallRoute::Rejected);
        }
        while !ctx.continue_as_new_suggested()
            && admitted.len() < state.limit
            && let Some(call) = state.waiting.pop_front()
        {
            admitted.launch(ctx, call, CallRoute::Admitted);
        }
        if admitted.is_empty() && rejected.is_empty() {
            if state.waiting.is_empty() {
                return Ok(());
            }
            match ctx.continue_as_new(state, Default::default())? {}
        }
        // Runs wait for these calls, so a cancellation in Temporal does not end the gate.
        let options = WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new());
        let mut commands =
            pin!(ctx.wait_condition_with_options(|gate| !gate.arrived.is_empty(), options.build()));
        poll_fn(|cx| match admitted.take_finished(cx).len() + rejected.take_finished(cx).len() {
            0 => commands.as_mut().poll(cx).map(drop),
            _ => Poll::Ready(()),
        })
        .await;
    }
}
