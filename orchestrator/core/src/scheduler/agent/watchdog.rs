//! Restarts calls that make no progress, and fails an agent whose time is up.

use super::AgentMachine;
use crate::run::{Event, Millis, RunError};
use crate::scheduler::state::RunState;
use crate::scheduler::turn::{Turn, millis};

const MAX_RESTARTS: u32 = 3;

impl AgentMachine {
    /// An agent has a deadline only while something is in flight. A child has its own watchdog.
    pub fn wake_at(&self, run: &RunState) -> Option<Millis> {
        let deadline = run.deadline(millis(self.agent.timeout))?;
        let watchdog = self.agent.watchdog.filter(|_| !run.slots.calls().is_empty());
        Some(watchdog.map_or(deadline, |watchdog| deadline.min(run.stopwatch.moved_at + millis(watchdog))))
    }

    /// Calls restart as they do after a crash, so a write that may have taken effect is not sent again.
    pub(super) fn on_deadline(&self, turn: &mut Turn) -> Result<(), RunError> {
        if turn.state.worked(turn.now) >= millis(self.agent.timeout) {
            return Err(self.out_of_time());
        }
        if self.stalls == MAX_RESTARTS {
            let cause = format!("the agent is still stuck after {MAX_RESTARTS} restarts of its step");
            return Err(RunError::timed_out(cause));
        }
        let slots = turn.state.slots.calls();
        turn.emit(Event::Stalled { slots: slots.clone() });
        for slot in &slots {
            turn.interrupt(slot);
            self.start(turn, slot);
        }
        Ok(())
    }
}
