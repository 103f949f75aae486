//! A route's `context:` section.

use std::hash::Hash;
use std::time::Duration;

use orkas_shared::tokens::Tokens;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Bounds;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Counts what would be saved and changes nothing.
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Condense,
    Summarize,
    Drop,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
        }
    }
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Condense, Self::Summarize, Self::Drop];

    pub fn name(self) -> &'static str {
        match self {
            Self::Condense => "condense",
            Self::Summarize => "summarize",
            Self::Drop => "drop",
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ContextSettings {
    /// Input tokens above which history is compressed.
    pub budget: Option<Tokens>,
    /// Input tokens never exceeded upstream.
    pub hard_cap: Option<Tokens>,
    pub stages: Vec<Stage>,
    /// The target that writes summaries; without one they are extractive.
    pub summarizer: Option<String>,
    /// How long a request waits for the summarizer before it takes an extractive summary.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub summarizer_timeout: Duration,
    pub mode: Mode,
    /// The share of the room for history that a compaction leaves filled.
    pub compact_to: f64,
    /// The fewest requests between two compactions. Until then, a request may pass its budget.
    pub compact_interval: usize,
    /// How many of the newest turns `drop` never takes.
    pub keep_turns: usize,
    /// The most tokens of each result, from the first time that it is sent.
    pub result_cap: Option<Tokens>,
    /// The share of conversations that are left uncompressed, to compare with the rest.
    pub holdout: f64,
}

impl Default for ContextSettings {
    fn default() -> Self {
        Self {
            budget: None,
            hard_cap: None,
            stages: Stage::ALL.into(),
            summarizer: None,
            mode: Mode::default(),
            summarizer_timeout: Duration::from_secs(15),
            compact_to: 0.25,
            compact_interval: 1,
            keep_turns: 1,
            result_cap: None,
            holdout: 0.0,
        }
    }
}

impl ContextSettings {
    pub fn check(&self) -> Result<(), String> {
        if let Some((budget, cap)) = self.budget.zip(self.hard_cap).filter(|(budget, cap)| budget > cap) {
            return Err(format!("budget ({budget}) is above hard_cap ({cap})"));
        }
        let sizes = [("budget", self.budget), ("hard_cap", self.hard_cap), ("result_cap", self.result_cap)];
        if let Some((key, _)) = sizes.iter().find(|(_, size)| *size == Some(Tokens::ZERO)) {
            return Err(format!("{key} must be above 0; leave it out for no limit"));
        }
        let times_listed = |stage: Stage| self.stages.iter().filter(|listed| **listed == stage).count();
        if let Some(stage) = Stage::ALL.into_iter().find(|&stage| times_listed(stage) > 1) {
            return Err(format!("stages lists {} twice", stage.name()));
        }
        if !(0.05..=0.9).contains(&self.compact_to) {
            return Err(format!("compact_to ({}) must be between 0.05 and 0.9", self.compact_to));
        }
        if !(0.0..1.0).contains(&self.holdout) {
            return Err(format!("holdout ({}) must be from 0 to below 1; 10% is written 0.1", self.holdout));
        }
        if self.holdout > 0.0 && self.mode == Mode::Observe {
            return Err("holdout has nothing to compare, since mode: observe compresses no call".into());
        }
        if self.summarizer.is_some() && times_listed(Stage::Summarize) == 0 {
            return Err("summarizer is set, but stages lacks summarize".into());
        }
        if self.result_cap.is_some() && times_listed(Stage::Condense) == 0 {
            return Err("result_cap is set, but stages lacks condense".into());
        }
        Ok(())
    }

    /// `window` is the model's context window, if it is known.
    pub fn bounds(&self, budget: Option<Tokens>, window: Option<Tokens>) -> Bounds {
        let limit = self.hard_cap.into_iter().chain(window).min().unwrap_or(Tokens::MAX);
        Bounds { budget: budget.map_or(limit, |budget| budget.min(limit)), limit }
    }

    /// Whether `stage` takes whole turns out, as `summarize` does when a model writes the summary.
    pub(super) fn removes(&self, stage: Stage) -> bool {
        stage == Stage::Drop || (stage == Stage::Summarize && self.summarizer.is_some())
    }

    /// Where the first stage that removes turns stands in `stages`.
    pub(super) fn remover(&self) -> Option<usize> {
        self.stages.iter().position(|&stage| self.removes(stage))
    }

    /// Returns every setting that a compressed history depends on.
    pub(super) fn shape(&self) -> impl Hash {
        let depth = (self.compact_to.to_bits(), self.compact_interval, self.keep_turns);
        (&self.stages, self.summarizer.is_some(), depth, self.result_cap)
    }
}
