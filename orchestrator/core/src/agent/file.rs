//! An agent as people write it. A run stores it in the same shape, so a field is only ever added.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::memory::AgentMemory;
use super::{Debate, Peers, Seat};
use crate::flow::{OWN_SETTINGS, Retry, plain_prose, refuse_tags, refuse_templates};
use crate::run::DEFAULT_PAGE_BYTES;
use crate::run::recall_limits;

const MOST_STEPS: u32 = 10_000;
const PAGE_BYTES: RangeInclusive<usize> = 1024..=16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// What a lead is told of this agent.
    pub description: String,
    pub model: String,
    pub instructions: String,
    /// Names, or prefixes that end in `*`. A run stores names alone.
    pub tools: Vec<String>,
    /// `NAME` or `NAME@VERSION`, offered as a tool called `NAME`.
    pub skills: Vec<String>,
    /// Agents that this one may hand tasks to.
    pub workers: Vec<String>,
    pub waits: BTreeSet<Awaited>,
    /// Tools and skills that a person approves at each call.
    pub approve: BTreeSet<String>,
    pub memory: Option<AgentMemory>,
    pub max_steps: NonZeroU32,
    pub budget: Option<Budget>,
    /// The limit on the time during which a call or a child is at work.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub model_timeout: Duration,
    /// How long calls may give no sign of life. A run stores the default, which depends on its tools.
    #[serde(with = "humantime_serde")]
    pub watchdog: Option<Duration>,
    pub retry: Retry,
    pub escalate: Escalation,
    /// The limit on one reply.
    pub max_tokens: Option<NonZeroU64>,
    /// Text that `max_tokens` cut short is an answer, and not a failure.
    pub allow_truncated: bool,
    /// A longer result of a tool reaches the model one page at a time.
    pub page_bytes: usize,
    /// Other fields of the chat request, such as `temperature`.
    pub settings: Map<String, Value>,
    /// With one of these two, it is a team, and has no model of its own.
    pub peers: Option<Peers>,
    pub debate: Option<Debate>,
    /// Only in the run of a team's member.
    #[serde(skip)]
    pub seat: Option<Seat>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub tokens: NonZeroU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Person,
    Timer,
    Callback,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Escalation {
    /// How many steps in a row one tool may fail in.
    pub after: NonZeroU32,
    pub to: Audience,
    /// How long a person has to answer, here and in `approve`.
    #[serde(with = "humantime_serde")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// The run pauses.
    Person,
    /// The run fails.
    Caller,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            description: String::new(),
            model: String::new(),
            instructions: String::new(),
            tools: Vec::new(),
            skills: Vec::new(),
            workers: Vec::new(),
            waits: BTreeSet::new(),
            approve: BTreeSet::new(),
            memory: None,
            max_steps: const { NonZeroU32::new(20).unwrap() },
            budget: None,
            timeout: Duration::from_secs(3600),
            model_timeout: Duration::from_secs(120),
            watchdog: None,
            retry: Retry { max: 2, backoff: Duration::from_millis(25) },
            escalate: Escalation::default(),
            max_tokens: None,
            allow_truncated: false,
            page_bytes: DEFAULT_PAGE_BYTES,
            settings: Map::new(),
            peers: None,
            debate: None,
            seat: None,
        }
    }
}

impl Default for Escalation {
    fn default() -> Self {
        Self { after: const { NonZeroU32::new(3).unwrap() }, to: Audience::Person, timeout: None }
    }
}

impl Agent {
    pub fn tokens(&self) -> Option<u64> {
        self.budget.map(|budget| budget.tokens.get())
    }

    /// Each skill's name as a tool, and its reference.
    pub fn skills(&self) -> impl Iterator<Item = (&str, &str)> {
        self.skills.iter().map(|skill| (skill.split('@').next().unwrap_or_default(), skill.as_str()))
    }

    /// Nothing in an agent is a template. This also takes the `{% raw %}` marks out of its prose.
    pub(super) fn refuse_templates(&mut self) -> Result<(), (&'static str, String)> {
        let at = |key| move |cause| (key, cause);
        self.instructions = plain_prose(&self.instructions).map_err(at(".instructions"))?;
        self.description = plain_prose(&self.description).map_err(at(".description"))?;
        refuse_tags(&self.model).map_err(at(".model"))?;
        let scope = self.memory.as_ref().and_then(|memory| memory.scope.as_ref());
        refuse_tags(scope.map_or("", |scope| scope.as_str())).map_err(at(".memory.scope"))?;
        refuse_templates(&self.settings.clone().into()).map_err(at(".settings"))
    }

    /// What is wrong whatever tools there are, with its key.
    pub(super) fn flaw(&self) -> Option<(&'static str, String)> {
        if self.is_team() {
            return self.team_flaw();
        }
        if self.model.trim().is_empty() {
            return Some(("", "an agent needs a `model`".into()));
        }
        if self.max_steps.get() > MOST_STEPS {
            return Some((".max_steps", format!("the most is {MOST_STEPS}")));
        }
        if !PAGE_BYTES.contains(&self.page_bytes) {
            return Some((
                ".page_bytes",
                format!("must be from {} to {}", PAGE_BYTES.start(), PAGE_BYTES.end()),
            ));
        }
        if let Some(key) = OWN_SETTINGS.iter().find(|key| self.settings.contains_key(**key)) {
            return Some((".settings", format!("`{key}` follows from the agent's own keys")));
        }
        if let Some(cause) =
            self.memory.as_ref().and_then(|memory| recall_limits(memory.k, memory.budget).err())
        {
            return Some((".memory", cause));
        }
        let times = [
            (".timeout", Some(self.timeout)),
            (".model_timeout", Some(self.model_timeout)),
            (".watchdog", self.watchdog),
            (".escalate.timeout", self.escalate.timeout),
        ];
        let (key, _) = times.into_iter().find(|(_, time)| *time == Some(Duration::ZERO))?;
        Some((key, "must be longer than zero".into()))
    }
}
