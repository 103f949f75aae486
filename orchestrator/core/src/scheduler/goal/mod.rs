//! The goal machine: plan, check, perhaps ask, run, and plan again after a failure.
//!
//! Every plan's nodes are slots of the one run, so they share its journal, budget and grant.

mod draft;
mod history;
mod prompt;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::budget::Claim;
use super::flow::{FlowMachine, Next};
use super::ledger::Activity;
use super::turn::{Turn, free};
use crate::flow::to_yaml;
use crate::run::{
    Action, Effect, Event, Goal, GoalMode, Json, NodeStatus, Outcome, RunError, RunErrorKind, Slot, Wait,
};
use history::History;

/// A model that reasons takes longer over a plan than over most answers.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(300);

pub struct GoalMachine {
    goal: Arc<Goal>,
    phase: Phase,
    /// The number of the planner's latest call.
    call: u32,
    /// Its calls that have failed in a row.
    misses: u32,
    replans: u32,
    /// The failure that a new plan is to get round.
    setback: Option<String>,
    /// The last draft that failed the check, and why.
    rejected: Option<(Json, String)>,
    /// The last plan that passed it. Null before the first.
    plan: Json,
    flow: Option<FlowMachine>,
    history: History,
}

enum Phase {
    ToPlan,
    Planning,
    ToReview,
    Reviewing,
    Running,
    /// The run must end, and a retry takes up `then`.
    Stuck {
        failure: RunError,
        then: Box<Phase>,
    },
}

impl GoalMachine {
    pub fn new(goal: Arc<Goal>) -> Self {
        Self {
            history: History::new(goal.clone()),
            goal,
            phase: Phase::ToPlan,
            call: 0,
            misses: 0,
            replans: 0,
            setback: None,
            rejected: None,
            plan: Json::default(),
            flow: None,
        }
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Started { slot, input, .. } if slot.is_plan() => {
                self.call += u32::from(*slot != Slot::plan(self.call));
                if let Some(setback) = input["after"].as_str() {
                    self.replans += u32::from(self.setback.replace(setback.to_owned()).is_none());
                }
                self.phase = Phase::Planning;
            }
            Event::Waiting { slot, .. } if slot.is_review() => self.phase = Phase::Reviewing,
            Event::Ended { slot, status, output, error, .. } if slot.is_plan() => match (status, error) {
                (NodeStatus::Succeeded, _) => self.adopt(output),
                (_, Some(error)) => self.miss(output, error),
                (_, None) => self.phase = Phase::ToPlan,
            },
            Event::Ended { slot, status, error, .. } if slot.is_review() => {
                self.phase = match (status, error) {
                    (NodeStatus::Succeeded, _) => Phase::Running,
                    (_, Some(error)) => stuck(error.kind, format!("the plan was {error}"), Phase::ToReview),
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
        (self.misses, self.setback, self.rejected, self.plan) = (0, None, None, plan.clone());
        self.phase = if self.goal.mode == GoalMode::Review { Phase::ToReview } else { Phase::Running };
        match FlowMachine::new(plan, &self.goal.library) {
            Ok(mut flow) => {
                self.history.hand_over(&mut flow);
                self.flow = Some(flow);
            }
            Err(cause) => self.phase = stuck(RunErrorKind::Refused, cause, Phase::ToPlan),
        }
    }

    fn miss(&mut self, draft: &Json, error: &RunError) {
        self.misses += 1;
        if !draft.is_null() {
            self.rejected = Some((draft.clone(), error.cause.clone()));
        }
        let is_final = matches!(error.kind, RunErrorKind::Refused | RunErrorKind::BudgetSpent);
        self.phase = Phase::ToPlan;
        if is_final || self.misses > self.goal.max_repairs {
            let setback =
                self.setback.as_ref().map(|setback| format!("{setback}; then ")).unwrap_or_default();
            let tries = if self.misses > 1 { format!(" in {} tries", self.misses) } else { String::new() };
            let cause = format!("{setback}model {:?} gave no usable plan{tries}: {error}", self.goal.model);
            self.phase = stuck(error.kind, cause, Phase::ToPlan);
        }
    }

    /// A retry has every repair and replan again.
    fn reopen(&mut self) {
        (self.misses, self.replans) = (0, 0);
        if let Phase::Stuck { then, .. } = &mut self.phase {
            self.phase = std::mem::replace(then, Phase::ToPlan);
        }
    }

    pub fn find(&self, slot: &Slot) -> Result<(), String> {
        match &self.flow {
            _ if (1..=self.call).any(|call| *slot == Slot::review(call)) => Ok(()),
            Some(flow) => flow.find(slot),
            None => Err(format!("the run has no plan yet, and so no node {:?}", slot.node)),
        }
    }

    pub fn flow(&self) -> Option<&FlowMachine> {
        self.flow.as_ref()
    }

    pub fn restart(&self, turn: &mut Turn, slot: &Slot) {
        if slot.is_plan() {
            self.ask(turn, slot.clone(), self.setback.as_deref());
        } else if let Some(flow) = &self.flow {
            flow.restart(turn, slot);
        }
    }

    pub fn attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match (&outcome.result, &self.flow) {
            (Ok(message), _) if slot.is_plan() => {
                let (inputs, usage) = (&turn.ledger.spec.inputs, outcome.usage);
                let planning = draft::Planning { goal: &self.goal, inputs, history: &self.history };
                let (status, output, error) = match planning.check(message) {
                    Ok(plan) => (NodeStatus::Succeeded, plan, None),
                    Err((draft, cause)) => {
                        (NodeStatus::Failed, draft, Some(RunError::new(RunErrorKind::Failed, cause)))
                    }
                };
                turn.emit(Event::Ended { slot, status, output: Json::new(output), error, usage });
            }
            (_, Some(flow)) if !slot.is_plan() && !slot.is_review() => {
                flow.attempt_ended(turn, slot, outcome)
            }
            _ => turn.end_slot(slot, outcome),
        }
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            turn.end_if_too_large();
            for event in turn.news() {
                self.apply(event);
            }
            match &self.phase {
                _ if turn.ledger.status.has_ended() => return,
                Phase::Planning | Phase::Reviewing => return,
                Phase::Stuck { failure, .. } => turn.end_run(Err(failure.clone())),
                Phase::ToPlan => self.ask(turn, Slot::plan(self.call + 1), self.setback.as_deref()),
                Phase::ToReview => self.hold(turn),
                Phase::Running if self.goal.mode == GoalMode::PlanOnly => turn.end_run(Ok(self.plan.clone())),
                Phase::Running => match self.run(turn) {
                    Next::Acted => {}
                    Next::Idle => return,
                    Next::Ended(Err(failure)) if self.may_replan() => {
                        self.ask(turn, Slot::plan(self.call + 1), Some(&failure.cause));
                    }
                    Next::Ended(result) => turn.end_run(result),
                },
            }
        }
    }

