//! A run as a workflow. It delivers inputs to the core, and turns each decision into activities, child workflows and a
//! timer.
//!
//! The core steps inside a local activity, since it needs values that only I/O can fetch. A replay therefore runs only
//! this file and [`super::running`], and no change to flows, agents or templates can break it. A change here that
//! alters the order of commands needs `ctx.patched`.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use orkas_core::run::{Millis, RunId};
use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{
    ChildWorkflowOptions, LocalActivityOptions, ParentClosePolicy, SyncWorkflowContext, TimerOptions,
    TimerResult, WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, WorkflowResult,
};

use super::activities::Activities;
use super::running::{MAX_ACTIVITIES, Pending, RunningActivities};
use super::wire::{CallRef, CallRoute, Decision, Delivery, Outbox, PayloadId, StepRequest, workflow_id};

const MAX_STEP_DELIVERIES: usize = 256;

/// Temporal allows an execution 2,000 open children.
const MAX_CHILDREN: usize = 1000;

/// Temporal terminates an execution at 51,200 events.
const MAX_HISTORY_EVENTS: u32 = 20_000;

/// Temporal cuts short a timer of over a century.
const MAX_TIMER_MILLIS: Millis = 365 * 24 * 3_600_000;

/// This is long enough to load the longest journal.
const STEP_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// The state that one execution passes to the next when it continues as new.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkflowState {
    run: RunId,
    execution: Option<String>,
    next_page: Option<u64>,
    inbox: Vec<Delivery>,
    #[serde(rename = "unposted")]
    outbox: Option<Outbox>,
    unlaunched: VecDeque<CallRef>,
    wake_at: Option<Millis>,
    is_over: bool,
}

impl WorkflowState {
    /// The journal may already exist, since an ended run gets a new workflow when a message arrives for it.
    pub fn of(run: RunId, inbox: Vec<Delivery>) -> Self {
        let (execution, next_page, outbox, unlaunched, wake_at, is_over) = Default::default();
        Self { run, execution, next_page, inbox, outbox, unlaunched, wake_at, is_over }
    }
}

#[workflow]
#[derive(Default)]
pub struct RunWorkflow {
    arrived: Vec<Delivery>,
}

#[workflow_methods]
impl RunWorkflow {
    #[run(name = "orkas.run.v1")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, state: WorkflowState) -> WorkflowResult<()> {
        let (running, timer, min_time, children, is_cancelled) = Default::default();
        Execution { ctx, state, running, timer, min_time, children, is_cancelled }.run().await
    }

    #[signal(name = "mail")]
    pub fn deliver(&mut self, _ctx: &mut SyncWorkflowContext<Self>, deliveries: Vec<Delivery>) {
        self.arrived.extend(deliveries);
    }
}

struct Execution<'a> {
    ctx: &'a WorkflowContext<RunWorkflow>,
    state: WorkflowState,
    running: RunningActivities<'a>,
    timer: Option<(Millis, Pending<'a, TimerResult>)>,
    /// The time at which the last timer fired.
    min_time: Millis,
    children: usize,
    is_cancelled: bool,
}

