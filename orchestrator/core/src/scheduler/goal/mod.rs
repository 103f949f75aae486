//! The state machine of a goal: plan, check, ask for review if needed, run, and plan again after a failure.
//!
//! Every plan's nodes are slots of the one run, so they share its journal, budget and grant.

mod draft;
mod history;
mod prompt;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::budget::BudgetClaim;
use super::flow::{FlowDecision, FlowMachine};
use super::state::Activity;
use super::turn::{Turn, free};
use crate::flow::to_yaml;
use crate::run::{
    Action, Effect, Event, FlowDefinition, Goal, GoalMode, Json, NodeStatus, Outcome, RunError, RunErrorKind,
    SignalError, Slot, Wait,
};
use draft::{PlanContext, RejectedDraft};
use history::PlanHistory;

/// A reasoning model takes longer over a plan than over most replies.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct GoalMachine {
    goal: Arc<Goal>,
    phase: Phase,
    /// The number of the planner's latest call.
    call: u32,
    /// How many of the planner's calls have failed in a row.
    failed_calls: u32,
    replans: u32,
    /// The cause of the failure that the next plan must work around.
    replan_cause: Option<String>,
    /// The last draft that failed the check, and why.
    rejected: Option<RejectedDraft>,
    /// The last plan that passed the check, or null before the first.
    plan: Json,
    flow: Option<FlowMachine>,
    history: PlanHistory,
}

#[derive(Default)]
enum Phase {
    #[default]
    ToPlan,
    Planning,
    ToReview,
    Reviewing,
    Running,
    /// The run must fail, and a retry continues in the phase `on_retry`.
    Failed {
        error: RunError,
        on_retry: Box<Phase>,
    },
}

