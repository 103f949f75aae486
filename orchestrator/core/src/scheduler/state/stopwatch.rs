//! Measures how long a run has had a call or a child in flight. Waits do not count, nor does time lost to a crash.

use crate::run::{Event, Millis};

#[derive(Default)]
pub struct Stopwatch {
    /// The time worked between the run's start or last retry and `moved_at`.
    worked: Millis,
    /// When a slot last changed.
    pub moved_at: Millis,
}

impl Stopwatch {
    /// `was_at_work` says whether anything was in flight since the last event.
    pub fn apply(&mut self, event: &Event, at: Millis, was_at_work: bool) {
        match event {
            Event::RunReopened { .. } => self.worked = 0,
            Event::Started { .. }
            | Event::Waiting { .. }
            | Event::Retrying { .. }
            | Event::Ended { .. }
            | Event::Stalled { .. } => (self.worked, self.moved_at) = (self.read(at, was_at_work), at),
            _ => {}
        }
    }

    pub fn read(&self, now: Millis, is_at_work: bool) -> Millis {
        self.worked + if is_at_work { now.saturating_sub(self.moved_at) } else { 0 }
    }
}