    fn may_replan(&self) -> bool {
        self.replans < self.goal.max_replans && !self.history.forbids_replanning
    }

    fn run(&mut self, turn: &mut Turn) -> Next {
        let failure = self.history.failure.clone().filter(|_| self.may_replan());
        match (&mut self.flow, failure) {
            (Some(flow), None) => flow.next(turn),
            (Some(flow), Some(failure)) => wind_down(flow, turn, failure),
            (None, _) => Next::Idle,
        }
    }

    fn ask(&self, turn: &mut Turn, slot: Slot, setback: Option<&str>) {
        let inputs = turn.ledger.spec.inputs.clone();
        let planning = draft::Planning { goal: &self.goal, inputs: &inputs, history: &self.history };
        let replan = setback.map(|setback| (&*self.plan, setback));
        let mut call = planning.call(replan, self.rejected.as_ref());
        // The rest of the prompt is in the journal already.
        let input = Json::new(json!({"after": setback, "repairs": self.rejected.is_some()}));
        let action = Action::Model { model: call.model.clone() };
        let claim = Claim { share: turn.ledger.tokens_left(), can_wait: false, will_retry: true };
        if let Err(spent) = turn.reserve_for_call(&slot, &mut call, claim) {
            turn.emit(Event::Started { slot: slot.clone(), attempt: 1, action, input });
            return turn.end_slot(slot, free(Err(spent.into_failure())));
        }
        turn.call(slot, action, input, Effect::Model(call), Some(PLANNING_TIMEOUT));
    }

    /// The question shows what is still to be done.
    fn hold(&self, turn: &mut Turn) {
        let rest = json!({"nodes": self.history.unfinished(&self.plan), "output": self.plan["output"]});
        let question = format!("Run this plan?\n{}", to_yaml(&rest)).into();
        turn.emit(Event::Waiting {
            slot: Slot::review(self.call),
            wait: Wait::Approval { question, until: None, args: None },
        });
    }
}

fn stuck(kind: RunErrorKind, cause: String, then: Phase) -> Phase {
    Phase::Stuck { failure: RunError::new(kind, cause), then: Box::new(then) }
}

/// Starts no new node, and lets every call end: the planner must know whether each write happened.
fn wind_down(flow: &FlowMachine, turn: &mut Turn, failure: RunError) -> Next {
    if let Some(slot) = turn.ledger.next_due().filter(|_| flow.has_room(turn)).cloned()
        && flow.restart(turn, &slot)
    {
        return Next::Acted;
    }
    if turn.ledger.is_busy() {
        return Next::Idle;
    }
    let can_stop = |slot: &Slot| match turn.ledger.activity(slot) {
        Some(Activity::Waiting(Wait::Decision { .. })) => false,
        Some(Activity::Waiting(_) | Activity::Group) => true,
        _ => false,
    };
    let open = turn.ledger.open_slots();
    if open.is_empty() {
        return Next::Ended(Err(failure));
    }
    if !open.iter().all(can_stop) {
        return Next::Idle;
    }
    open.into_iter().for_each(|slot| flow.stop(turn, slot));
    Next::Acted
}

#[cfg(test)]
mod tests;
