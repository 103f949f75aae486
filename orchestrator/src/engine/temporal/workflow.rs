//! A run as a workflow: it brings mail to the core, and turns each decision into activities, child workflows
//! and a timer.
//!
//! The core steps inside a local activity, since it needs values that only I/O can fetch. So a replay runs
//! this file and [`super::flight`] alone, and no change to flows, agents or templates can break one. A change
//! here that alters the order of commands needs `ctx.patched`.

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
use super::flight::{Flight, MOST_IN_FLIGHT, Pending};
use super::wire::{Call, Decision, Id, Mail, Posting, Turn, Way, workflow_id};

const MOST_MAIL_A_TURN: usize = 256;

/// Temporal allows an execution 2,000 open children.
const MOST_CHILDREN: usize = 1000;

/// Temporal terminates an execution at 51,200.
const MOST_EVENTS: u32 = 20_000;

/// Temporal cuts short a timer of over a century.
const LONGEST_TIMER: Millis = 365 * 24 * 3_600_000;

/// Long enough to load the longest journal.
const LONGEST_TURN: Duration = Duration::from_secs(600);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// All that one execution hands to the next.
#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    run: RunId,
    execution: Option<String>,
    next_page: Option<u64>,
    inbox: Vec<Mail>,
    unposted: Option<Posting>,
    unlaunched: VecDeque<Call>,
    wake_at: Option<Millis>,
    is_over: bool,
}

impl Standing {
    /// The journal may exist: a run that has ended gets a new workflow when mail comes for it.
    pub fn of(run: RunId, inbox: Vec<Mail>) -> Self {
        let (execution, next_page, unposted, unlaunched, wake_at, is_over) = Default::default();
        Self { run, execution, next_page, inbox, unposted, unlaunched, wake_at, is_over }
    }
}

#[workflow]
#[derive(Default)]
pub struct RunWorkflow {
    arrived: Vec<Mail>,
}

#[workflow_methods]
impl RunWorkflow {
    #[run(name = "orkas.run.v1")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, standing: Standing) -> WorkflowResult<()> {
        let (flight, timer, at_least, children, is_cancelled) = Default::default();
        Execution { ctx, standing, flight, timer, at_least, children, is_cancelled }.go_on().await
    }

    #[signal]
    pub fn mail(&mut self, _ctx: &mut SyncWorkflowContext<Self>, mail: Vec<Mail>) {
        self.arrived.extend(mail);
    }
}

struct Execution<'a> {
    ctx: &'a WorkflowContext<RunWorkflow>,
    standing: Standing,
    flight: Flight<'a>,
    timer: Option<(Millis, Pending<'a, TimerResult>)>,
    /// When the last timer fired.
    at_least: Millis,
    children: usize,
    is_cancelled: bool,
}