impl Execution<'_> {
    async fn run(mut self) -> WorkflowResult<()> {
        let mut delay = Duration::ZERO;
        loop {
            poll_fn(|cx| Poll::Ready(self.collect(cx))).await;
            let is_due = self.state.wake_at.is_some_and(|at| at <= self.min_time);
            let has_input = is_due || !self.state.inbox.is_empty();
            if self.state.is_over && self.state.outbox.is_none() && !has_input {
                return Ok(());
            }
            if self.is_long() && self.running.is_empty() {
                match self.ctx.continue_as_new(self.state, Default::default())? {}
            }
            self.launch();
            let succeeded = match self.state.outbox.clone() {
                Some(outbox) => self.send_signals(outbox).await,
                None if has_input && !self.is_full() => self.run_step().await,
                None => {
                    self.wait().await;
                    true
                }
            };
            // Retrying here rather than in the activity lets a history that fills up continue as new.
            if succeeded {
                delay = Duration::ZERO;
            } else {
                delay = (delay * 2).clamp(Duration::from_millis(250), MAX_RETRY_DELAY);
                self.ctx.timer(timer_options(delay)).await;
            }
        }
    }

    /// A long history starts no more calls, since an activity cannot be carried over to the next execution.
    fn is_long(&self) -> bool {
        self.ctx.continue_as_new_suggested() || self.children >= MAX_CHILDREN
    }

    /// Children and signals can fill a history while a slow call keeps it open. The core then waits for that call.
    fn is_full(&self) -> bool {
        self.is_long() && self.ctx.history_length() > MAX_HISTORY_EVENTS
    }

    /// Moves finished calls, signals and a cancellation into the inbox. Returns true if there were any, or a timer
    /// fired.
    fn collect(&mut self, cx: &mut Context) -> bool {
        let inbox = &mut self.state.inbox;
        let before = inbox.len();
        inbox.extend(self.running.take_finished(cx).into_iter().map(Delivery::Outcome));
        if self.ctx.state(|run| !run.arrived.is_empty()) {
            self.ctx.state_mut(|run| inbox.append(&mut run.arrived));
        }
        if !self.is_cancelled && self.ctx.cancellation_token().is_cancelled() {
            self.is_cancelled = true;
            inbox.push(Delivery::Cancel(self.ctx.run_id().to_owned()));
        }
        let fired = self.timer.take_if(|(_, timer)| timer.as_mut().poll(cx).is_ready());
        fired.inspect(|(at, _)| self.min_time = *at).is_some() || inbox.len() > before
    }

    fn launch(&mut self) {
        while !self.is_long()
            && self.running.len() < MAX_ACTIVITIES
            && let Some(call) = self.state.unlaunched.pop_front()
        {
            self.running.launch(self.ctx, call, CallRoute::Direct);
        }
    }

    async fn wait(&mut self) {
        self.set_timer();
        let ctx = self.ctx;
        let ends_on = self.is_cancelled.then(WorkflowCancellationToken::new);
        let options = WaitConditionOptions::builder().maybe_cancellation_token(ends_on).build();
        let mut signal = pin!(ctx.wait_condition_with_options(|run| !run.arrived.is_empty(), options));
        poll_fn(|cx| if self.collect(cx) { Poll::Ready(()) } else { signal.as_mut().poll(cx).map(drop) })
            .await;
    }

    /// An earlier timer is kept, since an agent moves its deadline at every step and a spurious wake-up is harmless.
    fn set_timer(&mut self) {
        let Some(wake_at) = self.state.wake_at.filter(|at| *at > self.min_time) else { return };
        if self.timer.as_ref().is_some_and(|(at, _)| *at <= wake_at) {
            return;
        }
        self.timer.take().inspect(|(_, late)| late.cancel());
        let now = self.ctx.workflow_time().and_then(|now| now.duration_since(SystemTime::UNIX_EPOCH).ok());
        let now = now.unwrap_or_default().as_millis() as Millis;
        let wait = wake_at.saturating_sub(now).clamp(1, MAX_TIMER_MILLIS);
        self.timer = Some((now + wait, Box::pin(self.ctx.timer(timer_options(Duration::from_millis(wait))))));
    }

    async fn run_step(&mut self) -> bool {
        let state = &mut self.state;
        let step = StepRequest {
            run: state.run.clone(),
            execution: state.execution.get_or_insert_with(|| self.ctx.run_id().to_owned()).clone(),
            page: state.next_page,
            deliveries: state.inbox.iter().take(MAX_STEP_DELIVERIES).cloned().collect(),
            min_time: self.min_time,
        };
        match self.ctx.execute_local_activity(Activities::decide, step, once()).await {
            Ok(decision) => self.apply(decision).await,
            Err(_) => return false,
        }
        true
    }

    async fn apply(&mut self, decision: Decision) {
        let Decision { page, handled, calls, dropped, children, has_signals, wake_at, is_over } = decision;
        let (handled, state) = (HashSet::<Delivery>::from_iter(handled), &mut self.state);
        state.inbox.retain(|delivery| !handled.contains(delivery));
        state.unlaunched.retain(|call| !dropped.contains(&call.id));
        state.unlaunched.extend(calls);
        (state.next_page, state.wake_at, state.is_over) = (page.map(|page| page + 1), wake_at, is_over);
        dropped.iter().for_each(|id| self.running.forget(id));
        self.launch();
        let wanted = children.len();
        let delivered = self.start_children(children).await;
        if let Some(page) = page.filter(|_| has_signals || delivered.len() < wanted) {
            self.state.outbox = Some(Outbox { run: self.state.run.clone(), page, delivered });
        }
    }

    /// Returns the ids of the start messages that were delivered. One for a child whose workflow is already open is
    /// left to be sent as a signal.
    async fn start_children(&mut self, mut children: Vec<(RunId, PayloadId)>) -> Vec<PayloadId> {
        children.truncate(MAX_CHILDREN.saturating_sub(self.children));
        self.children += children.len();
        let ctx = self.ctx;
        let starts = children.into_iter().map(async |(run, message)| {
            // A child outlives this execution, and reports its result with a signal.
            let options = ChildWorkflowOptions::builder()
                .workflow_id(workflow_id(ctx.task_queue(), &run))
                .parent_close_policy(ParentClosePolicy::Abandon)
                .cancellation_token(WorkflowCancellationToken::new());
            let state = WorkflowState::of(run, vec![Delivery::Message(message.clone())]);
            ctx.start_child_workflow(RunWorkflow::run, state, options.build()).await.ok().map(|_| message)
        });
        join_all(starts).await.into_iter().flatten().collect()
    }

    async fn send_signals(&mut self, outbox: Outbox) -> bool {
        let sent = self.ctx.execute_local_activity(Activities::send_signals, outbox, once()).await;
        sent.map(|()| self.state.outbox = None).is_ok()
    }
}

/// A cancellation in Temporal is an input for the core, so it must not cancel the timer by itself.
fn timer_options(wait: Duration) -> TimerOptions {
    TimerOptions::builder(wait).cancellation_token(WorkflowCancellationToken::new()).build()
}

fn once() -> LocalActivityOptions {
    LocalActivityOptions::builder()
        .start_to_close_timeout(STEP_TIMEOUT)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .build()
}
