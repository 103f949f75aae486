//! How long a run has had a call or a child at work. Waits do not count, nor does time lost to a crash.

use crate::run::{Event, Millis};

#[derive(Default)]
pub struct Stopwatch {
    /// Up to `moved_at`, since the run last began or was reopened.
    worked: Millis,
    /// When a slot last changed.
    pub moved_at: Millis,
}

impl Stopwatch {
    /// `was_at_work` is of the time since the last event.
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
