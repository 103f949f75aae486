//! Restarts a step whose calls give no sign of life, and stops an agent whose time is up.

use super::AgentMachine;
use crate::run::{Event, Millis, RunError, RunErrorKind};
use crate::scheduler::ledger::Ledger;
use crate::scheduler::turn::{Turn, millis};

const MOST_RESTARTS: u32 = 3;

impl AgentMachine {
    /// Only an agent at work has a deadline. A child has a watchdog of its own.
    pub fn wake_at(&self, ledger: &Ledger) -> Option<Millis> {
        let deadline = ledger.deadline(millis(self.agent.timeout))?;
        let patience = self.agent.watchdog.filter(|_| !ledger.calls().is_empty());
        Some(patience.map_or(deadline, |patience| deadline.min(ledger.stopwatch.moved_at + millis(patience))))
    }

    /// As after a crash: finished calls stay finished, and a write that may have acted is not sent again.
    pub(super) fn rescue(&self, turn: &mut Turn) -> Result<(), RunError> {
        if turn.ledger.worked(turn.now) >= millis(self.agent.timeout) {
            return Err(self.out_of_time());
        }
        if self.stalls == MOST_RESTARTS {
            let cause = format!("the agent is still stuck after {MOST_RESTARTS} restarts of its step");
            return Err(RunError::new(RunErrorKind::TimedOut, cause));
        }
        let slots = turn.ledger.calls();
        turn.emit(Event::Stalled { slots: slots.clone() });
        for slot in &slots {
            turn.interrupt(slot);
            self.start(turn, slot);
        }
        Ok(())
    }
}
