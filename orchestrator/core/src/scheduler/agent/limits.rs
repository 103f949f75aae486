//! Enforces an agent's limits on steps, tokens and time. The model is warned once before any of them runs out.

use super::{AgentMachine, notice};
use crate::run::{Event, RunError, RunErrorKind};
use crate::scheduler::turn::{Turn, millis};

pub const WRAP_UP: &str = "Your budget is nearly spent. Wrap up: make only calls that you cannot do without, \
    then give your final answer, and say what is left undone.";

/// A step resends the whole conversation, so this many times the last one pays for about two more.
const STEPS_IN_RESERVE: u64 = 3;

/// A retry resets a run's steps and time, but not its tokens.
#[derive(Default)]
pub struct LimitState {
    steps_before: u32,
    last_step_tokens: u64,
    is_warned: bool,
}

impl LimitState {
    pub fn apply(&mut self, event: &Event, steps: u32) {
        match event {
            Event::RunReopened { .. } => (self.steps_before, self.is_warned) = (steps, false),
            Event::Ended { slot, usage, .. } if slot.item.is_none() && !usage.is_zero() => {
                self.last_step_tokens = usage.tokens();
            }
            Event::MessageAdded { is_limit_warning: true, .. } => self.is_warned = true,
            _ => {}
        }
    }
}

impl AgentMachine {
    pub(super) fn steps_left(&self) -> u32 {
        self.agent.max_steps.get().saturating_sub(self.steps_taken())
    }

    fn steps_taken(&self) -> u32 {
        self.conversation.steps - self.limits.steps_before
    }

    /// This runs before each step.
    pub(super) fn check_limits(&self, turn: &mut Turn) -> Result<(), RunError> {
        let (tokens_left, worked) = (turn.state.tokens_left(), turn.state.worked(turn.now));
        if self.steps_left() == 0 {
            let cause = format!("the agent used all its {} steps without an answer", self.agent.max_steps);
            return Err(RunError::failed(cause));
        }
        if tokens_left.is_some_and(|left| left <= self.limits.last_step_tokens) {
            return Err(RunError::new(RunErrorKind::BudgetSpent, "too few tokens are left for another step"));
        }
        if worked >= millis(self.agent.timeout) {
            return Err(self.out_of_time());
        }
        let reserve = self.limits.last_step_tokens.saturating_mul(STEPS_IN_RESERVE);
        let is_near_the_end = self.steps_left() <= 2
            || tokens_left.is_some_and(|left| left <= reserve)
            || worked >= millis(self.agent.timeout) / 5 * 4;
        if is_near_the_end && self.steps_taken() > 0 && !self.limits.is_warned {
            turn.emit(Event::MessageAdded { message: notice(WRAP_UP), is_limit_warning: true });
        }
        Ok(())
    }

    pub(super) fn out_of_time(&self) -> RunError {
        let limit = humantime::format_duration(self.agent.timeout);
        RunError::timed_out(format!("the agent worked for {limit} without an answer"))
    }
}
