//! Pauses a run while its journal is exported, and continues it on either daemon.
//!
//! The run treats this like a crash and a restart, so `resume` repeats what it missed.

use super::Core;
use crate::run::{Command, Event, Input, Millis, RunStatus, Signal, SignalError, Step};

impl Core {
    /// Returns `None` for an input that the run should handle as usual.
    pub(super) fn handle_export(&mut self, input: &Input, now: Millis) -> Option<Result<Step, SignalError>> {
        let step = match (input, self.state.is_exported) {
            (Input::Signal(Signal::Export { by, export }), false) if !self.status().has_ended() => {
                self.pause(by, export, now)
            }
            (Input::Signal(Signal::Continue { by }), true) => self.unpause(by, now),
            (Input::Signal(Signal::Export { .. } | Signal::Continue { .. }), _) => Step::default(),
            (Input::Signal(Signal::Cancel { .. } | Signal::Expire { .. }), _) | (_, false) => return None,
            (Input::Signal(_), true) => {
                let cause = "this run was exported; answer it where it was imported, or undo the export";
                return Some(Err(SignalError::Conflict(cause.into())));
            }
            (_, true) => Step::default(),
        };
        Some(Ok(step))
    }

    /// Returns whether the run has ended or was exported, so that its journal no longer grows.
    pub fn is_at_rest(&self) -> bool {
        self.state.is_exported || self.status().has_ended()
    }

    fn pause(&mut self, by: &str, export: &str, now: Millis) -> Step {
        let mut events = Vec::new();
        if self.status() == RunStatus::Running {
            events.push(Event::RunChanged { status: RunStatus::Waiting });
        }
        events.push(Event::RunExported { by: by.into(), export: export.into() });
        events.iter().for_each(|event| self.state.apply(event, now));
        let mut commands = self.signal_children(&Signal::Export { by: by.into(), export: export.into() });
        commands.extend(self.state.slots.calls().into_iter().map(Command::Abandon));
        Step { events, commands }
    }

    fn unpause(&mut self, by: &str, now: Millis) -> Step {
        let event = Event::RunContinued { by: by.into() };
        self.state.apply(&event, now);
        let mut commands = self.signal_children(&Signal::Continue { by: by.into() });
        let resumed = self.resume(now);
        commands.extend(resumed.commands);
        Step { events: [event].into_iter().chain(resumed.events).collect(), commands }
    }

    fn signal_children(&self, signal: &Signal) -> Vec<Command> {
        let children =
            self.state.slots.children().into_iter().filter_map(|slot| self.state.record(&slot).child);
        children.map(|(run, _)| Command::Send { run, signal: signal.clone() }).collect()
    }
}