impl Execution<'_> {
    async fn go_on(mut self) -> WorkflowResult<()> {
        let mut pause = Duration::ZERO;
        loop {
            poll_fn(|cx| Poll::Ready(self.collect(cx))).await;
            let is_due = self.standing.wake_at.is_some_and(|at| at <= self.at_least);
            let has_news = is_due || !self.standing.inbox.is_empty();
            if self.standing.is_over && self.standing.unposted.is_none() && !has_news {
                return Ok(());
            }
            if self.is_long() && self.flight.is_empty() {
                match self.ctx.continue_as_new(self.standing, Default::default())? {}
            }
            self.launch();
            let has_worked = match self.standing.unposted.clone() {
                Some(posting) => self.post(posting).await,
                None if has_news && !self.is_full() => self.take_turn().await,
                None => {
                    self.wait().await;
                    true
                }
            };
            // Trying again here, and not in the activity, lets a history that fills up continue as new.
            if has_worked {
                pause = Duration::ZERO;
            } else {
                pause = (pause * 2).clamp(Duration::from_millis(250), SLOWEST_RETRY);
                self.ctx.timer(timer_options(pause)).await;
            }
        }
    }

    /// Such a history starts no more calls, since an activity cannot pass to the next execution.
    fn is_long(&self) -> bool {
        self.ctx.continue_as_new_suggested() || self.children >= MOST_CHILDREN
    }

    /// Children and mail can fill a history while a slow call holds it open. The core then waits for that call.
    fn is_full(&self) -> bool {
        self.is_long() && self.ctx.history_length() > MOST_EVENTS
    }

    /// Says whether anything has happened.
    fn collect(&mut self, cx: &mut Context) -> bool {
        let inbox = &mut self.standing.inbox;
        let before = inbox.len();
        inbox.extend(self.flight.landed(cx).into_iter().map(Mail::Outcome));
        if self.ctx.state(|run| !run.arrived.is_empty()) {
            self.ctx.state_mut(|run| inbox.append(&mut run.arrived));
        }
        if !self.is_cancelled && self.ctx.cancellation_token().is_cancelled() {
            self.is_cancelled = true;
            inbox.push(Mail::Cancel(self.ctx.run_id().to_owned()));
        }
        let fired = self.timer.take_if(|(_, timer)| timer.as_mut().poll(cx).is_ready());
        fired.inspect(|(at, _)| self.at_least = *at).is_some() || inbox.len() > before
    }

    fn launch(&mut self) {
        while !self.is_long()
            && self.flight.len() < MOST_IN_FLIGHT
            && let Some(call) = self.standing.unlaunched.pop_front()
        {
            self.flight.launch(self.ctx, call, Way::Direct);
        }
    }

    async fn wait(&mut self) {
        self.set_timer();
        let ctx = self.ctx;
        let ends_on = self.is_cancelled.then(WorkflowCancellationToken::new);
        let options = WaitConditionOptions::builder().maybe_cancellation_token(ends_on).build();
        let mut mail = pin!(ctx.wait_condition_with_options(|run| !run.arrived.is_empty(), options));
        poll_fn(|cx| if self.collect(cx) { Poll::Ready(()) } else { mail.as_mut().poll(cx).map(drop) }).await;
    }

    /// One that fires too soon is kept, since an agent moves its deadline at every step.
    fn set_timer(&mut self) {
        let Some(wake_at) = self.standing.wake_at.filter(|at| *at > self.at_least) else { return };
        if self.timer.as_ref().is_some_and(|(at, _)| *at <= wake_at) {
            return;
        }
        self.timer.take().inspect(|(_, late)| late.cancel());
        let now = self.ctx.workflow_time().and_then(|now| now.duration_since(SystemTime::UNIX_EPOCH).ok());
        let now = now.unwrap_or_default().as_millis() as Millis;
        let wait = wake_at.saturating_sub(now).clamp(1, LONGEST_TIMER);
        self.timer = Some((now + wait, Box::pin(self.ctx.timer(timer_options(Duration::from_millis(wait))))));
    }

    async fn take_turn(&mut self) -> bool {
        let standing = &mut self.standing;
        let turn = Turn {
            run: standing.run.clone(),
            execution: standing.execution.get_or_insert_with(|| self.ctx.run_id().to_owned()).clone(),
            page: standing.next_page,
            mail: standing.inbox.iter().take(MOST_MAIL_A_TURN).cloned().collect(),
            at_least: self.at_least,
        };
        match self.ctx.execute_local_activity(Activities::decide, turn, once()).await {
            Ok(decision) => self.obey(decision).await,
            Err(_) => return false,
        }
        true
    }

    async fn obey(&mut self, decision: Decision) {
        let Decision { page, heard, calls, dropped, children, has_post, wake_at, is_over } = decision;
        let (heard, standing) = (HashSet::<Mail>::from_iter(heard), &mut self.standing);
        standing.inbox.retain(|mail| !heard.contains(mail));
        standing.unlaunched.retain(|call| !dropped.contains(&call.id));
        standing.unlaunched.extend(calls);
        (standing.next_page, standing.wake_at, standing.is_over) =
            (page.map(|page| page + 1), wake_at, is_over);
        dropped.iter().for_each(|id| self.flight.forget(id));
        self.launch();
        let wanted = children.len();
        let delivered = self.start_children(children).await;
        if let Some(page) = page.filter(|_| has_post || delivered.len() < wanted) {
            self.standing.unposted = Some(Posting { run: self.standing.run.clone(), page, delivered });
        }
    }

    /// Gives the letters that arrived in this way. A child whose workflow is open already gets its own by post.
    async fn start_children(&mut self, mut children: Vec<(RunId, Id)>) -> Vec<Id> {
        children.truncate(MOST_CHILDREN.saturating_sub(self.children));
        self.children += children.len();
        let ctx = self.ctx;
        let starts = children.into_iter().map(async |(run, letter)| {
            // A child outlives this execution, and reports by mail.
            let options = ChildWorkflowOptions::builder()
                .workflow_id(workflow_id(ctx.task_queue(), &run))
                .parent_close_policy(ParentClosePolicy::Abandon)
                .cancellation_token(WorkflowCancellationToken::new());
            let standing = Standing::of(run, vec![Mail::Letter(letter.clone())]);
            ctx.start_child_workflow(RunWorkflow::run, standing, options.build()).await.ok().map(|_| letter)
        });
        join_all(starts).await.into_iter().flatten().collect()
    }

    async fn post(&mut self, posting: Posting) -> bool {
        let posted = self.ctx.execute_local_activity(Activities::post, posting, once()).await;
        posted.map(|()| self.standing.unposted = None).is_ok()
    }
}

/// A cancellation in Temporal is mail for the core, so it must not end anything by itself.
fn timer_options(wait: Duration) -> TimerOptions {
    TimerOptions::builder(wait).cancellation_token(WorkflowCancellationToken::new()).build()
}

fn once() -> LocalActivityOptions {
    LocalActivityOptions::builder()
        .start_to_close_timeout(LONGEST_TURN)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .build()
}
