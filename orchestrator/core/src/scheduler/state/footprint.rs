//! Estimates the memory that a run's journal takes once it is loaded, and enforces a limit on it.

use std::collections::{HashMap, HashSet};

use crate::run::{Action, Event, Hash, Json, RunError, RunSpec, Slot, Wait, Work};

pub const DEFAULT_MAX_BYTES: usize = 256 << 20;

/// A call's input is expanded in full while it is sent, so no further call starts above this total.
const MAX_BYTES_IN_FLIGHT: usize = 64 << 20;
const BYTES_PER_EVENT: usize = 200;

pub struct Footprint {
    max_bytes: usize,
    bytes: usize,
    counted: HashSet<Hash>,
    /// Templates parse the values of a flow. An agent reads its results as text.
    is_parsed: bool,
    in_flight: HashMap<Slot, usize>,
    bytes_in_flight: usize,
}

impl Footprint {
    pub fn new(spec: &RunSpec, inputs: &Json, max_bytes: usize) -> Self {
        let (counted, in_flight) = Default::default();
        let is_parsed = !matches!(spec.work, Work::Agent { .. });
        let mut footprint = Self { max_bytes, bytes: 0, counted, is_parsed, in_flight, bytes_in_flight: 0 };
        footprint.add(inputs);
        footprint
    }

    pub fn apply(&mut self, event: &Event) {
        self.bytes += BYTES_PER_EVENT;
        match event {
            Event::Started { slot, action, input, .. } => {
                self.add(input);
                self.end_flight(slot);
                if matches!(action, Action::Tool { .. } | Action::Model { .. } | Action::Child { .. }) {
                    self.in_flight.insert(slot.clone(), input.size().bytes);
                    self.bytes_in_flight += input.size().bytes;
                }
            }
            Event::Waiting { slot, wait } => {
                if let Wait::Approval { question, .. } | Wait::Question { question, .. } = wait {
                    self.add(question);
                }
                self.end_flight(slot);
            }
            Event::Retrying { slot, error, .. } => {
                self.bytes += error.cause.len();
                self.end_flight(slot);
            }
            Event::Ended { slot, output, error, .. } => {
                self.bytes += error.as_ref().map_or(0, |error| error.cause.len());
                self.add(output);
                self.end_flight(slot);
            }
            Event::MessageAdded { message, .. } => self.add(message),
            _ => {}
        }
    }

    pub fn has_room_in_flight(&self) -> bool {
        self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
    }

    pub fn check(&self) -> Result<(), RunError> {
        if self.bytes <= self.max_bytes {
            return Ok(());
        }
        let cause = format!(
            "the run's inputs and outputs take more than {} bytes of memory (runs.max_bytes); pass less data between \
             its nodes, or raise the limit and retry the run",
            self.max_bytes
        );
        Err(RunError::refused(cause))
    }

    fn add(&mut self, value: &Json) {
        self.bytes += value.memory_beyond(&mut self.counted, self.is_parsed);
    }

    fn end_flight(&mut self, slot: &Slot) {
        self.bytes_in_flight -= self.in_flight.remove(slot).unwrap_or(0);
    }
}
