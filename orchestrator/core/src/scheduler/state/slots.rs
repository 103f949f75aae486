//! A run's open slots and what each is doing, indexed by timer and counted by activity.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::run::{Millis, Slot, Wait};

#[derive(Clone, Debug)]
pub enum Activity {
    Calling,
    /// A child is running, and times out at `until`.
    Supervising {
        until: Millis,
    },
    /// The child is waiting, so its timeout is paused with `left` to go.
    ChildWaiting {
        left: Millis,
    },
    Waiting(Wait),
    Backoff {
        until: Millis,
    },
    /// The next attempt starts as soon as there is room.
    Due,
    /// The work is done by a map's items, or by a message's recipient.
    Group,
}

#[derive(Default)]
pub struct OpenSlots {
    pub(super) open: BTreeMap<Slot, Activity>,
    timers: BTreeSet<(Millis, Slot)>,
    due: BTreeSet<Slot>,
    in_flight: usize,
    /// The backoffs and the waits for a team, which have nothing in flight and yet count as running.
    pub(super) pauses: usize,
}

impl OpenSlots {
    /// `None` closes the slot.
    pub fn set(&mut self, slot: &Slot, activity: Option<Activity>) {
        if let Some(old) = self.open.remove(slot) {
            if let Some(at) = old.timer() {
                self.timers.remove(&(at, slot.clone()));
            }
            self.in_flight -= usize::from(old.is_in_flight());
            self.pauses -= usize::from(old.is_pause());
            self.due.remove(slot);
        }
        let Some(new) = activity else { return };
        self.timers.extend(new.timer().map(|at| (at, slot.clone())));
        self.in_flight += usize::from(new.is_in_flight());
        self.pauses += usize::from(new.is_pause());
        if matches!(new, Activity::Due) {
            self.due.insert(slot.clone());
        }
        self.open.insert(slot.clone(), new);
    }

    /// Items come before their node, so that a node ends last.
    pub fn all(&self) -> Vec<Slot> {
        self.open.keys().rev().cloned().collect()
    }

    pub fn items_of(&self, node: &Arc<str>) -> Vec<Slot> {
        let item = |item| Slot { node: node.clone(), item: Some(item) };
        self.open.range(item(0)..=item(u32::MAX)).map(|(slot, _)| slot.clone()).collect()
    }

    pub fn calls(&self) -> Vec<Slot> {
        self.filter(|activity| matches!(activity, Activity::Calling))
    }

    pub fn posts(&self) -> Vec<Slot> {
        self.filter(|activity| matches!(activity, Activity::Waiting(Wait::Team)))
    }

    pub fn children(&self) -> Vec<Slot> {
        self.filter(Activity::has_child)
    }

    fn filter(&self, wanted: impl Fn(&Activity) -> bool) -> Vec<Slot> {
        self.open.iter().filter(|(_, activity)| wanted(activity)).map(|(slot, _)| slot.clone()).collect()
    }

    pub fn is_calling(&self, slot: &Slot) -> bool {
        matches!(self.open.get(slot), Some(Activity::Calling))
    }

    pub fn awaits_team(&self, slot: &Slot) -> bool {
        matches!(self.open.get(slot), Some(Activity::Waiting(Wait::Team)))
    }

    pub fn next_timer(&self) -> Option<&(Millis, Slot)> {
        self.timers.first()
    }

    pub fn next_due(&self) -> Option<&Slot> {
        self.due.first()
    }

    /// Returns how many calls and running children there are, which is what `concurrency` limits.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }
}

impl Activity {
    pub fn has_child(&self) -> bool {
        matches!(self, Self::Supervising { .. } | Self::ChildWaiting { .. })
    }

    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self, Self::Calling | Self::Supervising { .. })
    }

    fn is_pause(&self) -> bool {
        matches!(self, Self::Backoff { .. } | Self::Waiting(Wait::Team))
    }

    fn timer(&self) -> Option<Millis> {
        match self {
            Self::Supervising { until } | Self::Backoff { until } => Some(*until),
            Self::Waiting(Wait::Timer { until }) => Some(*until),
            Self::Waiting(Wait::Approval { until, .. } | Wait::Question { until, .. }) => *until,
            Self::Waiting(Wait::Callback { until }) => *until,
            _ => None,
        }
    }
}
