//! How far a rollout has come: the state that is stored, and a canary's transitions. It reads no clock.

use std::time::Duration;

use jiff::Timestamp;
use orkas_gateway_core::budget::Share;
use orkas_gateway_core::route::CanarySettings;
use serde::{Deserialize, Serialize};

use super::ActionError;
use super::judge::{Health, judge};
use super::stats::{RolloutStats, SideStats};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Holds the share and not the stage's number, so that an edit to `stages` never raises it.
    Ramping(Share),
    Promoted,
    RolledBack(String),
}

impl Phase {
    pub const NAMES: [&str; 3] = ["ramping", "promoted", "rolled_back"];

    pub fn reason(&self) -> Option<&str> {
        if let Self::RolledBack(reason) = self { Some(reason) } else { None }
    }

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Ramping(_) => 0,
            Self::Promoted => 1,
            Self::RolledBack(_) => 2,
        }]
    }
}

/// What an operator can do to a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RolloutAction {
    /// Take the canary to its next stage now
    Advance,
    /// Give the canary all calls, and stop judging it
    Promote,
    /// Give the canary no calls
    Rollback,
    /// Start the canary again from its first stage
    Restart,
    /// Empty the shadow's report
    Reset,
}

/// A rollout's stored state. A shadow always stays in its first phase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    /// How many times it was started over. Calls of an earlier run do not count in this one.
    pub run: u32,
    pub since_ms: i64,
    /// This stage's calls. Once it has ended, those that decided it.
    pub calls: RolloutStats,
}

impl Progress {
    pub fn begin(now: Timestamp) -> Self {
        let (phase, calls) = (Phase::Ramping(Share::NONE), RolloutStats::default());
        Self { phase, run: 0, since_ms: now.as_millisecond(), calls }
    }

    pub fn share(&self, settings: &CanarySettings) -> Share {
        match self.phase {
            Phase::Ramping(reached) => {
                let stage = settings.stages.iter().rfind(|stage| **stage <= reached);
                stage.or(settings.stages.first()).copied().unwrap_or(Share::NONE)
            }
            Phase::Promoted => Share::ALL,
            Phase::RolledBack(_) => Share::NONE,
        }
    }

    pub fn add(&mut self, calls: &RolloutStats) {
        if matches!(self.phase, Phase::Ramping(_)) {
            self.calls += calls;
        }
    }

    /// Rolls a canary back or advances it, if its calls so far justify that.
    pub fn review(&mut self, settings: &CanarySettings, now: Timestamp) {
        if !matches!(self.phase, Phase::Ramping(_)) {
            return;
        }
        match judge(&self.calls, settings) {
            Health::Worse(reason) => self.enter(Phase::RolledBack(reason), now),
            _ if self.waits_for(settings, now).is_none() => self.advance(settings, now),
            _ => {}
        }
    }

    /// Describes what keeps a ramping canary at its stage, if anything does.
    pub fn waits_for(&self, settings: &CanarySettings, now: Timestamp) -> Option<String> {
        let RolloutStats { baseline, candidate, .. } = &self.calls;
        let missing_calls = |side: &SideStats| settings.min_calls.get().saturating_sub(side.calls);
        let spent = Duration::from_millis((now.as_millisecond() - self.since_ms).max(0) as u64);
        let left = settings.min_duration.saturating_sub(spent);
        if missing_calls(candidate) > 0 {
            Some(format!("{} more calls to the candidate", missing_calls(candidate)))
        } else if missing_calls(baseline) > 0 && self.share(settings) < Share::ALL {
            Some(format!("{} more calls to the baseline", missing_calls(baseline)))
        } else if let Health::Inconclusive(reason) | Health::Worse(reason) = judge(&self.calls, settings) {
            Some(format!("a clearer result: {reason}"))
        } else {
            let seconds = Duration::from_secs(left.as_secs().saturating_add(1));
            (!left.is_zero()).then(|| format!("{} more", humantime::format_duration(seconds)))
        }
    }

    /// `settings` are the canary's, and `None` for a shadow.
    pub fn apply(
        &mut self,
        action: RolloutAction,
        settings: Option<&CanarySettings>,
        now: Timestamp,
    ) -> Result<(), ActionError> {
        use RolloutAction::{Advance, Promote, Reset, Restart, Rollback};
        match (action, &self.phase, settings) {
            (Restart | Reset, ..) => *self = Self { run: self.run + 1, ..Self::begin(now) },
            // The first reason is kept.
            (Rollback, Phase::RolledBack(_), _) | (Promote, Phase::Promoted, _) => {}
            (Rollback, ..) => self.enter(Phase::RolledBack("an operator asked".to_owned()), now),
            (Promote, ..) => self.enter(Phase::Promoted, now),
            (Advance, Phase::Ramping(_), Some(settings)) => self.advance(settings, now),
            (Advance, phase, _) => {
                return Err(ActionError::NoNextStage(phase.name().replace('_', " ")));
            }
        }
        Ok(())
    }

    pub fn enter(&mut self, phase: Phase, now: Timestamp) {
        (self.phase, self.since_ms) = (phase, now.as_millisecond());
    }

    /// A last stage below 100% is repeated, and so is judged on recent calls for as long as it runs.
    fn advance(&mut self, settings: &CanarySettings, now: Timestamp) {
        let share = self.share(settings);
        if share == Share::ALL {
            return self.enter(Phase::Promoted, now);
        }
        let next = settings.stages.iter().copied().find(|stage| *stage > share).unwrap_or(share);
        self.enter(Phase::Ramping(next), now);
        self.calls.candidate = SideStats::default();
        // At 100% the baseline serves nothing, so the comparison keeps its last calls.
        if next < Share::ALL {
            self.calls.baseline = SideStats::default();
        }
    }
}