impl GoalMachine {
    pub fn new(goal: Arc<Goal>) -> Self {
        Self { history: PlanHistory::new(goal.clone()), goal, ..Self::default() }
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Started { slot, input, .. } if slot.is_plan() => {
                self.call += u32::from(*slot != Slot::plan(self.call));
                if let Some(replan_cause) = input["after"].as_str() {
                    self.replans += u32::from(self.replan_cause.replace(replan_cause.to_owned()).is_none());
                }
                self.phase = Phase::Planning;
            }
            Event::Waiting { slot, .. } if slot.is_review() => self.phase = Phase::Reviewing,
            Event::Ended { slot, status, output, error, .. } if slot.is_plan() => match (status, error) {
                (NodeStatus::Succeeded, _) => self.adopt(output),
                (_, Some(error)) => self.on_planning_failed(output, error),
                (_, None) => self.phase = Phase::ToPlan,
            },
            Event::Ended { slot, status, error, .. } if slot.is_review() => {
                self.phase = match (status, error) {
                    (NodeStatus::Succeeded, _) => Phase::Running,
                    (_, Some(error)) => failed(error.kind, format!("the plan was {error}"), Phase::ToReview),
                    (_, None) => Phase::ToReview,
                };
            }
            _ => {
                if let Event::RunReopened { .. } = event {
                    self.reopen();
                }
                self.history.apply(&self.plan, event);
                self.flow.iter_mut().for_each(|flow| flow.apply(event));
            }
        }
    }

    fn adopt(&mut self, plan: &Json) {
        (self.failed_calls, self.replan_cause, self.rejected, self.plan) = (0, None, None, plan.clone());
        self.phase = if self.goal.mode == GoalMode::Review { Phase::ToReview } else { Phase::Running };
        let flow = FlowDefinition::deserialize(&**plan).map_err(RunError::refused);
        match flow.and_then(|flow| FlowMachine::new(&flow, &self.goal.library)) {
            Ok(mut flow) => {
                self.history.carry_over(&mut flow);
                self.flow = Some(flow);
            }
            Err(error) => self.phase = failed(error.kind, error.cause, Phase::ToPlan),
        }
    }

    fn on_planning_failed(&mut self, draft: &Json, error: &RunError) {
        self.failed_calls += 1;
        if !draft.is_null() {
            self.rejected = Some(RejectedDraft { draft: draft.clone(), error: error.clone() });
        }
        let is_final = matches!(error.kind, RunErrorKind::Refused | RunErrorKind::BudgetSpent);
        self.phase = Phase::ToPlan;
        if is_final || self.failed_calls > self.goal.max_repairs {
            let replan_cause = self
                .replan_cause
                .as_ref()
                .map(|replan_cause| format!("{replan_cause}; then "))
                .unwrap_or_default();
            let tries = if self.failed_calls > 1 {
                format!(" in {} tries", self.failed_calls)
            } else {
                String::new()
            };
            let cause =
                format!("{replan_cause}model {:?} gave no usable plan{tries}: {error}", self.goal.model);
            self.phase = failed(error.kind, cause, Phase::ToPlan);
        }
    }

    /// A retry resets the counts of repairs and replans.
    fn reopen(&mut self) {
        (self.failed_calls, self.replans) = (0, 0);
        if let Phase::Failed { on_retry, .. } = &mut self.phase {
            self.phase = std::mem::take(on_retry);
        }
    }

    pub fn find(&self, slot: &Slot) -> Result<(), SignalError> {
        match &self.flow {
            _ if (1..=self.call).any(|call| *slot == Slot::review(call)) => Ok(()),
            Some(flow) => flow.find(slot),
            None => {
                Err(SignalError::Unknown(format!("the run has no plan yet, and so no node {:?}", slot.node)))
            }
        }
    }

    pub fn flow(&self) -> Option<&FlowMachine> {
        self.flow.as_ref()
    }

    pub fn restart(&self, turn: &mut Turn, slot: &Slot) {
        if slot.is_plan() {
            self.ask_planner(turn, slot.clone(), self.replan_cause.as_deref());
        } else if let Some(flow) = &self.flow {
            flow.restart(turn, slot);
        }
    }

    pub fn on_attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match (&outcome.result, &self.flow) {
            (Ok(message), _) if slot.is_plan() => {
                let (inputs, usage) = (&turn.state.spec.inputs, outcome.usage);
                let planner = PlanContext { goal: &self.goal, inputs, history: &self.history };
                let (status, output, error) = match planner.check(message) {
                    Ok(plan) => (NodeStatus::Succeeded, Json::new(plan), None),
                    Err(RejectedDraft { draft, error }) => (NodeStatus::Failed, draft, Some(error)),
                };
                turn.emit(Event::Ended { slot, status, output, error, usage });
            }
            (_, Some(flow)) if !slot.is_plan() && !slot.is_review() => {
                flow.on_attempt_ended(turn, slot, outcome)
            }
            _ => turn.end_slot(slot, outcome),
        }
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            turn.end_if_too_large();
            for event in turn.take_new_events() {
                self.apply(event);
            }
            match &self.phase {
                _ if turn.state.status.has_ended() => return,
                Phase::Planning | Phase::Reviewing => return,
                Phase::Failed { error, .. } => turn.end_run(Err(error.clone())),
                Phase::ToPlan => {
                    self.ask_planner(turn, Slot::plan(self.call + 1), self.replan_cause.as_deref())
                }
                Phase::ToReview => self.request_review(turn),
                Phase::Running if self.goal.mode == GoalMode::PlanOnly => turn.end_run(Ok(self.plan.clone())),
                Phase::Running => match self.run(turn) {
                    FlowDecision::Acted => {}
                    FlowDecision::Idle => return,
                    FlowDecision::Ended(Err(error)) if self.may_replan() => {
                        self.ask_planner(turn, Slot::plan(self.call + 1), Some(&error.cause));
                    }
                    FlowDecision::Ended(result) => turn.end_run(result),
                },
            }
        }
    }

    fn may_replan(&self) -> bool {
        self.replans < self.goal.max_replans && !self.history.forbids_replanning
    }

    fn run(&mut self, turn: &mut Turn) -> FlowDecision {
        let error = self.history.error.clone().filter(|_| self.may_replan());
        match (&mut self.flow, error) {
            (Some(flow), None) => flow.next(turn),
            (Some(flow), Some(error)) => wind_down(flow, turn, error),
            (None, _) => FlowDecision::Idle,
        }
    }

    fn ask_planner(&self, turn: &mut Turn, slot: Slot, replan_cause: Option<&str>) {
        let inputs = turn.state.spec.inputs.clone();
        let planner = PlanContext { goal: &self.goal, inputs: &inputs, history: &self.history };
        let replan = replan_cause.map(|replan_cause| (&*self.plan, replan_cause));
        let mut call = planner.call(replan, self.rejected.as_ref());
        // The rest of the prompt is in the journal already.
        let input = Json::new(json!({"after": replan_cause, "repairs": self.rejected.is_some()}));
        let action = Action::Model { model: call.model.clone() };
        let claim = BudgetClaim { share: turn.state.tokens_left(), can_wait: false, will_retry: true };
        if let Err(spent) = turn.reserve_for_call(&slot, &mut call, claim) {
            turn.emit(Event::Started { slot: slot.clone(), attempt: 1, action, input });
            return turn.end_slot(slot, free(Err(spent.into_error())));
        }
        turn.call(slot, action, input, Effect::Model(call), Some(PLANNING_TIMEOUT));
    }

    /// The question shows only the nodes that have not finished.
    fn request_review(&self, turn: &mut Turn) {
        let rest = json!({"nodes": self.history.unfinished(&self.plan), "output": self.plan["output"]});
        let question = format!("Run this plan?\n{}", to_yaml(&rest)).into();
        turn.emit(Event::Waiting {
            slot: Slot::review(self.call),
            wait: Wait::Approval { question, until: None, args: None },
        });
    }
}

fn failed(kind: RunErrorKind, cause: String, on_retry: Phase) -> Phase {
    Phase::Failed { error: RunError::new(kind, cause), on_retry: Box::new(on_retry) }
}

/// Starts no new node, and lets every call end: the planner must know whether each write happened.
fn wind_down(flow: &FlowMachine, turn: &mut Turn, error: RunError) -> FlowDecision {
    if let Some(slot) = turn.state.slots.next_due().filter(|_| flow.has_room(turn)).cloned()
        && flow.restart(turn, &slot)
    {
        return FlowDecision::Acted;
    }
    if turn.state.is_busy() {
        return FlowDecision::Idle;
    }
    let can_stop = |slot: &Slot| match turn.state.activity(slot) {
        Some(Activity::Waiting(Wait::Decision { .. })) => false,
        Some(Activity::Waiting(_) | Activity::Group) => true,
        _ => false,
    };
    let open = turn.state.slots.all();
    if open.is_empty() {
        return FlowDecision::Ended(Err(error));
    }
    if !open.iter().all(can_stop) {
        return FlowDecision::Idle;
    }
    open.into_iter().for_each(|slot| flow.stop(turn, slot));
    FlowDecision::Acted
}

#[cfg(test)]
mod tests;
