//! An agent's steps, tokens and time. It is warned once before any of them runs out.

use super::{AgentMachine, tell};
use crate::run::{Event, RunError, RunErrorKind};
use crate::scheduler::turn::{Turn, millis};

const WRAP_UP: &str = "Your budget is nearly spent. Wrap up: make only calls that you cannot do without, \
    then give your final answer, and say what is left undone.";

/// A step resends the whole conversation, so this many times the last one pays for about two more.
const STEPS_IN_RESERVE: u64 = 3;

/// A run that is retried has its steps and time again, but not its tokens.
#[derive(Default)]
pub struct Allowance {
    steps_before: u32,
    last_step_tokens: u64,
    is_warned: bool,
}

impl Allowance {
    pub fn apply(&mut self, event: &Event, steps: u32) {
        match event {
            Event::RunReopened { .. } => (self.steps_before, self.is_warned) = (steps, false),
            Event::Ended { slot, usage, .. } if slot.item.is_none() && !usage.is_zero() => {
                self.last_step_tokens = usage.tokens();
            }
            Event::MessageAdded { message } => {
                self.is_warned |= message["content"].as_str().is_some_and(|text| text.ends_with(WRAP_UP));
            }
            _ => {}
        }
    }
}

impl AgentMachine {
    pub(super) fn steps_left(&self) -> u32 {
        self.agent.max_steps.get().saturating_sub(self.steps_taken())
    }

    fn steps_taken(&self) -> u32 {
        self.conversation.steps - self.allowance.steps_before
    }

    /// Before each step.
    pub(super) fn keep_within_limits(&self, turn: &mut Turn) -> Result<(), RunError> {
        let (tokens_left, worked) = (turn.ledger.tokens_left(), turn.ledger.worked(turn.now));
        if self.steps_left() == 0 {
            let cause = format!("the agent used all its {} steps without an answer", self.agent.max_steps);
            return Err(RunError::new(RunErrorKind::Failed, cause));
        }
        if tokens_left.is_some_and(|left| left <= self.allowance.last_step_tokens) {
            return Err(RunError::new(RunErrorKind::BudgetSpent, "too few tokens are left for another step"));
        }
        if worked >= millis(self.agent.timeout) {
            return Err(self.out_of_time());
        }
        let reserve = self.allowance.last_step_tokens.saturating_mul(STEPS_IN_RESERVE);
        let is_near_the_end = self.steps_left() <= 2
            || tokens_left.is_some_and(|left| left <= reserve)
            || worked >= millis(self.agent.timeout) / 5 * 4;
        if is_near_the_end && self.steps_taken() > 0 && !self.allowance.is_warned {
            tell(turn, WRAP_UP);
        }
        Ok(())
    }

    pub(super) fn out_of_time(&self) -> RunError {
        let limit = humantime::format_duration(self.agent.timeout);
        RunError::new(RunErrorKind::TimedOut, format!("the agent worked for {limit} without an answer"))
    }
}
